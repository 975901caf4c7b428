"""Signals of the secondary layer, in grayscale frames that are aligned on the dominant one."""

import torch
from torch import Tensor

from reflectfree.ops.encoding import linear_to_sqrt
from reflectfree.ops.filters import (
    apply_band_pass,
    apply_binomial_blur,
    apply_pyramid_blur,
    compute_frame_median,
    compute_spatial_gradient,
    dilate_image,
    estimate_median,
    normalize_local_rms,
)


def compute_normalized_residuals(frames: Tensor, valid_mask: Tensor) -> tuple[Tensor, ...]:
    """Return three versions of the frames' band-passed difference from their mean.

    Inputs and outputs are (K, 1, H, W); `frames` is linear and the outputs have about unit
    contrast. Each version suppresses noise and misaligned edges more than the one before. That
    favors a small, strong reflection over a large, faint one.
    """
    valid_count = valid_mask.sum(0, keepdim=True).clamp_min(1)
    mean = (frames * valid_mask).sum(0, keepdim=True) / valid_count
    interior_mask = apply_pyramid_blur(valid_mask, 1) > 0.99
    mean_detail, residual = (apply_band_pass(x, 2) for x in (mean, (frames - mean) * valid_mask))
    residual = _remove_defocus(residual * interior_mask, mean_detail, interior_mask) * interior_mask
    edge_energy = torch.hypot(*compute_spatial_gradient(apply_binomial_blur(mean))).square()
    edge_energy = apply_pyramid_blur(edge_energy, 2)
    energy = apply_pyramid_blur(residual.square().mean(0, keepdim=True), 2)
    noise_energy = estimate_median(energy)
    energy = energy + 3e-6 * (mean.clamp_min(0) + 0.01)
    median_residual = residual - compute_frame_median(residual)
    return (
        residual * (energy + 0.005 * edge_energy).rsqrt(),
        residual * (energy + 0.03 * edge_energy + 2 * noise_energy).rsqrt(),
        median_residual * (energy + 0.1 * edge_energy + 6 * noise_energy).rsqrt(),
    )


def detect_moving_highlights(frames: Tensor, valid_mask: Tensor) -> Tensor:
    """Return, at unit contrast, where a linear frame exceeds the dilated median; (K, 1, H, W).

    The dilation keeps a few lamps detectable when the dominant layer is 1 or 2 pixels misaligned.
    """
    encoded = linear_to_sqrt(frames)
    upper_bound = dilate_image(compute_frame_median(encoded), 2)
    excess = (encoded - upper_bound - 0.02).clamp_min(0) * valid_mask
    return normalize_local_rms(apply_band_pass(excess, 2), 2)


def _remove_defocus(residual: Tensor, mean_detail: Tensor, interior_mask: Tensor) -> Tensor:
    """Regress each frame's gain and blur out of (K, 1, H, W); in texture they mimic a layer."""
    grad_x, grad_y = compute_spatial_gradient(mean_detail)
    second_derivatives = *compute_spatial_gradient(grad_x), compute_spatial_gradient(grad_y)[1]
    basis = (torch.cat([mean_detail, *second_derivatives], 1) * interior_mask).flatten(2)
    normal = basis @ basis.mT + 1e-9 * torch.eye(4, device=residual.device)
    coefficients = torch.linalg.solve_ex(normal, basis @ residual.flatten(2).mT)[0]
    return residual - (coefficients.mT @ basis).view_as(residual)
