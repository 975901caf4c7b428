"""Running OpenCV kernels on CPU tensors, for which they are several times as fast as torch's."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

OPENCV_MIN_PIXELS = 4096  # below this plane size, one torch call beats a call for each plane


def can_use_opencv(image: Tensor, size: tuple[int, ...] | None = None) -> bool:
    """Return whether (N, C, H, W) is float32 on the CPU, needs no gradient, and has large planes.

    `size` gives the plane size, by its last two entries, if it is not that of `image`.
    """
    height, width = (size or image.shape)[-2:]
    return (
        image.is_cpu
        and image.ndim == 4
        and image.dtype == torch.float32
        and not image.requires_grad
        and height * width >= OPENCV_MIN_PIXELS
    )


def map_planes(
    kernel: Callable[[np.ndarray, np.ndarray], object],
    image: Tensor,
    size: tuple[int, ...] | None = None,
) -> Tensor:
    """Call `kernel(source, destination)` on each plane of (N, C, H, W); return (N, C, *size).

    A channels-last image is passed as (H, W, C), and the result has that layout too.
    """
    count, channel_count = image.shape[:2]
    height, width = (size or image.shape)[-2:]
    if 1 < channel_count <= 4 and image.stride(1) == 1:
        result = image.new_empty(count, height, width, channel_count)
        for source, destination in zip(
            image.permute(0, 2, 3, 1).numpy(), result.numpy(), strict=True
        ):
            kernel(source, destination)
        return result.permute(0, 3, 1, 2)
    result = image.new_empty(count, channel_count, height, width)
    sources = (image if image.stride(3) == 1 else image.contiguous()).numpy()
    destinations = result.numpy()
    for index in np.ndindex(count, channel_count):
        kernel(sources[index], destinations[index])
    return result
