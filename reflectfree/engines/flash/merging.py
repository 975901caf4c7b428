"""Merging the flash-only images of several flash shots."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reflectfree.ops.filters import apply_pyramid_blur, rgb_to_grayscale, sort_frames
from reflectfree.ops.resample import downsample_to_max_pixels, resize_bilinear

WEIGHT_MAP_PIXELS = 100_000
DARK_OFFSET = 0.1  # of the mean; keeps noise out of the log intensities
DEVIATION_PENALTY, INVALID_PENALTY = 6.0, 8.0  # log weight for each log unit, and for no data


def merge_flash_only(
    ambient: Tensor, flash_only: Sequence[Tensor], invalid_masks: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Blend aligned flash-only images, with low weight where one has glare, shadow or no data.

    Args:
        ambient: (1, 3, H, W) linear RGB.
        flash_only: For each shot, (1, 3, H, W) linear RGB at the exposure of `ambient`.
        invalid_masks: For each shot, (1, 1, H, W); 1 where its flash-only light is unknown.

    Returns:
        The merged flash-only image, and a mask that is 1 where no shot is valid.
    """
    if len(flash_only) == 1:
        return flash_only[0], invalid_masks[0]
    small_ambient, small, invalid = (
        torch.cat([downsample_to_max_pixels(rgb_to_grayscale(x), WEIGHT_MAP_PIXELS) for x in group])
        for group in ([ambient], flash_only, invalid_masks)
    )
    small, small_ambient = (apply_pyramid_blur(x, 1).clamp_min(0) for x in (small, small_ambient))
    gains = _estimate_relative_gains(small, small.mean(0, keepdim=True))
    # The ambient image, at the same level, is one more vote: it decides between two shots.
    scaled = small * gains
    scaled_ambient = small_ambient * _estimate_relative_gains(
        small_ambient, scaled.mean(0, keepdim=True)
    )
    log_levels = (torch.cat([scaled, scaled_ambient]) + DARK_OFFSET * scaled.mean() + 1e-6).log()
    ranks = sort_frames(log_levels)
    median = (ranks[len(ranks) // 2] + ranks[(len(ranks) - 1) // 2]) / 2
    deviation = apply_pyramid_blur((log_levels[:-1] - median).abs(), 2)
    weights = (-DEVIATION_PENALTY * deviation - INVALID_PENALTY * invalid).softmax(0)
    merged, total = torch.zeros_like(ambient), torch.zeros_like(invalid_masks[0])
    for image, mask, weight, gain in zip(flash_only, invalid_masks, weights, gains, strict=True):
        weight = resize_bilinear(weight[None], mask.shape) * (1.0001 - mask) + 1e-9
        merged.addcmul_(image, weight * gain)
        total += weight
    return merged.div_(total), torch.stack(list(invalid_masks)).amin(0)


def _estimate_relative_gains(images: Tensor, target: Tensor) -> Tensor:
    """Return the (N, 1, 1, 1) median ratios of a (1, 1, H, W) target to (N, 1, H, W) images."""
    ratios = (target + 1e-5) / (images + 1e-5)
    return ratios.flatten(1).median(1).values.view(-1, 1, 1, 1)
