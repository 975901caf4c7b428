"""Losses and metrics on square-root encoded (N, 3, H, W) images."""

import torch
from torch import Tensor
from torch.nn import functional as F

from reflectfree.models.gating import Prediction
from reflectfree.ops.filters import apply_pyramid_blur, rgb_to_grayscale
from reflectfree.ops.resample import downsample_2x

MIN_VISIBLE_MSE = 1e-4  # 40 dB: an input that is closer to its target has no reflection
MIN_GAIN_DB = 0.5
MAX_DAMAGE = 20 / 255
DAMAGE_WINDOW_FRACTION = 1 / 16


def compute_log_mse_loss(
    output: Tensor, target: Tensor, edge_weight: float = 6, floor: float = 1.5e-4
) -> Tensor:
    """Return the mean over images of the error in dB, overall and in fine structure.

    The logarithm makes harm to a clean image count as much as failure on a strong reflection.
    `floor` is the squared error that is too small to see.
    """
    error = output - target
    half_size = downsample_2x(error)
    edges = half_size - apply_pyramid_blur(half_size, 1)
    fine = error[..., 1:, 1:] - 0.5 * (error[..., :-1, 1:] + error[..., 1:, :-1])
    edge_mse = compute_mse(edges) + 0.25 * compute_mse(fine)
    overall = 10 * (compute_mse(error) + floor).log10()
    return (overall + edge_weight * (edge_mse + floor / 15).log10()).mean()


def compute_pixel_gradient_loss(output: Tensor, target: Tensor) -> Tensor:
    """Return the mean absolute errors of pixels and gradients (Prasad et al., section 3.2)."""
    error = output - target
    return error.abs().mean() + error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()


def compute_damage(output: Tensor, image: Tensor, target: Tensor) -> Tensor:
    """Return each image's largest rise in RMS error over square windows, (N,)."""
    stride = max(1, round(max(target.shape[2:]) * DAMAGE_WINDOW_FRACTION / 2))
    after, before = (
        (
            F.avg_pool2d(F.avg_pool2d(rgb_to_grayscale((x - target).square()), stride), 2, 1) + 1e-6
        ).sqrt()
        for x in (output, image)
    )
    return (after - before).flatten(1).amax(1)


def compute_quality_labels(output: Tensor, image: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (N,) boolean targets of a `Prediction`'s presence and success logits."""
    mse_before, mse_after = compute_mse(image - target), compute_mse(output - target)
    has_reflection = mse_before > MIN_VISIBLE_MSE
    is_better = mse_after < mse_before * 10 ** (-MIN_GAIN_DB / 10)
    is_undamaged = compute_damage(output, image, target) < MAX_DAMAGE
    return has_reflection, has_reflection & is_better & is_undamaged


def compute_quality_loss(prediction: Prediction, image: Tensor, target: Tensor) -> Tensor:
    """Return the cross-entropy of the presence and success logits."""
    labels = compute_quality_labels(prediction.transmission.detach(), image, target)
    logits = torch.stack([prediction.presence_logit, prediction.success_logit])
    return 2 * F.binary_cross_entropy_with_logits(logits, torch.stack(labels).float())


def compute_batch_psnr(output: Tensor, target: Tensor) -> Tensor:
    """Return each image's PSNR in dB, up to 50."""
    return -10 * (compute_mse(output - target) + 1e-5).log10()


def compute_mse(error: Tensor) -> Tensor:
    return error.square().mean((1, 2, 3))
