"""Rendering linear RGB to code values, in strips that fit the CPU cache, through lookup tables.

In every function, `reflection` is (H, W, 3) in the units and orientation of
`photo.to_linear_rgb()`, and None stands for zero.
"""

from collections.abc import Callable

import cv2
import numpy as np

from reflectfree.core.image import Photo
from reflectfree.core.options import ColorSpace
from reflectfree.isp.color import linear_to_srgb, srgb_to_linear
from reflectfree.isp.icc import (
    COLOR_SPACE_GAMMAS,
    get_color_space_profile,
    get_profile_to_srgb_matrix,
)
from reflectfree.isp.orientation import orient_upright

_UINT16_MAX = 65535
_MIN_DESATURATING_REFLECTION = 1e-3  # subtracting less leaves a saturated pixel saturated
_HIGHLIGHT_KNEE = 0.5  # above this fraction of saturation, a negative baseline exposure fades out
_SLOPE_INTERVAL = 2048  # entries at each end of a tone table that give its extrapolation slope


def render_transmission(
    photo: Photo,
    reflection: np.ndarray | None,
    *,
    depth: int = 8,
    look: str = "camera",
    color_space: ColorSpace = "srgb",
) -> np.ndarray:
    """Return `photo` minus `reflection` as upright (H, W, 3) uint8 or uint16 code values.

    A raw is rendered in `color_space`. A rendered photo stays in its own profile, and keeps its
    exact code values where `reflection` is zero.
    """
    if reflection is None and not photo.is_raw:
        return orient_upright(convert_bit_depth(photo.pixels, depth).copy(), photo)
    encode_strip = _make_strip_encoder(photo, depth, look, color_space)
    image = np.empty(photo.pixels.shape, f"uint{depth}")
    for rows in photo.iter_row_slices():
        encode_strip(subtract_reflection(photo, reflection, rows), image[rows])
        if reflection is not None and not photo.is_raw and depth == 16:
            # The lookup table round-trips exactly at 8 bits, but not at 16.
            original = convert_bit_depth(photo.pixels[rows], depth)
            np.copyto(image[rows], original, where=reflection[rows] == 0)
    return orient_upright(image, photo)


def render_reflection(
    photo: Photo, reflection: np.ndarray | None, *, depth: int = 8, look: str = "camera"
) -> np.ndarray:
    """Return `reflection` alone as upright (H, W, 3) code values, rendered as `photo` is."""
    image = np.zeros(photo.pixels.shape, f"uint{depth}")
    if reflection is not None:
        encode_strip = _make_strip_encoder(photo, depth, look, "srgb")
        for rows in photo.iter_row_slices():
            encode_strip(reflection[rows].astype(np.float32), image[rows])
    return orient_upright(image, photo)


def render_float_transmission(photo: Photo, reflection: np.ndarray | None) -> np.ndarray:
    """Return `float_pixels` of a rendered photo minus `reflection`: upright, float32, unclipped."""
    assert photo.float_pixels is not None and photo.linearization_lut is not None
    image = photo.float_pixels.copy()
    if reflection is None:
        return orient_upright(image, photo)
    levels = np.linspace(0, 1, len(photo.linearization_lut))
    for rows in photo.iter_row_slices():
        decrement = reflection[rows].astype(np.float32)
        if photo.profile is not None:  # the samples are in the profile's encoding
            linear_rgb = photo.to_linear_rgb(rows)
            before, after = (
                np.interp(values, photo.linearization_lut, levels)
                for values in (linear_rgb, linear_rgb - decrement)
            )
            decrement = before - after
        image[rows] -= np.minimum(decrement, image[rows].clip(0))
    return orient_upright(image, photo)


def compute_sensor_values(photo: Photo, reflection: np.ndarray | None, rows: slice) -> np.ndarray:
    """Return `rows` of `photo` minus `reflection` as linear uint16 RGB before white balance.

    A raw keeps the highlights that white balance would clip. A saturated pixel from which light is
    subtracted is made neutral, because an editor could no longer recognize it as saturated.
    """
    if not photo.is_raw:
        return _quantize_uint16(subtract_reflection(photo, reflection, rows), _UINT16_MAX)
    pixel_values = photo.pixels[rows]
    if reflection is None:
        return pixel_values
    gains = np.ones(3) if photo.white_balance_gains is None else photo.white_balance_gains
    matrix = np.eye(3) if photo.camera_to_srgb_matrix is None else photo.camera_to_srgb_matrix
    reflection_rows = reflection[rows].astype(np.float32)
    values = pixel_values.astype(np.float32)
    mask = cv2.inRange(pixel_values, (0,) * 3, (_UINT16_MAX - 1,) * 3) == 0
    mask[mask] = reflection_rows[mask].max(axis=1) > _MIN_DESATURATING_REFLECTION
    values[mask] = np.minimum(values[mask], _UINT16_MAX / gains)
    values -= cv2.transform(reflection_rows, _UINT16_MAX * np.linalg.pinv(matrix * gains))
    return _quantize_uint16(values, 1)


def subtract_reflection(photo: Photo, reflection: np.ndarray | None, rows: slice) -> np.ndarray:
    """Return `rows` of `photo` minus `reflection` as unclipped float32 linear RGB."""
    linear_rgb = photo.to_linear_rgb(rows)
    if reflection is None:
        return linear_rgb
    return cv2.subtract(linear_rgb, reflection[rows], dst=linear_rgb, dtype=cv2.CV_32F)


def convert_bit_depth(pixel_values: np.ndarray, depth: int) -> np.ndarray:
    """Rescale uint8 or uint16 code values to a `depth` of 8 or 16 bits."""
    if pixel_values.itemsize * 8 == depth:
        return pixel_values
    if depth == 16:
        return pixel_values * np.uint16(257)
    return cv2.convertScaleAbs(pixel_values, alpha=1 / 257)


def _make_strip_encoder(
    photo: Photo, depth: int, look: str, color_space: ColorSpace
) -> Callable[[np.ndarray, np.ndarray], object]:
    """Return a function that encodes a float32 strip, which it may modify, into a given output.

    The tables are indexed by the square root of the linear value, which resolves the shadows.
    """
    linear = np.linspace(0, 1, _UINT16_MAX + 1) ** 2
    if photo.linearization_lut is not None:
        levels = np.linspace(0, 1, len(photo.linearization_lut))
        encoded = np.interp(linear, photo.linearization_lut, levels)
    elif color_space == "srgb":
        encoded = linear_to_srgb(_apply_raw_tone(photo, linear, look))
    else:
        gamma = COLOR_SPACE_GAMMAS.get(color_space)
        encoded = linear ** (1 / gamma) if gamma else linear_to_srgb(linear)
    lut = np.round(encoded * (2**depth - 1)).astype(f"uint{depth}")
    if not photo.is_raw or color_space == "srgb":
        return lambda strip, output: cv2.LUT(_linear_to_index(strip), lut, dst=output)

    # The tone curve acts on sRGB primaries, so colors inside sRGB look the same in every space.
    # It is extrapolated beyond [0, 1], so colors outside sRGB are not clipped.
    tone_lut = _apply_raw_tone(photo, linear, look).astype(np.float32)
    shadow_slope, highlight_slope = (
        (tone_lut[end] - tone_lut[start]) / (linear[end] - linear[start])
        for start, end in ((0, _SLOPE_INTERVAL), (-_SLOPE_INTERVAL, -1))
    )
    matrix = np.linalg.inv(get_profile_to_srgb_matrix(get_color_space_profile(color_space)))
    matrix /= matrix.sum(axis=1, keepdims=True)

    def encode_wide_gamut(strip: np.ndarray, output: np.ndarray) -> None:
        below, above = np.minimum(strip, 0), np.maximum(strip - 1, 0)
        toned: np.ndarray = cv2.LUT(_linear_to_index(strip), tone_lut)
        toned += cv2.addWeighted(below, shadow_slope, above, highlight_slope, 0)
        cv2.LUT(_linear_to_index(cv2.transform(toned, matrix)), lut, dst=output)

    return encode_wide_gamut


def _apply_raw_tone(photo: Photo, linear: np.ndarray, look: str) -> np.ndarray:
    """Map a raw's linear values in [0, 1] to display-referred linear values; 1 stays white."""
    if look == "camera" and photo.tone_curve is not None:  # it includes the baseline exposure
        levels = np.linspace(0, 1, len(photo.tone_curve))
        return srgb_to_linear(np.interp(linear_to_srgb(linear), levels, photo.tone_curve))
    gain = 2.0**photo.baseline_exposure
    highlight = ((linear - _HIGHLIGHT_KNEE) / (1 - _HIGHLIGHT_KNEE)).clip(0)
    return gain * linear + max(0.0, 1 - gain) * highlight**2


def _linear_to_index(linear_rgb: np.ndarray) -> np.ndarray:
    """Return uint16 table indices for float32 linear values, which are overwritten."""
    cv2.threshold(linear_rgb, 0, 0, cv2.THRESH_TOZERO, dst=linear_rgb)
    return _quantize_uint16(cv2.sqrt(linear_rgb, dst=linear_rgb), _UINT16_MAX)


def _quantize_uint16(values: np.ndarray, scale: float) -> np.ndarray:
    """Return `values * scale`, rounded and saturated to uint16."""
    return cv2.addWeighted(values, scale, values, 0, 0, dtype=cv2.CV_16U)
