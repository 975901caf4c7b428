"""The frames of a burst at one pyramid level, and the motion model of one layer."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from reflectfree.engines.burst.aligned_burst import AlignedBurst
from reflectfree.ops.blocks import BLOCK_OCTAVES, BLOCK_SIZE
from reflectfree.ops.filters import rgb_to_grayscale
from reflectfree.ops.resample import downsample_2x, upsample_2x
from reflectfree.ops.warp import (
    compute_homography_flow,
    compute_inside_mask,
    compute_warp_coordinates,
    remap_image,
    warp_image,
)
from reflectfree.registration.homography import rescale_homography


@dataclass(frozen=True)
class LayerMotion:
    """A layer's flow on the block grid, in pixels, after each frame's homography is undone.

    Attributes:
        base: (K, 2, h, w) flow at disparity 0.
        direction: (K, 2, h, w) flow for each unit of disparity.
        disparity: (1, 1, h, w).
        residual_flow: (K, 2, h, w) non-rigid remainder: rolling shutter and lens distortion.
    """

    base: Tensor
    direction: Tensor
    disparity: Tensor
    residual_flow: Tensor

    @property
    def flow(self) -> Tensor:
        """The total (K, 2, h, w) flow."""
        return self.base + self.direction * self.disparity + self.residual_flow

    def downsample_2x(self) -> LayerMotion:
        base, disparity, residual_flow = (
            downsample_2x(x) / 2 for x in (self.base, self.disparity, self.residual_flow)
        )
        return LayerMotion(base, downsample_2x(self.direction), disparity, residual_flow)

    def select_frames(self, indices: list[int]) -> LayerMotion:
        return LayerMotion(
            self.base[indices], self.direction[indices], self.disparity, self.residual_flow[indices]
        )

    def upsample_from(self, coarse: LayerMotion) -> LayerMotion:
        """Return this motion with the disparity and residual flow of a half-size one."""
        disparity, residual_flow = (
            2 * upsample_2x(x, self.base) for x in (coarse.disparity, coarse.residual_flow)
        )
        return replace(self, disparity=disparity, residual_flow=residual_flow)

    def apply_coarse_update(self, before: LayerMotion, after: LayerMotion) -> LayerMotion:
        """Add the change from `before` to `after`, both half-size; depth edges stay sharp."""
        update = 2 * upsample_2x(after.disparity - before.disparity, self.base)
        return replace(self.upsample_from(after), disparity=self.disparity + update)


@dataclass(frozen=True)
class FrameSet:
    """Unwarped (K, C, H, W) linear frames, and the (K, 3, 3) homographies from the reference."""

    frames: Tensor
    homographies: np.ndarray
    reference_index: int

    def downsample_2x(self) -> FrameSet:
        homographies = rescale_homography(self.homographies, -1)
        return FrameSet(downsample_2x(self.frames), homographies, self.reference_index)

    def to_grayscale(self) -> FrameSet:
        return replace(self, frames=rgb_to_grayscale(self.frames))

    def compute_camera_motion(self) -> float:
        """Return the mean absolute flow component of the homographies, in pixels."""
        zero_flow = self.frames.new_zeros(1, 2, *self.frames.shape[2:])
        return float(compute_homography_flow(self._homography_tensor, zero_flow).abs().mean())

    def warp_to_reference(
        self, flow: Tensor | None = None, octave_count: int = 0
    ) -> tuple[Tensor, Tensor]:
        """Return the (K, C, H, W) warped frames and their (K, 1, H, W) valid mask.

        `flow` is a (K, 2, h, w) block flow from `octave_count` levels below; None stands for zero.
        """
        block_octaves = BLOCK_OCTAVES + octave_count
        if flow is None:
            height, width = (-(-side >> block_octaves) for side in self.frames.shape[2:])
            flow = self.frames.new_zeros(1, 2, height, width)
        coordinates = compute_warp_coordinates(
            self._homography_tensor, flow * 2**octave_count, block_octaves, self.frames.shape
        )
        return remap_image(self.frames, coordinates, "bicubic"), compute_inside_mask(coordinates)

    def align_to_layers(
        self,
        transmission_motion: LayerMotion,
        reflection_motion: LayerMotion,
        octave_count: int = 0,
    ) -> AlignedBurst:
        """Warp the frames by the transmission's motion, and express the reflection's in that view.

        The motions are from `octave_count` levels below that of the frames.
        """
        flow, reflection_flow = transmission_motion.flow, reflection_motion.flow
        frames, valid_mask = self.warp_to_reference(flow, octave_count)
        shifts = flow - warp_image(reflection_flow, (flow - reflection_flow) / BLOCK_SIZE)
        shifts = upsample_2x(shifts * 2**octave_count, frames, BLOCK_OCTAVES + octave_count)
        return AlignedBurst(frames, shifts, valid_mask, self.reference_index)

    @cached_property
    def _homography_tensor(self) -> Tensor:
        return self.frames.new_tensor(self.homographies)
