"""Guided upsampling of a reflection to full size, in bounded memory."""

import numpy as np
import torch
from torch import Tensor

from reflectfree.core.image import Photo
from reflectfree.engines.preprocessing import iter_linear_strips
from reflectfree.ops.conversion import tensor_to_image
from reflectfree.ops.filters import apply_binomial_blur, rgb_to_grayscale
from reflectfree.ops.resample import resize_bilinear
from reflectfree.ops.tiling import run_tiled
from reflectfree.ops.tone import apply_tone_curve, get_default_contrast


def clamp_reflection(reflection: Tensor, image: Tensor) -> Tensor:
    """Limit a linear reflection to the range from 0 to the linear `image`. The shapes broadcast."""
    return torch.minimum(reflection, image).clamp_min_(0)


def restore_tone_curve(reflection: Tensor, image: Tensor, photo: Photo) -> tuple[Tensor, Tensor]:
    """Convert a (1, 3, H, W) reflection and image from scene-linear to the units of `photo`."""
    contrast = get_default_contrast(photo)
    toned_image, transmission = (apply_tone_curve(x, contrast) for x in (image, image - reflection))
    return toned_image - transmission, toned_image


def upsample_reflection(reflection: Tensor, image: Tensor, level: int, photo: Photo) -> np.ndarray:
    """Return the full-size (H, W, 3) float16 reflection, in the units of `photo.to_linear_rgb()`.

    `reflection` and `image`, the photo itself, are (1, 3, h, w) at pyramid `level`. As in a guided
    filter, the result is slope * photo + offset: detail finer than `level` is divided between the
    layers in the same proportion as the finest detail of `level`.
    """
    if not level:
        return tensor_to_image(clamp_reflection(reflection, image).half())
    result = np.empty((*photo.shape, 3), np.float16)
    slope = run_tiled(_compute_detail_fraction, reflection, image, margin=8)
    offset = torch.addcmul(reflection, slope, image, value=-1)

    def upsample_rows(coefficients: Tensor, rows: slice) -> Tensor:
        """Return the full-size `rows` of (1, 3, h, w), as (H, W, 3)."""
        first_row = max(0, (rows.start >> level) - 1)
        strip = coefficients[..., first_row : (rows.stop >> level) + 2, :]
        strip = strip.contiguous(memory_format=torch.channels_last)
        strip = resize_bilinear(strip, tuple(side << level for side in strip.shape[2:]))
        rows = slice(rows.start - (first_row << level), rows.stop - (first_row << level))
        return strip[0, :, rows, : photo.shape[1]].permute(1, 2, 0)

    for rows, guide in iter_linear_strips(photo, level, reflection.device):
        strip = upsample_rows(offset, rows).addcmul_(upsample_rows(slope, rows), guide)
        torch.from_numpy(result[rows]).copy_(clamp_reflection(strip, guide).half())
    return result


def _compute_detail_fraction(reflection: Tensor, image: Tensor) -> Tensor:
    """Return the (1, 1, H, W) local regression slope, 0 to 1, of reflection on image detail."""
    reflection_detail, image_detail = (
        x - apply_binomial_blur(x) for x in map(rgb_to_grayscale, (reflection, image))
    )
    covariance = apply_binomial_blur(reflection_detail * image_detail)
    variance = apply_binomial_blur(image_detail * image_detail)
    return (covariance / (variance + 1e-7)).clamp(0, 1)
