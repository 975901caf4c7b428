"""The entry points for reading files. Each selects the format's reader and translates its errors.

All functions are thread-safe, and raise InputError with a one-line message.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np

from reflectfree.core.image import Photo
from reflectfree.core.options import DEFAULT_VIDEO_FRAME_COUNT
from reflectfree.errors import InputError, ReflectfreeError, is_out_of_memory
from reflectfree.io.formats import RAW, VIDEO, identify_format, make_read_error
from reflectfree.io.header import Header, StoredHeader
from reflectfree.io.readers.avif import AvifReader
from reflectfree.io.readers.heif import HeifReader
from reflectfree.io.readers.jpeg import JpegReader
from reflectfree.io.readers.jpeg_xl import JpegXlReader
from reflectfree.io.readers.png import PngReader
from reflectfree.io.readers.raw import RawReader
from reflectfree.io.readers.tiff import TiffReader
from reflectfree.io.readers.video import VideoReader
from reflectfree.io.readers.webp import WebpReader
from reflectfree.io.stderr_suppression import suppress_native_stderr
from reflectfree.isp.orientation import apply_orientation
from reflectfree.isp.resize import (
    get_reduced_shape,
    resize_photo,
    resize_to_max_side,
    select_reduction_factor,
)

# I/O failures that say nothing about the contents of the file.
_SYSTEM_ERRORS = (errno.EIO, errno.EACCES, errno.ENOENT, errno.EMFILE, errno.ENODEV, errno.ESTALE)


class Reader(Protocol):
    """A format's reader. Construction parses the header. Images are in the stored orientation."""

    header: StoredHeader

    def __init__(self, path: Path) -> None: ...

    def decode_photo(self, reduction: int) -> Photo:
        """Decode the image, downscaled by at most `reduction` where that saves time."""

    def decode_thumbnail(self, max_side: int) -> np.ndarray:
        """Return (h, w, 3) uint8 RGB by the cheapest method; it can exceed `max_side`."""


_READERS: dict[str, type[Reader]] = {
    RAW: RawReader,
    VIDEO: VideoReader,
    "AVIF": AvifReader,
    "HEIF": HeifReader,
    "JPEG": JpegReader,
    "JPEG XL": JpegXlReader,
    "PNG": PngReader,
    "TIFF": TiffReader,
    "WebP": WebpReader,
}


def read_header(path: Path) -> Header:
    """Return the file's properties without decoding its image."""
    with _open_reader(path) as reader:
        return reader.header.to_header()


def read_thumbnail(path: Path, max_side: int = 256) -> np.ndarray:
    """Return an upright (h, w, 3) uint8 thumbnail of at most `max_side`, not color-managed."""
    with _open_reader(path) as reader:
        thumbnail = resize_to_max_side(reader.decode_thumbnail(max_side), max_side)
        return apply_orientation(thumbnail, reader.header.orientation)


def read_photo(path: Path, *, max_pixels: int | None = None, is_auxiliary: bool = False) -> Photo:
    """Decode a still image, reduced by a power of two if it has more than `max_pixels` pixels.

    The reduced shape depends only on the full shape, not on the format. `is_auxiliary` marks a
    frame that only guides the removal, so that a large raw can be demosaiced faster.
    """
    with _open_reader(path) as reader:
        shape = reader.header.height, reader.header.width
        reduction = select_reduction_factor(shape, max_pixels)
        if isinstance(reader, RawReader):
            photo = reader.decode_photo(reduction, is_auxiliary=is_auxiliary)
        else:
            photo = reader.decode_photo(reduction)
        return resize_photo(photo, get_reduced_shape(shape, reduction)) if reduction > 1 else photo


def read_video(
    path: Path, frames: int = DEFAULT_VIDEO_FRAME_COUNT, *, max_pixels: int | None = None
) -> list[Photo]:
    """Decode up to `frames` sharp, evenly spaced frames of a video or of a Motion Photo's clip."""
    with _open_reader(path) as reader:
        if reader.header.motion_clip_range:
            reader = VideoReader(reader.header.path, reader.header.motion_clip_range)
        if not isinstance(reader, VideoReader):
            raise InputError(f"{path}: this is one photo, not a video; pass a clip or more photos")
        shape = reader.header.height, reader.header.width
        return reader.decode_frames(frames, select_reduction_factor(shape, max_pixels))


@contextmanager
def _open_reader(path: Path) -> Iterator[Reader]:
    path = Path(path)
    try:
        with suppress_native_stderr():
            yield _READERS[identify_format(path)](path)
    except ReflectfreeError, ImportError:
        raise
    except Exception as error:  # the decoders raise many exception types for invalid data
        if is_out_of_memory(error):
            raise InputError(
                f"{path}: not enough memory to read it; close other programs or use a smaller copy"
            ) from error
        if isinstance(error, OSError) and error.errno in _SYSTEM_ERRORS:
            raise make_read_error(path, error) from error
        raise InputError(
            f"{path}: the file is cut off or damaged; copy it from the camera again"
        ) from error
