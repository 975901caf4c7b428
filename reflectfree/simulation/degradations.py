"""Camera degradations of (N, 3, H, W) linear RGB: noise, highlight compression and JPEG."""

import torch
from torch import Tensor

from reflectfree.ops.filters import rgb_to_grayscale
from reflectfree.ops.resample import downsample_2x, upsample_2x
from reflectfree.simulation.sampler import RandomSampler


def add_sensor_noise(linear_rgb: Tensor, deviation: Tensor) -> Tensor:
    """Add shot and read noise, with a standard deviation of about `deviation` at middle gray."""
    noise = torch.randn_like(linear_rgb)
    noise = noise + rgb_to_grayscale(noise)  # demosaicing correlates the channels
    amplitude = (linear_rgb.clamp_min(0) * 2.2 + 0.1).sqrt_() * deviation
    return torch.addcmul(linear_rgb, noise, amplitude)


def compress_highlights(linear_rgb: Tensor, exponent: Tensor) -> Tensor:
    """Soft-clip each channel at 1, as phones do. A higher `exponent` gives a harder knee."""
    return linear_rgb / (1 + linear_rgb.clamp_min(0) ** exponent) ** (1 / exponent)


def simulate_jpeg(linear_rgb: Tensor, sampler: RandomSampler, quantization_step: Tensor) -> Tensor:
    """Subsample the chroma and quantize 8 x 8 DCT blocks. H and W are multiples of 16.

    `quantization_step` is (N or 1, 1, 1, 1): the step of the DC term, square-root encoded.
    """
    encoded = linear_rgb.clamp_min(0).sqrt()
    luma = rgb_to_grayscale(encoded)
    index = torch.arange(8, device=sampler.device)
    basis = torch.cos((index + 0.5) * index[:, None] * torch.pi / 8)
    basis = basis / basis.norm(dim=1, keepdim=True)

    def quantize_blocks(planes: Tensor) -> Tensor:
        blocks = planes.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4)
        steps = quantization_step[..., None, None] * (1 + (index + index[:, None]) / 3)
        blocks = basis.T @ ((basis @ blocks @ basis.T / steps).round() * steps) @ basis
        return blocks.transpose(3, 4).reshape(planes.shape)

    chroma = upsample_2x(quantize_blocks(downsample_2x(encoded - luma)), encoded)
    return (quantize_blocks(luma) + chroma).clamp_min(0).square()
