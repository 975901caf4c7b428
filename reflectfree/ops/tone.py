"""A one-parameter model of the S-shaped tone curve that cameras apply to JPEGs and do not record.

Both functions act on sRGB-decoded values from 0 to 1, of any shape. Contrast 0 is the identity.
"""

import numpy as np
from torch import Tensor

from reflectfree.core.image import Photo

DEFAULT_CONTRAST = 0.25  # of a camera JPEG


def get_default_contrast(photo: Photo) -> float:
    return 0.0 if photo.is_raw else DEFAULT_CONTRAST


def apply_tone_curve(linear_rgb: Tensor, contrast: Tensor | float) -> Tensor:
    """Map scene-linear values to those of a decoded JPEG. `contrast` broadcasts."""
    if not isinstance(contrast, Tensor) and not contrast:
        return linear_rgb
    x = linear_rgb.clamp(0, 1).sqrt()
    return (x + contrast * x * (1 - x) * (2 * x - 1)).square()


def invert_tone_curve[Image: (np.ndarray, Tensor)](image: Image, contrast: float) -> Image:
    """Map the values of a decoded JPEG to scene-linear ones; an approximate inverse."""
    if not contrast:
        return image
    x = image.clip(0, 1) ** 0.5
    k = contrast * (1 + 0.3 * contrast)
    # x + k * x * (1 - x) * (1 - 2 * x) by Horner's rule, with few temporaries.
    y = x * (2 * k)
    y -= 3 * k
    y *= x
    y += 1 + k
    y *= x
    return y * y
