"""The TIFF reader. Of a multi-page file, it reads the first page."""

from pathlib import Path
from typing import Any

import numpy as np
lazy import tifffile

from reflectfree.errors import InputError
from reflectfree.io.exif import read_exif
from reflectfree.io.readers.raster import RasterReader, scale_to_full_range
from reflectfree.io.readers.tiff_pages import is_page_complete, validate_compression
from reflectfree.isp.render import convert_bit_depth
from reflectfree.isp.transfer_functions import resolve_color_encoding

_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _CMYK = 0, 1, 2, 3, 5
_JPEG_COMPRESSIONS = (6, 7)
_UNSIGNED_INTEGER, _FLOAT = 1, 3
_ASSOCIATED_ALPHA = 1
_MAX_SAMPLES_PER_PIXEL = 8


class TiffReader(RasterReader):
    def __init__(self, path: Path) -> None:
        with tifffile.TiffFile(path) as tiff, path.open("rb") as file:
            page = tiff.pages.first
            self.is_cmyk = page.photometric == _CMYK
            size = page.imagewidth, page.imagelength
            encoding = resolve_color_encoding(page.iccprofile)
            self.set_header(path, "TIFF", size, read_exif(file), encoding)

    def decode_samples(self, reduction: int) -> np.ndarray:
        with tifffile.TiffFile(self.header.path) as tiff:
            page = tiff.pages.first
            _validate_page(self.header.path, page)
            planes = page.asarray(squeeze=False)[:, 0]  # (planes, H, W, samples per plane)
            samples = np.moveaxis(planes, 0, -1).reshape(*planes.shape[1:3], -1)
            if page.photometric == _PALETTE:
                return convert_bit_depth(np.asarray(page.colormap).T[samples[..., 0]], 8)
        samples = scale_to_full_range(samples, page.bitspersample)
        if page.photometric == _MIN_IS_WHITE:
            samples[..., 0] = _get_max_value(samples) - samples[..., 0]
        return _convert_extra_samples(samples, page.extrasamples)


def _validate_page(path: Path, page: Any) -> None:
    """Raise InputError for an unsupported layout, and EOFError for a truncated file."""
    feature = None
    if page.compression not in _JPEG_COMPRESSIONS and page.photometric not in (
        (_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _CMYK)
    ):
        feature = f"the color model {getattr(page.photometric, 'name', page.photometric)}"
    elif page.sampleformat not in (_UNSIGNED_INTEGER, _FLOAT):
        feature = "signed or complex samples"
    elif page.samplesperpixel > _MAX_SAMPLES_PER_PIXEL or page.imagedepth > 1:
        feature = f"{page.samplesperpixel} channels and a depth of {page.imagedepth}"
    if feature:
        raise InputError(f"{path}: a TIFF with {feature} is not supported; export it as RGB")
    validate_compression(path, page)
    if not is_page_complete(page):
        raise EOFError("the image data extends past the end of the file")


def _convert_extra_samples(samples: np.ndarray, extra_samples: tuple[int, ...]) -> np.ndarray:
    """Drop channels that are not alpha, such as saved selections, and unpremultiply the colors."""
    if not extra_samples:
        return samples
    color_count = samples.shape[2] - len(extra_samples)
    if extra_samples[0] == _ASSOCIATED_ALPHA:
        max_value = _get_max_value(samples)
        opacity = samples[..., color_count, None] / np.float32(max_value)
        colors = samples[..., :color_count] / np.where(opacity > 0, opacity, np.float32(1))
        is_float = samples.dtype.kind == "f"
        samples[..., :color_count] = colors if is_float else np.rint(colors).clip(0, max_value)
    return samples[..., : color_count + bool(extra_samples[0])]


def _get_max_value(samples: np.ndarray) -> int:
    return 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
