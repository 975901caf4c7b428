"""Simulated linear RGB as the `Photo` that a camera would have saved."""

import cv2
import numpy as np
import torch
from torch import Tensor

from reflectfree.core.image import Photo
from reflectfree.isp.color import get_srgb_linearization_lut, linear_to_srgb
from reflectfree.ops.conversion import tensor_to_image


def make_photo(image: Tensor, jpeg_quality: int | None = None) -> Photo:
    """Store a (1, 3, H, W) image as a JPEG, or as a raw if `jpeg_quality` is None.

    A quality of 100 only rounds to 8 bits.
    """
    linear_rgb = tensor_to_image(image.clamp(0, 1))
    if jpeg_quality is None:
        return Photo("simulated", (linear_rgb * 65535 + 0.5).astype(np.uint16))
    pixels = (255 * linear_to_srgb(linear_rgb) + 0.5).astype(np.uint8)
    if jpeg_quality < 100:
        data = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality])[1]
        pixels = np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR_RGB))
    return Photo("simulated", pixels, get_srgb_linearization_lut(256))


def photo_to_tensor(photo: Photo) -> Tensor:
    """Return (1, 3, H, W) linear RGB."""
    return torch.from_numpy(photo.to_linear_rgb()).permute(2, 0, 1)[None].contiguous()
