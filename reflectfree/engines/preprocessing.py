"""Loading photos as tensors. Pyramid level n has 1 / 2**n of the full width and height."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from reflectfree.core.image import Photo
from reflectfree.errors import InputError
from reflectfree.ops.conversion import tensor_to_image
from reflectfree.ops.encoding import linear_to_sqrt
from reflectfree.ops.resample import downsample_2x

MIN_IMAGE_SIDE = 32
MAX_UNREDUCED_PIXELS = 2_500_000
MAX_DETAIL_PIXELS = 13_000_000  # bounds memory
GPU_STRIP_PIXELS = 2**22
SATURATION_THRESHOLD = 0.98


def select_pyramid_level(photo: Photo, max_pixels: float) -> int:
    """Return the finest level with at most `max_pixels`, keeping sides of MIN_IMAGE_SIDE."""
    (height, width), level = photo.shape, 0
    while (
        height * width > max_pixels * 4**level and min(height, width) >> level >= 2 * MIN_IMAGE_SIDE
    ):
        level += 1
    return level


def select_detail_level(photo: Photo) -> int:
    """Return the finest level at which the flash engine computes the flash-only image."""
    return max(
        min(1, select_pyramid_level(photo, MAX_UNREDUCED_PIXELS)),
        select_pyramid_level(photo, MAX_DETAIL_PIXELS),
    )


def linearize_on_device(photo: Photo, rows: slice, device: torch.device) -> Tensor:
    """Compute `photo.to_linear_rgb(rows)`, (H, W, 3), on `device`; only integers are uploaded."""
    pixel_values = torch.tensor(photo.pixels[rows], device=device).int()
    if photo.linearization_lut is not None:
        return torch.tensor(photo.linearization_lut, dtype=torch.float32, device=device)[
            pixel_values
        ]
    linear_rgb = pixel_values / 65535
    if photo.white_balance_gains is not None:
        linear_rgb = (linear_rgb * linear_rgb.new_tensor(photo.white_balance_gains)).clamp_max_(1)
    return (
        linear_rgb
        if photo.camera_to_srgb_matrix is None
        else linear_rgb @ linear_rgb.new_tensor(photo.camera_to_srgb_matrix).T
    )


def iter_linear_strips(
    photo: Photo, level: int, device: torch.device
) -> Iterator[tuple[slice, Tensor]]:
    """Yield row ranges, aligned to 2**level rows, and their full-size (H, W, 3) linear RGB."""
    if device.type == "cpu":
        return (
            (rows, torch.from_numpy(photo.to_linear_rgb(rows)))
            for rows in photo.iter_row_slices(2**level)
        )
    row_slices = photo.iter_row_slices(2**level, GPU_STRIP_PIXELS)
    return ((rows, linearize_on_device(photo, rows, device)) for rows in row_slices)


def load_pyramid_level(photo: Photo, level: int, device: torch.device) -> Tensor:
    """Return (1, 3, H, W) linear RGB at `level`, converted in strips to avoid a full-size copy."""
    height, width = (-(-side >> level) for side in photo.shape)
    image = torch.empty(1, 3, height, width, device=device)
    for rows, linear_rgb in iter_linear_strips(photo, level, device):
        downsampled = downsample_2x(linear_rgb.permute(2, 0, 1)[None], level)
        image[:, :, rows.start >> level :][:, :, : downsampled.shape[2]] = downsampled
    return image


def compute_saturation_mask(linear_rgb: Tensor) -> Tensor:
    """Return (N, 1, H, W) floats: 1 where any channel of (N, C, H, W) is saturated."""
    return (linear_rgb.amax(1, keepdim=True) > SATURATION_THRESHOLD).float()


def render_step_image(linear_rgb: Tensor) -> np.ndarray:
    """Encode (1, C, H, W) linear values for display, as (H, W, C) from 0 to 1."""
    return tensor_to_image((1.045 * linear_to_sqrt(linear_rgb) - 0.047).clamp(0, 1))


def check_compatible(photo: Photo, reference: Photo) -> None:
    """Raise InputError unless both photos have the same size and are both raw or both rendered."""
    if photo.is_raw != reference.is_raw:
        raise InputError(
            f"{photo.name}: only one of it and {reference.name} is a raw;"
            " give only raws or only JPEGs"
        )
    if photo.shape != reference.shape:
        sizes = [f"{x.shape[1]}x{x.shape[0]}" for x in (photo, reference)]
        raise InputError(
            f"{photo.name}: {sizes[0]} pixels, but {reference.name} has {sizes[1]};"
            " give uncropped photos from one camera"
        )
