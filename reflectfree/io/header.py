"""The properties of a file that are known before its pixels are decoded, and their limits."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from reflectfree.core.metadata import Exposure
from reflectfree.errors import InputError
from reflectfree.io.exif import Exif
from reflectfree.isp.orientation import get_oriented_size

MAX_MEGAPIXELS = 250
# Padding to tile and pyramid sizes multiplies the memory that a long, thin image takes.
MAX_ASPECT_RATIO = 100
MAX_UNCHECKED_SIDE = 4096
Kind = Literal["raw", "rendered", "video"]


@dataclass(frozen=True)
class Header:
    """The properties of an input file.

    Attributes:
        width, height: The size in pixels after orientation.
        capture_time: The naive local time of the camera's clock.
        input_digest: The digest of the inputs, in a file that reflectfree wrote.
        has_motion_clip: The file is a Motion Photo: a still image with an embedded video.
    """

    path: Path
    kind: Kind
    format: str
    width: int
    height: int
    camera: str | None
    lens: str | None
    exposure: Exposure
    capture_time: datetime | None
    color_space: str
    is_reflectfree_output: bool
    input_digest: str | None
    has_motion_clip: bool = False


@dataclass(frozen=True)
class StoredHeader:
    """A header with the size before orientation. Construction validates that size."""

    path: Path
    kind: Kind
    format: str
    width: int
    height: int
    orientation: int
    exif: Exif
    color_space: str
    motion_clip_range: tuple[int, int] | None = None  # the file offsets of an embedded clip

    def __post_init__(self) -> None:
        if self.width < 1 or self.height < 1:
            raise ValueError(f"invalid image size {self.width} x {self.height}")
        validate_image_size(str(self.path), self.width, self.height)

    def to_header(self) -> Header:
        exif = self.exif
        width, height = get_oriented_size(self.width, self.height, self.orientation)
        return Header(
            path=self.path,
            kind=self.kind,
            format=self.format,
            width=width,
            height=height,
            camera=exif.camera,
            lens=exif.lens,
            exposure=exif.exposure,
            capture_time=exif.capture_time,
            color_space=self.color_space,
            is_reflectfree_output=exif.input_digest is not None,
            input_digest=exif.input_digest or None,
            has_motion_clip=self.motion_clip_range is not None,
        )


def validate_image_size(name: str, width: int, height: int) -> None:
    """Raise InputError if the pixel count or the aspect ratio exceeds its limit."""
    if width * height > MAX_MEGAPIXELS * 1e6:
        raise InputError(
            f"{name}: {width} x {height} pixels is over the limit of "
            f"{MAX_MEGAPIXELS} megapixels; crop or downscale it first"
        )
    if max(width, height) > max(MAX_UNCHECKED_SIDE, MAX_ASPECT_RATIO * min(width, height)):
        raise InputError(
            f"{name}: {width} x {height} pixels is over the aspect ratio limit of "
            f"{MAX_ASPECT_RATIO}:1; crop it first"
        )
