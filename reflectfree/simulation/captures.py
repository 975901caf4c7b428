"""Whole simulated captures, saved as a camera would: for the examples, tests and benchmark."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from reflectfree.core.metadata import Exposure
from reflectfree.io.writers.dng import write_mosaic_dng
from reflectfree.isp.color import get_srgb_linearization_lut, linear_to_srgb
from reflectfree.ops.conversion import tensor_to_image
from reflectfree.ops.filters import apply_binomial_blur
from reflectfree.ops.resample import resize_bilinear
from reflectfree.ops.warp import warp_image
from reflectfree.simulation.camera_path import sample_camera_path
from reflectfree.simulation.degradations import add_sensor_noise
from reflectfree.simulation.sampler import RandomSampler
from reflectfree.simulation.scenes import sample_object_mask
from reflectfree.utils.atomic_write import atomic_write

CPU = torch.device("cpu")
FIELD_SIZE = 128
BLACK_LEVEL, WHITE_LEVEL = 512, 16383
CAMERA_NEUTRAL = np.array([0.55, 1.0, 0.7])
AMBIENT_EXPOSURE = Exposure(1 / 60, 400, 4.0, False)
FLASH_EXPOSURE = Exposure(1 / 120, 400, 4.0, True)


def make_dead_leaves_image(height: int, width: int, seed: int) -> np.ndarray:
    """Return (H, W, 3) uint8 overlapping discs, with the edge statistics of a natural image."""
    generator = np.random.default_rng(seed)
    image = np.full((height, width, 3), 128, np.uint8)
    count, max_radius = height * width // 300 + 200, max(height, width) / 6
    radii = np.sort(4 / np.sqrt(generator.uniform((4 / max_radius) ** 2, 1, count)))[::-1]
    centers = generator.uniform(0, [width, height], (count, 2)).astype(int).tolist()
    colors = (generator.uniform(0, 190, (count, 1)) + generator.uniform(0, 60, (count, 3))).tolist()
    for radius, center, color in zip(radii, centers, colors, strict=True):
        cv2.circle(image, center, int(radius), color, cv2.FILLED, cv2.LINE_AA)
    return image


@dataclass(frozen=True)
class Scene:
    """Two (1, 3, H, W) layers in linear RGB. Rendering uses torch's global generator."""

    transmission: Tensor
    reflection: Tensor

    @classmethod
    def from_srgb(cls, transmission: np.ndarray, reflected: np.ndarray, strength: float) -> Scene:
        """Combine two (H, W, 3) uint8 images; `strength` is mean reflection over transmission."""
        reflected = cv2.resize(reflected, transmission.shape[1::-1], interpolation=cv2.INTER_AREA)
        transmission_layer, reflection_layer = (
            apply_binomial_blur(
                torch.from_numpy(cv2.LUT(x, get_srgb_linearization_lut(256)))
                .permute(2, 0, 1)[None]
                .contiguous()
            )
            for x in (transmission, reflected)
        )
        reflection_layer = reflection_layer * (
            strength * transmission_layer.mean() / reflection_layer.mean()
        )
        exposure = min(1.0, 0.9 / float((transmission_layer + reflection_layer).max()))
        return cls(transmission_layer * exposure, reflection_layer * exposure)

    def render_flash_pair(self) -> tuple[Tensor, Tensor]:
        """Return a handheld (1, 3, H, W) pair, at AMBIENT_EXPOSURE and FLASH_EXPOSURE."""
        sampler = RandomSampler(1, FIELD_SIZE, CPU)
        small = resize_bilinear(self.transmission, (FIELD_SIZE, FIELD_SIZE))
        lighting = (
            0.6 + 0.4 * sample_object_mask(small, sampler) + 0.15 * sampler.sample_smooth_noise(3)
        )
        flash = self.transmission * (
            1 + resize_bilinear(lighting, self.transmission.shape).clamp_min(0.2)
        )
        return self.transmission + self.reflection, 0.5 * next(self._iter_views(flash, 2, 0.002))

    def render_burst(self, count: int, sweep: float = 0.012) -> Iterator[Tensor]:
        """Yield (1, 3, H, W) frames; the middle is unwarped. `sweep` is a fraction of W."""
        return self._iter_views(self.transmission, count, sweep)

    def _iter_views(self, transmission: Tensor, count: int, sweep: float) -> Iterator[Tensor]:
        rotations, translations = sample_camera_path(RandomSampler(count, FIELD_SIZE, CPU))
        inverse_depth = 1 + 0.08 * RandomSampler(1, FIELD_SIZE, CPU).sample_smooth_noise(3)

        def warp_layer(layer: Tensor, flow: Tensor) -> Tensor:
            return warp_image(layer, resize_bilinear(flow * layer.shape[3], layer.shape), "bicubic")

        for rotation, translation in zip(0.002 * rotations, sweep * translations, strict=True):
            transmission_flow = rotation + translation * inverse_depth
            reflection_flow = (rotation + 0.15 * translation)[None]
            yield warp_layer(transmission, transmission_flow) + warp_layer(
                self.reflection, reflection_flow
            )


def save_frame(path: Path, linear_rgb: Tensor, exposure: Exposure = AMBIENT_EXPOSURE) -> Path:
    """Write (1, 3, H, W) with sensor noise, as a Bayer DNG or a rendered file, by suffix."""
    pixels = tensor_to_image(add_sensor_noise(linear_rgb, torch.tensor(0.001)))
    if path.suffix != ".dng":
        pixel_values = (255 * linear_to_srgb(pixels) + 0.5).astype(np.uint8)
        with atomic_write(path) as file:
            file.write(cv2.imencode(path.suffix, pixel_values[..., ::-1])[1].tobytes())
        return path
    mosaic = np.empty(pixels.shape[:2], np.float32)
    for site, color in enumerate((0, 1, 1, 2)):
        sites = np.s_[site // 2 :: 2, site % 2 :: 2]
        mosaic[sites] = pixels[sites][..., color] * CAMERA_NEUTRAL[color]
    raw_values = (
        (mosaic * (WHITE_LEVEL - BLACK_LEVEL) + BLACK_LEVEL + 0.5)
        .clip(0, WHITE_LEVEL)
        .astype(np.uint16)
    )
    write_mosaic_dng(
        path,
        raw_values,
        black=BLACK_LEVEL,
        white=WHITE_LEVEL,
        neutral=CAMERA_NEUTRAL,
        exposure=exposure,
    )
    return path


def save_flash_pair(scene: Scene, directory: Path, suffix: str = ".dng") -> list[Path]:
    directory.mkdir(parents=True, exist_ok=True)
    ambient, flash = scene.render_flash_pair()
    return [
        save_frame(directory / f"ambient{suffix}", ambient),
        save_frame(directory / f"flash{suffix}", flash, FLASH_EXPOSURE),
    ]


def save_burst(scene: Scene, directory: Path, count: int = 5, suffix: str = ".dng") -> list[Path]:
    directory.mkdir(parents=True, exist_ok=True)
    digit_count = len(str(count - 1))
    return [
        save_frame(directory / f"frame_{index:0{digit_count}}{suffix}", linear_rgb)
        for index, linear_rgb in enumerate(scene.render_burst(count))
    ]
