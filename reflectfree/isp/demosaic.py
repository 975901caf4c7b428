"""Conversion of an unpacked `rawpy.RawPy` to linear camera RGB with its gains and color matrix."""

from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal

import cv2
import numpy as np
lazy import rawpy

from reflectfree.core.image import UINT16_MAX, Photo
from reflectfree.isp.color import compute_camera_to_srgb_matrix

DemosaicQuality = Literal["best", "fast", "half-size"]

_ROUNDING_GAIN = 1.0002  # LibRaw rounds down, and a saturated pixel must still reach 65535
_MIN_RINGING_FRACTION = 0.95  # demosaicing lowers a clipped channel to about this fraction
_MIN_SATURATION_FRACTION = 0.7  # of the white level; a lower saturation level is implausible
_MAX_GAIN_RATIO = 64
_LINEAR_OUTPUT_OPTIONS = {
    "gamma": (1, 1),
    "output_bps": 16,
    "no_auto_bright": True,
    "adjust_maximum_thr": 0,  # otherwise each frame is scaled to its own maximum
    "user_flip": 0,
}
_SRGB_TO_BT2020 = np.array(
    [[0.627404, 0.329283, 0.043313], [0.069097, 0.919540, 0.011363], [0.016391, 0.088013, 0.895596]]
)


def demosaic_raw(
    raw: Any,
    name: str,
    neutral: np.ndarray | None,
    *,
    is_dng: bool = False,
    quality: DemosaicQuality = "best",
) -> Photo:
    """Return the linear camera RGB of `raw`, before white balance.

    Args:
        raw: An unpacked `rawpy.RawPy`. Its sensor values may be modified.
        name: The name of the photo.
        neutral: (3,) camera RGB of white, which overrides LibRaw's as-shot white balance.
        is_dng: The white level is exact. Other formats can state a lower one for the camera.
        quality: For a Bayer mosaic, "best" is AHD; "fast" is PPG, at a third of the cost; and
            "half-size" bins each 2 x 2 cell.
    """
    is_half_size = quality == "half-size"
    gains, matrix = _get_white_balance_gains(raw, neutral), _get_color_matrix(raw)
    if matrix is None:
        return _demosaic_to_standard_rgb(raw, name, is_half_size)
    _raise_saturation_plateau(raw, gains)
    white_gain = _ROUNDING_GAIN * (1 if is_dng else _compute_white_level_gain(raw))
    demosaic = partial(raw.postprocess, output_color=rawpy.ColorSpace.raw, **_LINEAR_OUTPUT_OPTIONS)
    # Demosaicing is most accurate on white-balanced values, but the gains clip red and blue early.
    # Those highlights are restored from an unbalanced half-size image, which is not interpolated.
    applied_gains = gains if raw.raw_image.ndim == 2 and not is_half_size else np.ones(3)
    pixels = demosaic(
        user_wb=[*applied_gains, applied_gains[1]],
        half_size=is_half_size,
        demosaic_algorithm=rawpy.DemosaicAlgorithm.PPG if quality == "fast" else None,
    )
    photo = Photo(name, pixels, white_balance_gains=gains, camera_to_srgb_matrix=matrix)
    get_unbalanced_image = cache(partial(demosaic, user_wb=[1] * 4, half_size=True))
    for rows in photo.iter_row_slices():
        strip = pixels[rows]
        is_clipped = applied_gains.max() > 1 and strip.max() == UINT16_MAX
        cv2.transform(strip, np.diag(white_gain / applied_gains), dst=strip)
        if is_clipped:
            estimate = _upsample_rows(get_unbalanced_image(), photo.shape[1], rows)
            _restore_highlights(strip, estimate, applied_gains, white_gain)
    return photo


def subsample_raw(raw: Any, min_side: int, neutral: np.ndarray | None) -> Photo:
    """Return a small image whose longer side is at least `min_side`, from sparse Bayer cells."""
    matrix = _get_color_matrix(raw)
    if matrix is None or not _is_bayer(raw):
        return demosaic_raw(raw, "thumbnail", neutral, quality="half-size")
    mosaic = raw.raw_image_visible
    step = 2 * max(1, max(mosaic.shape) // (4 * min_side))
    rows, columns = (np.arange(0, length - 1, step) for length in mosaic.shape)
    pixels = np.empty((len(rows), len(columns), 3), np.uint16)
    for row, column in np.ndindex(2, 2):
        color = raw.raw_color(row + raw.sizes.top_margin, column + raw.sizes.left_margin)
        black_level = float(raw.black_level_per_channel[color])
        site = mosaic[np.ix_(rows + row, columns + column)]
        normalized = (site - black_level) / (raw.white_level - black_level)
        pixels[..., 1 if color == 3 else color] = normalized.clip(0, 1) * UINT16_MAX
    gains = _get_white_balance_gains(raw, neutral)
    return Photo("thumbnail", pixels, white_balance_gains=gains, camera_to_srgb_matrix=matrix)


def merge_shadow_precision(photo: Photo, shadows: Photo, gain: int) -> Photo:
    """Add `float_pixels` to `photo` from `shadows`, the same raw demosaiced at `gain` times.

    LibRaw demosaics 16-bit integers only, which would quantize the shadows of floating-point data.
    """
    neighborhood_max = cv2.dilate(shadows.pixels.max(axis=2), np.ones((7, 7), np.uint8))
    max_gain = 1 if photo.white_balance_gains is None else photo.white_balance_gains.max()
    is_unclipped = neighborhood_max < 0.9 * UINT16_MAX / max_gain
    float_pixels = photo.pixels * np.float32(1 / UINT16_MAX)
    scale = np.float32(1 / (gain * UINT16_MAX))
    np.multiply(shadows.pixels, scale, out=float_pixels, where=is_unclipped[..., None])
    return replace(photo, float_pixels=float_pixels)


def _demosaic_to_standard_rgb(raw: Any, name: str, is_half_size: bool) -> Photo:
    """Demosaic a monochrome, uncalibrated or four-color sensor, with white balance applied."""
    demosaic = partial(
        raw.postprocess, use_camera_wb=True, half_size=is_half_size, **_LINEAR_OUTPUT_OPTIONS
    )
    if raw.num_colors == 4 and raw.color_matrix.any():  # LibRaw can ignore a CMYG DNG's matrix
        camera_values = demosaic(output_color=rawpy.ColorSpace.raw)
        pixels = cv2.transform(camera_values, _SRGB_TO_BT2020 @ raw.color_matrix)
    elif raw.num_colors == 4 and raw.rgb_xyz_matrix.any():
        pixels = demosaic(output_color=rawpy.ColorSpace.Rec2020)
    else:
        pixels = demosaic()
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.shape[2] == 1 else pixels
        return Photo(name, pixels, is_grayscale=raw.num_colors == 1)
    # BT.2020 primaries, because unsigned sRGB values would clip saturated colors.
    return Photo(name, pixels, camera_to_srgb_matrix=np.linalg.inv(_SRGB_TO_BT2020))


def _upsample_rows(half_size_image: np.ndarray, width: int, rows: slice) -> np.ndarray:
    """Return `rows` of the bilinear 2x upsampling of an (H / 2, W / 2, 3) image."""
    return cv2.warpAffine(
        half_size_image,
        np.array([[0.5, 0, -0.25], [0, 0.5, rows.start / 2 - 0.25]]),
        (width, rows.stop - rows.start),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def _restore_highlights(
    strip: np.ndarray, estimate: np.ndarray, gains: np.ndarray, white_gain: float
) -> None:
    """Copy `estimate` into `strip`, both (rows, W, 3) uint16, where `gains` clipped the strip."""
    estimate = cv2.transform(estimate, np.eye(3) * white_gain)
    limits = np.tile(np.minimum(UINT16_MAX * white_gain / gains, UINT16_MAX), (strip.shape[1], 1))
    is_clipped = strip > (_MIN_RINGING_FRACTION * limits).astype(np.uint16)
    np.copyto(strip, estimate, where=is_clipped & (estimate > limits.astype(np.uint16)))


def _is_bayer(raw: Any) -> bool:
    return raw.raw_image.ndim == 2 and np.shape(raw.raw_pattern) == (2, 2)


def _get_white_balance_gains(raw: Any, neutral: np.ndarray | None) -> np.ndarray:
    """Return the first plausible (3,) gains of `neutral`, as shot and daylight, with minimum 1."""
    neutral_gains = np.zeros(3) if neutral is None else 1 / neutral
    for candidate in (neutral_gains, raw.camera_whitebalance, raw.daylight_whitebalance):
        gains = np.array(candidate[:3], np.float64)
        if gains.min() > 0 and gains.max() < _MAX_GAIN_RATIO * gains.min():
            return gains / gains.min()
    return np.ones(3)


def _get_color_matrix(raw: Any) -> np.ndarray | None:
    """Return the (3, 3) camera to sRGB matrix of the file or of LibRaw's table, or None."""
    if raw.num_colors != 3:
        return None
    embedded_matrix = raw.color_matrix[:, :3].astype(np.float64)
    if embedded_matrix[0, 0] > 0.125:  # LibRaw's own test for a valid embedded matrix
        return embedded_matrix
    xyz_to_camera = raw.rgb_xyz_matrix[:3].astype(np.float64)
    return compute_camera_to_srgb_matrix(xyz_to_camera) if xyz_to_camera.any(axis=1).all() else None


def _compute_white_level_gain(raw: Any) -> float:
    """Return the gain that maps the camera's saturation level to the format's white level."""
    black_level, white_level = min(raw.black_level_per_channel), raw.white_level
    saturation_level = min((raw.camera_white_level_per_channel or [white_level])[:3])
    fraction = (saturation_level - black_level) / (white_level - black_level)
    return 1 / fraction if _MIN_SATURATION_FRACTION < fraction < 1 else 1.0


def _raise_saturation_plateau(raw: Any, gains: np.ndarray) -> None:
    """Set a plateau that all colors share below the white level to white; it would be magenta."""
    if not _is_bayer(raw) or gains.max() < 1.1:
        return
    mosaic = raw.raw_image_visible
    sites = [mosaic[row::8, column::8] for row, column in np.ndindex(2, 2)]
    plateau_level = 0.995 * max(int(site.max()) for site in sites)
    if _MIN_SATURATION_FRACTION < plateau_level / raw.white_level < 0.99 and all(
        np.count_nonzero(site >= plateau_level) >= 4 for site in sites
    ):
        mosaic[mosaic >= plateau_level] = raw.white_level
