"""The options that every mode shares, validated on construction."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

lazy import numpy as np

from reflectfree.errors import UsageError

Mode = Literal["flash", "burst", "single"]
Device = Literal["auto", "cpu", "cuda", "mps"]
Look = Literal["camera", "neutral"]
ColorSpace = Literal["srgb", "p3", "adobergb", "prophoto"]
type MaskSource = Path | np.ndarray  # evaluated lazily, so that --help does not import NumPy

MAX_FRAME_COUNT = 30
MAX_FLASH_COUNT = 8
DEFAULT_VIDEO_FRAME_COUNT = 7
DEFAULT_QUALITY = 95
MAX_PREVIEW_PIXELS = 1_100_000
OUTPUT_EXTENSIONS = ("png", "jpg", "jpeg", "tif", "tiff", "dng", "heic", "heif", "avif")
BACKBONE_ENVIRONMENT_VARIABLE = "REFLECTFREE_BACKBONE"

_FIXED_BIT_DEPTHS = {".jpg": 8, ".jpeg": 8, ".dng": 16}


@dataclass(frozen=True, eq=False)
class RemovalOptions:
    """How a capture is decoded and separated.

    Attributes:
        strength: Fraction of the reflection to remove, in [0, 1].
        mask: Upright image, white where the reflection is removed.
        swap: Burst only: keep the layer that would have been removed.
        device: Where the engines run.
        weights: Directory of weights that replace the shipped ones.
        backbone: Directory that supplies the backbone.
        preview: Decode the inputs at no more than MAX_PREVIEW_PIXELS.
        reference: Burst only: index of the reference frame; None selects the middle one.
        video_frame_count: Burst only: number of frames to take from a video.
    """

    strength: float = 1.0
    mask: MaskSource | None = None
    swap: bool = False
    device: Device = "auto"
    weights: Path | None = None
    backbone: Path | None = None
    preview: bool = False
    reference: int | None = None
    video_frame_count: int = DEFAULT_VIDEO_FRAME_COUNT

    def __post_init__(self) -> None:
        if not 0 <= self.strength <= 1:
            raise UsageError(f"strength is {self.strength}; pass a number from 0 to 1")
        if not 2 <= self.video_frame_count <= MAX_FRAME_COUNT:
            raise UsageError(
                f"cannot take {self.video_frame_count} frames from a video; "
                f"request 2 to {MAX_FRAME_COUNT}"
            )
        _validate_choice("device", self.device, get_args(Device))


@dataclass(frozen=True)
class EncoderOptions:
    """How a result is encoded. A `depth` or `color_space` of None follows the format and input."""

    depth: int | None = None
    quality: int = DEFAULT_QUALITY
    look: Look = "camera"
    strip_metadata: bool = False
    color_space: ColorSpace | None = None

    def __post_init__(self) -> None:
        if self.depth is not None:
            _validate_choice("depth", self.depth, (8, 16))
        if not 1 <= self.quality <= 100:
            raise UsageError(f"quality is {self.quality}; pass a number from 1 to 100")
        _validate_choice("look", self.look, get_args(Look))
        if self.color_space is not None:
            _validate_choice("color space", self.color_space, get_args(ColorSpace))

    def check_suffix(self, suffix: str) -> None:
        """Raise UsageError if the format with this file `suffix` cannot honor the options."""
        fixed_depth = _FIXED_BIT_DEPTHS.get(suffix.lower())
        if fixed_depth and self.depth not in (None, fixed_depth):
            raise UsageError(
                f"a {suffix} file has {fixed_depth} bits; "
                f"for a depth of {self.depth}, write .png or .tif"
            )
        if self.color_space and suffix.lower() == ".dng":
            raise UsageError(
                f'a .dng file holds camera RGB; for `color_space="{self.color_space}"`, '
                "write .tif, .png or .jpg"
            )


def _validate_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{name} is {value!r}; choose from {', '.join(map(str, choices))}")
