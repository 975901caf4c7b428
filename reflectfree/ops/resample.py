"""Resizing of (N, C, H, W) tensors. Pixel centers are at half-integers (align_corners=False)."""

import cv2
from torch import Tensor
from torch.nn import functional as F

from reflectfree.ops.opencv import can_use_opencv, map_planes


def downsample_2x(image: Tensor, octave_count: int = 1) -> Tensor:
    """Halve (N, C, H, W) `octave_count` times with a 2 x 2 box filter; odd sides round up."""
    for _ in range(octave_count):
        if not image.is_cpu:  # one kernel launch; on a CPU the alternatives below are faster
            image = F.avg_pool2d(image, 2, ceil_mode=True)
            continue
        image = pad_to_multiple(image, 2)
        if can_use_opencv(image):
            image = _resize_planes(image, image.shape[2] // 2, image.shape[3] // 2, cv2.INTER_AREA)
        else:
            rows = image[..., ::2, :] + image[..., 1::2, :]
            image = (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)
    return image


def downsample_to_max_pixels(image: Tensor, max_pixels: int) -> Tensor:
    """Halve (N, C, H, W) until H * W <= max_pixels."""
    while image.shape[-2] * image.shape[-1] > max_pixels:
        image = downsample_2x(image)
    return image


def upsample_2x(image: Tensor, like: Tensor, octave_count: int = 1) -> Tensor:
    """Enlarge (N, C, h, w) bilinearly by 2**octave_count, and crop to the size of `like`."""
    upsampled = resize_bilinear(image, tuple(side << octave_count for side in image.shape[-2:]))
    return upsampled[..., : like.shape[-2], : like.shape[-1]]


def resize_bilinear(image: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize (N, C, h, w) to the last two entries of `size`, without antialiasing."""
    height, width = size[-2:]
    if can_use_opencv(image, size):
        return _resize_planes(image, height, width, cv2.INTER_LINEAR)
    return F.interpolate(image, size=(height, width), mode="bilinear")


def pad_to_multiple(image: Tensor, multiple: int) -> Tensor:
    """Replicate the last row and column of (N, C, H, W) until `multiple` divides H and W."""
    bottom, right = -image.shape[-2] % multiple, -image.shape[-1] % multiple
    return F.pad(image, (0, right, 0, bottom), mode="replicate") if bottom or right else image


def _resize_planes(image: Tensor, height: int, width: int, interpolation: int) -> Tensor:
    return map_planes(
        lambda plane, result: cv2.resize(plane, (width, height), result, 0, 0, interpolation),
        image,
        (height, width),
    )
