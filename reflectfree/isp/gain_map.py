"""Correcting an HDR gain map for a removed reflection."""

from dataclasses import replace

import cv2
import numpy as np

from reflectfree.core.image import Photo
from reflectfree.core.metadata import GainMap
from reflectfree.isp.render import subtract_reflection

_LUMINANCE_WEIGHTS = np.array([[0.2126, 0.7152, 0.0722]], np.float32)
_BIN_COUNT = 32
_MIN_LUMINANCE = 1e-4


def correct_gain_map(gain_map: GainMap, photo: Photo, reflection: np.ndarray | None) -> GainMap:
    """Return the gain map of `photo` minus `reflection`, no larger than `photo`.

    The unchanged map would boost the outline of a removed highlight. The gain is split into a
    global function of the SDR luminance, which is evaluated again at the new luminance, and a local
    residual, which is scaled by the fraction of the light that remains. Where `reflection` is zero,
    the gain is unchanged.
    """
    log2_gain = gain_map.log2_gain
    shape = log2_gain.shape[:2]
    if shape[0] * shape[1] > photo.shape[0] * photo.shape[1]:
        shape = photo.shape
        log2_gain = np.atleast_3d(cv2.resize(log2_gain, shape[::-1], interpolation=cv2.INTER_AREA))
    if reflection is None:
        return replace(gain_map, log2_gain=log2_gain)
    before, after = (_compute_luminance(photo, layer, shape) for layer in (None, reflection))
    remaining_fraction = np.minimum(after / before, 1)
    before, after = np.sqrt(before), np.sqrt(after)
    corrected = np.empty_like(log2_gain)
    for channel in range(log2_gain.shape[2]):
        gain = log2_gain[..., channel]
        curve = _fit_binned_curve(before, gain)
        residual = gain - np.interp(before, *curve)
        estimate = np.interp(after, *curve) + remaining_fraction * residual
        corrected[..., channel] = estimate.clip(gain.min(), gain.max())
    return replace(gain_map, log2_gain=corrected)


def _compute_luminance(
    photo: Photo, reflection: np.ndarray | None, shape: tuple[int, ...]
) -> np.ndarray:
    """Return the positive linear luminance of `photo` minus `reflection`, resized to `shape`."""
    luminance = np.empty(photo.shape, np.float32)
    for rows in photo.iter_row_slices():
        linear_rgb = subtract_reflection(photo, reflection, rows)
        luminance[rows] = cv2.transform(linear_rgb, _LUMINANCE_WEIGHTS)
    return cv2.resize(luminance, shape[::-1], interpolation=cv2.INTER_AREA).clip(_MIN_LUMINANCE)


def _fit_binned_curve(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots of a curve through the means of `y` in bins of `x`."""
    bins = (x.ravel() * _BIN_COUNT).astype(np.intp)
    counts = np.bincount(bins)
    mean_x, mean_y = (np.bincount(bins, v.ravel())[counts > 0] / counts[counts > 0] for v in (x, y))
    return mean_x, mean_y
