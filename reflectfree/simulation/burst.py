"""Simulated bursts, as a camera records them."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from reflectfree.core.image import Photo
from reflectfree.ops.filters import apply_binomial_blur
from reflectfree.ops.tone import apply_tone_curve
from reflectfree.ops.warp import warp_image
from reflectfree.simulation.camera_path import sample_camera_path
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.simulation.degradations import add_sensor_noise, compress_highlights
from reflectfree.simulation.multiview import SubjectViews, sample_subject_views
from reflectfree.simulation.photos import make_photo, photo_to_tensor
from reflectfree.simulation.reflections import keep_highlights, sample_reflection
from reflectfree.simulation.sampler import RandomSampler

REFLECTION_PROBABILITY = 0.56


class SimulatedBurst(NamedTuple):
    """Unaligned frames, and the truth for the middle one.

    Attributes:
        photos: Raw or rendered frames.
        transmission: (1, 3, size, size), in the units of `Photo.to_linear_rgb`.
        has_reflection: Whether the frames were shot through glass.
    """

    photos: list[Photo]
    transmission: Tensor
    has_reflection: bool


def simulate_burst(dataset: TrainingDataset, size: int) -> SimulatedBurst:
    """Simulate one burst on the CPU."""
    margin = size // 10  # cropped after warping, so that real content enters at the borders
    sampler = RandomSampler(1, size + 2 * margin, dataset.device)
    has_reflection, is_display_case = (
        bool(sampler.sample_bernoulli(REFLECTION_PROBABILITY)),
        bool(sampler.sample_bernoulli(0.3)),
    )
    is_wide_baseline = bool(sampler.sample_bernoulli(0.35 if is_display_case else 0.1))
    parallax = float(
        sampler.sample_uniform(size / 14, size / 5)
        if is_wide_baseline
        else sampler.sample_log_uniform(size / 170, size / 12)
    )
    is_deep = bool(sampler.sample_bernoulli(0.55 if has_reflection else 0.85))
    depth_range = parallax * float(
        sampler.sample_log_uniform(0.4, 2) if is_deep else sampler.sample_log_uniform(0.03, 0.5)
    )
    views = sample_subject_views(dataset, sampler.size, min(depth_range, size / 8))
    per_frame, middle = replace(sampler, count=len(views.frames)), len(views.frames) // 2

    frames = views.frames
    if has_reflection:
        reflection = sample_reflection(dataset, sampler, 0.07, 1.3)
        reflection = keep_highlights(reflection, sampler) if is_display_case else reflection
        frames = frames + _move_reflection(reflection, views, parallax, sampler)

    rotation = sample_camera_path(per_frame)[0] * sampler.sample_log_uniform(0.5, size / 25)
    rotation = rotation + per_frame.sample_smooth_noise(4, 2) * sampler.sample_log_uniform(
        0.03, 0.6
    )  # rolling shutter, lens distortion
    stack = torch.cat([frames, views.frames[middle, None]])
    stack = warp_image(stack, torch.cat([rotation, rotation[middle, None]]), "bicubic").clamp_min(0)
    photos, transmission = _record_frames(stack[..., margin:-margin, margin:-margin])
    if not has_reflection:
        transmission = photo_to_tensor(photos[middle])
    return SimulatedBurst(photos, transmission.contiguous(), has_reflection)


def _move_reflection(
    reflection: Tensor, views: SubjectViews, parallax: float, sampler: RandomSampler
) -> Tensor:
    """Return each frame's reflection, about `parallax` pixels outside the subject's disparities."""
    per_frame = replace(sampler, count=len(views.frames))
    low, high = views.disparity_range
    overlap = float(
        sampler.sample_bernoulli(0.3) * sampler.sample_uniform(0, 1)
    )  # glass can also mirror things at the subject's distance
    nearest, offset = (high, parallax) if sampler.sample_bernoulli(0.5) else (low, -parallax)
    relief = (
        1
        + sampler.sample_smooth_noise(3) * sampler.sample_uniform(0.02, 0.15)
        + sampler.sample_bernoulli(0.3)
        * sampler.sample_region_mask()
        * sampler.sample_uniform(-0.4, 0.8)
    )
    flow = views.translation_flow * (nearest * (1 - overlap) + offset * relief)
    flow = flow + per_frame.sample_smooth_noise(9, 2) * sampler.sample_bernoulli(
        0.35
    ) * sampler.sample_log_uniform(0.2, 2.5)  # glass is not flat
    flow = flow + per_frame.sample_normal(2) * parallax * sampler.sample_bernoulli(
        0.15
    ) * sampler.sample_uniform(0, 0.6)  # reflected things move
    frames = warp_image(reflection, flow, "bicubic").clamp_min(0)
    if sampler.sample_bernoulli(0.2):  # a second reflected layer, at another distance
        other = keep_highlights(reflection.mT.flip(3), sampler) * sampler.sample_uniform(0.2, 0.8)
        frames = frames + warp_image(other, flow * sampler.sample_log_uniform(0.5, 2.2))
    pane_mask = (
        1 - sampler.sample_bernoulli(0.2) * sampler.sample_region_mask()
    )  # the glass of a framed picture or a display case
    return (
        frames
        * pane_mask
        * (per_frame.sample_normal() * sampler.sample_log_uniform(0.003, 0.06)).exp()
    )


def _record_frames(stack: Tensor) -> tuple[list[Photo], Tensor]:
    """Pass the K frames of `stack`, and the transmission that follows them, through one camera."""
    sampler = RandomSampler(1, stack.shape[3], stack.device)
    per_frame, middle = replace(sampler, count=len(stack) - 1), (len(stack) - 1) // 2

    def repeat_for_transmission(values: Tensor) -> Tensor:
        return torch.cat([values, values[middle, None]])

    softness = repeat_for_transmission(
        sampler.sample_uniform(-0.4, 0.6)
        + per_frame.sample_uniform(0, 0.6)
        * sampler.sample_bernoulli(0.6)
        * sampler.sample_uniform(0, 1)
    )
    for _ in range(2):
        stack = torch.lerp(stack, apply_binomial_blur(stack), softness.clamp(0, 1))
    drift = (
        per_frame.sample_color_gains(0.01)
        * (
            (per_frame.sample_normal() + 0.3 * per_frame.sample_smooth_noise(2))
            * sampler.sample_log_uniform(0.005, 0.08)
        ).exp()
    )
    stack = (
        stack
        * repeat_for_transmission(drift)
        * (sampler.sample_log_uniform(0.05, 0.3) / stack[middle].mean())
    )
    is_raw = bool(sampler.sample_bernoulli(0.25))
    if not is_raw:
        if sampler.sample_bernoulli(0.4):
            stack = compress_highlights(
                stack * sampler.sample_log_uniform(1, 2), sampler.sample_uniform(2, 6)
            )
        stack = apply_tone_curve(stack, sampler.sample_uniform(0, 0.5)).pow(
            sampler.sample_log_uniform(0.75, 1.15).pow(sampler.sample_bernoulli(0.3))
        )
    noise = sampler.sample_log_uniform(0.001, 0.018) * stack[middle].mean().sqrt()
    frames = add_sensor_noise(stack[:-1], noise).split(1)
    quality = 100 if sampler.sample_bernoulli(0.3) else int(sampler.sample_uniform(65, 97))
    return [make_photo(x, None if is_raw else quality) for x in frames], stack[-1:].clamp_max(1)
