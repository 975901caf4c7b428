"""Dense flow between differently lit images: coarse-to-fine regularized Lucas-Kanade on blocks."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from reflectfree.ops.blocks import BLOCK_OCTAVES, average_pool_blocks
from reflectfree.ops.correlation import compute_block_ncc
from reflectfree.ops.filters import (
    apply_binomial_blur,
    compute_spatial_gradient,
    normalize_local_contrast,
)
from reflectfree.ops.pyramid import build_image_pyramid, count_octaves
from reflectfree.ops.resample import downsample_2x, resize_bilinear
from reflectfree.ops.solvers import solve_regularized_field
from reflectfree.ops.warp import (
    compute_inside_mask,
    compute_warp_coordinates,
    make_pixel_grid,
    remap_image,
)
from reflectfree.registration.homography import detail_to_uint8, rescale_homography

MIN_LEVEL_SIDE = 48
SMOOTHNESS_WEIGHT = 0.1
EDGE_THRESHOLD = 0.15  # pixels of flow between neighboring blocks
PROPOSAL_LEVEL_COUNT = 2
MIN_PROPOSAL_ADVANTAGE = 0.18  # in the square root of the block weight


@dataclass(frozen=True)
class DenseMotion:
    """A (3, 3) homography and a (1, 2, h, w) residual flow, in pixels of the estimation level."""

    homography: np.ndarray
    residual_flow: Tensor

    def compute_coordinates(self, like: Tensor, octave_count: int = 0) -> Tensor:
        """Return (1, 2, H, W) coordinates for `like`, which is 2**octave_count times as large."""
        homography = like.new_tensor(rescale_homography(self.homography, octave_count))[None]
        block_octaves = BLOCK_OCTAVES + max(0, octave_count)
        grid_size = tuple(-(-side >> block_octaves) for side in like.shape[2:])
        block_flow = resize_bilinear(self.residual_flow * 2.0**octave_count, grid_size)
        return compute_warp_coordinates(homography, block_flow, block_octaves, like.shape)

    def compute_flow(self, like: Tensor, octave_count: int = 0) -> Tensor:
        """Return the same map as a (1, 2, H, W) flow."""
        pixels = make_pixel_grid(like.shape[2], like.shape[3], like.device)
        return self.compute_coordinates(like, octave_count) - pixels


def estimate_optical_flow(
    reference: Tensor,
    moving: Tensor,
    homography: np.ndarray,
    weight_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    proposal: Tensor | None = None,
) -> DenseMotion:
    """Refine a homography between two (1, 1, H, W) linear images to a dense motion.

    Blocks are weighted by their NCC, so shadows and highlights of only one image are ignored.

    Args:
        reference: The image whose pixels the flow starts from.
        moving: The image that is sampled.
        homography: (3, 3) from `reference` to `moving`.
        weight_function: Maps (reference, warped) to further (1, 1, h, w) block weights, 0 to 1.
        proposal: A (1, 2, h, w) residual flow from `propose_residual_flow`. At the finest levels
            it replaces the estimate in the blocks where it matches clearly better.
    """

    def evaluate_flow(target: Tensor, flow: Tensor, level: int) -> tuple[Tensor, Tensor]:
        coordinates = DenseMotion(homography, flow).compute_coordinates(target, -level)
        warped = remap_image(movings[level], coordinates)
        detail = normalize_local_contrast(warped)
        weight = compute_match_weights(target, detail, compute_inside_mask(coordinates))
        if weight_function:
            weight = weight * weight_function(references[level], warped)
        return detail, weight

    octave_count = count_octaves(min(reference.shape[-2:]), 2 * MIN_LEVEL_SIDE - 1)
    references, movings = (build_image_pyramid(x, octave_count) for x in (reference, moving))
    flow = reference.new_zeros(1, 2, 1, 1)
    for level in reversed(range(octave_count + 1)):
        target = normalize_local_contrast(references[level])
        flow = resize_bilinear(flow, average_pool_blocks(target).shape)
        detail, weight = evaluate_flow(target, flow, level)
        if proposal is not None and level < PROPOSAL_LEVEL_COUNT:
            alternative = resize_bilinear(proposal, flow.shape)
            alternative_weight = evaluate_flow(target, alternative, level)[1]
            advantage = apply_binomial_blur(alternative_weight.sqrt() - weight.sqrt())
            is_better = advantage > MIN_PROPOSAL_ADVANTAGE
            flow = torch.where(is_better, alternative, flow)
            detail, weight = evaluate_flow(target, flow, level)
        for step in range(3 if level else 2):
            if step:
                detail, weight = evaluate_flow(target, flow, level)
            flow = apply_lucas_kanade_step(target, detail, weight, flow / 2**level) * 2**level
    return DenseMotion(homography, flow)


def propose_residual_flow(
    reference: Tensor, moving: Tensor, homography: np.ndarray
) -> Tensor | None:
    """Return a (1, 2, h, w) block flow by dense inverse search (DIS), or None for a tiny image.

    The images are (1, 1, H, W) linear. DIS propagates patch matches, so it finds near objects whose
    parallax is beyond Lucas-Kanade, but it is noisier and follows reflections just as readily.
    """
    if min(reference.shape[2:]) < 2 * MIN_LEVEL_SIDE:
        return None
    reference, moving = downsample_2x(reference), downsample_2x(moving)
    motion = DenseMotion(homography, reference.new_zeros(1, 2, 1, 1))
    warped = remap_image(moving, motion.compute_coordinates(reference, -1))
    first, second = (detail_to_uint8(normalize_local_contrast(x, 2)) for x in (reference, warped))
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(0)
    estimator.setVariationalRefinementIterations(0)
    flow = estimator.calc(first, second, np.zeros((*first.shape, 2), np.float32))
    return 2 * downsample_2x(reference.new_tensor(flow).permute(2, 0, 1)[None], BLOCK_OCTAVES - 1)


def compute_match_weights(target: Tensor, detail: Tensor, valid_mask: Tensor) -> Tensor:
    """Return (N, 1, h, w) block weights, 0 to 1, for unit-contrast (N, 1, H, W) images."""
    correlation = compute_block_ncc(target, detail).clamp_min(0)
    return correlation**4 * average_pool_blocks(valid_mask) ** 8


def build_normal_equations(
    gradient: Tensor, residual: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    """Build each block's weighted least-squares system for gradient . shift = residual.

    Args:
        gradient: (N or 1, 2, H, W) image gradient (x, y).
        residual: (N, 1, H, W).
        weight: (N, 1, H, W).

    Returns:
        The (N, 2, 2, h, w) Hessian and the (N, 2, h, w) right-hand side.
    """
    weighted = gradient * weight
    xx, xy, yy = (
        average_pool_blocks(weighted[:, row, None] * gradient[:, column, None])
        for row, column in ((0, 0), (0, 1), (1, 1))
    )
    hessian = torch.cat([xx, xy, xy, yy], 1).unflatten(1, (2, 2))
    return hessian, average_pool_blocks(weighted * residual)


def apply_lucas_kanade_step(
    target: Tensor,
    detail: Tensor,
    weight: Tensor,
    flow: Tensor,
    smoothness_weight: float = SMOOTHNESS_WEIGHT,
) -> Tensor:
    """Return an (N, 2, h, w) block flow after one robust Gauss-Newton step.

    Args:
        target: (1, 1, H, W) unit-contrast reference.
        detail: (N, 1, H, W) unit-contrast images, already warped by `flow`.
        weight: (N, 1, h, w) block weights.
        flow: (N, 2, h, w) in pixels.
        smoothness_weight: Weight of the smoothness prior.
    """
    gradient = torch.cat(compute_spatial_gradient(0.5 * (target + detail)), 1)
    residual = target - detail
    hessian, rhs = build_normal_equations(gradient, residual, 1 / (1 + residual.square()))
    return solve_regularized_field(
        hessian * weight[:, None], rhs * weight, flow, smoothness_weight, EDGE_THRESHOLD
    )
