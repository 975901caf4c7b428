"""Joint refinement of both motions: alternate a layer solve and a Gauss-Newton motion step."""

from dataclasses import replace

import torch
from torch import Tensor

from reflectfree.engines.burst.layer_motion import FrameSet, LayerMotion
from reflectfree.engines.burst.linear_system import (
    ReflectionWarp,
    TwoLayerSystem,
    compute_error_scale,
)
from reflectfree.ops.filters import (
    apply_band_pass,
    apply_pyramid_blur,
    compute_spatial_gradient,
    estimate_median,
)
from reflectfree.ops.solvers import solve_regularized_field
from reflectfree.registration.optical_flow import build_normal_equations

ITERATION_COUNTS = (3, 4, 4)  # at the motion level and at each coarser one
PCG_STEP_COUNT, LAYER_DAMPING = 4, 0.03
TRANSMISSION_SMOOTHNESS, REFLECTION_SMOOTHNESS, RESIDUAL_FLOW_SMOOTHNESS = 10.0, 20.0, 100.0
DISPARITY_EDGE_THRESHOLD, RESIDUAL_FLOW_EDGE_THRESHOLD = 0.1, 0.3
OVER_RELAXATION = 1.4  # the layers absorb part of a motion error, so plain steps are too short
# A coarser level is used only with so many blocks a side and so many pixels between the layers.
MIN_BLOCK_COUNT, MIN_DISPARITY_GAP = 16, 3


def refine_layer_motions(
    frame_set: FrameSet,
    transmission_motion: LayerMotion,
    reflection_motion: LayerMotion,
    level: int = 0,
) -> tuple[LayerMotion, LayerMotion]:
    """Refine both motions coarse to fine, on grayscale frames `level` below the motion level."""
    if (
        level + 1 < len(ITERATION_COUNTS)
        and min(transmission_motion.base.shape[2:]) >= MIN_BLOCK_COUNT
        and _compute_disparity_gap(transmission_motion, reflection_motion) > MIN_DISPARITY_GAP
    ):
        before = transmission_motion.downsample_2x(), reflection_motion.downsample_2x()
        after = refine_layer_motions(frame_set.downsample_2x(), *before, level + 1)
        transmission_motion = transmission_motion.apply_coarse_update(before[0], after[0])
        reflection_motion = reflection_motion.apply_coarse_update(before[1], after[1])
    reflection, reference_index = torch.zeros_like(frame_set.frames[:1]), frame_set.reference_index
    for _ in range(ITERATION_COUNTS[level]):
        burst = frame_set.align_to_layers(transmission_motion, reflection_motion)
        warp, details = ReflectionWarp.from_burst(burst), apply_band_pass(burst.frames, 2)
        error_scale = compute_error_scale(burst.reference_frame)
        valid_mask = (apply_pyramid_blur(warp.valid_mask, 1) > 0.99).float()
        system = TwoLayerSystem(warp, valid_mask * error_scale.rsqrt())
        residual = system.compute_residual(details, reflection)[1]
        reflection = reflection + system.solve_update(residual, PCG_STEP_COUNT, LAYER_DAMPING)
        transmission, residual = system.compute_residual(details, reflection)
        energy = residual.square() / error_scale
        weight = valid_mask / error_scale / (energy + 4 * estimate_median(energy) + 1e-7)
        residual = -OVER_RELAXATION * residual

        gradient = torch.cat(compute_spatial_gradient(transmission), 1)
        equations = build_normal_equations(gradient, residual, weight)
        transmission_motion = _apply_gauss_newton_step(
            transmission_motion, *equations, reference_index, TRANSMISSION_SMOOTHNESS
        )
        gradient = warp.apply_forward(torch.cat(compute_spatial_gradient(reflection), 1))
        equations = build_normal_equations(gradient, residual, weight)
        reflection_motion = _apply_gauss_newton_step(
            reflection_motion, *equations, reference_index, REFLECTION_SMOOTHNESS
        )
    return transmission_motion, reflection_motion


def _compute_disparity_gap(first: LayerMotion, second: LayerMotion) -> float:
    return float((first.disparity - second.disparity).abs().mean())


def _apply_gauss_newton_step(
    motion: LayerMotion, hessian: Tensor, rhs: Tensor, reference_index: int, smoothness: float
) -> LayerMotion:
    """Update the disparity, which all frames share, and then each frame's residual flow.

    `hessian` (K, 2, 2, h, w) and `rhs` (K, 2, h, w) are the normal equations of the total flow.
    """
    direction = motion.direction - motion.direction.mean(0, keepdim=True)
    response = (hessian * direction[:, None]).sum(2)
    disparity = solve_regularized_field(
        (response * direction).sum((0, 1), keepdim=True)[None],
        (rhs * direction).sum((0, 1), keepdim=True),
        motion.disparity,
        smoothness,
        DISPARITY_EDGE_THRESHOLD,
    )
    rhs = rhs - response * (disparity - motion.disparity)
    flow = solve_regularized_field(
        hessian, rhs, motion.residual_flow, RESIDUAL_FLOW_SMOOTHNESS, RESIDUAL_FLOW_EDGE_THRESHOLD
    )
    return replace(motion, disparity=disparity, residual_flow=flow - flow[reference_index])
