"""Conversion of decoded samples to a `Photo`, shared by arrays and all rendered file formats."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from reflectfree.core.image import UINT16_MAX, Photo
from reflectfree.errors import InputError
from reflectfree.io.exif import Exif
from reflectfree.io.header import StoredHeader, validate_image_size
from reflectfree.io.metadata import build_metadata
from reflectfree.isp.color import linear_to_srgb
from reflectfree.isp.icc import (
    CMYK,
    GRAY,
    RGB,
    convert_to_srgb,
    get_adobe_rgb_profile,
    get_linearization_lut,
    validate_profile,
)
from reflectfree.isp.render import convert_bit_depth
from reflectfree.isp.resize import resize_to_max_side
from reflectfree.isp.transfer_functions import ColorEncoding, tone_map_hdr_to_sdr


class RasterReader(ABC):
    """The base class of the readers of rendered images. `__init__` must call `set_header`."""

    is_cmyk = False

    def set_header(
        self,
        path: Path,
        format: str,
        size: tuple[int, int],
        exif: Exif,
        encoding: ColorEncoding,
        *,
        orientation: int | None = None,
        motion_clip_range: tuple[int, int] | None = None,
    ) -> None:
        """`size` is the stored (width, height). `orientation` overrides that of `exif`."""
        if encoding == ColorEncoding() and self.is_cmyk:
            encoding = ColorEncoding("CMYK")
        elif encoding == ColorEncoding() and exif.is_adobe_rgb:
            encoding = ColorEncoding("Adobe RGB (1998)", get_adobe_rgb_profile())
        self.encoding = encoding
        self.header = StoredHeader(
            path,
            "rendered",
            format,
            *size,
            orientation or exif.orientation,
            exif,
            encoding.name,
            motion_clip_range,
        )

    @abstractmethod
    def decode_samples(self, reduction: int) -> np.ndarray:
        """Return the input of `samples_to_photo`, downscaled by at most `reduction`."""

    def decode_photo(self, reduction: int) -> Photo:
        header = self.header
        return replace(
            self.convert_samples(self.decode_samples(reduction)),
            exposure=header.exif.exposure,
            orientation=header.orientation,
            metadata=build_metadata(header.exif, header.path),
        )

    def decode_thumbnail(self, max_side: int) -> np.ndarray:
        reduction = max(1, max(self.header.width, self.header.height) // max_side)
        samples = resize_to_max_side(self.decode_samples(reduction), max_side)
        return convert_bit_depth(self.convert_samples(samples).pixels, 8)

    def convert_samples(self, samples: np.ndarray) -> Photo:
        return samples_to_photo(
            samples,
            self.header.path.name,
            self.encoding.profile,
            is_cmyk=self.is_cmyk,
            transfer=self.encoding.transfer,
        )


def array_to_photo(array: np.ndarray, name: str) -> Photo:
    """Copy an sRGB array, (H, W) or (H, W, 1 to 4), of uint8, uint16 or floats in [0, 1]."""
    samples = array[..., None] if array.ndim == 2 else array
    if samples.ndim != 3 or samples.shape[2] > 4 or samples.size == 0:
        raise InputError(
            f"{name}: an array of shape {array.shape} is not an image; "
            "pass shape (height, width, 3)"
        )
    validate_image_size(name, samples.shape[1], samples.shape[0])
    if samples.dtype.kind == "f":
        if not (samples.min() > -0.5 and samples.max() < 2):  # also false for NaN
            raise InputError(
                f"{name}: float values range from {samples.min():g} to {samples.max():g}, "
                "expected 0 to 1; scale them, or pass uint8"
            )
        samples = quantize_to_uint16(samples)
    elif samples.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{name}: unsupported dtype {array.dtype}; pass uint8, uint16 or floats")
    return samples_to_photo(samples.copy(), name, None)


def samples_to_photo(
    samples: np.ndarray,
    name: str,
    profile: bytes | None,
    *,
    is_cmyk: bool = False,
    transfer: int = ColorEncoding.transfer,
) -> Photo:
    """Build a photo from decoded samples.

    Args:
        samples: (H, W) or (H, W, C) gray, RGB or CMYK, optionally followed by straight alpha.
            uint8, uint16, or floats with white at 1, which are linear if there is no profile.
        name: The name of the photo.
        profile: The ICC profile. One that is invalid or for another channel count is ignored.
        is_cmyk: The first four channels are ink coverage, and are converted to sRGB.
        transfer: The CICP transfer characteristics; PQ and HLG are tone-mapped.
    """
    samples = np.atleast_3d(samples)
    channel_count = 4 if is_cmyk else 3 if samples.shape[2] >= 3 else 1
    profile = validate_profile(profile, {1: GRAY, 3: RGB, 4: CMYK}[channel_count])
    colors = np.ascontiguousarray(samples[..., :channel_count])
    alpha = samples[..., channel_count].copy() if samples.shape[2] > channel_count else None
    float_pixels = None
    if samples.dtype.kind == "f":
        colors = np.nan_to_num(colors.astype(np.float32, copy=False), posinf=1, neginf=0)
        if not is_cmyk:
            float_pixels = colors if channel_count == 3 else colors.repeat(3, axis=2)
        colors = quantize_to_uint16(colors, apply_srgb_curve=profile is None and not is_cmyk)
        alpha = None if alpha is None else quantize_to_uint16(np.nan_to_num(alpha))
    max_value = np.iinfo(colors.dtype).max
    if is_cmyk:
        colors, profile = _convert_cmyk_to_srgb(colors, profile), None
    colors = tone_map_hdr_to_sdr(colors, transfer)
    return Photo(
        name,
        cv2.cvtColor(colors, cv2.COLOR_GRAY2RGB) if channel_count == 1 else colors,
        get_linearization_lut(profile, max_value + 1),
        profile=profile,
        alpha=None if alpha is None or alpha.min() == max_value else alpha,
        is_grayscale=channel_count == 1,
        float_pixels=float_pixels,
    )


def quantize_to_uint16(values: np.ndarray, *, apply_srgb_curve: bool = False) -> np.ndarray:
    """Clip floats to [0, 1] and scale them to uint16, in strips to bound temporary memory."""
    result = np.empty(values.shape, np.uint16)
    for top in range(0, len(values), 64):
        strip = values[top : top + 64].astype(np.float32).clip(0, 1)
        strip = linear_to_srgb(strip) if apply_srgb_curve else strip
        result[top : top + 64] = np.rint(strip * UINT16_MAX)
    return result


def scale_to_full_range(samples: np.ndarray, bit_count: int) -> np.ndarray:
    """Scale unsigned `bit_count`-bit samples to uint16. 8 bits, 16 bits and floats are kept."""
    if bit_count in (8, 16) or samples.dtype.kind == "f":
        return samples
    return quantize_to_uint16(samples / np.float32(2**bit_count - 1))


def _convert_cmyk_to_srgb(cmyk: np.ndarray, profile: bytes | None) -> np.ndarray:
    """Convert (H, W, 4) ink coverage to (H, W, 3) sRGB of the same unsigned dtype."""
    if profile:
        return convert_to_srgb(cmyk, profile)
    max_value = np.iinfo(cmyk.dtype).max
    black_transmittance = cv2.cvtColor(max_value - cmyk[..., 3], cv2.COLOR_GRAY2RGB)
    return cv2.multiply(max_value - cmyk[..., :3], black_transmittance, scale=1 / max_value)
