"""Image pyramids, finest level first. Each level is half the size of the last, rounded up."""

from itertools import pairwise

from torch import Tensor

from reflectfree.ops.resample import downsample_2x, upsample_2x


def build_image_pyramid(image: Tensor, octave_count: int) -> list[Tensor]:
    """Return (N, C, H, W) `image` and `octave_count` box-filtered levels of it."""
    levels = [image]
    for _ in range(octave_count):
        levels.append(downsample_2x(levels[-1]))
    return levels


def build_laplacian_pyramid(image: Tensor, band_count: int) -> list[Tensor]:
    """Return `band_count` detail bands of (N, C, H, W), and then the low-pass residual."""
    levels = build_image_pyramid(image, band_count)
    return [*(fine - upsample_2x(coarse, fine) for fine, coarse in pairwise(levels)), levels[-1]]


def count_octaves(side: int, max_side: int) -> int:
    """Return the number of halvings, rounded up, that bring `side` to at most `max_side`."""
    return (-(-side // max_side) - 1).bit_length()
