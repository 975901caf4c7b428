"""Handheld camera motion."""

import torch
from torch import Tensor

from reflectfree.ops.warp import compute_rms_length
from reflectfree.simulation.sampler import RandomSampler


def sample_camera_path(sampler: RandomSampler) -> tuple[Tensor, Tensor]:
    """Sample a cubic path in six degrees of freedom through the middle frame's pose.

    Returns:
        rotation_flow: (K, 2, size, size), with an RMS length of 1 pixel.
        translation_flow: Likewise, for a point with a disparity of 1.
    """
    time = torch.arange(sampler.count, device=sampler.device) - sampler.count // 2
    time = (time + 0.15 * torch.randn(sampler.count, device=sampler.device) * (time != 0)) / time[0]
    coefficients = torch.randn(3, 6, device=sampler.device)
    coefficients[1:] *= 0.6 * torch.rand((), device=sampler.device)  # a sweep is nearly straight
    poses = (torch.stack([time, time**2, time**3], 1) @ coefficients)[..., None, None]
    right, down, forward, yaw, pitch, roll = poses.unbind(1)
    x = (sampler.make_unit_axis() - 0.5).expand(sampler.size, -1)
    y = x.T
    rotation = torch.stack(
        [
            yaw * (1 + x * x) + pitch * x * y - roll * y,
            pitch * (1 + y * y) + yaw * x * y + roll * x,
        ],
        1,
    )
    translation = torch.stack([right + 0.5 * forward * x, down + 0.5 * forward * y], 1)
    return rotation / compute_rms_length(rotation), translation / compute_rms_length(translation)
