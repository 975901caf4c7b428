"""From two disparity samples for each block to one disparity surface for each layer.

All disparities and weights are (1, 1, h, w) on the block grid; disparities are in pixels.
"""

import torch
from torch import Tensor

from reflectfree.ops.solvers import solve_regularized_field
from reflectfree.registration.plane_sweep import run_semi_global_matching

ROBUST_FIT_SCHEDULE = ((3, 8), (1.5, 3), (1, 1))  # outlier scale in pixels, smoothness weight


def fit_layer_surfaces(
    dominant: Tensor, dominant_weight: Tensor, secondary: Tensor, secondary_weight: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the lower and the upper smooth surface. The layers are assumed not to cross."""
    lower = _fit_robust_surface(torch.minimum(dominant, secondary), secondary_weight)
    upper = _fit_robust_surface(torch.maximum(dominant, secondary), secondary_weight)
    for _ in range(2):
        is_lower = (dominant - lower).abs() < (dominant - upper).abs()
        is_lower = torch.where(secondary_weight > 0.5, dominant < secondary, is_lower)
        lower, upper = (
            _fit_robust_surface(
                torch.where(is_dominant, dominant, secondary),
                torch.where(is_dominant, dominant_weight, secondary_weight),
                surface,
            )
            for is_dominant, surface in ((is_lower, lower), (~is_lower, upper))
        )
    return lower, upper


def recover_depth_edges(
    scores: Tensor, disparities: Tensor, transmission: Tensor, reflection: Tensor
) -> Tensor:
    """Rematch the smooth `transmission` in (D, h, w) `scores`, on its side of `reflection`."""
    planes, gap = disparities[:, None, None], (transmission - reflection)[0]
    is_allowed = (planes - reflection[0]) * gap.mean().sign() > 0.4 * gap.abs()
    deviation = ((planes - transmission[0]).abs() / (1 + 0.3 * gap.abs())).clamp_max(1)
    scores = torch.where(is_allowed, scores - 0.15 * deviation, -0.3)
    return run_semi_global_matching(scores, disparities)[0]


def _fit_robust_surface(disparity: Tensor, weight: Tensor, surface: Tensor | None = None) -> Tensor:
    """Fit a smooth surface by IRLS, starting from `surface` or from the weighted median."""
    if surface is None:
        values, order = disparity.flatten().sort()
        cumulative_weight = weight.flatten()[order].cumsum(0)
        median = values[(cumulative_weight < cumulative_weight[-1] / 2).sum()]
        surface = median.expand_as(disparity)
    for outlier_scale, smoothness in ROBUST_FIT_SCHEDULE:
        error = disparity - surface
        robust_weight = weight / (1 + (error / outlier_scale) ** 2) ** 2
        surface = solve_regularized_field(
            robust_weight[:, None], robust_weight * error, surface, smoothness, 0.3
        )
    return surface
