"""Spatial filters and statistics. Filters keep the (N, C, H, W) shape and replicate the border."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from reflectfree.ops.opencv import can_use_opencv, map_planes
from reflectfree.ops.resample import downsample_2x, upsample_2x

BINOMIAL_KERNEL = np.array([0.25, 0.5, 0.25], np.float32)
DIFFERENCE_KERNEL = np.array([[-0.5, 0, 0.5]], np.float32)


def apply_binomial_blur(image: Tensor) -> Tensor:
    """Blur (N, C, H, W) with the separable kernel [1, 2, 1] / 4."""
    if can_use_opencv(image):
        return map_planes(
            lambda plane, result: cv2.sepFilter2D(
                plane, -1, BINOMIAL_KERNEL, BINOMIAL_KERNEL, result, borderType=cv2.BORDER_REPLICATE
            ),
            image,
        )
    x = F.pad(image, (1, 1, 1, 1), mode="replicate")
    x = x[..., 1:, :] + x[..., :-1, :]
    x = x[..., 1:, :] + x[..., :-1, :]
    x = x[..., 1:] + x[..., :-1]
    return (x[..., 1:] + x[..., :-1]).mul_(1 / 16)


def apply_pyramid_blur(image: Tensor, octave_count: int) -> Tensor:
    """Blur (N, C, H, W) with sigma of about 0.87 * 2**octave_count pixels, at constant cost."""
    blurred = apply_binomial_blur(downsample_2x(image, octave_count))
    return upsample_2x(blurred, image, octave_count) if octave_count else blurred


def apply_band_pass(image: Tensor, octave_count: int) -> Tensor:
    """Return the binomial blur of (N, C, H, W) minus its pyramid blur over `octave_count`."""
    return apply_binomial_blur(image).sub_(apply_pyramid_blur(image, octave_count))


def blend_low_frequencies(image: Tensor, half_size: Tensor, weight: float) -> Tensor:
    """Move the low frequencies of (N, C, H, W) toward those of `half_size`, by `weight` 0 to 1."""
    difference = apply_pyramid_blur(half_size - downsample_2x(image), 1)
    return image + weight * upsample_2x(difference, image)


def compute_spatial_gradient(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the central differences of (N, C, H, W) along x and y, per pixel."""
    if can_use_opencv(image):
        return _filter_planes(image, DIFFERENCE_KERNEL), _filter_planes(image, DIFFERENCE_KERNEL.T)
    x = F.pad(image, (1, 1, 1, 1), mode="replicate")
    grad_x = (x[..., 1:-1, 2:] - x[..., 1:-1, :-2]).mul_(0.5)
    grad_y = (x[..., 2:, 1:-1] - x[..., :-2, 1:-1]).mul_(0.5)
    return grad_x, grad_y


def rgb_to_grayscale(image: Tensor) -> Tensor:
    """Return the unweighted channel mean of (..., C, H, W), as (..., 1, H, W)."""
    if image.shape[-3] == 1:
        return image.clone()
    if image.shape[-3] == 3 and image.is_cpu:  # a CPU reduction over a short axis is slow
        red, green, blue = image.split(1, -3)
        return (red + green).add_(blue).div_(3)
    return image.mean(-3, keepdim=True)


def normalize_local_rms(detail: Tensor, octave_count: int, min_rms: float = 0.01) -> Tensor:
    """Divide zero-mean (N, C, H, W) by its local RMS, which is softly limited to `min_rms`."""
    return detail * apply_pyramid_blur(detail.square(), octave_count).add_(min_rms**2).rsqrt()


def normalize_local_contrast(linear_rgb: Tensor, octave_count: int = 1) -> Tensor:
    """Return the band-passed log intensity of (N, C, H, W) at unit local RMS, as (N, 1, H, W).

    The result is nearly invariant to exposure and to smooth changes of lighting.
    """
    intensity = rgb_to_grayscale(linear_rgb).clamp_min(0)
    log_intensity = (intensity + 0.03 * intensity.mean((2, 3), keepdim=True) + 1e-4).log()
    return normalize_local_rms(apply_band_pass(log_intensity, octave_count), octave_count + 1)


def dilate_image(image: Tensor, radius: int) -> Tensor:
    """Return the maximum of (N, C, H, W) over a square of side 2 * radius + 1."""
    if can_use_opencv(image):
        kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
        return map_planes(lambda plane, result: cv2.dilate(plane, kernel, result), image)
    return F.max_pool2d(image, 2 * radius + 1, 1, radius)


def compute_quantile(values: Tensor, fraction: float) -> Tensor:
    """Reduce (..., L) to its quantile (...). Unlike `torch.quantile`, L is not limited."""
    rank = min(values.shape[-1], int(fraction * values.shape[-1]) + 1)
    return torch.topk(values, rank, largest=False, sorted=False).values.amax(-1)


def estimate_median(image: Tensor) -> Tensor:
    """Return the scalar median of (..., H, W), from every fifth row and column."""
    return image[..., 1::5, 1::5].median()


def sort_frames(frames: Tensor) -> list[Tensor]:
    """Sort (K, C, H, W) along K into K ascending (1, C, H, W), by an odd-even sorting network.

    For the few frames of a burst this is much faster than `sort`, `median` or `kthvalue`.
    """
    ranks = list(frames.split(1))
    for sweep in range(len(ranks)):
        for index in range(sweep % 2, len(ranks) - 1, 2):
            first, second = ranks[index : index + 2]
            ranks[index : index + 2] = torch.minimum(first, second), torch.maximum(first, second)
    return ranks


def compute_frame_median(frames: Tensor) -> Tensor:
    """Return the (1, C, H, W) lower median of (K, C, H, W)."""
    return sort_frames(frames)[(len(frames) - 1) // 2]


def compute_weighted_sum(frames: Tensor, weights: Tensor) -> Tensor:
    """Sum (K, C, H, W) `frames` times (K, 1, H, W) `weights` over K, with no K-frame temporary."""
    total = frames[:1] * weights[:1]
    for frame, weight in zip(frames[1:], weights[1:], strict=True):
        total.addcmul_(frame, weight)
    return total


def _filter_planes(image: Tensor, kernel: np.ndarray) -> Tensor:
    return map_planes(
        lambda plane, result: cv2.filter2D(
            plane, -1, kernel, result, borderType=cv2.BORDER_REPLICATE
        ),
        image,
    )
