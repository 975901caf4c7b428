"""Single photos with and without a reflection: simulated ones, and augmented real pairs."""

from typing import NamedTuple

import torch
from torch import Tensor

from reflectfree.ops.encoding import compute_normalization_gain
from reflectfree.ops.filters import apply_pyramid_blur
from reflectfree.ops.tone import DEFAULT_CONTRAST, apply_tone_curve, invert_tone_curve
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.simulation.degradations import add_sensor_noise, simulate_jpeg
from reflectfree.simulation.reflections import keep_highlights, sample_reflection
from reflectfree.simulation.sampler import RandomSampler, compute_image_mean
from reflectfree.simulation.scenes import augment_colors, sample_shadow_mask, sample_transmission

REAL_PAIR_PROBABILITY = 0.22


class SinglePairs(NamedTuple):
    """(N, 3, size, size) linear RGB at the normalized exposure."""

    image: Tensor
    transmission: Tensor


def simulate_single_pairs(dataset: TrainingDataset, count: int, size: int) -> SinglePairs:
    sampler = RandomSampler(count, size, dataset.device)
    transmission = sample_transmission(dataset, sampler)
    # Hazy, shaded and sunlit subjects keep such looks from passing for a reflection.
    transmission = transmission + sampler.sample_bernoulli(0.15) * sampler.sample_uniform(
        0, 0.3
    ) * apply_pyramid_blur(transmission, 5)
    sunlight = sample_shadow_mask(transmission.roll(1, 0), sampler) * sampler.sample_color_gains(
        0.2
    )
    transmission = transmission * (
        1 + sampler.sample_bernoulli(0.1) * sampler.sample_log_uniform(0.4, 3) * sunlight
    )
    reflection = _sample_visible_reflection(dataset, sampler)
    exposure = sampler.sample_log_uniform(0.04, 0.32) / compute_image_mean(
        transmission + reflection
    )
    transmission, reflection = transmission * exposure, reflection * exposure
    image = _blend_layers(transmission, reflection, sampler)
    contrast = sampler.sample_bernoulli(0.7) * sampler.sample_uniform(0, 0.5)
    image, transmission = (apply_tone_curve(x, contrast) for x in (image, transmission))
    if dataset.real_pairs and (real_count := sampler.sample_binomial(REAL_PAIR_PROBABILITY)):
        real_pairs = dataset.real_pairs.sample_crops(real_count, size)
        image[-real_count:], transmission[-real_count:] = _augment_real_pairs(real_pairs)

    has_reflection = sampler.sample_bernoulli(0.75)
    image = torch.lerp(transmission, image, has_reflection)
    degraded = add_sensor_noise(image, sampler.sample_log_uniform(3e-4, 6e-3)).clamp(0, 1)
    degraded = torch.lerp(
        degraded,
        simulate_jpeg(degraded, sampler, sampler.sample_log_uniform(0.002, 0.012)),
        sampler.sample_bernoulli(0.4),
    )
    transmission = (transmission + degraded - image).clamp(0, 1)
    image, transmission = (invert_tone_curve(x, DEFAULT_CONTRAST) for x in (degraded, transmission))
    gain = compute_normalization_gain(image) * sampler.sample_log_uniform(0.85, 1.2)
    return SinglePairs(image * gain, transmission * gain)


def _sample_visible_reflection(dataset: TrainingDataset, sampler: RandomSampler) -> Tensor:
    """Return sharp or defocused, weak or strong, whole or partial reflections."""
    reflection = sample_reflection(dataset, sampler, 0.08, 1.0)
    highlights = (
        reflection
        - sampler.sample_bernoulli(0.45)
        * sampler.sample_uniform(0.3, 1.2)
        * compute_image_mean(reflection)
    ).clamp_min(0)
    reflection = highlights * (
        compute_image_mean(reflection) / compute_image_mean(highlights)
    ).sqrt().clamp_max(2)
    reflection = torch.lerp(
        reflection, keep_highlights(reflection, sampler), sampler.sample_bernoulli(0.08)
    )
    reflection = (
        reflection
        * (
            sampler.sample_bernoulli(0.4)
            * sampler.sample_uniform(0.3, 1)
            * sampler.sample_smooth_noise(3)
        ).exp()
    )
    return sampler.apply_gaussian_blur(
        reflection, sampler.sample_bernoulli(0.5) * sampler.sample_log_uniform(0.7, 6)
    )


def _blend_layers(transmission: Tensor, reflection: Tensor, sampler: RandomSampler) -> Tensor:
    """Add the layers in linear light or, as strong tone curves make it look, by screen blending."""
    subject = transmission.clamp(0, 1).pow(1 / 2.2)
    overlay = (
        sampler.sample_uniform(0.25, 0.7) * reflection.clamp(0, 1).pow(1 / 2.2)
        - sampler.sample_uniform(0, 0.08)
    ).clamp_min(0)
    screened = (subject + overlay * (1 - subject * sampler.sample_uniform(0.5, 1))).pow(2.2)
    return torch.lerp(transmission + reflection, screened, sampler.sample_bernoulli(0.3))


def _augment_real_pairs(pairs: Tensor) -> tuple[Tensor, ...]:
    """Return the photos through glass and their transmissions, from (N, 6, size, size) crops."""
    sampler = RandomSampler(len(pairs), pairs.shape[3], pairs.device)
    image, transmission = pairs.chunk(2, 1)
    transmission = torch.minimum(transmission, image)  # removal never brightens
    image = transmission + (image - transmission) * (
        sampler.sample_log_uniform(0.4, 1.5) * sampler.sample_color_gains(0.12)
    ).pow(sampler.sample_bernoulli(0.6))
    pairs = augment_colors(torch.cat([image, transmission], 1), sampler)
    return (
        (
            pairs
            * (sampler.sample_color_gains(0.08) * sampler.sample_log_uniform(0.7, 1.3)).repeat(
                1, 2, 1, 1
            )
        )
        .clamp_max(1)
        .chunk(2, 1)
    )
