"""Opaque subjects seen from several viewpoints, with parallax, occlusion and motion.

Frames are (K, 3, size, size) linear RGB. A disparity is in pixels of RMS offset over the frames.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from reflectfree.ops.filters import apply_pyramid_blur, dilate_image, rgb_to_grayscale
from reflectfree.ops.warp import warp_image
from reflectfree.simulation.camera_path import sample_camera_path
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.simulation.sampler import RandomSampler, compute_image_mean
from reflectfree.simulation.scenes import (
    augment_colors,
    sample_object_mask,
    sample_rectangle_mask,
    sample_shadow_mask,
    sample_stroke_mask,
    sample_transmission,
)

FRAME_COUNTS = (2, 3, 3, 4, 5, 5, 5, 5, 5, 5, 5, 5, 6, 7)
SEQUENCE_PROBABILITY, RGBD_PROBABILITY = 0.2, 0.15
RAY_MARCHING_STEPS = 10


class SubjectViews(NamedTuple):
    """`frames` with a mean of 1, and the geometry that a reflection must share with them.

    Attributes:
        frames: With no camera rotation.
        translation_flow: (K, 2, size, size), the backward flow of a point with a disparity of 1.
        disparity_range: The subject's lowest and highest disparity.
    """

    frames: Tensor
    translation_flow: Tensor
    disparity_range: tuple[float, float]


def sample_subject_views(dataset: TrainingDataset, size: int, depth_range: float) -> SubjectViews:
    """Return a real sequence, or views of a photo whose disparities span about `depth_range`."""
    sampler = RandomSampler(1, size, dataset.device)
    if dataset.sequences and sampler.sample_bernoulli(SEQUENCE_PROBABILITY):
        crop = dataset.sequences[int(torch.randint(len(dataset.sequences), ()))].sample_crop(size)
        frames = augment_colors(crop.frames, sampler) * sampler.sample_color_gains(0.15)
        flow = -crop.translations[..., None, None].expand(-1, -1, size, size)
        views = SubjectViews(frames, flow, crop.disparity_range)
    else:
        frame_count = FRAME_COUNTS[int(torch.randint(len(FRAME_COUNTS), ()))]
        flow = sample_camera_path(replace(sampler, count=frame_count))[1]
        image, height_field = _sample_height_field(dataset, sampler)
        disparity = (height_field - height_field.median()) * depth_range
        frames = _render_height_field(image, disparity, flow)
        low, high = float(disparity.min()), float(disparity.max())
        while depth_range > 2 and sampler.sample_bernoulli(0.35):
            high += depth_range * float(sampler.sample_uniform(0.1, 0.8))
            frames = _paste_layer(frames, _sample_occluder(dataset, sampler), flow * high)
        views = SubjectViews(frames, flow, (low, high))
    frames = _add_scene_motion(views.frames / views.frames.mean(), dataset, sampler)
    return views._replace(frames=frames)


def _sample_height_field(dataset: TrainingDataset, sampler: RandomSampler) -> tuple[Tensor, Tensor]:
    """Return an image with a mean of 1, and its (1, 1, size, size) disparity from 0 to 1."""
    if dataset.rgbd and sampler.sample_bernoulli(RGBD_PROBABILITY):
        image, height = dataset.rgbd.sample_crops(1, sampler.size).chunk(2, 1)
        image, height = augment_colors(image, sampler), height[:, :1].sqrt()
        known_mask = 1 - dilate_image((height < 0.06).float(), 1)
        fill = apply_pyramid_blur(height * known_mask, 3) / (
            apply_pyramid_blur(known_mask, 3) + 1e-3
        )
        height = torch.lerp(fill, height, known_mask)
    else:
        image = sample_transmission(dataset, sampler)
        height = (
            sampler.sample_smooth_noise(3) * sampler.sample_uniform(0.03, 0.2)
            + sampler.sample_line_distance().abs() * sampler.sample_normal() * 0.5
        )
        while sampler.sample_bernoulli(0.55):
            object_mask = (
                torch.lerp(
                    sample_object_mask(image, sampler),
                    sampler.sample_region_mask(),
                    sampler.sample_bernoulli(0.25),
                )
                > 0.5
            )
            height = height + object_mask * sampler.sample_uniform(0.2, 1) * (
                1 + 0.15 * sampler.sample_smooth_noise(6)
            )
    return image / compute_image_mean(image), (height - height.min()) / (
        height.max() - height.min() + 1e-6
    )


def _render_height_field(image: Tensor, disparity: Tensor, translation_flow: Tensor) -> Tensor:
    """Render each view by ray marching from far to near, so that nearer surfaces occlude."""
    low, high = float(disparity.min()), float(disparity.max())
    visible = warp_image(disparity, translation_flow * low)
    step = (high - low) / RAY_MARCHING_STEPS
    for index in range(1, RAY_MARCHING_STEPS + 1) if high - low > 2 else ():
        plane = low + index * step
        surface = warp_image(disparity, translation_flow * plane)
        visible = torch.where(surface > plane - step / 2, surface.clamp_max(plane + step), visible)
    return warp_image(image, translation_flow * visible, "bicubic").clamp_min(0)


def _sample_occluder(dataset: TrainingDataset, sampler: RandomSampler) -> Tensor:
    """Return a (1, 4, size, size) RGBA cut-out: an object, foliage, branches or a fence."""
    texture = sample_transmission(dataset, sampler)
    match int(torch.randint(5, ())):
        case 0:
            alpha = (
                6
                * (
                    sampler.sample_smooth_noise(sampler.size // 8)
                    + sampler.sample_smooth_noise(14)
                    + sampler.sample_smooth_noise(4)
                    - sampler.sample_uniform(0.3, 1.8)
                )
            ).sigmoid()
        case 1:
            alpha = sample_stroke_mask(sampler) * (
                sampler.sample_region_mask() + sampler.sample_bernoulli(0.4)
            ).clamp_max(1)
        case 2:
            alpha = _sample_fence_mask(sampler)
            texture = torch.lerp(
                texture, compute_image_mean(texture), sampler.sample_uniform(0.6, 1)
            )
        case _:
            alpha = sample_object_mask(texture, sampler) * (sampler.sample_region_mask() > 0.5)
    layer = torch.cat([texture * sampler.sample_log_uniform(0.2, 4) * alpha, alpha], 1)
    return sampler.apply_gaussian_blur(
        layer,
        sampler.sample_log_uniform(0.3, 1.2)
        * sampler.sample_log_uniform(1, 3).pow(sampler.sample_bernoulli(0.15)),
    )


def _sample_fence_mask(sampler: RandomSampler) -> Tensor:
    period, half_width = sampler.sample_uniform(10, 45), sampler.sample_log_uniform(0.8, 3.5)
    angle = sampler.sample_bernoulli(0.5) * math.pi / 4 + 0.1 * sampler.sample_normal()
    x = sampler.make_unit_axis() * sampler.size
    wires = [
        (half_width - ((x * a.cos() + x[:, None] * a.sin()) % period - period / 2).abs()).clamp(
            0, 1
        )
        for a in (angle, angle + math.pi / 2)
    ]
    return torch.maximum(wires[0], wires[1] * sampler.sample_bernoulli(0.7))


def _paste_layer(frames: Tensor, premultiplied_rgba: Tensor, flow: Tensor) -> Tensor:
    layer = warp_image(premultiplied_rgba, flow)
    return frames * (1 - layer[:, 3:]) + layer[:, :3]


def _add_scene_motion(frames: Tensor, dataset: TrainingDataset, sampler: RandomSampler) -> Tensor:
    """Add moving objects, water, moving shadows, flicker and gloss. All belong to the subject."""
    per_frame = replace(sampler, count=len(frames))
    time = (torch.arange(len(frames)) - len(frames) // 2).view(-1, 1, 1, 1)

    def sample_motion() -> Tensor:
        velocity = sampler.sample_normal(2) + sampler.sample_bernoulli(
            0.6
        ) * sampler.sample_uniform(0, 0.7) * sampler.sample_smooth_noise(8, 2)
        return time * velocity * sampler.sample_log_uniform(0.5, 12)

    if sampler.sample_bernoulli(0.12):  # water, or leaves in the wind
        ripples = per_frame.sample_smooth_noise(
            sampler.size // int(sampler.sample_uniform(4, 20)), 2
        ) * sampler.sample_log_uniform(0.5, 4)
        flow = (ripples + sampler.sample_bernoulli(0.5) * 0.5 * sample_motion()) * (
            sampler.sample_region_mask() + sampler.sample_bernoulli(0.2)
        ).clamp_max(1)
        frames = warp_image(frames, flow)
    while sampler.sample_bernoulli(0.22):
        blob = (
            sampler.sample_gaussian_spot(sampler.sample_log_uniform(0.02, 0.3))
            * (1 + 0.4 * sampler.sample_smooth_noise(14))
            > 0.5
        )
        alpha = torch.lerp(
            blob.float(), sample_rectangle_mask(sampler), sampler.sample_bernoulli(0.3)
        )
        texture = sample_transmission(dataset, sampler)
        texture = torch.lerp(
            texture,
            compute_image_mean(texture),
            sampler.sample_bernoulli(0.4) * sampler.sample_uniform(0.5, 1),
        ) * sampler.sample_log_uniform(0.3, 5)
        layer = sampler.apply_gaussian_blur(
            torch.cat([texture * alpha, alpha], 1), sampler.sample_log_uniform(0.3, 2)
        )
        frames = _paste_layer(frames, layer, sample_motion())
    if sampler.sample_bernoulli(0.1):
        shadow = warp_image(sample_shadow_mask(frames[:1].mT, sampler), sample_motion())
        frames = frames * (
            1 - shadow * sampler.sample_uniform(0.2, 0.8) * sampler.sample_color_gains(0.05)
        ).clamp_min(0.05)
    if sampler.sample_bernoulli(
        0.08
    ):  # mains flicker through a rolling shutter, or a local change of illumination
        bands = (
            sampler.sample_line_distance() * sampler.sample_log_uniform(5, 50)
            + per_frame.sample_uniform(0, 2 * math.pi)
        ).sin()
        frames = frames * (
            1
            + torch.lerp(
                bands,
                per_frame.sample_normal() * sampler.sample_region_mask(),
                sampler.sample_bernoulli(0.3),
            ).clamp(-2, 2)
            * sampler.sample_uniform(0.04, 0.3)
        )
    tone = (rgb_to_grayscale(frames) / frames.mean()).clamp_max(3)
    gloss = time * sampler.sample_smooth_noise(14) * tone * sampler.sample_log_uniform(
        0.001, 0.03
    ) + per_frame.sample_smooth_noise(5) * sampler.sample_log_uniform(0.002, 0.03)
    return frames * gloss.exp()
