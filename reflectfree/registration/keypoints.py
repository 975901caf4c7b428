"""ORB keypoints and their matching. Batch discovery uses this module, so it imports no torch."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Keypoints:
    """`points` is (N, 2) float32 (x, y) in pixels; `descriptors` is (N, 32) uint8, or None."""

    points: np.ndarray
    descriptors: np.ndarray | None


def detect_keypoints(
    image: np.ndarray, *, max_count: int, level_count: int, border: int, fast_threshold: int
) -> Keypoints:
    """Detect ORB keypoints at least `border` pixels inside an (H, W) uint8 image."""
    if min(image.shape) <= 2 * border:
        return Keypoints(np.empty((0, 2), np.float32), None)
    detector = cv2.ORB.create(
        max_count, nlevels=level_count, edgeThreshold=border, fastThreshold=fast_threshold
    )
    keypoints, descriptors = detector.detectAndCompute(image, None)
    return Keypoints(np.array([keypoint.pt for keypoint in keypoints], np.float32), descriptors)


def match_keypoints(
    first: Keypoints, second: Keypoints, *, max_distance: int = 256
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (M, 2) points of the mutual nearest neighbors within a Hamming distance."""
    if first.descriptors is None or second.descriptors is None:
        return first.points[:0], second.points[:0]
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
    matches = matcher.match(first.descriptors, second.descriptors)
    matches = [match for match in matches if match.distance <= max_distance]
    return (
        first.points[[match.queryIdx for match in matches]],
        second.points[[match.trainIdx for match in matches]],
    )
