"""Conversion between images and grids that have one value for each block of pixels."""

from torch import Tensor

from reflectfree.ops.resample import pad_to_multiple, upsample_2x

BLOCK_OCTAVES = 3
BLOCK_SIZE = 2**BLOCK_OCTAVES


def average_pool_blocks(image: Tensor, block_size: int = BLOCK_SIZE) -> Tensor:
    """Return the block means of (N, C, H, W), as (N, C, ceil(H / size), ceil(W / size))."""
    image = pad_to_multiple(image, block_size)
    return image.unflatten(2, (-1, block_size)).mean(3).unflatten(3, (-1, block_size)).mean(4)


def upsample_block_grid(grid: Tensor, like: Tensor) -> Tensor:
    """Interpolate an (N, C, h, w) block grid bilinearly to the height and width of `like`."""
    return upsample_2x(grid, like, BLOCK_OCTAVES)
