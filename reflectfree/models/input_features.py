"""Input features of about unit scale. Their constants are part of the weight format.

Every image is (N, C, H, W). "Linear" ones are at the normalized exposure, and "encoded" ones are
their `linear_to_sqrt`.
"""

from torch import Tensor

from reflectfree.ops.encoding import linear_to_sqrt
from reflectfree.ops.filters import (
    apply_binomial_blur,
    apply_pyramid_blur,
    compute_spatial_gradient,
    rgb_to_grayscale,
)

APPEARANCE_CHANNELS = 5
FLASH_FEATURE_CHANNELS = 16


def compute_high_pass_feature(encoded: Tensor) -> Tensor:
    return (40 * (encoded - apply_binomial_blur(encoded))).clamp(-3, 3)


def center_intensity(encoded: Tensor) -> Tensor:
    return 3 * encoded - 1.2


def compute_appearance_features(encoded: Tensor) -> list[Tensor]:
    """Return color, fine detail and the dark channel: APPEARANCE_CHANNELS in all."""
    return [
        center_intensity(encoded),
        compute_high_pass_feature(rgb_to_grayscale(encoded)),
        encoded.amin(1, keepdim=True).clamp_min(0.03).log() + 1.3,
    ]


def compute_flash_ratio(linear: Tensor, flash_only: Tensor) -> Tensor:
    """Return the local ratio of linear `flash_only` to `linear`, at least 0.03."""
    local_mean = apply_pyramid_blur(linear, 3).clamp_min(0) + 0.002
    return apply_pyramid_blur(flash_only, 3).clamp_min(0) / local_mean + 0.03


def compute_flash_features(
    linear: Tensor, flash_only: Tensor, invalid_mask: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Compare an RGB image with the flash-only image.

    A surface has the same contrast under both lights, and a reflection lowers it. So the
    regression slope of their log gradients is the transmitted fraction of `linear`.

    Returns:
        guide: Encoded `flash_only`, scaled to the local mean of `linear`.
        features: FLASH_FEATURE_CHANNELS in all.
    """
    flash_ratio = compute_flash_ratio(linear, flash_only)
    encoded, guide = linear_to_sqrt(linear), linear_to_sqrt(flash_only / flash_ratio)
    image_x, image_y = compute_spatial_gradient(encoded.log())
    guide_x, guide_y = compute_spatial_gradient(guide.log())
    product = image_x * guide_x + image_y * guide_y
    image_energy = rgb_to_grayscale(image_x * image_x + image_y * image_y)
    guide_energy = guide_x * guide_x + guide_y * guide_y
    slope = apply_pyramid_blur(product, 1) / (apply_pyramid_blur(guide_energy, 1) + 1e-4)
    return guide, [
        center_intensity(encoded),
        (8 * (encoded - guide)).clamp(-3, 3),
        0.5 * flash_ratio.log(),
        (2 * slope - 1).clamp(-2, 2),
        2 * rgb_to_grayscale(product) / (image_energy + rgb_to_grayscale(guide_energy) + 5e-5),
        0.4 * (image_energy + 1e-5).log() + 2.5,
        compute_high_pass_feature(rgb_to_grayscale(encoded)),
        invalid_mask,
    ]
