"""Estimation of a camera's tone curve from the preview that is embedded in a raw."""

import cv2
import numpy as np

KNOT_COUNT = 256
_QUANTILES = np.linspace(0.005, 0.995, 34)
_MIN_RANK_CORRELATION = 0.7
_MIN_TONAL_RANGE = 0.04  # in sRGB values; a smaller range does not constrain the curve
_MIN_SLOPE, _MAX_SLOPE = 0.02, 6.0


def fit_tone_curve(
    rendering: np.ndarray, preview: np.ndarray, baseline_exposure: float = 0.0
) -> np.ndarray | None:
    """Fit the monotonic curve that maps the luma histogram of `rendering` to that of `preview`.

    Histogram matching is insensitive to the preview's crop and lens correction.

    Args:
        rendering: (H, W, 3) uint8 sRGB, rendered with no tone curve and no baseline exposure.
        preview: (h, w, 3) uint8 sRGB in the same orientation.
        baseline_exposure: The gain in stops that the curve is expected to include.

    Returns:
        (KNOT_COUNT,) values from 0 to 1 at evenly spaced inputs from 0 to 1, or None if the two
        images are flat or uncorrelated.
    """
    preview = crop_letterbox(preview, rendering.shape[1] / rendering.shape[0])
    source, target = _compute_luma(rendering), _compute_luma(preview)
    inputs, outputs = np.quantile(source, _QUANTILES), np.quantile(target, _QUANTILES)
    if min(np.ptp(inputs), np.ptp(outputs)) < _MIN_TONAL_RANGE:
        return None
    if np.corrcoef(_rank_blocks(source), _rank_blocks(target))[0, 1] < _MIN_RANK_CORRELATION:
        return None
    is_unclipped = (inputs > 0.004) & (inputs < 0.99)
    knots = np.linspace(0, 1, KNOT_COUNT)
    curve = np.interp(knots, [0, *inputs[is_unclipped], 1], [0, *outputs[is_unclipped], 1])
    max_slope = _MAX_SLOPE * 2 ** (max(0, baseline_exposure) / 2.2)
    increments = np.diff(curve).clip(_MIN_SLOPE / KNOT_COUNT, max_slope / KNOT_COUNT)
    curve = np.cumsum([0, *cv2.GaussianBlur(increments[None], (0, 0), 3).ravel()])
    return curve / curve[-1]


def crop_letterbox(preview: np.ndarray, aspect_ratio: float) -> np.ndarray:
    """Remove the black bars that pad an (H, W, 3) uint8 preview of `aspect_ratio` to 4:3."""
    bar_height = round((preview.shape[0] - preview.shape[1] / aspect_ratio) / 2)
    is_padded = 1 < bar_height < preview.shape[0] // 3 and preview[: bar_height - 1].mean() < 12
    return preview[bar_height:-bar_height] if is_padded else preview


def _compute_luma(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2GRAY)


def _rank_blocks(luma: np.ndarray) -> np.ndarray:
    """Return the (256,) ranks of the means of 16 x 16 blocks."""
    return cv2.resize(luma, (16, 16), interpolation=cv2.INTER_AREA).ravel().argsort().argsort()
