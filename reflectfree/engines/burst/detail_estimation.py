"""Closed-form estimates of the detail that an upsampled reflection lacks."""

import torch
from torch import Tensor

from reflectfree.engines.burst.aligned_burst import AlignedBurst
from reflectfree.engines.burst.linear_system import (
    compute_error_scale,
)
from reflectfree.engines.burst.solver_features import (
    NOISE_VARIANCE,
    compute_mean_energy,
    compute_solver_features,
)
from reflectfree.ops.filters import apply_pyramid_blur, compute_weighted_sum, rgb_to_grayscale
from reflectfree.ops.warp import compute_inside_mask, flow_to_coordinates, remap_image, warp_image

MEAN_DETAIL_GAIN = 1.2  # offsets the part of the detail that the frame mean absorbs


def estimate_reflection_detail(
    burst: AlignedBurst, coarse_reflection: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Estimate the high frequencies missing from a (1, 3, H, W) linear reflection, in two ways.

    Returns:
        tracked_detail: (1, 3, H, W) mean residual along the reflection's shifts.
        reference_only_detail: (1, 3, H, W) difference of the reference from the frames with the
            least local detail. It does not depend on the shifts: a reflection only adds detail.
        features: (1, 7, H, W) `compute_solver_features` of `tracked_detail`.
    """
    error_scale = compute_error_scale(burst.reference_frame)
    # At the detail level, memory traffic dominates. Frames are therefore processed one at a time.
    details, valid_mask = torch.empty_like(burst.frames), torch.empty_like(burst.valid_mask)
    for index, detail in enumerate(details.split(1)):
        coordinates = flow_to_coordinates(burst.shifts[index, None])
        torch.mul(
            burst.valid_mask[index], compute_inside_mask(coordinates)[0], out=valid_mask[index]
        )
        torch.sub(burst.frames[index], remap_image(coarse_reflection, coordinates), out=detail)
        detail.sub_(apply_pyramid_blur(detail, 2))
    shared_detail = _average_least_detailed_frames(details, burst.valid_mask, error_scale)
    reference_only_detail = shared_detail.neg_().add_(details[burst.reference_index])

    valid_count = valid_mask.sum(0, keepdim=True)
    mean_detail = compute_weighted_sum(details, valid_mask).div_(valid_count + 1e-9)
    details.sub_(mean_detail).mul_(valid_mask)
    tracked_detail = mean_detail.zero_()
    for index in range(len(details)):
        tracked_detail += warp_image(
            details[index, None] / (valid_count + 1e-9), -burst.shifts[index, None]
        )
    residual = rgb_to_grayscale(details)
    del details, detail

    energy_before = compute_mean_energy(residual, valid_mask, error_scale)
    gray_detail = MEAN_DETAIL_GAIN * rgb_to_grayscale(tracked_detail)
    for index in range(len(residual)):
        residual[index] -= warp_image(gray_detail, burst.shifts[index, None])[0]
    residual.sub_(compute_weighted_sum(residual, valid_mask).div_(valid_count + 1e-9))
    residual_energy = energy_before, compute_mean_energy(residual, valid_mask, error_scale)
    reference_residual = residual[burst.reference_index, None].clone()
    del residual, valid_mask
    features = compute_solver_features(
        burst, residual_energy, reference_residual, valid_count, error_scale
    )
    return tracked_detail, reference_only_detail, features


def _average_least_detailed_frames(
    details: Tensor, valid_mask: Tensor, error_scale: Tensor
) -> Tensor:
    """Return the (1, C, H, W) inverse-power weighted mean of (K, C, H, W), Wiener filtered."""

    def compute_local_power(detail: Tensor) -> Tensor:
        power = apply_pyramid_blur(rgb_to_grayscale(detail).square_(), 1)
        return power.add_(error_scale, alpha=NOISE_VARIANCE / 10)

    mean = torch.zeros_like(details[:1])
    total_weight, squared_weights = (
        torch.full_like(error_scale, 1e-9),
        torch.zeros_like(error_scale),
    )
    for detail, mask in zip(details.split(1), valid_mask.split(1), strict=True):
        weight = compute_local_power(detail).reciprocal_().mul_(mask)
        mean.addcmul_(detail, weight)
        total_weight.add_(weight)
        squared_weights.addcmul_(weight, weight)
    mean_power = compute_local_power(mean.div_(total_weight))
    squared_weights.div_(total_weight.square())
    # The part of mean_power that comes from detail that the frames do not share.
    unshared_power = (1 / total_weight - squared_weights * mean_power) / (1.02 - squared_weights)
    return mean.mul_((1 - 1.5 * unshared_power / mean_power).clamp_(0, 1))
