"""Simulated flash pairs: the two frames, and the cue that subtracting them gives."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from reflectfree.ops.encoding import compute_normalization_gain
from reflectfree.ops.filters import (
    apply_band_pass,
    apply_binomial_blur,
    apply_pyramid_blur,
    rgb_to_grayscale,
)
from reflectfree.ops.tone import apply_tone_curve
from reflectfree.ops.warp import warp_image
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.simulation.degradations import add_sensor_noise, simulate_jpeg
from reflectfree.simulation.lighting import (
    add_flash_artifacts,
    expose_flash,
    sample_lit_transmission,
)
from reflectfree.simulation.reflections import sample_reflection
from reflectfree.simulation.relighting import relight_photo
from reflectfree.simulation.sampler import RandomSampler, compute_image_mean
from reflectfree.simulation.scenes import sample_object_mask

SATURATION = 0.98


class FlashFrames(NamedTuple):
    """A batch of pairs before subtraction. Images are (N, 3, size, size), and saturate at 1.

    Attributes:
        ambient: Linear RGB, before the tone curve.
        flash: Likewise, with the residual misalignment of an aligner.
        transmission: The transmission layer of `ambient`.
        flash_only: The true cue, at the exposure of `ambient`.
        exposure_ratio: (N, 1, 1, 1), of `flash` to `ambient`.
        contrast: (N, 1, 1, 1), the amount of the camera's tone curve; 0 for raws.
    """

    ambient: Tensor
    flash: Tensor
    transmission: Tensor
    flash_only: Tensor
    exposure_ratio: Tensor
    contrast: Tensor


class FlashPairs(NamedTuple):
    """The inputs and targets of the flash networks, at the normalized exposure."""

    ambient: Tensor
    flash_only: Tensor
    invalid_mask: Tensor
    true_flash_only: Tensor
    transmission: Tensor


def simulate_flash_frames(
    dataset: TrainingDataset, count: int, size: int, *, is_full_resolution: bool
) -> FlashFrames:
    """`is_full_resolution` gives the softness and noise of an image that is not downsampled."""
    sampler = RandomSampler(count, size, dataset.device)
    transmission, flash_only, reflection = _sample_layers(dataset, sampler)
    has_reflection = sampler.sample_bernoulli(0.78)
    if is_full_resolution:
        softness = sampler.sample_uniform(-0.3, 1.5).clamp(0, 1)
        transmission, flash_only, reflection = (
            torch.lerp(x, apply_binomial_blur(x), softness)
            for x in (transmission, flash_only, reflection)
        )
    reflection = reflection * has_reflection
    exposure = sampler.sample_log_uniform(0.04, 0.35) / compute_image_mean(
        transmission + reflection
    )
    transmission, flash_only, reflection = (
        x * exposure for x in (transmission, flash_only, reflection)
    )
    ambient = transmission + reflection
    motion_scale = 2 if is_full_resolution else min(1.2, size / 160)
    flash = _misalign_layers(transmission + flash_only, reflection, sampler, motion_scale)
    ratio = sampler.sample_log_uniform(0.25, 1.2).minimum(
        sampler.sample_log_uniform(0.15, 1.3) / compute_image_mean(flash)
    )
    is_rendered = sampler.sample_bernoulli(0.45)
    # Phones tone-map locally, and differently with the flash on.
    local_mean = (
        apply_pyramid_blur(rgb_to_grayscale(flash).clamp_min(0), 4) / compute_image_mean(flash)
        + 0.1
    )
    flash = flash * local_mean.pow(
        is_rendered * sampler.sample_bernoulli(0.3) * sampler.sample_uniform(-0.25, 0.05)
    )

    noise = (
        4
        * sampler.sample_log_uniform(2e-4, 1.2e-2 if is_full_resolution else 7e-3)
        * compute_image_mean(ambient)
    )
    frames = [add_sensor_noise(x, noise).clamp(0, 1) for x in (ambient, flash * ratio)]
    is_compressed, step = (
        is_rendered * sampler.sample_bernoulli(0.8 if is_full_resolution else 0.4),
        sampler.sample_log_uniform(0.003, 0.018),
    )
    ambient, flash = (torch.lerp(x, simulate_jpeg(x, sampler, step), is_compressed) for x in frames)
    transmission = torch.lerp(ambient, transmission.clamp_max(1), has_reflection)
    contrast = is_rendered * sampler.sample_uniform(0.01, 0.5)
    return FlashFrames(ambient, flash, transmission, flash_only, ratio, contrast)


def subtract_with_simulated_errors(frames: FlashFrames) -> FlashPairs:
    """Compute the cue with random errors in exposure ratio, white balance and tone curve."""
    sampler = RandomSampler(len(frames.ambient), frames.ambient.shape[3], frames.ambient.device)
    residual_contrast = frames.contrast * sampler.sample_uniform(-0.3, 1)
    ratio_error = sampler.sample_log_uniform(0.003, 0.06) * (1 + 2.5 * (frames.contrast > 0))
    ratio = (
        frames.exposure_ratio
        * (ratio_error * (sampler.sample_normal() + 0.5 * sampler.sample_normal(3))).exp()
    )
    flash_only = apply_tone_curve(frames.flash, residual_contrast) / ratio
    flash_only = flash_only - apply_tone_curve(frames.ambient, residual_contrast)
    is_saturated = torch.maximum(frames.ambient, frames.flash).amax(1, keepdim=True) > SATURATION
    outside_mask = sampler.sample_bernoulli(0.2) * (
        sampler.sample_line_distance() > 0.55
    )  # beyond the flash frame's border
    return make_flash_pairs(
        frames, flash_only * (1 - outside_mask), outside_mask.maximum(is_saturated)
    )


def render_handheld_pair(frames: FlashFrames) -> tuple[Tensor, Tensor]:
    """Return both frames with camera motion, white balance drift and the camera's tone curve."""
    sampler = RandomSampler(len(frames.ambient), frames.ambient.shape[3], frames.ambient.device)
    motion = sampler.sample_normal(2) + 0.3 * sampler.sample_smooth_noise(2, 2)
    motion = motion * sampler.sample_log_uniform(0.3, 6) * sampler.sample_bernoulli(0.8)
    flash = warp_image(frames.flash, motion, "bicubic")
    flash = flash * sampler.sample_color_gains(0.06).pow(frames.contrast > 0)
    return apply_tone_curve(frames.ambient, frames.contrast), apply_tone_curve(
        flash, frames.contrast
    )


def make_flash_pairs(frames: FlashFrames, flash_only: Tensor, invalid_mask: Tensor) -> FlashPairs:
    """Combine `frames` with a cue at their exposure, and normalize the exposure."""
    ambient, transmission = (
        apply_tone_curve(x, frames.contrast) for x in (frames.ambient, frames.transmission)
    )
    gain = compute_normalization_gain(ambient)
    gain = gain * (0.12 * torch.randn_like(gain)).exp()
    return FlashPairs(
        ambient * gain,
        flash_only * gain,
        invalid_mask,
        frames.flash_only * gain,
        transmission * gain,
    )


def _sample_layers(
    dataset: TrainingDataset, sampler: RandomSampler
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the transmission, with a mean of 1, its flash-only image, and a reflection."""
    transmission, flash_only = sample_lit_transmission(dataset, sampler)
    reflection = sample_reflection(dataset, sampler, 0.12, 2.4)
    color_cast = transmission.mean((2, 3), keepdim=True) + 0.02  # one light often serves both sides
    reflection = reflection * color_cast.pow(
        sampler.sample_bernoulli(0.35) * sampler.sample_uniform(0.5, 1)
    )
    daylight_gain = sampler.sample_log_uniform(2, 5).pow(
        sampler.sample_bernoulli(0.15)
    )  # a shop window by day
    reflection, flash_only = (
        reflection * daylight_gain,
        flash_only * daylight_gain.pow(sampler.sample_uniform(0, 0.7)),
    )
    if dataset.real_pairs and (count := sampler.sample_binomial(0.08)):
        real_sampler = replace(sampler, count=count)
        with_glass, subject = dataset.real_pairs.sample_crops(count, sampler.size).chunk(2, 1)
        with_glass, subject = (
            with_glass / compute_image_mean(subject),
            subject / compute_image_mean(subject),
        )
        transmission[-count:] = subject
        reflection[-count:] = apply_binomial_blur(with_glass - subject).clamp_min(0)
        flash_only[-count:] = expose_flash(relight_photo(subject, real_sampler)[1], real_sampler)
    return transmission, add_flash_artifacts(flash_only, sampler), reflection


def _misalign_layers(
    transmission: Tensor, reflection: Tensor, sampler: RandomSampler, scale: float
) -> Tensor:
    """Return the flash frame aligned on the transmission, with a real aligner's errors.

    Camera motion shifts each layer in proportion to its inverse depth. So the reflection stays
    displaced, and so do parts of the transmission across a depth edge.
    """
    translation = (
        sampler.sample_normal(2)
        * sampler.sample_bernoulli(0.7)
        * sampler.sample_log_uniform(0.15, 3)
        * scale
    )
    parallax = translation * (1 + 0.2 * sampler.sample_smooth_noise(3))
    error = sampler.sample_smooth_noise(6, 2) * (
        sampler.sample_log_uniform(0.01, 0.25) * scale
    ) + translation * (
        sampler.sample_bernoulli(0.3)
        * sampler.sample_uniform(0, 0.6)
        * sampler.sample_region_mask()
    )
    near_object = sample_object_mask(transmission / compute_image_mean(transmission), sampler)
    error = error + near_object * (
        sampler.sample_bernoulli(0.1)
        * sampler.sample_normal(2)
        * sampler.sample_log_uniform(1, 7)
        * scale
    )
    error = error + sampler.sample_bernoulli(
        0.08
    ) * sampler.sample_region_mask() * sampler.sample_log_uniform(
        1, 4
    ) * scale * sampler.sample_smooth_noise(5, 2)  # leaves in the wind
    transmission_energy, reflection_energy = (
        apply_pyramid_blur(apply_band_pass(rgb_to_grayscale(x), 1).square(), 4)
        for x in (transmission, reflection)
    )
    # The aligner follows a reflection that has more detail than the transmission.
    bias = (reflection_energy / (transmission_energy + reflection_energy + 1e-9)).square()
    error = (
        error
        - (bias * sampler.sample_bernoulli(0.4) * sampler.sample_uniform(0.3, 1.5)).clamp_max(1)
        * parallax
    )
    return warp_image(transmission, error) + warp_image(reflection, error + parallax)
