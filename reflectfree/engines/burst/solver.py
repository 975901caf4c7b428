"""Two-layer decomposition for known motions, by iteratively reweighted least squares (IRLS)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from reflectfree.engines.burst.aligned_burst import AlignedBurst
from reflectfree.engines.burst.linear_system import (
    GainModel,
    GradientPrior,
    ReflectionWarp,
    TwoLayerSystem,
    compute_error_scale,
)
from reflectfree.engines.burst.solver_features import (
    NOISE_VARIANCE,
    compute_mean_energy,
    compute_residual_energy,
    compute_solver_features,
)
from reflectfree.ops.filters import (
    apply_binomial_blur,
    apply_pyramid_blur,
    compute_quantile,
    estimate_median,
    rgb_to_grayscale,
)
from reflectfree.ops.resample import downsample_2x, upsample_2x
from reflectfree.ops.solvers import add_laplacian

# For each IRLS iteration: the PCG step count, and the relaxation of the gradient prior.
COLD_START_SCHEDULE = ((6, 1.0), (9, 0.3), (9, 0.1))
WARM_START_SCHEDULE = ((2, 0.5), (4, 0.2))
# Square-root encoded gradients: the scale of the Laplace prior, and where it becomes quadratic.
GRADIENT_SCALE, GRADIENT_EPSILON = 0.03, 0.004
GAIN_STEP_RANGE = 0.8, 1.25


@dataclass(frozen=True)
class TwoLayerSolution:
    """The solver's reflection, and maps of how well the frames support it.

    Attributes:
        reflection: (1, C, H, W) linear values at the standard exposure.
        features: (1, 7, H, W) network inputs from `compute_solver_features`.
        gains: (K, C, H, W) gains that bring each frame to the exposure of the reference.
        residual_energy: Two (1, 1, H, W) mean squared residuals: without and with the reflection.
    """

    reflection: Tensor
    features: Tensor
    gains: Tensor
    residual_energy: tuple[Tensor, Tensor]

    @property
    def explained_fraction(self) -> Tensor:
        """The (1, 1, H, W) fraction of the residual energy that the reflection removes."""
        energy_before, energy_after = self.residual_energy
        return (1 - energy_after / energy_before).clamp_min(0)

    @property
    def mean_explained_fraction(self) -> float:
        """The mean of `explained_fraction`, weighted toward pixels where the frames differ."""
        weight = self.residual_energy[0] ** 0.4
        return float((self.explained_fraction * weight).sum() / weight.sum())


def solve_layers(burst: AlignedBurst, coarse: TwoLayerSolution | None = None) -> TwoLayerSolution:
    """Solve for the reflection, with a sparse-gradient prior on both layers.

    Low frequencies are the least observable, so low-frequency residuals lower the weights most.
    `coarse`, the solution of the half-size burst, is a warm start that needs far fewer steps.
    """
    warp, image = ReflectionWarp.from_burst(burst), burst.reference_frame
    error_scale = compute_error_scale(image)
    flat_scale = error_scale**0.35 * error_scale.mean() ** 0.65  # even weights converge faster
    reflection, gains = torch.zeros_like(image), image.new_ones(1)
    frames, warped = burst.frames, reflection
    if coarse:
        reflection, gains = (upsample_2x(x, image) for x in (coarse.reflection, coarse.gains))
        frames, warped = frames * gains, warp.apply_forward(reflection)
    variance, damping = image.new_tensor(3 * NOISE_VARIANCE), image.new_tensor(1e-4)
    schedule = WARM_START_SCHEDULE if coarse else COLD_START_SCHEDULE
    for iteration, (step_count, relaxation) in enumerate(schedule, 1):
        system = TwoLayerSystem(warp, warp.valid_mask / (flat_scale * variance))
        gain_model = GainModel(frames, system.weights)
        prior = _build_gradient_prior(image, reflection, error_scale, relaxation)
        residual = system.center_frames(frames - warped)
        update = system.solve_update(residual, step_count, damping, prior, gain_model)
        reflection = reflection + update
        warped = warp.apply_forward(reflection)
        coefficients = gain_model.fit_coefficients(system.center_frames(frames - warped))
        gain_steps = gain_model.evaluate_gains(coefficients[burst.reference_index] - coefficients)
        gains = gain_steps.add_(1).clamp_(*GAIN_STEP_RANGE).mul_(gains)
        frames = burst.frames * gains
        if iteration < len(schedule):
            residual = system.center_frames(frames - warped).mul_(warp.valid_mask)
            variance, damping = _estimate_variance_and_damping(residual, error_scale)
    system = TwoLayerSystem(warp)
    residual = frames - system.average_frames(frames)
    energy_before = compute_mean_energy(residual, warp.valid_mask, error_scale)
    residual = system.center_frames(frames - warped)
    residual_energy = energy_before, compute_mean_energy(residual, warp.valid_mask, error_scale)
    features = compute_solver_features(
        burst,
        residual_energy,
        rgb_to_grayscale(residual[burst.reference_index, None]),
        warp.valid_mask.sum(0, keepdim=True),
        error_scale,
    )
    return TwoLayerSolution(
        _bound_low_frequencies(reflection, image), features, gains, residual_energy
    )


def _estimate_variance_and_damping(residual: Tensor, error_scale: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (K, 1, H, W) IRLS variance of a (K, C, H, W) residual, and a scalar damping."""
    energy = apply_binomial_blur(compute_residual_energy(residual, error_scale))
    low_pass = apply_pyramid_blur(residual, 2)
    low_energy = apply_pyramid_blur(compute_residual_energy(low_pass, error_scale), 2)
    median = estimate_median(low_energy)
    return NOISE_VARIANCE + 0.3 * energy + 4 * low_energy + 300 * median, 1e-6 + 5 * median


def _bound_low_frequencies(reflection: Tensor, image: Tensor) -> Tensor:
    """Adjust the poorly observed low frequencies of (1, C, H, W) until no layer is negative."""
    coarse, upper_bound = downsample_2x(reflection, 2), 0.95 * downsample_2x(image, 2)
    bounded = coarse - compute_quantile(coarse.flatten(2), 0.1)[..., None, None]
    for octave_count in (4, 4, 3, 3, 2, 2, 1, 1):
        violation = (bounded - upper_bound).clamp_min(0) + bounded.clamp_max(0)
        bounded = bounded - 2.5 * apply_pyramid_blur(violation, octave_count)
    return reflection + upsample_2x(bounded - coarse, reflection, 2)


def _build_gradient_prior(
    image: Tensor, reflection: Tensor, error_scale: Tensor, relaxation: float
) -> GradientPrior:
    """Linearize an L1 penalty on the gradients of both (1, C, H, W) layers.

    It assigns each edge to the layer that already has more of it. `relaxation`, a fraction of the
    image gradient, is added to both layers' gradients and so weakens that preference.
    """
    reflection_weights: list[Tensor] = []
    transmission_weights: list[Tensor] = []
    for axis in (3, 2):
        image_gradient, gradient = image.diff(dim=axis), reflection.diff(dim=axis)
        unit = error_scale.narrow(axis, 0, gradient.shape[axis]).sqrt()
        epsilon = relaxation * rgb_to_grayscale(image_gradient.abs()) + GRADIENT_EPSILON * unit
        for weights, layer_gradient in (
            (reflection_weights, gradient),
            (transmission_weights, image_gradient - gradient),
        ):
            magnitude = rgb_to_grayscale(layer_gradient.abs()) + epsilon
            weights.append(1 / (GRADIENT_SCALE * unit * magnitude))
    rhs = add_laplacian(torch.zeros_like(image), image - reflection, *transmission_weights)
    add_laplacian(rhs, -reflection, *reflection_weights)
    weight_x, weight_y = map(torch.add, reflection_weights, transmission_weights, strict=True)
    return GradientPrior(weight_x, weight_y, rhs)
