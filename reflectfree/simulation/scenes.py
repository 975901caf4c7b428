"""Transmission layers, and the masks and color augmentation that all layers share.

Images are (N, 3, size, size) linear RGB, and masks (N, 1, size, size) in [0, 1].
"""

import torch
from torch import Tensor

from reflectfree.ops.filters import compute_spatial_gradient, rgb_to_grayscale
from reflectfree.ops.resample import resize_bilinear
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.simulation.sampler import RandomSampler, compute_image_mean


def sample_transmission(dataset: TrainingDataset, sampler: RandomSampler) -> Tensor:
    """Return subjects with a mean of 1."""
    image = sample_photos(dataset, sampler, 0.2) * sample_grid_pattern(sampler, 0.1)
    image = augment_colors(image, sampler) * sampler.sample_color_gains(0.15)
    return image / compute_image_mean(image)


def sample_photos(
    dataset: TrainingDataset, sampler: RandomSampler, ambient_probability: float
) -> Tensor:
    """Return photos, and ambient images of lit pairs, which have flatter tone curves."""
    image = dataset.photos.sample_crops(sampler.count, sampler.size)
    if dataset.lit_pairs and (count := sampler.sample_binomial(ambient_probability)):
        image[:count] = dataset.lit_pairs.sample_crops(count, sampler.size)[:, :3]
    return image


def sample_object_mask(photo: Tensor, sampler: RandomSampler) -> Tensor:
    """Return a mask of some of a photo's colored regions, which stand in for objects."""
    tone = sampler.apply_gaussian_blur(
        (photo.sqrt() * sampler.sample_normal(3)).sum(1, keepdim=True),
        sampler.sample_uniform(0.4, 1.5) * sampler.size / 128,
    )
    tone = (tone - compute_image_mean(tone)) / (tone.std((2, 3), keepdim=True) + 1e-4)
    return (12 * (tone + 0.5 * sampler.sample_smooth_noise(4) - 0.3)).clamp(-15, 15).sigmoid()


def sample_grid_pattern(sampler: RandomSampler, probability: float) -> Tensor:
    """Return a gain that draws bars or a mesh on part of some images, as buildings have."""
    return 1 - sampler.sample_bernoulli(probability) * sampler.sample_uniform(
        0.4, 0.97
    ) * sampler.sample_region_mask() * sample_mesh_mask(sampler)


def sample_mesh_mask(sampler: RandomSampler) -> Tensor:
    return sampler.sample_stripe_pattern() * (
        1 - sampler.sample_bernoulli(0.5) * sampler.sample_stripe_pattern()
    )


def sample_rectangle_mask(sampler: RandomSampler) -> Tensor:
    """Return a hard-edged, slightly sheared rectangle: a screen, a sign, a window or a vehicle."""
    x = sampler.make_unit_axis() - sampler.sample_uniform(0.1, 0.9)
    y = sampler.make_unit_axis()[:, None] - sampler.sample_uniform(0.1, 0.9)
    shear = sampler.sample_bernoulli(0.6) * 0.15 * sampler.sample_normal(2)
    distance = torch.minimum(
        sampler.sample_log_uniform(0.04, 0.35) - (x + shear[:, :1] * y).abs(),
        sampler.sample_log_uniform(0.04, 0.3) - (y + shear[:, 1:] * x).abs(),
    )
    return (distance * sampler.size * sampler.sample_uniform(0.5, 1.2) + 0.5).clamp(0, 1)


def sample_stroke_mask(sampler: RandomSampler) -> Tensor:
    """Return curved strokes of constant width: lettering, neon tubes, branches or wires."""
    noise = torch.lerp(
        sampler.sample_smooth_noise(7),
        sampler.sample_smooth_noise(22),
        sampler.sample_uniform(0, 1),
    )
    slope = torch.hypot(*compute_spatial_gradient(noise)) + 1e-3
    return (sampler.sample_log_uniform(0.7, 5) - noise.abs() / slope).clamp(0, 1)


def sample_shadow_mask(photo: Tensor, sampler: RandomSampler) -> Tensor:
    """Return the shape of a cast shadow or a patch of sunlight."""
    foliage = (
        4
        * (
            sampler.sample_smooth_noise(12)
            + 0.5 * sampler.sample_smooth_noise(30)
            - sampler.sample_uniform(-0.5, 1)
        )
    ).sigmoid()
    window = sample_mesh_mask(sampler) * (
        sampler.sample_region_mask() + sampler.sample_bernoulli(0.5)
    ).clamp_max(1)
    coarse_window = _magnify_center(window)
    mask = torch.lerp(sample_object_mask(photo, sampler), foliage, sampler.sample_bernoulli(0.3))
    mask = torch.lerp(
        mask,
        torch.lerp(coarse_window, sampler.sample_region_mask(), sampler.sample_bernoulli(0.3)),
        sampler.sample_bernoulli(0.5),
    )
    return sampler.apply_gaussian_blur(mask, sampler.sample_log_uniform(0.4, 5))


def augment_colors(image: Tensor, sampler: RandomSampler) -> Tensor:
    """Vary channel order, saturation and contrast, alike for each RGB triple of the channels."""
    order = (sampler.sample_uniform(0, 1, 3) * sampler.sample_bernoulli(0.15)).argsort(
        dim=1, stable=True
    )
    triples = image.unflatten(1, (-1, 3)).take_along_dim(order[:, None], 2)
    desaturation = sampler.sample_bernoulli(0.4) * sampler.sample_uniform(0, 0.7)
    image = torch.lerp(triples, rgb_to_grayscale(triples), desaturation[:, None]).flatten(1, 2)
    return image.pow(sampler.sample_log_uniform(0.7, 1.4).pow(sampler.sample_bernoulli(0.5)))


def _magnify_center(mask: Tensor) -> Tensor:
    margin = mask.shape[2] // 3
    return resize_bilinear(mask[..., margin:-margin, margin:-margin], mask.shape)
