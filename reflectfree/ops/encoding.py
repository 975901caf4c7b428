"""The square-root encoding in which the networks read images and are scored.

The "standard exposure" of an image is linear RGB times `compute_normalization_gain`.
"""

from torch import Tensor

TOE = 0.002  # offset that gives the square root about the slope of the sRGB curve at black
MIDDLE_GRAY = 0.18


def linear_to_sqrt(linear_rgb: Tensor) -> Tensor:
    """Encode linear values of any shape; negative ones are clamped to 0."""
    return (linear_rgb.clamp_min(0) + TOE).sqrt()


def sqrt_to_linear(encoded: Tensor) -> Tensor:
    """Invert `linear_to_sqrt`, for any shape; the result is not negative."""
    return encoded.clamp_min(TOE**0.5).square() - TOE


def subtract_reflection(linear_rgb: Tensor, reflection: Tensor) -> Tensor:
    """Return the linear transmission, at least 2 % of `linear_rgb`. The shapes broadcast."""
    return (linear_rgb - reflection).maximum(0.02 * linear_rgb)


def compute_normalization_gain(linear_rgb: Tensor) -> Tensor:
    """Return the (..., 1, 1, 1) gain that brings the mean of (..., C, H, W) to MIDDLE_GRAY."""
    return MIDDLE_GRAY / linear_rgb.mean((-3, -2, -1), keepdim=True).clamp_min(0.004)
