"""ICC profiles: their transfer curves and primaries, and conversions, all by Little CMS."""

import io
import struct
from functools import cache, lru_cache

import numpy as np
lazy import imagecodecs
lazy from PIL import ImageCms

from reflectfree.core.options import ColorSpace
from reflectfree.isp.color import get_srgb_linearization_lut

RGB, GRAY, CMYK = b"RGB ", b"GRAY", b"CMYK"
_CHANNEL_COUNTS = {RGB: 3, GRAY: 1, CMYK: 4}
_COLOR_MODEL_FIELD = slice(16, 20)
_CREATION_TIME_FIELD = slice(24, 36)
_FIXED_CREATION_TIME = struct.pack(">6H", 2025, 1, 1, 0, 0, 0)
_RELATIVE_COLORIMETRIC = 1
_BLACK_POINT_COMPENSATION, _NO_OPTIMIZATION = 0x2000, 0x0100
# At 16 bits, Little CMS substitutes a coarse table that is up to 10 % off at the gamut edge.
_FLAGS_BY_SAMPLE_SIZE = {
    1: _BLACK_POINT_COMPENSATION,
    2: _BLACK_POINT_COMPENSATION | _NO_OPTIMIZATION,
}
_MAX_CURVE_SAMPLE_COUNT = 4096
_MIN_CURVE_RANGE = 0.1
_SRGB_BLEND = 0.001  # keeps the flat segments of a profile's curve invertible

_D65, _D50 = (0.3127, 0.3290), (0.3457, 0.3585)
_CHROMATICITIES = {  # x, y of red, green and blue
    "srgb": (0.64, 0.33, 0.30, 0.60, 0.15, 0.06),
    "p3": (0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
    "adobergb": (0.64, 0.33, 0.21, 0.71, 0.15, 0.06),
    "prophoto": (0.734699, 0.265301, 0.159597, 0.840403, 0.036598, 0.000105),
}
_DESCRIPTIONS = {
    "srgb": "sRGB",
    "p3": "Display P3",
    "adobergb": "Adobe RGB (1998) compatible",
    "prophoto": "ProPhoto RGB",
}
COLOR_SPACE_GAMMAS = {"adobergb": 563 / 256, "prophoto": 1.8}  # the others have the sRGB curve


def validate_profile(profile: bytes | None, color_model: bytes) -> bytes | None:
    """Return `profile` if it is usable and is for `color_model`, else None, as viewers do."""
    if not profile or profile[_COLOR_MODEL_FIELD] != color_model:
        return None
    try:
        convert_to_srgb(np.zeros((1, 1, _CHANNEL_COUNTS[color_model]), np.uint8), profile)
    except RuntimeError, ValueError:
        return None
    return profile


def get_profile_description(profile: bytes) -> str:
    try:
        return ImageCms.getProfileDescription(io.BytesIO(profile)).strip() or "ICC profile"
    except ImageCms.PyCMSError:
        return "damaged ICC profile"


@lru_cache(maxsize=8)
def get_linearization_lut(profile: bytes | None, level_count: int) -> np.ndarray:
    """Return the (level_count,) float32 linear value of each code value, rising from 0 to 1."""
    srgb_lut = get_srgb_linearization_lut(level_count)
    if profile is None:
        return srgb_lut
    encoded = np.linspace(0, 1, min(level_count, _MAX_CURVE_SAMPLE_COUNT), dtype=np.float32)
    ramp = np.repeat(encoded[None, :, None], _CHANNEL_COUNTS[profile[_COLOR_MODEL_FIELD]], axis=2)
    green = convert_profile(ramp, profile, get_color_space_profile("srgb", is_linear=True))[0, :, 1]
    linear = np.maximum.accumulate(green.astype(np.float64))
    if not linear[-1] - linear[0] > _MIN_CURVE_RANGE:
        return srgb_lut
    lut = np.interp(np.linspace(0, 1, level_count), encoded, (linear - linear[0]) / np.ptp(linear))
    return ((1 - _SRGB_BLEND) * lut + _SRGB_BLEND * srgb_lut).astype(np.float32)


def get_profile_to_srgb_matrix(profile: bytes | None) -> np.ndarray:
    """Return the (3, 3) matrix from the linear RGB of `profile` to linear sRGB."""
    if profile is None or profile[_COLOR_MODEL_FIELD] != RGB:
        return np.eye(3)
    primaries = np.eye(3, dtype=np.float32)[None]
    linear_srgb = get_color_space_profile("srgb", is_linear=True)
    return convert_profile(primaries, profile, linear_srgb)[0].T.astype(np.float64)


def convert_profile(pixels: np.ndarray, source: bytes, target: bytes) -> np.ndarray:
    """Convert (H, W, 1, 3 or 4) pixels to (H, W, 3) of the same dtype. Floats are not clipped."""
    color_model = source[_COLOR_MODEL_FIELD]
    return imagecodecs.cms_transform(
        np.ascontiguousarray(pixels[..., 0] if color_model == GRAY else pixels),
        source,
        target,
        colorspace=color_model.decode().strip().lower(),
        outcolorspace="rgb",
        intent=_RELATIVE_COLORIMETRIC,
        flags=_FLAGS_BY_SAMPLE_SIZE.get(pixels.itemsize, 0),
    )


def convert_to_srgb(pixels: np.ndarray, profile: bytes) -> np.ndarray:
    """Convert (H, W, 1, 3 or 4) code values in `profile` to (H, W, 3) sRGB of the same dtype."""
    return convert_profile(pixels, profile, get_color_space_profile("srgb"))


@cache
def get_color_space_profile(color_space: ColorSpace, *, is_linear: bool = False) -> bytes:
    """Return the profile of an output color space; with `is_linear`, that of its linear form."""
    profile = _make_rgb_profile(
        _CHROMATICITIES[color_space],
        _D50 if color_space == "prophoto" else _D65,
        1.0 if is_linear else COLOR_SPACE_GAMMAS.get(color_space),
    )
    return _set_description(profile, "Linear " * is_linear + _DESCRIPTIONS[color_space])


def make_profile(chromaticities: tuple[float, ...]) -> bytes:
    """Return a profile with D65 white, the sRGB curve and these x, y of red, green and blue."""
    return _make_rgb_profile(chromaticities, _D65, None)


def get_adobe_rgb_profile() -> bytes:
    return get_color_space_profile("adobergb")


def _make_rgb_profile(
    chromaticities: tuple[float, ...], white: tuple[float, float], gamma: float | None
) -> bytes:
    """Return a matrix profile, with the sRGB curve if `gamma` is None. It has no timestamp."""
    profile = bytearray(
        imagecodecs.cms_profile(
            "rgb",
            whitepoint=(*white, 1.0),
            primaries=[v for x, y in np.reshape(chromaticities, (3, 2)) for v in (x, y, 1.0)],
            transferfunction="srgb" if gamma is None else None,
            gamma=gamma,
        )
    )
    profile[_CREATION_TIME_FIELD] = _FIXED_CREATION_TIME
    return bytes(profile)


def _set_description(profile: bytes, description: str) -> bytes:
    """Append a description and point the tag table at it; imagecodecs cannot set one."""
    text = description.encode("utf-16-be")
    tag = struct.pack(">4s3I4s2I", b"mluc", 0, 1, 12, b"enUS", len(text), 28) + text
    result = bytearray(profile + tag + bytes(-len(tag) % 4))
    struct.pack_into(">2I", result, profile.index(b"desc", 132) + 4, len(profile), len(tag))
    struct.pack_into(">I", result, 0, len(result))
    return bytes(result)
