"""The plane-plus-parallax geometry that both layers of a burst share.

A flat pane forms a static virtual image of the reflected scene. After each frame's homography is
undone, every point of either layer therefore moves along the same path, scaled by its inverse
depth: `flow_k(x) = base_k(x) + disparity(x) * direction_k(x)`. Finding the two motions becomes a
search over one scalar for each layer.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from reflectfree.ops.blocks import BLOCK_SIZE
from reflectfree.ops.warp import make_pixel_grid
from reflectfree.registration.homography import detail_to_uint8

MIN_TRACK_COUNT = 20
MAX_TRACK_COUNT = 1200
MAX_ROUND_TRIP_PIXELS = 0.5
TOLERANCE_PIXELS = 0.3


@dataclass(frozen=True)
class ParallaxModel:
    """The motion of K frames as a function of disparity.

    Attributes:
        base: (K, 2, h, w) flow in pixels, at the block centers, of a point with disparity 0.
        direction: (K, 2, h, w) flow for each unit of disparity; 1 pixel RMS over the frames.
        min_disparity: Lower bound of the tracked disparities, most of which are near 0.
        max_disparity: Their upper bound.
    """

    base: Tensor
    direction: Tensor
    min_disparity: float
    max_disparity: float


def fit_parallax_model(details: Tensor, reference_index: int) -> ParallaxModel | None:
    """Fit the model to corner tracks, or return None if there are fewer than MIN_TRACK_COUNT.

    `details` is (K, 1, H, W) from `normalize_local_contrast`, aligned by homographies.
    """
    points, displacements, is_tracked = _track_corners(details, reference_index)
    if len(points) < MIN_TRACK_COUNT:
        return None
    height, width = details.shape[-2:]
    center, scale = np.array([width, height]) / 2, max(height, width) / 2
    positions = torch.from_numpy((points - center) / scale)
    plane, translation, disparities = _factorize_tracks(
        _build_homography_basis(positions).numpy(),
        _build_translation_basis(positions).numpy(),
        displacements,
        is_tracked,
    )
    blocks = make_pixel_grid(-(-height // BLOCK_SIZE), -(-width // BLOCK_SIZE), details.device)
    blocks = blocks[0].permute(1, 2, 0)
    positions = ((blocks + 0.5) * BLOCK_SIZE - 0.5 - details.new_tensor(center)) / scale
    base, direction = (
        torch.einsum("hwcp,kp->kchw", basis, details.new_tensor(coefficients)).contiguous()
        for basis, coefficients in (
            (_build_homography_basis(positions), plane),
            (_build_translation_basis(positions), translation),
        )
    )
    low, high = np.quantile(disparities, [0.015, 0.985]).clip(-scale / 5, scale / 5)
    return ParallaxModel(base, direction, float(low), float(high))


def _track_corners(
    details: Tensor, reference_index: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (N, 2) corners, their (K, N, 2) displacements, and (K, N) forward-backward checks."""
    images = [detail_to_uint8(detail[None]) for detail in details]
    reference = images[reference_index]
    spacing = max(3, max(reference.shape) // 60)
    corners = cv2.goodFeaturesToTrack(reference, MAX_TRACK_COUNT, 0.02, spacing)
    points = np.empty((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)
    displacements = np.zeros((len(images), *points.shape))
    is_tracked = np.ones(displacements.shape[:2], bool)
    for index, image in enumerate(images):
        if index != reference_index and len(points):
            forward, forward_status = _track_points(reference, image, points)
            backward, backward_status = _track_points(image, reference, forward)
            is_consistent = np.linalg.norm(backward - points, axis=1) < MAX_ROUND_TRIP_PIXELS
            displacements[index] = forward - points
            is_tracked[index] = forward_status & backward_status & is_consistent
    is_kept = is_tracked.sum(0) >= max(2, 0.75 * len(images))
    return points[is_kept], displacements[:, is_kept], is_tracked[:, is_kept]


def _track_points(
    first: np.ndarray, second: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 2) positions in `second` of `points` in `first`, and (N,) success flags."""
    positions, status, _ = cv2.calcOpticalFlowPyrLK(
        first, second, points, points.copy(), winSize=(16, 16), maxLevel=3
    )
    return positions.reshape(-1, 2), status.ravel() > 0


def _build_homography_basis(positions: Tensor) -> Tensor:
    """Return the (..., 2, 8) flow basis of a small homography at (..., 2) normalized positions."""
    x, y = positions.unbind(-1)
    one, zero = torch.ones_like(x), torch.zeros_like(x)
    basis_x = torch.stack([one, x, y, zero, zero, zero, x * x, x * y], -1)
    basis_y = torch.stack([zero, zero, zero, one, x, y, x * y, y * y], -1)
    return torch.stack([basis_x, basis_y], -2)


def _build_translation_basis(positions: Tensor) -> Tensor:
    """Return the (..., 2, 3) flow basis of a camera translation along x, y and z."""
    lateral = torch.eye(2, dtype=positions.dtype, device=positions.device)
    return torch.cat([lateral.expand(*positions.shape[:-1], 2, 2), positions[..., None]], -1)


def _fit_coefficients(
    basis: np.ndarray,
    displacements: np.ndarray,
    weights: np.ndarray,
    ridge: np.ndarray | float = 1e-6,
) -> np.ndarray:
    """Fit (K, P) coefficients of an (N, 2, P) basis to (K, N, 2), with (K, N) weights."""
    design = basis.reshape(-1, basis.shape[-1])
    weighted = np.repeat(weights, 2, axis=1)[:, None] * design.T
    normal = weighted @ design + np.eye(design.shape[1]) * ridge
    rhs = weighted @ displacements.reshape(len(displacements), -1, 1)
    return np.linalg.solve(normal, rhs)[..., 0]


def _evaluate_basis(basis: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the (K, N, 2) displacements of an (N, 2, P) basis with (K, P) coefficients."""
    return (basis @ coefficients.T).transpose(2, 0, 1)


def _compute_robust_weights(errors: np.ndarray, tolerance: float) -> np.ndarray:
    """Return (N,) Geman-McClure weights for tracks with (K, N, 2) errors."""
    return (1 + (errors**2).sum(2).mean(0) / tolerance**2) ** -2


def _factorize_tracks(
    homography_basis: np.ndarray,
    translation_basis: np.ndarray,
    displacements: np.ndarray,
    is_tracked: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Return (K, 8) homography terms, (K, 3) translations, and the inlier tracks' disparities."""
    weights, mask = is_tracked.astype(float), is_tracked[..., None]
    for tolerance in np.geomspace(8, TOLERANCE_PIXELS, 10):
        plane = _fit_coefficients(homography_basis, displacements, weights)
        parallax = (displacements - _evaluate_basis(homography_basis, plane)) * mask
        weights = is_tracked * _compute_robust_weights(parallax, tolerance)

    # The translations are initialized with the path that most off-plane tracks are parallel to.
    paths = parallax.transpose(1, 0, 2).reshape(len(homography_basis), -1)
    lengths = np.linalg.norm(paths, axis=1) + 1e-9
    unit_paths = paths / lengths[:, None]
    votes = (unit_paths @ unit_paths.T) ** 20 @ np.minimum(lengths, 3) ** 2
    translation = np.pad(unit_paths[votes.argmax()].reshape(-1, 2), ((0, 0), (0, 1)))
    ridge = np.array([1e-6] * 8 + [0.1, 0.1, 10])  # keeps a planar scene's translation determined
    for tolerance in np.geomspace(3 * TOLERANCE_PIXELS, TOLERANCE_PIXELS, 12):
        translation /= np.sqrt((translation**2).sum(1).mean()) + 1e-12
        direction = _evaluate_basis(translation_basis, translation) * mask
        parallax = (displacements - _evaluate_basis(homography_basis, plane)) * mask
        disparity = (parallax * direction).sum((0, 2)) / ((direction**2).sum((0, 2)) + 1e-9)
        errors = parallax - direction * disparity[:, None]
        error_scale = 1 + 0.05 * np.abs(disparity).clip(0, 30)
        weights = _compute_robust_weights(errors / error_scale[:, None], tolerance)
        basis = np.concatenate([homography_basis, translation_basis * disparity[:, None, None]], 2)
        update = _fit_coefficients(basis, errors, is_tracked * weights, ridge)
        plane, translation = plane + update[:, :8], translation + update[:, 8:]
    return plane, translation, disparity[weights >= min(0.2, np.median(weights))]
