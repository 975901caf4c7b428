"""Reflection layers, as (N, 3, size, size) linear RGB."""

import torch
from torch import Tensor

from reflectfree.ops.filters import apply_binomial_blur, rgb_to_grayscale
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.simulation.sampler import RandomSampler, compute_image_mean
from reflectfree.simulation.scenes import (
    augment_colors,
    sample_grid_pattern,
    sample_mesh_mask,
    sample_object_mask,
    sample_photos,
    sample_rectangle_mask,
)


def sample_reflection(
    dataset: TrainingDataset, sampler: RandomSampler, min_strength: float, max_strength: float
) -> Tensor:
    """Return reflections whose mean is about `min_strength` to `max_strength`."""
    scale = sampler.size / 160
    image = _add_buildings_and_sky(sample_photos(dataset, sampler, 0.12).flip(0), sampler)
    highlight_gain = sampler.sample_bernoulli(0.25) * sampler.sample_log_uniform(1, 12)
    image = augment_colors(image * (1 + highlight_gain * image.square().square()), sampler)
    image = _add_silhouettes(
        _increase_contrast(image / compute_image_mean(image), sampler), sampler
    )
    threshold = sampler.sample_bernoulli(0.15) * sampler.sample_uniform(
        0.3, 0.75
    )  # a dark room, apart from its lamps
    image = torch.maximum(image - threshold * image.amax((1, 2, 3), keepdim=True), 0.03 * image)
    image = (
        image
        * sample_grid_pattern(sampler, 0.2)
        * (1 - sampler.sample_bernoulli(0.3) * sampler.sample_region_mask())
    )
    sigma = sampler.sample_bernoulli(0.55) * sampler.sample_log_uniform(0.2, 4 * scale**0.6)
    second_surface = sampler.apply_gaussian_blur(
        image, sigma, 1.5 * scale * sampler.sample_normal(2)
    )  # thick glass reflects twice
    image = (
        sampler.apply_gaussian_blur(image, sigma)
        + 0.7 * sampler.sample_bernoulli(0.15) * second_surface
    )
    image = image / compute_image_mean(image)
    image = torch.lerp(
        image,
        image.mean((2, 3), keepdim=True),
        sampler.sample_bernoulli(0.2) * sampler.sample_uniform(0, 0.6),
    )
    image = _desaturate_colors(image * sampler.sample_color_gains(0.15), sampler)
    if dataset.real_pairs and (count := sampler.sample_binomial(0.12)):
        with_glass, transmission = dataset.real_pairs.sample_crops(count, sampler.size).chunk(2, 1)
        layer = apply_binomial_blur(with_glass - transmission).clamp_min(0) + 1e-4
        image[:count] = layer / compute_image_mean(layer)
    return image * (
        sampler.sample_log_uniform(min_strength, max_strength)
        * sampler.sample_log_uniform(0.7, 1.4)
        * (1 - threshold)
    )


def keep_highlights(reflection: Tensor, sampler: RandomSampler) -> Tensor:
    """Keep only a room's brightest parts, and add ceiling lights, as a display case shows them."""
    highlights = (
        reflection - compute_image_mean(reflection) * sampler.sample_uniform(1.2, 2.8)
    ).clamp_min(0)
    spots = (
        (sampler.sample_smooth_noise(sampler.size // 7) - sampler.sample_uniform(2.4, 3.6)) * 12
    ).sigmoid() * sampler.sample_bernoulli(0.5)
    panels = (
        sample_rectangle_mask(sampler)
        * sample_mesh_mask(sampler)
        * sampler.sample_bernoulli(0.15)
        * 0.3
    )
    lamps = sampler.apply_gaussian_blur(spots + panels, sampler.sample_log_uniform(0.3, 2.5))
    return highlights * sampler.sample_log_uniform(0.7, 4) + lamps * sampler.sample_color_gains(
        0.2
    ) * sampler.sample_log_uniform(0.6, 10)


def _add_buildings_and_sky(image: Tensor, sampler: RandomSampler) -> Tensor:
    """Paste in another view, plain sky or a facade, which glass often reflects."""
    view = image.roll(1, 0).mT
    sky = torch.lerp(view, compute_image_mean(view), sampler.sample_uniform(0.6, 1))
    for other in (
        view,
        sky,
        sky * (1 - sampler.sample_uniform(0.5, 1) * sample_mesh_mask(sampler)),
    ):
        image = torch.lerp(
            image,
            other * (sampler.sample_log_uniform(0.4, 4) * sampler.sample_color_gains(0.3)),
            sampler.sample_bernoulli(0.14) * sampler.sample_region_mask(),
        )
    return image


def _increase_contrast(image: Tensor, sampler: RandomSampler) -> Tensor:
    """Rooms and streets have deeper shadows than curated photos, and evenly bright windows."""
    intensity = rgb_to_grayscale(image)
    image = (
        image
        * (
            intensity
            / (
                intensity
                + sampler.sample_log_uniform(0.2, 2.5) * sampler.sample_bernoulli(0.5)
                + 1e-6
            )
        ).square()
    )
    return image.minimum(
        compute_image_mean(image)
        * (sampler.sample_log_uniform(2, 8) + 1e3 * sampler.sample_bernoulli(0.7))
    )


def _add_silhouettes(image: Tensor, sampler: RandomSampler) -> Tensor:
    """Dark shapes before a bright wall, as of the photographer. They resemble shadows."""
    wall = torch.lerp(image, image.mean((2, 3), keepdim=True), sampler.sample_uniform(0.4, 0.95))
    shapes = sample_object_mask(image.roll(1, 0), sampler)
    shapes = torch.maximum(
        shapes * sampler.sample_bernoulli(0.7),
        sample_rectangle_mask(sampler) * sampler.sample_bernoulli(0.6),
    )
    return (
        torch.lerp(
            image,
            wall * (1 - shapes * sampler.sample_uniform(0.5, 1)),
            sampler.sample_bernoulli(0.16),
        )
        + 1e-4
    )


def _desaturate_colors(image: Tensor, sampler: RandomSampler) -> Tensor:
    """Without color, a reflection is much harder to tell from illumination."""
    is_neutral = sampler.sample_bernoulli(0.6)
    color_cast = (image.mean((2, 3), keepdim=True) + 1e-4) / compute_image_mean(image)
    image = image * color_cast.pow(-is_neutral * sampler.sample_uniform(0.3, 1))
    image = torch.lerp(image, rgb_to_grayscale(image), is_neutral * sampler.sample_uniform(0, 0.8))
    return image / compute_image_mean(image)
