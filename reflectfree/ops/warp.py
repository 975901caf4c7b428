"""Backward warping.

A flow is (N, 2, H, W): the offset (x, y), in pixels, at which each output pixel is sampled.
A grid is the same map as (N, H, W, 2) in the normalized coordinates of `F.grid_sample`.
Coordinates are the same map as (N, 2, H, W) absolute pixel positions (x, y).
"""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from reflectfree.ops.opencv import can_use_opencv
from reflectfree.ops.resample import resize_bilinear

OPENCV_INTERPOLATIONS = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
OPENCV_MAX_REMAP_SIDE = 32766


def make_pixel_grid(height: int, width: int, device: torch.device) -> Tensor:
    """Return the (x, y) index of every pixel, as (1, 2, H, W) float32."""
    columns = torch.arange(width, device=device, dtype=torch.float32)
    rows = torch.arange(height, device=device, dtype=torch.float32)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))[None]


def compute_rms_length(flow: Tensor) -> Tensor:
    """Return the scalar RMS length of the vectors of (N, 2, ...)."""
    return flow.square().sum(1).mean().sqrt()


def flow_to_grid(flow: Tensor) -> Tensor:
    """Convert an (N, 2, H, W) flow to an (N, H, W, 2) grid."""
    height, width = flow.shape[-2:]
    scale = _make_grid_scale(flow)
    origin = (make_pixel_grid(height, width, flow.device) + 0.5) * scale - 1
    return torch.addcmul(origin, flow, scale).permute(0, 2, 3, 1)


def sample_image(image: Tensor, grid: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample (N or 1, C, H, W) at an (N, h, w, 2) grid, replicating the border; (N, C, h, w)."""
    image = image.expand(len(grid), -1, -1, -1)
    return F.grid_sample(image, grid, mode=mode, padding_mode="border", align_corners=False)


def splat_bilinear(values: Tensor, grid: Tensor) -> Tensor:
    """Apply the adjoint of bilinear `sample_image` to (N, C, H, W) values; (1, C, H, W)."""
    backward = torch.ops.aten.grid_sampler_2d_backward
    return backward(values, values, grid, 0, 1, False, [True, False])[0].sum(0, keepdim=True)


def warp_image(image: Tensor, flow: Tensor, mode: str = "bilinear") -> Tensor:
    """Return image(x + flow(x)) as (N, C, H, W), for an (N or 1, C, H, W) image."""
    return remap_image(image, flow_to_coordinates(flow), mode)


def flow_to_coordinates(flow: Tensor) -> Tensor:
    """Add each pixel's position to an (N, 2, H, W) flow."""
    rows, columns = (torch.arange(n, device=flow.device, dtype=flow.dtype) for n in flow.shape[2:])
    coordinates = flow + torch.stack([columns, torch.zeros_like(columns)])[:, None]
    coordinates[:, 1] += rows[:, None]
    return coordinates


def remap_image(image: Tensor, coordinates: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample (N or 1, C, H, W) at (N, 2, H, W) coordinates, replicating the border."""
    image = image.expand(len(coordinates), -1, -1, -1)
    is_supported = max(image.shape[2:]) <= OPENCV_MAX_REMAP_SIDE
    if not (is_supported and can_use_opencv(image) and can_use_opencv(coordinates)):
        return sample_image(image, _coordinates_to_grid(coordinates), mode)
    result = image.new_empty(image.shape)
    sources, maps, destinations = image.numpy(), coordinates.numpy(), result.numpy()
    for index in np.ndindex(image.shape[:2]):
        map_x, map_y = maps[index[0]]
        interpolation, border = OPENCV_INTERPOLATIONS[mode], cv2.BORDER_REPLICATE
        cv2.remap(sources[index], map_x, map_y, interpolation, destinations[index], border)
    return result


def compute_inside_mask(coordinates: Tensor) -> Tensor:
    """Return (N, 1, H, W) floats: 1 where (N, 2, H, W) coordinates are inside an H x W image."""
    height, width = coordinates.shape[2:]
    x, y = coordinates.detach().split(1, 1)
    inside_x = (x - (width - 1) / 2).abs_().le_(width / 2)
    return inside_x.mul_((y - (height - 1) / 2).abs_().le_(height / 2))


def compute_warp_coordinates(
    homographies: Tensor, block_flow: Tensor, octave_count: int, size: tuple[int, ...]
) -> Tensor:
    """Return the (N, 2, H, W) coordinates of a flow that is followed by homographies.

    The two are composed on the block grid and then interpolated, which is much cheaper than a
    projection of every pixel. The error is far below 0.01 pixel for the motion of a camera.

    Args:
        homographies: (N, 3, 3) on pixel positions.
        block_flow: (N or 1, 2, h, w) in pixels, at the centers of blocks of side 2**octave_count.
        octave_count: Octaves from the block grid to the pixels.
        size: Its last two entries are H and W, at most those that the blocks cover.
    """
    block_size = 1 << octave_count
    flow = F.pad(block_flow, (1, 1, 1, 1), mode="replicate")  # so that the border is interpolated
    centers = (make_pixel_grid(flow.shape[2], flow.shape[3], flow.device) - 0.5) * block_size - 0.5
    coordinates = resize_bilinear(
        _apply_homographies(homographies, centers + flow),
        tuple(side * block_size for side in flow.shape[2:]),
    )
    return coordinates[..., block_size : block_size + size[-2], block_size : block_size + size[-1]]


def compute_valid_mask(grid: Tensor) -> Tensor:
    """Return (N, 1, H, W) floats: 1 where an (N, H, W, 2) grid is inside the image, else 0."""
    x, y = grid.detach().unbind(-1)
    return torch.maximum(x.abs(), y.abs()).le_(1)[:, None].float()


def compute_homography_flow(homographies: Tensor, initial_flow: Tensor) -> Tensor:
    """Compose an (N or 1, 2, H, W) flow with the (N, 3, 3) pixel homographies that follow it."""
    pixels = make_pixel_grid(initial_flow.shape[2], initial_flow.shape[3], initial_flow.device)
    return _apply_homographies(homographies, pixels + initial_flow).sub_(pixels)


def _apply_homographies(homographies: Tensor, coordinates: Tensor) -> Tensor:
    x, y = coordinates.split(1, 1)
    matrix = homographies[..., None, None]
    projected = torch.addcmul(matrix[:, :, 2], matrix[:, :, 0], x).addcmul_(matrix[:, :, 1], y)
    return projected[:, :2] / projected[:, 2:]


def _coordinates_to_grid(coordinates: Tensor) -> Tensor:
    return ((coordinates + 0.5) * _make_grid_scale(coordinates) - 1).permute(0, 2, 3, 1)


def _make_grid_scale(like: Tensor) -> Tensor:
    """Return (2 / W, 2 / H) as (2, 1, 1). `linspace` needs no transfer from the host."""
    height, width = like.shape[-2:]
    return torch.linspace(2 / width, 2 / height, 2, device=like.device).view(2, 1, 1)
