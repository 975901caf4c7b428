"""One subject under ambient light and under a flash alone, as (N, 3, size, size) linear RGB."""

import math

import torch
from torch import Tensor

from reflectfree.ops.filters import (
    apply_binomial_blur,
    apply_pyramid_blur,
    compute_spatial_gradient,
)
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.simulation.relighting import relight_photo
from reflectfree.simulation.sampler import RandomSampler, compute_image_mean
from reflectfree.simulation.scenes import (
    augment_colors,
    sample_grid_pattern,
    sample_object_mask,
    sample_rectangle_mask,
    sample_shadow_mask,
    sample_stroke_mask,
)


def sample_lit_transmission(
    dataset: TrainingDataset, sampler: RandomSampler
) -> tuple[Tensor, Tensor]:
    """Return the ambient image, with a mean of 1, and the flash-only image in the same units."""
    photo = dataset.photos.sample_crops(sampler.count, sampler.size)
    photo = photo / compute_image_mean(photo)
    pair = torch.cat(relight_photo(photo, sampler), 1)
    if dataset.lit_pairs and (count := sampler.sample_binomial(0.5)):
        real_pairs = dataset.lit_pairs.sample_crops(count, sampler.size)
        pair[:count] = _retexture_pairs(real_pairs, photo[:count])
    paste_mask = sampler.sample_bernoulli(0.2) * (40 * sampler.sample_region_mask() - 20).sigmoid()
    pair = torch.lerp(pair, pair.roll(1, 0).flip(3), paste_mask) * sample_grid_pattern(sampler, 0.1)
    ambient, flash = (_vary_optics(x, sampler) for x in augment_colors(pair, sampler).chunk(2, 1))
    ambient, flash = _add_surface_grain(ambient, flash, sampler)
    ambient = _add_ambient_lighting(ambient, photo.roll(2, 0).mT, sampler)
    flash = expose_flash(flash, sampler)
    ambient, flash = _add_unlit_region(ambient, flash, photo.roll(1, 0).flip(3), sampler)
    ambient, flash = _add_emitters(ambient, flash, photo.roll(3, 0).flip(3), sampler)
    return ambient / compute_image_mean(ambient), flash / compute_image_mean(ambient)


def expose_flash(flash: Tensor, sampler: RandomSampler) -> Tensor:
    """Give flash-only light its falloff, color and power, for an ambient mean of 1."""
    falloff = (
        sampler.sample_bernoulli(0.6)
        * sampler.sample_uniform(0, 0.6)
        * sampler.sample_smooth_noise(2)
    ).exp()
    flash = (
        flash
        * falloff
        * sampler.sample_color_gains(0.15)
        * sampler.sample_color_gains(0.4).pow(sampler.sample_bernoulli(0.25))
    )
    power = (
        sampler.sample_log_uniform(0.2, 5)
        * sampler.sample_log_uniform(1, 15).pow(sampler.sample_bernoulli(0.12))
        * sampler.sample_log_uniform(0.25, 0.7).pow(sampler.sample_bernoulli(0.15))
    )
    return flash * (power / compute_image_mean(flash))


def add_flash_artifacts(flash: Tensor, sampler: RandomSampler) -> Tensor:
    """Add what only the flash shows: bands, cast patterns, and glare and dust on the glass."""
    period = sampler.sample_log_uniform(6, sampler.size / 2)
    bands = (sampler.sample_line_distance() * (2 * math.pi * sampler.size / period)).sin()
    pattern = torch.lerp(
        bands,
        torch.lerp(
            sampler.sample_smooth_noise(10),
            sampler.sample_smooth_noise(36),
            sampler.sample_uniform(0, 1),
        ),
        sampler.sample_bernoulli(0.35),
    )
    flash = (
        flash
        * (
            pattern
            * sampler.sample_bernoulli(0.5)
            * (sampler.sample_normal(3) + 0.6 * sampler.sample_normal())
            * sampler.sample_uniform(0.1, 0.3)
        ).exp()
    )
    glare = sampler.sample_gaussian_spot(
        sampler.sample_log_uniform(0.02, 0.12)
    ) * sampler.sample_log_uniform(0.5, 15) + sampler.sample_gaussian_spot(
        sampler.sample_uniform(0.2, 0.7)
    ) * sampler.sample_log_uniform(0.02, 0.6)
    dust = (
        sampler.sample_smooth_noise(sampler.size // 3) - sampler.sample_uniform(2.2, 3.3)
    ).clamp_min(0) * sampler.sample_log_uniform(0.2, 4)
    return flash + (
        glare * sampler.sample_bernoulli(0.3) + dust * sampler.sample_bernoulli(0.3)
    ) * compute_image_mean(flash)


def _retexture_pairs(pair: Tensor, photo: Tensor) -> Tensor:
    """Put real shading, softened or hardened, on a new albedo that both exposures share."""
    sampler = RandomSampler(len(pair), pair.shape[3], pair.device)
    albedo = 1 + (photo - 1) * (
        sampler.sample_bernoulli(0.6)
        * sampler.sample_uniform(0.3, 1)
        * (sampler.sample_region_mask() + sampler.sample_bernoulli(0.5)).clamp_max(1)
    )
    ambient, flash = torch.lerp(pair, pair.roll(3, 1), sampler.sample_bernoulli(0.1)).chunk(2, 1)
    shading = apply_binomial_blur(ambient + 0.01) / apply_binomial_blur(flash + 0.01)
    ambient = ambient * shading.pow(
        sampler.sample_bernoulli(0.5) * sampler.sample_uniform(-0.4, 0.3)
    )
    return torch.cat([x / compute_image_mean(x) for x in (ambient * albedo, flash * albedo)], 1)


def _vary_optics(image: Tensor, sampler: RandomSampler) -> Tensor:
    """Two exposures never have quite the same sharpness, contrast or flare."""
    is_shaken = sampler.sample_bernoulli(0.25)
    image = sampler.apply_gaussian_blur(
        image,
        is_shaken * sampler.sample_log_uniform(0.3, 1.1),
        0.3 * is_shaken * sampler.sample_normal(2),
    )
    image = image.pow(sampler.sample_log_uniform(0.8, 1.25).pow(sampler.sample_bernoulli(0.4)))
    return torch.lerp(
        image,
        apply_pyramid_blur(image, 4),
        sampler.sample_bernoulli(0.3) * sampler.sample_log_uniform(0.01, 0.15),
    )


def _add_surface_grain(
    ambient: Tensor, flash: Tensor, sampler: RandomSampler
) -> tuple[Tensor, Tensor]:
    """On plaster, leather or cloth, raking light shows a grain that a flash nearly hides."""
    relief = sampler.apply_gaussian_blur(
        torch.randn_like(ambient[:, :1]), sampler.sample_log_uniform(0.5, 2.5)
    )
    slope = torch.cat(compute_spatial_gradient(relief), 1)
    slope = slope / slope.std((1, 2, 3), keepdim=True)
    surface_mask = (
        sample_object_mask(ambient / compute_image_mean(ambient), sampler)
        + sampler.sample_bernoulli(0.2)
    ).clamp_max(1)
    amplitude = (
        sampler.sample_bernoulli(0.2)
        * sampler.sample_log_uniform(0.03, 0.25)
        * surface_mask
        * (0.5 * sampler.sample_smooth_noise(3)).exp()
    )

    def sample_grain() -> Tensor:
        direction = sampler.sample_normal(2)
        shading = (slope * direction).sum(1, keepdim=True) / direction.norm(dim=1, keepdim=True)
        highlights = (shading - 0.7).clamp_min(0) * sampler.sample_uniform(-1, 2).clamp_min(0)
        return (amplitude * (shading + highlights)).clamp(-0.7, 2)

    return ambient * (1 + sample_grain()), flash * (
        1 + sample_grain() * sampler.sample_uniform(0.05, 0.5)
    )


def _add_ambient_lighting(ambient: Tensor, other_photo: Tensor, sampler: RandomSampler) -> Tensor:
    """Add sheen, shade, sun patches and colored lamps. The result has a mean of 1."""
    surface_mask = (
        sample_object_mask(ambient / compute_image_mean(ambient), sampler)
        * (0.5 * sampler.sample_smooth_noise(3)).exp()
    )
    ambient = ambient + surface_mask * (
        sampler.sample_bernoulli(0.15)
        * sampler.sample_log_uniform(0.03, 0.4)
        * compute_image_mean(ambient)
    )
    shade = (
        sampler.sample_bernoulli(0.5)
        * sampler.sample_uniform(0, 0.5)
        * sampler.sample_smooth_noise(3)
    ).exp() * (
        1
        - sampler.sample_bernoulli(0.2)
        * sampler.sample_uniform(0.2, 0.75)
        * sampler.sample_region_mask()
    )
    sunlight = (
        sampler.sample_bernoulli(0.18)
        * sampler.sample_log_uniform(0.6, 7)
        * sampler.sample_color_gains(0.3)
        * sample_shadow_mask(other_photo, sampler)
    )
    lamp_colors = (
        (1.2 * sampler.sample_normal(3)).softmax(1)
        * sampler.sample_gaussian_spot(sampler.sample_uniform(0.2, 0.8))
        * sampler.sample_log_uniform(2, 20)
    )
    lamp_colors = lamp_colors + (1.2 * sampler.sample_normal(3)).softmax(
        1
    ) * sampler.sample_gaussian_spot(sampler.sample_uniform(0.2, 0.8)) * sampler.sample_log_uniform(
        0.5, 12
    )
    ambient = ambient * shade * (1 + sunlight + sampler.sample_bernoulli(0.12) * lamp_colors)
    ambient = (
        ambient
        * sampler.sample_color_gains(0.15)
        * sampler.sample_color_gains(0.6).pow(sampler.sample_bernoulli(0.25))
    )
    return ambient / compute_image_mean(ambient)


def _add_unlit_region(
    ambient: Tensor, flash: Tensor, distant_view: Tensor, sampler: RandomSampler
) -> tuple[Tensor, Tensor]:
    """Add a part that the flash misses: one side of the subject, or a distant view."""
    unlit_mask = sampler.sample_bernoulli(0.3) * (
        sampler.sample_region_mask() + sampler.sample_bernoulli(0.1)
    ).clamp_max(1)
    distant_mask = unlit_mask * sampler.sample_bernoulli(0.3)
    haze = (
        distant_mask
        * sampler.sample_bernoulli(0.6)
        * sampler.sample_log_uniform(0.003, 0.15)
        * compute_image_mean(flash)
        * (0.3 * sampler.sample_smooth_noise(5)).exp()
    )
    ambient = torch.lerp(
        ambient, distant_view * sampler.sample_log_uniform(0.5, 40), distant_mask.square()
    )
    flash_gain = 1 - torch.maximum(
        unlit_mask * (1 - sampler.sample_log_uniform(0.003, 0.25)), distant_mask
    )
    return ambient, flash * flash_gain + haze


def _add_emitters(
    ambient: Tensor, flash: Tensor, content: Tensor, sampler: RandomSampler
) -> tuple[Tensor, Tensor]:
    """Add opaque screens, signs and lamps. The flash shows plain objects of that outline."""
    rectangle_mask, is_sign = sample_rectangle_mask(sampler), sampler.sample_bernoulli(0.5)
    lamp_mask = (
        30 * (sampler.sample_gaussian_spot(sampler.sample_log_uniform(0.02, 0.1)) - 0.5)
    ).sigmoid()
    sign_mask = torch.lerp(
        rectangle_mask * sample_stroke_mask(sampler), lamp_mask, sampler.sample_bernoulli(0.25)
    )
    mask = sampler.sample_bernoulli(0.2) * torch.lerp(rectangle_mask, sign_mask, is_sign)
    sign_color = (
        3
        * (sampler.sample_uniform(0.2, 1.5) * sampler.sample_normal(3)).softmax(1)
        * sampler.sample_log_uniform(1.5, 6)
    )
    emission = torch.lerp(
        content, sign_color.expand_as(content), is_sign
    ) * sampler.sample_log_uniform(0.5, 4)
    emission = emission * compute_image_mean(ambient)
    glow = (
        sampler.apply_gaussian_blur(mask * emission, sampler.sample_log_uniform(2, 14))
        * sampler.sample_bernoulli(0.6)
        * sampler.sample_log_uniform(0.03, 0.5)
        * is_sign
    )
    glow = glow * torch.lerp(
        torch.ones_like(flash), flash / compute_image_mean(flash), sampler.sample_bernoulli(0.6)
    )
    surface = (
        compute_image_mean(flash)
        * sampler.sample_log_uniform(0.01, 0.6)
        * (0.2 * sampler.sample_smooth_noise(4)).exp()
    )
    return torch.lerp(ambient + glow, emission, mask), torch.lerp(flash, surface, mask)
