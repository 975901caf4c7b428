"""Two plane sweeps along one camera path: for the dominant layer, and for its residual."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from reflectfree.engines.burst.layer_motion import FrameSet, LayerMotion
from reflectfree.engines.burst.layer_surfaces import fit_layer_surfaces, recover_depth_edges
from reflectfree.engines.burst.residuals import compute_normalized_residuals
from reflectfree.ops.blocks import upsample_block_grid
from reflectfree.ops.filters import (
    apply_band_pass,
    apply_binomial_blur,
    apply_pyramid_blur,
    normalize_local_contrast,
)
from reflectfree.registration.optical_flow import apply_lucas_kanade_step, compute_match_weights
from reflectfree.registration.parallax import ParallaxModel
from reflectfree.registration.plane_sweep import build_cost_volume, run_semi_global_matching

PLANE_SPACING = 0.5  # pixels of disparity
MAX_PLANE_COUNT = 40  # at the motion level; each coarser level allows twice as many
MIN_LAYER_SEPARATION = 0.7  # pixels of disparity


@dataclass(frozen=True)
class PlaneSweepResult:
    """Both sweeps, on the (h, w) block grid of the level at which they ran.

    Attributes:
        dominant_motion: Motion of the locally stronger layer.
        disparities: (D,) swept disparities.
        scores: (D, h, w) NCC of the frames.
        residual_scores: (D, h, w) NCC of their residuals after alignment on the dominant layer.
        warped_frames: The aligned frames and their valid mask, both (K, 1, H, W).
        residuals: `compute_normalized_residuals` of `warped_frames`.
        secondary_disparity: (1, 1, h, w) disparity of the locally weaker layer.
        two_layer_mask: (1, 1, h, w) confidence, 0 to 1, that a block shows two motions.
        score: Quality of both matches, for the comparison of camera paths.
        finer_motions: Templates of the levels above this one, motion level first.
    """

    dominant_motion: LayerMotion
    disparities: Tensor
    scores: Tensor
    residual_scores: Tensor
    warped_frames: tuple[Tensor, Tensor]
    residuals: tuple[Tensor, ...]
    secondary_disparity: Tensor
    two_layer_mask: Tensor
    score: float
    finer_motions: tuple[LayerMotion, ...]

    @property
    def two_layer_coverage(self) -> float:
        """The fraction of the image that shows two superimposed motions."""
        return float(self.two_layer_mask.mean())

    @property
    def dominance(self) -> float:
        """0 if each layer is the stronger one in half of the image, 1 if one is everywhere.

        Unlike a comparison of total contrast, this is robust to a few bright lamps and windows.
        """
        return abs(self._lower_layer_vote)

    def get_layer_motions(self, *, swap: bool) -> tuple[LayerMotion, LayerMotion]:
        """Return the transmission's and the reflection's motion at the motion level.

        The transmission is the dominant layer, or the other one if `swap`.
        """
        lower, upper = self._surfaces
        is_lower = (self._lower_layer_vote >= 0) != swap
        transmission, reflection = (lower, upper) if is_lower else (upper, lower)
        scores = torch.maximum(self.scores, self.residual_scores)
        transmission = recover_depth_edges(scores, self.disparities, transmission, reflection)
        return self._to_motion_level(transmission), self._to_motion_level(reflection)

    def compute_alignment_error(self, frame_set: FrameSet) -> float:
        """Return the mean band-passed difference of the frames aligned on the dominant layer."""
        motion = self._to_motion_level(self.dominant_motion.disparity)
        frames, valid_mask = frame_set.warp_to_reference(motion.flow)
        error = apply_band_pass((frames - frames[frame_set.reference_index]) * valid_mask, 1)
        return float((error.abs() * (apply_pyramid_blur(valid_mask, 1) > 0.99)).mean())

    @cached_property
    def _lower_layer_vote(self) -> float:
        """From -1 to 1: the weighted majority of blocks that are dominated by the lower surface."""
        lower, upper = self._surfaces
        disparity, weight = self.dominant_motion.disparity, self.scores.amax(0).clamp(1e-3, 1)
        votes = ((disparity - upper).abs() - (disparity - lower).abs()).sign()
        return float((votes * weight).sum() / weight.sum())

    @cached_property
    def _surfaces(self) -> tuple[Tensor, Tensor]:
        return fit_layer_surfaces(
            self.dominant_motion.disparity,
            0.3 * self.scores.amax(0)[None, None].clamp(0, 1) ** 2,
            self.secondary_disparity,
            self.two_layer_mask,
        )

    def _to_motion_level(self, disparity: Tensor) -> LayerMotion:
        motion = replace(self.dominant_motion, disparity=disparity)
        for finer_motion in reversed(self.finer_motions):
            motion = finer_motion.upsample_from(motion)
        return motion


def run_two_layer_sweep(frame_set: FrameSet, parallax: ParallaxModel) -> PlaneSweepResult:
    """Sweep grayscale frames, at the finest level that needs no more than the allowed planes."""
    margin = 3 + 0.15 * (parallax.max_disparity - parallax.min_disparity)
    low, high = parallax.min_disparity - margin, parallax.max_disparity + margin
    zeros = torch.zeros_like(parallax.base)
    motion = LayerMotion(parallax.base, parallax.direction, zeros[:1, :1], zeros)
    finer_motions: list[LayerMotion] = []
    while (
        high - low > PLANE_SPACING * MAX_PLANE_COUNT * 2 ** len(finer_motions)
        and min(motion.base.shape[2:]) > 8
    ):
        finer_motions.append(motion)
        frame_set, motion = frame_set.downsample_2x(), motion.downsample_2x()
        low, high = low / 2, high / 2
    plane_count = int((high - low) / PLANE_SPACING) + 2
    disparities = torch.linspace(low, high, plane_count, device=zeros.device)

    frames, valid_mask = frame_set.warp_to_reference()
    base, direction = (upsample_block_grid(x, frames) for x in (motion.base, motion.direction))
    details = normalize_local_contrast(frames) * valid_mask
    scores = build_cost_volume(details, base, direction, disparities)
    disparity, dominant_score = run_semi_global_matching(scores, disparities)
    motion = _refine_residual_flow(frame_set, replace(motion, disparity=disparity))

    warped_frames = frame_set.warp_to_reference(motion.flow)
    residuals = compute_normalized_residuals(*warped_frames)
    base = -direction * upsample_block_grid(disparity, frames)
    residual_scores = build_cost_volume(residuals[0], base, direction, disparities).clamp_min(0)
    residual_scores *= (disparities[:, None, None] - disparity[0]).abs() > MIN_LAYER_SEPARATION
    # Doubling these weaker scores halves the effective smoothness penalties.
    secondary_disparity, secondary_score = run_semi_global_matching(
        2 * apply_binomial_blur(residual_scores[None])[0], disparities
    )
    secondary_score = secondary_score / 2
    two_layer_mask = ((secondary_score - 0.1) / 0.3).clamp(0, 1) ** 2
    return PlaneSweepResult(
        motion,
        disparities,
        scores,
        residual_scores,
        warped_frames,
        residuals,
        secondary_disparity,
        two_layer_mask,
        float(0.3 * dominant_score.mean() + secondary_score.mean() + two_layer_mask.mean()),
        tuple(finer_motions),
    )


def _refine_residual_flow(frame_set: FrameSet, motion: LayerMotion) -> LayerMotion:
    """Align each frame to the reference on its own, by two Lucas-Kanade steps."""
    for _ in range(2):
        frames, valid_mask = frame_set.warp_to_reference(motion.flow)
        details = normalize_local_contrast(frames)
        target = details[frame_set.reference_index, None]
        weight = compute_match_weights(target, details, valid_mask)
        flow = apply_lucas_kanade_step(target, details, weight, motion.residual_flow, 1.0)
        motion = replace(motion, residual_flow=flow)
    return motion
