"""Recognizing frames that are not one burst: exposure brackets, and ambient and flash frames."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch

from reflectfree.core.exposure import is_exposure_bracket
from reflectfree.core.metadata import Exposure
from reflectfree.engines.burst.layer_motion import FrameSet
from reflectfree.engines.preprocessing import compute_saturation_mask
from reflectfree.ops.filters import rgb_to_grayscale
from reflectfree.ops.resample import downsample_to_max_pixels

WARP_PIXELS, THUMBNAIL_PIXELS = 25_000, 1_500
MIN_SAMPLE_COUNT = 40
# Auto-exposure drifts by small steps, or keeps the brightness while the settings change.
MIN_BRACKET_STEP_STOPS, MIN_BRACKET_RANGE_STOPS, MIN_RECORDED_BRACKET_RANGE_STOPS = 0.5, 0.85, 0.6
# Shading distances, in natural log units, between two groups of frames.
MIN_LIGHTING_DISTANCE, MIN_PAIR_LIGHTING_DISTANCE = 0.1, 0.15
MIN_LIGHTING_DISTANCE_RATIO = 4.0  # over the largest distance within a group
SAME_VIEW_DISTANCE = 0.015  # of the long side


def make_aligned_thumbnails(frame_set: FrameSet) -> np.ndarray:
    """Return the (K, M) log intensities of small aligned frames; NaN where missing or saturated."""
    while frame_set.frames[0, 0].numel() > WARP_PIXELS:
        frame_set = frame_set.downsample_2x()
    frames, valid_mask = frame_set.warp_to_reference()
    maps = [rgb_to_grayscale(frames), valid_mask * (1 - compute_saturation_mask(frames / 0.9))]
    small = downsample_to_max_pixels(torch.cat(maps, 1), THUMBNAIL_PIXELS)
    intensity, valid_fraction = small.flatten(2).transpose(0, 1).cpu().numpy()
    offset = 0.03 * intensity.mean(1, keepdims=True).clip(0) + 1e-5
    return np.where(valid_fraction > 0.9, np.log(intensity.clip(0) + offset), np.nan)


def detect_exposure_bracket(thumbnails: np.ndarray, exposures: Sequence[Exposure]) -> bool:
    """Return whether the brightness of (K, M) thumbnails changes in the steps of a bracket."""
    ordered = thumbnails[np.argsort(np.nan_to_num(thumbnails, nan=0).mean(1))]
    differences = [x[np.isfinite(x)] for x in np.diff(ordered, axis=0)]
    steps = [np.median(x) / np.log(2) if len(x) else 0.0 for x in differences]
    stops = np.sort(np.cumsum([0, *steps]))
    if is_exposure_bracket(exposures) and np.ptp(stops) >= MIN_RECORDED_BRACKET_RANGE_STOPS:
        return True
    levels = np.split(stops, np.flatnonzero(np.diff(stops) >= MIN_BRACKET_STEP_STOPS) + 1)
    return bool(
        np.ptp(stops) >= MIN_BRACKET_RANGE_STOPS and 2 * max(map(len, levels)) <= len(stops)
    )


def compute_view_distances(frame_set: FrameSet) -> np.ndarray:
    """Return the (K, K) mean displacements of the image corners, as fractions of the long side."""
    height, width = frame_set.frames.shape[2:]
    corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    projected = frame_set.homographies @ corners
    positions = projected[:, :2] / projected[:, 2:]
    return np.linalg.norm(positions - positions[:, None], axis=2).mean(2) / max(height, width)


def find_differently_lit_frames(thumbnails: np.ndarray, view_distances: np.ndarray) -> list[int]:
    """Return the smaller of two groups of (K, M) thumbnails whose shading differs, or [].

    A moving reflection also changes the shading, but in step with the (K, K) `view_distances`. A
    flash divides the frames into two groups that differ even where their views are close.
    """
    distances = np.zeros((len(thumbnails),) * 2)
    for i, j in combinations(range(len(thumbnails)), 2):
        distances[i, j] = distances[j, i] = _compute_shading_distance(thumbnails[i], thumbnails[j])
    first, second = np.unravel_index(distances.argmax(), distances.shape)
    is_in_first = distances[first] < distances[second]
    is_between = is_in_first != is_in_first[:, None]
    if not is_between.any():
        return []
    min_distance = max(
        MIN_LIGHTING_DISTANCE if len(thumbnails) > 2 else MIN_PAIR_LIGHTING_DISTANCE,
        MIN_LIGHTING_DISTANCE_RATIO * distances[~is_between].max(),
    )
    max_view_distance = max(SAME_VIEW_DISTANCE, view_distances[~is_between].max())
    if (
        distances[is_between].min() < min_distance
        or view_distances[is_between].min() > max_view_distance
    ):
        return []
    return min(np.flatnonzero(is_in_first), np.flatnonzero(~is_in_first), key=len).tolist()


def _compute_shading_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the median residual of two (M,) log thumbnails after a fit of the tone curve."""
    is_valid = np.isfinite(first + second)
    if is_valid.sum() < MIN_SAMPLE_COUNT:
        return 0.0
    mean, difference = (first + second)[is_valid] / 2, (first - second)[is_valid]
    basis = np.vander(mean - mean.mean(), 3)
    residual = difference - basis @ np.linalg.lstsq(basis, difference)[0]
    # A second fit without the outliers keeps a moving object from biasing the curve.
    is_inlier = np.abs(residual) <= np.quantile(np.abs(residual), 0.7)
    residual = difference - basis @ np.linalg.lstsq(basis[is_inlier], difference[is_inlier])[0]
    return float(np.median(np.abs(residual)))
