"""Training images packed into one tensor, and random crops of them in linear RGB."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from reflectfree.errors import InputError
from reflectfree.simulation.sampler import RandomSampler

MAX_SIDE = 1024
LEVEL_COUNT, LEVEL_SCALE = 5, 0.6
VALIDATION_PERIOD = 14  # every 14th item is held out


@dataclass(frozen=True)
class PackedImageStore:
    """sRGB images and their mipmaps in one tensor, so that any device can crop them.

    Attributes:
        pixel_values: (pixel_count, C) uint8.
        layout: (image_count, LEVEL_COUNT, 3); each mipmap's first row, height and width.
    """

    pixel_values: Tensor
    layout: Tensor

    @classmethod
    def read_files(cls, path_groups: list[list[Path]]) -> PackedImageStore:
        """Read one image for each group; the group's files are stacked as its channels."""
        with ThreadPoolExecutor() as pool:
            mipmaps = [x for levels in pool.map(_read_mipmaps, path_groups) for x in levels]
        sizes = torch.tensor([x.shape[:2] for x in mipmaps])
        starts = sizes.prod(1).cumsum(0) - sizes.prod(1)
        pixel_values = np.concatenate([x.reshape(-1, x.shape[2]) for x in mipmaps])
        layout = torch.column_stack([starts, sizes]).view(-1, LEVEL_COUNT, 3)
        return cls(torch.from_numpy(pixel_values), layout)

    def to(self, device: torch.device) -> PackedImageStore:
        return PackedImageStore(self.pixel_values.to(device), self.layout.to(device))

    def select_split(self, *, is_validation: bool) -> PackedImageStore:
        """Return the training or the validation images. A very small store serves as both."""
        numbers = torch.arange(1, len(self.layout) + 1, device=self.layout.device)
        selected = self.layout[(numbers % VALIDATION_PERIOD == 0) == is_validation]
        return replace(self, layout=selected) if len(selected) else self

    def sample_crops(self, count: int, size: int) -> Tensor:
        """Return (count, C, size, size) linear crops, some mirrored, rotated or stretched."""
        sampler = RandomSampler(count, size, self.pixel_values.device)
        layouts = self.layout[torch.randint(len(self.layout), (count,), device=sampler.device)]
        short_side = layouts[:, 0, 1:].amin(1).view(-1, 1, 1, 1)
        min_fraction = min(1, max(0.18, 29 / size))  # a small crop stands for a reduced scene
        fraction = (
            (0.8 * size / short_side).clamp(min_fraction, 1) ** sampler.sample_uniform(0, 1) ** 1.3
        )
        level = (size / (fraction * short_side)).log() / math.log(LEVEL_SCALE)
        layout = layouts.take_along_dim(level.clamp(0, LEVEL_COUNT - 1).long().view(-1, 1, 1), 1)
        start, height, width = layout.view(-1, 3, 1, 1).split(1, 1)
        side = fraction * torch.minimum(height, width)

        angle = (
            sampler.sample_bernoulli(0.2) * sampler.sample_uniform(1, 4).floor() * (math.pi / 2)
            + sampler.sample_bernoulli(0.4) * 0.2 * sampler.sample_normal()
        )
        stretch = (sampler.sample_bernoulli(0.5) * 0.15 * sampler.sample_normal()).exp()
        x = (
            (sampler.make_unit_axis() - 0.5)
            * side
            * stretch
            * (2 * sampler.sample_bernoulli(0.5) - 1)
        )
        y = (sampler.make_unit_axis()[:, None] - 0.5) * side / stretch

        def split_position(offset: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
            """Return integer and fractional coordinates, reflected at the image's borders."""
            last = (length - 1.01).clamp_min(1e-3)
            position = offset + (side / 2 + sampler.sample_uniform(0, 1) * (length - side))
            position = last - (position.remainder(2 * last) - last).abs()
            return position.long(), position.frac().view(-1, 1)

        column, x_weight = split_position(x * angle.cos() - y * angle.sin(), width)
        row, y_weight = split_position(x * angle.sin() + y * angle.cos(), height)
        index = start + row * width + column
        top_left, top_right, bottom_left, bottom_right = (
            self.pixel_values[(index + offset).flatten()].float()
            for offset in (0, 1, width, width + 1)
        )
        top, bottom = top_left.lerp_(top_right, x_weight), bottom_left.lerp_(bottom_right, x_weight)
        crops = top.lerp_(bottom, y_weight).view(count, size, size, -1)
        return decode_training_pixels(crops.permute(0, 3, 1, 2).contiguous())


def decode_training_pixels(pixel_values: Tensor) -> Tensor:
    """Convert sRGB values in [0, 255] to strictly positive linear RGB."""
    srgb = pixel_values / 255
    return torch.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92) + 2e-4


def read_aligned_images(paths: Sequence[Path]) -> list[np.ndarray]:
    """Return (H, W, 3) uint8 RGB images, which must all have one size."""
    images: list[np.ndarray] = []
    for path in paths:
        data = np.fromfile(path, np.uint8)
        image = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) if data.size else None
        if image is None:
            raise InputError(f"{path}: not a readable image; remove it from the training data")
        if images and image.shape != images[0].shape:
            raise InputError(
                f"{path}: shape {image.shape[:2]} does not match {images[0].shape[:2]} of"
                f" {paths[0].name}; the images of one scene must have one size"
            )
        images.append(image)
    return images


def _read_mipmaps(paths: list[Path]) -> list[np.ndarray]:
    images = read_aligned_images(paths)

    def resize_images(scale: float) -> np.ndarray:
        size = [max(2, round(side * scale)) for side in images[0].shape[1::-1]]
        return np.dstack([cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in images])

    max_scale = min(1, MAX_SIDE / max(images[0].shape))
    return [resize_images(max_scale * LEVEL_SCALE**level) for level in range(LEVEL_COUNT)]
