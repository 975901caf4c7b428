"""Random parameters, noise fields and masks for square images, from torch's global generator."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class RandomSampler:
    """Samples for N = `count` images of side S = `size`; scalars have shape (N, channels, 1, 1)."""

    count: int
    size: int
    device: torch.device

    def sample_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return torch.empty(self.count, channels, 1, 1, device=self.device).uniform_(low, high)

    def sample_log_uniform(self, low: float, high: float) -> Tensor:
        return self.sample_uniform(math.log(low), math.log(high)).exp()

    def sample_normal(self, channels: int = 1) -> Tensor:
        return torch.randn(self.count, channels, 1, 1, device=self.device)

    def sample_bernoulli(self, probability: float) -> Tensor:
        return (self.sample_uniform(0, 1) < probability).float()

    def sample_binomial(self, probability: float) -> int:
        """Return how many images get an effect that is too slow to compute for all and mask."""
        return int((torch.rand(self.count) < probability).sum())

    def sample_color_gains(self, deviation: float) -> Tensor:
        """Return (N, 3, 1, 1) log-normal gains, mostly along the color temperature axis."""
        temperature = self.sample_normal() * torch.linspace(
            1.05, -1.15, 3, device=self.device
        ).view(3, 1, 1)
        return (deviation * (temperature + 0.35 * self.sample_normal(3))).exp()

    def make_unit_axis(self) -> Tensor:
        return torch.linspace(0, 1, self.size, device=self.device)

    def sample_smooth_noise(self, cell_count: int, channels: int = 1) -> Tensor:
        """Return (N, channels, S, S) unit-variance noise with about `cell_count` cells a side."""
        knots = torch.arange(-1, cell_count + 1, device=self.device)
        basis = (
            (-((self.make_unit_axis()[:, None] * (cell_count - 1) - knots) ** 2))
            .clamp_min(-30)
            .exp()
        )
        basis = basis / basis.norm(dim=1, keepdim=True)
        noise = torch.randn(
            self.count, channels, cell_count + 2, cell_count + 2, device=self.device
        )
        return basis @ noise @ basis.T

    def sample_line_distance(self) -> Tensor:
        """Return the (N, 1, S, S) signed distance, in sides, from a line; half are axis-aligned."""
        angle = self.sample_uniform(0, 4)
        angle = (
            torch.lerp(angle, angle.round(), self.sample_bernoulli(0.5))
            + 0.03 * self.sample_normal()
        ) * 1.571
        x = self.make_unit_axis() - 0.5
        return angle.cos() * x + (angle.sin() * x[:, None] + self.sample_uniform(-0.4, 0.4))

    def sample_region_mask(self) -> Tensor:
        """Return an (N, 1, S, S) mask, 0 to 1, with straight or curved borders of any softness."""
        polygon = torch.minimum(
            self.sample_line_distance(), self.sample_line_distance() + self.sample_uniform(0, 0.6)
        )
        blob = 0.15 * (
            self.sample_smooth_noise(3)
            + self.sample_uniform(0, 0.5) * self.sample_smooth_noise(10)
            - 0.4
        )
        distance = torch.lerp(polygon, blob, self.sample_bernoulli(0.5))
        return (distance / self.sample_log_uniform(0.002, 0.08)).clamp(-15, 15).sigmoid()

    def sample_stripe_pattern(self) -> Tensor:
        """Return (N, 1, S, S) stripes in perspective, 0 to 1, as of blinds or railings."""
        period = self.sample_log_uniform(3.5, 40)
        depth = 1 + self.sample_uniform(0, 0.7) * self.sample_line_distance().clamp(-1, 1)
        wave = (self.sample_line_distance() / depth * (2 * math.pi * self.size / period)).cos()
        return ((wave + self.sample_uniform(-0.8, 0.8)) * period / 2).sigmoid()

    def apply_gaussian_blur(
        self, image: Tensor, sigma: Tensor, shift: Tensor | None = None
    ) -> Tensor:
        """Blur (N, C, S, S) by (N, 1, 1, 1) `sigma`, with an (N, 2, 1, 1) `shift`; in pixels."""
        pixels = self.make_unit_axis() * (self.size - 1)

        def build_kernel(offset: Tensor | float) -> Tensor:
            centers = (pixels[:, None] + offset).clamp(0, self.size - 1)
            exponent = -0.5 * ((centers - pixels) / sigma.clamp_min(0.25)) ** 2
            return exponent.clamp_min(-30).softmax(-1)

        kernel_x = build_kernel(0.0 if shift is None else shift[:, :1])
        kernel_y = kernel_x if shift is None else build_kernel(shift[:, 1:])
        return kernel_y @ image @ kernel_x.mT

    def sample_gaussian_spot(self, radius: Tensor) -> Tensor:
        """Return an (N, 1, S, S) Gaussian with peak 1; `radius` is a fraction of the side."""
        x = (
            ((self.make_unit_axis() - self.sample_uniform(0.1, 0.9, 2)) / radius)
            .square()
            .clamp_max(30)
            .neg()
            .exp()
        )
        return x[:, :1] * x[:, 1:].mT


def compute_image_mean(image: Tensor) -> Tensor:
    """Return the (N, 1, 1, 1) mean of (N, C, H, W), offset so that it is safe to divide by."""
    return image.mean((1, 2, 3), keepdim=True) + 1e-6
