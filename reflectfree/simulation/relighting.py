"""Shading a photo twice, by room light and by an on-camera flash, over a synthetic relief."""

import torch
from torch import Tensor

from reflectfree.ops.filters import (
    apply_binomial_blur,
    apply_pyramid_blur,
    compute_spatial_gradient,
    rgb_to_grayscale,
)
from reflectfree.simulation.sampler import RandomSampler, compute_image_mean
from reflectfree.simulation.scenes import sample_object_mask


def relight_photo(photo: Tensor, sampler: RandomSampler) -> tuple[Tensor, Tensor]:
    """Return (N, 3, size, size) linear ambient and flash-only images, each with a mean of 1."""
    scale = sampler.size / 128
    height = (
        sampler.sample_smooth_noise(5) * sampler.sample_log_uniform(0.3, 5) * scale
    )  # in pixels
    for _ in range(2):
        object_mask = sample_object_mask(photo, sampler)
        rounded = sampler.apply_gaussian_blur(
            object_mask, sampler.sample_log_uniform(1.5, 10) * scale
        )
        height = height + object_mask * rounded * (sampler.sample_log_uniform(1, 16) * scale)
    bumps = rgb_to_grayscale(
        photo
    ).sqrt() * sampler.sample_normal() + 0.2 * sampler.sample_smooth_noise(sampler.size // 4)
    surface = apply_binomial_blur(
        height + bumps * sampler.sample_bernoulli(0.5) * sampler.sample_log_uniform(0.2, 2)
    )
    slope = torch.cat(compute_spatial_gradient(surface), 1).clamp(-1.5, 1.5)
    normal_z = (1 + slope.square().sum(1, keepdim=True)).rsqrt()
    gloss_mask = sampler.sample_bernoulli(0.4) * object_mask

    def shade_diffuse(direction: Tensor, softness: Tensor, distances: tuple[int, ...]) -> Tensor:
        shading = ((1 - (slope * direction).sum(1, keepdim=True)) * normal_z).clamp_min(0.05)
        for distance in (x * scale for x in distances):
            occluder_height = sampler.apply_gaussian_blur(
                height, softness * distance, direction * distance
            )
            shadow = ((occluder_height - height) / distance - 0.5) / (0.05 + softness)
            shading = shading * (1 - shadow.clamp(0, 1))
        return shading

    def shade_specular(direction: Tensor) -> Tensor:
        deviation = (slope + direction / 2).square().sum(
            1, keepdim=True
        ) / sampler.sample_log_uniform(0.004, 0.2)
        return (-deviation.clamp_max(20)).exp() * gloss_mask * sampler.sample_log_uniform(0.05, 2)

    direction = 1.2 * sampler.sample_normal(2)
    concavity = (
        sampler.apply_gaussian_blur(height, sampler.sample_log_uniform(3, 14) * scale) - height
    ).clamp_min(0)
    indirect = 1 / (1 + concavity * (sampler.sample_log_uniform(0.05, 1) / scale))
    direct = shade_diffuse(
        direction, sampler.sample_log_uniform(0.03, 0.6), (2, 5, 12)
    ) * sampler.sample_color_gains(0.12)
    ambient = photo * torch.lerp(
        indirect, direct, sampler.sample_uniform(0.1, 0.92)
    ) + shade_specular(direction)

    direction = 0.2 * sampler.sample_normal(2)
    shadow_fill = (apply_pyramid_blur(rgb_to_grayscale(photo), 1) + 0.03).pow(
        sampler.sample_uniform(-0.4, 0.1)
    )
    proximity = (height * (sampler.sample_log_uniform(0.005, 0.1) / scale)).exp()
    direct = 0.2 + shade_diffuse(direction, sampler.sample_uniform(0.03, 0.1), (5,))
    flash_only = photo * (direct * shadow_fill * proximity) + shade_specular(direction)
    return ambient / compute_image_mean(ambient), flash_only / compute_image_mean(flash_only)
