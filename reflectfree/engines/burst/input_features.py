"""Evidence of a reflection that holds even where the search missed its motion.

The constants here are part of the weight format.
"""

import torch
from torch import Tensor

from reflectfree.engines.burst.aligned_burst import AlignedBurst
from reflectfree.ops.encoding import linear_to_sqrt
from reflectfree.ops.filters import (
    apply_pyramid_blur,
    dilate_image,
    normalize_local_contrast,
    rgb_to_grayscale,
)
from reflectfree.ops.resample import downsample_2x, upsample_2x
from reflectfree.ops.warp import compute_valid_mask, flow_to_grid, sample_image

COARSE_OCTAVES = 2
MIN_COARSE_SHIFT = 4  # a spot that moves fewer coarse pixels overlaps itself in every frame


def compute_temporal_outlier_features(burst: AlignedBurst) -> Tensor:
    """Return (1, 4, H, W) features of about unit scale.

    Channel 0 is light that the reference has and two other frames lack: a reflection, or a bright
    object that moved. Channels 1 and 2 are the correlation with the darkest frames' texture,
    inside that light and around it. Channel 3 is high if it moves about as the reflection does.
    """
    intensity = rgb_to_grayscale(burst.frames)
    reference = slice(burst.reference_index, burst.reference_index + 1)
    encoded = linear_to_sqrt(intensity) + 1 - burst.valid_mask
    background = dilate_image(encoded, 1).kthvalue(2, 0, keepdim=True).values
    excess = (encoded - 1.04 * background - 0.01).clamp_min(0) * burst.valid_mask

    darkness = -50 * apply_pyramid_blur(encoded, 1)
    darkness[reference] = -torch.inf
    detail = normalize_local_contrast(intensity)
    own, others = detail[reference], (darkness.softmax(0) * detail).sum(0, keepdim=True)
    products = torch.cat([own * others, own * own, others * others], 1)

    def compute_weighted_ncc(weights: Tensor | float, octave_count: int) -> Tensor:
        covariance, own_energy, other_energy = apply_pyramid_blur(
            products * weights, octave_count
        ).split(1, 1)
        return covariance / ((own_energy * other_energy).sqrt() + 0.002)

    features = [
        (12 * excess[reference]).clamp_max(3),
        2 * compute_weighted_ncc((25 * excess[reference]).clamp_max(1), 3),
        3 * compute_weighted_ncc(1, 2) - 2,
        2 * upsample_2x(_compute_tracked_fraction(burst, excess), own, COARSE_OCTAVES),
    ]
    return torch.cat(features, 1)


def _compute_tracked_fraction(burst: AlignedBurst, excess: Tensor) -> Tensor:
    """Return the fraction of frames in which a spot has moved to near the predicted position."""
    excess, valid_mask, shifts = (
        downsample_2x(x, COARSE_OCTAVES) for x in (excess, burst.valid_mask, burst.shifts)
    )
    shifts = shifts / 2**COARSE_OCTAVES
    grid = flow_to_grid(-shifts)
    is_far = torch.hypot(*shifts.split(1, 1)) > MIN_COARSE_SHIFT
    weights = is_far * compute_valid_mask(grid) * sample_image(valid_mask, grid)
    dilated = dilate_image(excess, 1)
    peak = dilated[burst.reference_index, None]
    moved = (sample_image(dilate_image(dilated, 2), grid) - dilated).clamp_min(0)
    tracked = moved.minimum(peak) / (peak + 0.02)
    return (tracked * weights).sum(0, keepdim=True) / (weights.sum(0, keepdim=True) + 0.5)
