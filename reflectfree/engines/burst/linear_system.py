"""The weighted least-squares system of two additive layers.

For an `AlignedBurst`, frame_k(x) = T(x) + R(x + shift_k(x)). Given R, the optimal T is the
weighted mean of the frames minus R, so T is eliminated and PCG runs on R alone.
"""

from dataclasses import dataclass

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

from reflectfree.engines.burst.aligned_burst import AlignedBurst
from reflectfree.ops.filters import apply_pyramid_blur, compute_weighted_sum, rgb_to_grayscale
from reflectfree.ops.solvers import add_laplacian, solve_conjugate_gradients
from reflectfree.ops.warp import compute_valid_mask, flow_to_grid, sample_image, splat_bilinear

FFT_PADDING_FACTOR = 1.2  # keeps the preconditioner from coupling opposite borders


@dataclass(frozen=True)
class GradientPrior:
    """A quadratic penalty on the gradients of the reflection.

    Attributes:
        weight_x: (1, 1, H, W - 1) weights of the horizontal differences.
        weight_y: (1, 1, H - 1, W) weights of the vertical differences.
        rhs: (1, C, H, W) negative gradient of the penalty at the current reflection.
    """

    weight_x: Tensor
    weight_y: Tensor
    rhs: Tensor


def compute_error_scale(linear_rgb: Tensor) -> Tensor:
    """Return the (N, 1, H, W) divisor that converts squared linear errors to square-root ones."""
    return 4 * (apply_pyramid_blur(rgb_to_grayscale(linear_rgb), 1).clamp_min(0) + 0.01)


class GainModel:
    """Exposure, white balance and vignetting: a gain for each frame and channel, affine in x, y.

    `frames` is (K, C, H, W) and `weights` (K, 1, H, W).
    """

    def __init__(self, frames: Tensor, weights: Tensor) -> None:
        rows, columns = (torch.linspace(-1, 1, n, device=frames.device) for n in frames.shape[2:])
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        self.frames, self._weighted_frames = frames, frames * weights
        self._basis = torch.stack([torch.ones_like(x), x, y]).flatten(1)
        products = (self._basis[:, None] * self._basis).flatten(0, 1)
        normal = ((self._weighted_frames * frames).flatten(2) @ products.T).unflatten(2, (3, 3))
        ridge = (1e-4 * normal[..., :1, :1] + 1e-6) * torch.eye(3, device=frames.device)
        self._inverse = torch.linalg.inv_ex(normal + ridge)[0]

    def fit_coefficients(self, residual: Tensor) -> Tensor:
        """Return the (K, C, 3) terms of the gains g that best satisfy g * frames = residual."""
        moments = (self._weighted_frames * residual).flatten(2) @ self._basis.T
        return (self._inverse * moments[:, :, None]).sum(3)

    def evaluate_gains(self, coefficients: Tensor) -> Tensor:
        """Return the (K, C, H, W) gains of (K, C, 3) coefficients."""
        return (coefficients @ self._basis).view_as(self.frames)


@dataclass(frozen=True)
class ReflectionWarp:
    """The linear map from the reflection to its position in each of K frames.

    Attributes:
        grid: (K, H, W, 2) sampling grid.
        valid_mask: (K, 1, H, W); 1 where the frame has data and the grid is inside the image.
        shift_samples: (K, 2, 3, 3) shifts in pixels at nine positions.
        reference_index: The frame whose shifts are zero.
    """

    grid: Tensor
    valid_mask: Tensor
    shift_samples: Tensor
    reference_index: int

    @classmethod
    def from_burst(cls, burst: AlignedBurst) -> ReflectionWarp:
        grid = flow_to_grid(burst.shifts)
        shift_samples = F.interpolate(burst.shifts, (3, 3), mode="bilinear")
        return cls(
            grid, burst.valid_mask * compute_valid_mask(grid), shift_samples, burst.reference_index
        )

    def apply_forward(self, reflection: Tensor) -> Tensor:
        """Warp (1, C, H, W) into every frame; (K, C, H, W)."""
        return sample_image(reflection, self.grid)

    def apply_adjoint(self, frames: Tensor) -> Tensor:
        """Splat (K, C, H, W) back to the reference view and sum; (1, C, H, W)."""
        if not frames.is_cpu:
            return splat_bilinear(frames, self.grid)
        # Splatting is the slowest step on a CPU, and for the reference it is the identity.
        result = frames[self.reference_index, None].clone()
        for others in (slice(self.reference_index), slice(self.reference_index + 1, None)):
            if len(frames[others]):
                result += splat_bilinear(frames[others], self.grid[others])
        return result

    def compute_observability(self, frequency_x: Tensor, frequency_y: Tensor) -> Tensor:
        """Return the (Y, X) fraction of the reflection's energy that differs between frames.

        The frequencies are (X,) and (Y,), in radians per pixel. For uniform shifts this is the
        exact spectrum of the system; its mean over `shift_samples` is used to precondition it.
        """
        x, y = self.shift_samples.flatten(2).permute(1, 2, 0)
        phase_y, phase_x = y[:, None] * frequency_y[:, None], x[..., None] * frequency_x
        response = torch.exp(1j * phase_y) @ torch.exp(1j * phase_x)
        static_fraction = torch.view_as_real(response).square_().mean(0).sum(-1) / x.shape[1] ** 2
        return (1 - static_fraction).clamp_min(0)


class TwoLayerSystem:
    """One immutable weighting of the problem; `weights` is (K, 1, H, W), the valid mask if None."""

    def __init__(self, warp: ReflectionWarp, weights: Tensor | None = None) -> None:
        self.warp = warp
        self.weights = warp.valid_mask if weights is None else weights
        self.normalized_weights = self.weights / (self.weights.sum(0, keepdim=True) + 1e-9)

    def average_frames(self, frames: Tensor) -> Tensor:
        """Return the (1, C, H, W) weighted mean of (K, C, H, W)."""
        return compute_weighted_sum(frames, self.normalized_weights)

    def center_frames(self, frames: Tensor) -> Tensor:
        """Subtract the weighted mean from (K, C, H, W), in place."""
        return frames.sub_(self.average_frames(frames))

    def compute_residual(self, frames: Tensor, reflection: Tensor) -> tuple[Tensor, Tensor]:
        """Return the optimal (1, C, H, W) transmission and the (K, C, H, W) residual."""
        residual = frames - self.warp.apply_forward(reflection)
        transmission = self.average_frames(residual)
        return transmission, residual.sub_(transmission)

    def solve_update(
        self,
        residual: Tensor,
        step_count: int,
        damping: Tensor | float,
        prior: GradientPrior | None = None,
        gain_model: GainModel | None = None,
    ) -> Tensor:
        """Return the (1, C, H, W) change of the reflection that minimizes the weighted residual.

        Args:
            residual: (K, C, H, W) from `compute_residual`. It is overwritten.
            step_count: Number of PCG steps.
            damping: Tikhonov weight of the change, relative to a pixel's mean total weight.
            prior: Penalty on the gradients of the reflection.
            gain_model: The part of the residual that it explains is not penalized.
        """
        total_weight = self.weights.sum(0).mean() + 1e-9
        height, width = residual.shape[2:]
        fft_size = [cv2.getOptimalDFTSize(int(FFT_PADDING_FACTOR * n) + 8) for n in (height, width)]
        frequency_y = 2 * torch.pi * torch.fft.fftfreq(fft_size[0], device=residual.device)
        frequency_x = 2 * torch.pi * torch.fft.rfftfreq(fft_size[1], device=residual.device)
        smoothness = 0.05 + (prior.weight_x.mean() / total_weight if prior else 0.0)
        smoothness = smoothness * (4 - 2 * frequency_x.cos() - 2 * frequency_y.cos()[:, None])
        observability = self.warp.compute_observability(frequency_x, frequency_y)
        inverse_spectrum = 1 / (total_weight * (observability + damping + smoothness))

        def back_project(frames: Tensor) -> Tensor:
            if gain_model:
                gains = gain_model.evaluate_gains(gain_model.fit_coefficients(frames))
                self.center_frames(frames.addcmul_(gains, gain_model.frames, value=-1))
            return self.warp.apply_adjoint(frames.mul_(self.weights))

        def apply_system(update: Tensor) -> Tensor:
            response = back_project(self.center_frames(self.warp.apply_forward(update)))
            response.addcmul_(update, damping * total_weight)
            if prior:
                add_laplacian(response, update, prior.weight_x, prior.weight_y)
            return response

        def apply_preconditioner(image: Tensor) -> Tensor:
            spectrum = torch.fft.rfft2(image, fft_size).mul_(inverse_spectrum)
            return torch.fft.irfft2(spectrum, fft_size)[..., :height, :width].contiguous()

        rhs = back_project(residual) + prior.rhs if prior else back_project(residual)
        return solve_conjugate_gradients(apply_system, apply_preconditioner, rhs, step_count)
