"""Network inputs that describe a two-layer solution. The weights depend on these constants."""

import torch
from torch import Tensor

from reflectfree.engines.burst.aligned_burst import AlignedBurst
from reflectfree.ops.filters import apply_binomial_blur, compute_spatial_gradient, rgb_to_grayscale
from reflectfree.ops.resample import downsample_2x, upsample_2x

NOISE_VARIANCE = 3e-5  # of square-root encoded values


def compute_residual_energy(residual: Tensor, error_scale: Tensor) -> Tensor:
    """Return the (K, 1, H, W) squared error, in square-root units, of a linear (K, C, H, W) one."""
    first, *others = residual.split(1, 1)
    energy = first.square()
    for channel in others:
        energy.addcmul_(channel, channel)
    return energy.div_(residual.shape[1] * error_scale)


def compute_mean_energy(residual: Tensor, valid_mask: Tensor, error_scale: Tensor) -> Tensor:
    """Return the blurred (1, 1, H, W) mean energy of (K, C, H, W) over the valid frames."""
    total = torch.zeros_like(error_scale)
    for frame, mask in zip(residual.split(1), valid_mask.split(1), strict=True):
        total.addcmul_(compute_residual_energy(frame, error_scale), mask)
    return apply_binomial_blur(total.div_(valid_mask.sum(0).clamp_min_(1))).add_(1e-6)


def compute_solver_features(
    burst: AlignedBurst,
    residual_energy: tuple[Tensor, Tensor],
    reference_residual: Tensor,
    valid_count: Tensor,
    error_scale: Tensor,
) -> Tensor:
    """Return (1, 7, H, W) features of about unit scale.

    They are the log residual energy before and after, the ratio of the two, the log variance of the
    shifts, the same across the local edge, the inverse frame count, and the reference's residual.

    Args:
        burst: The frames and shifts.
        residual_energy: `compute_mean_energy` without and with the reflection.
        reference_residual: (1, 1, H, W) linear gray residual of the reference with the reflection.
        valid_count: (1, 1, H, W) number of frames that show both layers.
        error_scale: (1, 1, H, W) from `compute_error_scale`.
    """
    energy_before, energy_after = residual_energy
    shift_variance, normal_variance = _compute_shift_variances(burst)
    features = error_scale.new_empty(1, 7, *error_scale.shape[2:])
    features[:, 0:1] = energy_before.log().mul_(0.4).add_(4)
    features[:, 1:2] = energy_after.log().mul_(0.4).add_(4)
    features[:, 2:3] = (energy_after / energy_before).clamp_max_(1.5).mul_(2).sub_(1)
    features[:, 3:4] = shift_variance.add_(0.01).log_().mul_(0.4)
    features[:, 4:5] = normal_variance.add_(0.01).log_().mul_(0.4)
    features[:, 5:6] = valid_count.clamp_min(1).reciprocal_().mul_(3).sub_(1)
    features[:, 6:7] = error_scale.rsqrt().mul_(reference_residual).mul_(40).clamp_(-3, 3)
    return features


def _compute_shift_variances(burst: AlignedBurst) -> tuple[Tensor, Tensor]:
    """Return the (1, 1, H, W) variance of the shifts in total, and across the local edge.

    An edge parallel to the camera path is the same in every frame, whichever layer it is in.
    """
    shifts = downsample_2x(burst.shifts, 2)
    x, y = (shifts - shifts.mean(0)).split(1, 1)
    moments = torch.cat([x * x, 2 * x * y, y * y], 1).mean(0, keepdim=True)
    xx, xy, yy = upsample_2x(moments, burst.frames, 2).split(1, 1)
    grad_x, grad_y = compute_spatial_gradient(rgb_to_grayscale(burst.reference_frame))
    projected = (
        (xy * grad_x).mul_(grad_y).addcmul_(xx, grad_x.square_()).addcmul_(yy, grad_y.square_())
    )
    gradient_energy = apply_binomial_blur(grad_x.add_(grad_y).add_(1e-8))
    return xx + yy, apply_binomial_blur(projected).clamp_min_(0).div_(gradient_energy)
