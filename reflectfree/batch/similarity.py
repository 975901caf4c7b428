"""Decide whether two thumbnails show the same view, and whether its lighting differs.

Correlation of contrast-normalized detail is invariant to lighting. Keypoint matching is invariant
to the rotation and scale of a handheld sweep. Either test is sufficient for the same view.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from reflectfree.registration.keypoints import Keypoints, detect_keypoints, match_keypoints

DESCRIPTOR_SIDE = 96
SEARCH_RADIUS = 14
MIN_CORRELATION = 0.3
MIN_INLIER_COUNT = 12
MIN_ALIGNED_CORRELATION = 0.7
MAX_SCALE_CHANGE = 1.4

_TEMPLATE_REGION = np.s_[SEARCH_RADIUS:-SEARCH_RADIUS, SEARCH_RADIUS:-SEARCH_RADIUS]
_TEMPLATE_SIDE = DESCRIPTOR_SIDE - 2 * SEARCH_RADIUS


class ThumbnailDescriptor:
    """The features of an (H, W, 3) uint8 thumbnail that `compare_thumbnails` needs.

    `load_larger_thumbnail` supplies the image for keypoints, if they are needed and `thumbnail` is
    too small for them.
    """

    def __init__(
        self, thumbnail: np.ndarray, load_larger_thumbnail: Callable[[], np.ndarray] | None = None
    ) -> None:
        self._load_larger_thumbnail = load_larger_thumbnail
        self._grayscale = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY)
        size = DESCRIPTOR_SIDE, DESCRIPTOR_SIDE
        square = cv2.resize(self._grayscale, size, interpolation=cv2.INTER_AREA)
        self.log_intensity = np.log(square.astype(np.float32) + 8)
        self.detail = _compute_normalized_detail(self.log_intensity)

    @cached_property
    def keypoints(self) -> Keypoints:
        grayscale = self._grayscale
        if self._load_larger_thumbnail:
            grayscale = cv2.cvtColor(self._load_larger_thumbnail(), cv2.COLOR_RGB2GRAY)
        equalized = cv2.createCLAHE(4.0, (4, 4)).apply(grayscale)
        return detect_keypoints(
            equalized, max_count=400, level_count=3, border=15, fast_threshold=10
        )


@dataclass(frozen=True)
class PairSimilarity:
    """The comparison of two thumbnails.

    Attributes:
        correlation: Normalized cross-correlation of their detail at the best offset, in [-1, 1].
        is_same_view: Whether `correlation` or the keypoint matches are sufficient.
        has_lighting_change: Whether a flash appears to have fired in only one of them.
        log_intensity_change: Mean log code value of the second minus that of the first.
    """

    correlation: float
    is_same_view: bool
    has_lighting_change: bool
    log_intensity_change: float


def compare_thumbnails(
    first: ThumbnailDescriptor, second: ThumbnailDescriptor, *, use_keypoints: bool = True
) -> PairSimilarity:
    """Compare two thumbnails. Without `use_keypoints`, the costliest test is omitted."""
    correlation, quarter_turns, (left, top) = _find_best_alignment(first.detail, second.detail)
    template = first.log_intensity[_TEMPLATE_REGION]
    window = np.rot90(second.log_intensity, quarter_turns)[
        top : top + _TEMPLATE_SIDE, left : left + _TEMPLATE_SIDE
    ]
    return PairSimilarity(
        correlation,
        correlation >= MIN_CORRELATION
        or (use_keypoints and _count_inliers(first, second) >= MIN_INLIER_COUNT),
        _detect_lighting_change(template, window, correlation),
        float(window.mean() - template.mean()),
    )


def _compute_normalized_detail(image: np.ndarray) -> np.ndarray:
    """Return the difference of Gaussians of an (H, W) float32 image, divided by its local RMS."""
    detail = cv2.GaussianBlur(image, (0, 0), 0.7) - cv2.GaussianBlur(image, (0, 0), 1.6)
    detail[np.abs(detail) < 1e-4] = 0
    return detail / np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 3) + 2e-5)


def _find_best_alignment(
    first: np.ndarray, second: np.ndarray
) -> tuple[float, int, tuple[int, int]]:
    """Locate the center of `first` in `second`: (correlation, quarter turns, (left, top)).

    A camera that points down records an arbitrary orientation, so each rotation is a candidate.
    """
    template = first[_TEMPLATE_REGION]
    best = (0.0, 0, (SEARCH_RADIUS, SEARCH_RADIUS))
    for quarter_turns in range(4 if template.any() else 0):
        rotated = np.ascontiguousarray(np.rot90(second, quarter_turns))
        scores = cv2.matchTemplate(rotated, template, cv2.TM_CCOEFF_NORMED)
        _, correlation, _, (left, top) = cv2.minMaxLoc(scores)
        best = max(best, (correlation, quarter_turns, (left, top)))
        if correlation >= MIN_ALIGNED_CORRELATION:
            break
    return best


def _count_inliers(first: ThumbnailDescriptor, second: ThumbnailDescriptor) -> int:
    """Count the keypoint matches that are consistent with one similarity transform."""
    first_points, second_points = match_keypoints(first.keypoints, second.keypoints)
    if len(first_points) < MIN_INLIER_COUNT:
        return 0
    transform, inlier_mask = cv2.estimateAffinePartial2D(
        first_points, second_points, ransacReprojThreshold=2.5, maxIters=500
    )
    if transform is None:
        return 0
    scale = np.hypot(*transform[0, :2])
    return int(inlier_mask.sum()) if 1 / MAX_SCALE_CHANGE < scale < MAX_SCALE_CHANGE else 0


def _detect_lighting_change(first: np.ndarray, second: np.ndarray, correlation: float) -> bool:
    """Return whether two aligned (H, W) log-intensity images differ in shading.

    Histogram matching removes the differences of exposure and tone curve. The threshold rises as
    `correlation` falls, because misalignment also leaves a residual.
    """
    matched = np.empty(first.size, np.float32)
    matched[np.argsort(second, axis=None, kind="stable")] = np.sort(first, axis=None)
    shading_residual = cv2.GaussianBlur(matched.reshape(first.shape) - first, (0, 0), 4).std()
    if correlation < MIN_ALIGNED_CORRELATION:
        intensity_change = abs(first.mean() - second.mean())
        return bool(intensity_change > 0.55 - correlation / 2 and shading_residual > 0.1)
    return bool(shading_residual > 0.018 + 0.33 * (1 - correlation))
