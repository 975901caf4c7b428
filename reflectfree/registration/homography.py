"""Sparse registration that is robust to lighting: ORB features, matching and RANSAC."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from reflectfree.ops.filters import normalize_local_contrast
from reflectfree.registration.keypoints import Keypoints, detect_keypoints, match_keypoints

MAX_FEATURE_COUNT = 2000
MIN_MATCH_COUNT = 12
MAX_HAMMING_DISTANCE = 63
MAX_REPROJECTION_PIXELS = 3.0
MAX_CORNER_SHIFT = 0.45  # of the longer side


def detail_to_uint8(detail: Tensor) -> np.ndarray:
    """Convert (1, 1, H, W) from `normalize_local_contrast` to an (H, W) image for OpenCV."""
    return (128 + 40 * detail[0, 0]).clamp(0, 255).to(torch.uint8).cpu().numpy()


@dataclass(frozen=True)
class OrbFeatures:
    """The keypoints of one image, and its (height, width)."""

    keypoints: Keypoints
    shape: tuple[int, ...]

    @classmethod
    def detect(cls, linear_rgb: Tensor) -> OrbFeatures:
        """Detect features in a (1, C, H, W) linear image."""
        image = detail_to_uint8(normalize_local_contrast(linear_rgb, 2))
        keypoints = detect_keypoints(
            image, max_count=MAX_FEATURE_COUNT, level_count=4, border=16, fast_threshold=12
        )
        return cls(keypoints, image.shape)


def estimate_homography(reference: OrbFeatures, moving: OrbFeatures) -> np.ndarray | None:
    """Return the (3, 3) map from reference pixels to moving pixels, or None without a match."""
    reference_points, moving_points = match_keypoints(
        reference.keypoints, moving.keypoints, max_distance=MAX_HAMMING_DISTANCE
    )
    if len(reference_points) < MIN_MATCH_COUNT:
        return None
    homography, inlier_mask = cv2.findHomography(
        reference_points, moving_points, cv2.USAC_DEFAULT, MAX_REPROJECTION_PIXELS
    )
    if homography is None or inlier_mask.sum() < MIN_MATCH_COUNT + 0.03 * len(reference_points):
        return None
    return homography if _is_plausible_homography(homography, reference.shape) else None


def rescale_homography(homography: np.ndarray, octave_count: int) -> np.ndarray:
    """Convert (..., 3, 3) homographies to images 2**octave_count times as large."""
    scale = 2.0**octave_count
    scaling = np.array([[scale, 0, scale / 2 - 0.5], [0, scale, scale / 2 - 0.5], [0, 0, 1]])
    return scaling @ homography @ np.linalg.inv(scaling)


def _is_plausible_homography(homography: np.ndarray, shape: tuple[int, ...]) -> bool:
    corners = np.array([[[0, 0], [1, 0], [1, 1], [0, 1]]], np.float64) * shape[::-1]
    corner_shifts = cv2.perspectiveTransform(corners, homography) - corners
    return bool(np.abs(corner_shifts).max() < MAX_CORNER_SHIFT * max(shape))
