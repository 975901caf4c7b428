"""The initial estimate of both layers' motions: plane sweeps along candidate camera paths."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from reflectfree.engines.burst.layer_motion import FrameSet
from reflectfree.engines.burst.layer_sweep import PlaneSweepResult, run_two_layer_sweep
from reflectfree.engines.burst.residuals import detect_moving_highlights
from reflectfree.ops.filters import normalize_local_contrast
from reflectfree.ops.resample import downsample_2x
from reflectfree.ops.warp import compute_rms_length
from reflectfree.registration.parallax import ParallaxModel, fit_parallax_model
from reflectfree.registration.plane_sweep import estimate_global_shifts

MIN_TWO_LAYER_COVERAGE = 0.035  # depth edges alone give up to 0.015
EARLY_STOP_COVERAGE = 0.4
MAX_ALIGNMENT_ERROR_RATIO = 2.0  # over the tracked path's; a true reflection path gives up to 1.5


def search_layer_motions(frame_set: FrameSet) -> PlaneSweepResult | None:
    """Return the best sweep of grayscale frames, or None if too few corners can be tracked.

    The first camera path comes from corner tracks. A planar transmission does not constrain that
    path, and a blurred reflection has no corners, so further paths come from the residuals.
    """
    details = normalize_local_contrast(frame_set.warp_to_reference()[0])
    parallax = fit_parallax_model(details, frame_set.reference_index)
    if parallax is None:
        return None
    best = tracked = run_two_layer_sweep(frame_set, parallax)
    max_error = MAX_ALIGNMENT_ERROR_RATIO * tracked.compute_alignment_error(frame_set)
    octave_count = max(0, 1 - len(tracked.finer_motions))
    tried_paths = [torch.zeros_like(parallax.base[..., 0, 0])]

    def try_residual_path(best: PlaneSweepResult, residual: Tensor) -> PlaneSweepResult:
        residual = downsample_2x(residual, octave_count)
        path = estimate_global_shifts(residual, frame_set.reference_index)
        path = path * 2 ** (octave_count + len(tracked.finer_motions))
        if any(_is_same_path(path, other) for other in tried_paths):
            return best
        tried_paths.append(path)
        for candidate in _iter_candidate_models(path, parallax):
            sweep = run_two_layer_sweep(frame_set, candidate)
            # A wrong path misaligns the transmission, and that residual resembles a second layer.
            if sweep.score > best.score and sweep.compute_alignment_error(frame_set) <= max_error:
                best = sweep
        return best

    for residual in reversed(tracked.residuals):
        best = try_residual_path(best, residual)
        if best.two_layer_coverage > EARLY_STOP_COVERAGE:
            break
    if best.two_layer_coverage < MIN_TWO_LAYER_COVERAGE:
        best = try_residual_path(best, detect_moving_highlights(*tracked.warped_frames))
    return best


def _is_same_path(path: Tensor, other: Tensor) -> bool:
    """Compare two (K, 2) paths in pixels."""
    return bool(compute_rms_length(path - other) <= 1 + 0.15 * compute_rms_length(other))


def _iter_candidate_models(path: Tensor, tracked: ParallaxModel) -> Iterator[ParallaxModel]:
    """Yield a model along a (K, 2) path, and `tracked` with a wider range if it is parallel."""
    length = float(compute_rms_length(path))
    direction = (path / length)[..., None, None].expand_as(tracked.direction)
    cosine, max_disparity = float((direction * tracked.direction).sum(1).mean()), 1.5 * length
    yield ParallaxModel(tracked.base, direction, -0.5 * length, max_disparity)
    if cosine > 0.8 and max_disparity > tracked.max_disparity:
        yield replace(tracked, max_disparity=max_disparity)
    elif cosine < -0.8 and -max_disparity < tracked.min_disparity:
        yield replace(tracked, min_disparity=-max_disparity)
