"""The frames that the aggregation network compares with the reference."""

import cv2
import numpy as np
import torch
from torch import Tensor

from reflectfree.engines.burst.aligned_burst import AlignedBurst
from reflectfree.models.aggregation import SupportFrames
from reflectfree.models.blocks import SUPPORT_FRAME_COUNT
from reflectfree.ops.encoding import linear_to_sqrt
from reflectfree.ops.filters import rgb_to_grayscale
from reflectfree.ops.resample import pad_to_multiple
from reflectfree.ops.warp import warp_image


def build_support_frames(burst: AlignedBurst, reflection: Tensor) -> SupportFrames:
    """Select SUPPORT_FRAME_COUNT frames, and align each also by per-pixel optical flow.

    Where the subject is opaque, the flow aligns depth edges, thin objects and things that move,
    which the layers' smooth motions miss. Where a reflection is added, no single flow can.

    Args:
        burst: Frames of one exposure. A short burst's frames are repeated.
        reflection: (1, 3, H, W) linear RGB from the two-layer solver.
    """
    other_indices = np.delete(np.arange(len(burst.frames)), burst.reference_index)
    positions = np.linspace(0, len(other_indices) - 1, SUPPORT_FRAME_COUNT).round().astype(int)
    indices = other_indices[positions].tolist()
    frames, shifts, reference = burst.frames[indices], burst.shifts[indices], burst.reference_frame
    flow = _estimate_dense_flow(reference, frames)

    moved_reflection = warp_image(rgb_to_grayscale(reflection), shifts)
    two_layer_model = rgb_to_grayscale(reference - reflection) + moved_reflection
    shift_energy = shifts.square().sum(1, keepdim=True)
    features = [
        burst.valid_mask[indices],
        (24 * (linear_to_sqrt(rgb_to_grayscale(frames)) - linear_to_sqrt(two_layer_model))).asinh(),
        0.5 * (flow.square().sum(1, keepdim=True) + 0.02).log(),
        0.4 * (shift_energy + 0.02).log() - 1,
        # 1 where the flow follows the second layer.
        (-(flow * shifts).sum(1, keepdim=True) / (shift_energy + 0.25)).clamp(-2, 2),
    ]
    flow_aligned = warp_image(frames, flow, "bicubic")
    return SupportFrames(frames[None], flow_aligned[None], torch.cat(features, 1)[None])


def _estimate_dense_flow(reference: Tensor, frames: Tensor) -> Tensor:
    """Return the (K, 2, H, W) flow from `reference` to `frames` by dense inverse search."""
    height, width = reference.shape[2:]
    intensities = pad_to_multiple(
        linear_to_sqrt(rgb_to_grayscale(torch.cat([reference, frames]))), 32
    )
    target, *images = (255 * (1.3 * intensities[:, 0]).tanh()).byte().cpu().numpy()
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setPatchStride(4)
    estimator.setVariationalRefinementIterations(2)
    flows = [estimator.calc(target, image, None) for image in images]  # type: ignore[call-overload]
    return reference.new_tensor(np.stack(flows)).permute(0, 3, 1, 2)[..., :height, :width]
