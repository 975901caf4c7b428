"""Matrix-free least squares on image grids, by preconditioned conjugate gradients (PCG)."""

from collections.abc import Callable

import torch
from torch import Tensor

from reflectfree.ops.pyramid import build_image_pyramid, count_octaves

type LinearOperator = Callable[[Tensor], Tensor]

TIKHONOV_FRACTION = 1e-4  # of smoothness_weight; keeps a system without data definite


def solve_conjugate_gradients(
    operator: LinearOperator, preconditioner: LinearOperator, rhs: Tensor, step_count: int
) -> Tensor:
    """Run `step_count` PCG steps from zero on operator(x) = rhs, for each item of (N, C, H, W)."""

    def compute_dot(first: Tensor, second: Tensor) -> Tensor:
        return (first * second).sum((1, 2, 3), keepdim=True)

    solution, residual = torch.zeros_like(rhs), rhs
    direction = preconditioner(residual)
    norm = compute_dot(residual, direction)
    for step in range(1, step_count + 1):
        response = operator(direction)
        step_size = norm / compute_dot(direction, response).clamp_min(1e-30)
        solution.addcmul_(direction, step_size)
        if step == step_count:
            break
        residual = torch.addcmul(residual, response, step_size, value=-1)
        preconditioned = preconditioner(residual)
        norm, previous_norm = compute_dot(residual, preconditioned), norm
        direction = torch.addcmul(preconditioned, direction, norm / previous_norm.clamp_min(1e-30))
    return solution


def make_multiscale_preconditioner(inverse_diagonals: list[Tensor]) -> LinearOperator:
    """Return an additive multilevel preconditioner, from (N, C, h, w) for each pyramid level.

    Block sums are separable, so two matrix products compute them for all coarse levels at once.
    The block-diagonal `weights` discard the products that pair different levels.
    """
    finest, *coarse_levels = inverse_diagonals
    if not coarse_levels:
        return finest.mul
    row_sums, column_sums = (
        _build_block_sum_matrix(side, len(coarse_levels), finest.device)
        for side in finest.shape[2:]
    )
    weights = finest.new_zeros(*finest.shape[:2], len(row_sums), len(column_sums))
    top = left = 0
    for level, inverse in enumerate(coarse_levels, 1):
        bottom, right = top + inverse.shape[2], left + inverse.shape[3]
        weights[..., top:bottom, left:right] = inverse / 4**level
        top, left = bottom, right

    def apply_preconditioner(residual: Tensor) -> Tensor:
        coarse = (row_sums @ (residual @ column_sums.T)).mul_(weights)
        return ((row_sums.T @ coarse) @ column_sums).addcmul_(residual, finest)

    return apply_preconditioner


def _build_block_sum_matrix(length: int, octave_count: int, device: torch.device) -> Tensor:
    """Return the (M, length) matrix of sums over 2, 4, ... 2**octave_count neighboring entries."""
    indices = torch.arange(length, device=device)
    levels = range(1, octave_count + 1)
    return torch.cat([indices >> n == indices[: -(-length >> n), None] for n in levels]).float()


def add_laplacian(result: Tensor, field: Tensor, weight_x: Tensor, weight_y: Tensor) -> Tensor:
    """Add the graph Laplacian of an (N, C, H, W) `field` to `result`, in place.

    The edge weights are (N, 1, H, W - 1) and (N, 1, H - 1, W).
    """
    for axis, weight in ((3, weight_x), (2, weight_y)):
        flux, length = field.diff(dim=axis).mul_(weight), field.shape[axis] - 1
        result.narrow(axis, 0, length).sub_(flux)
        result.narrow(axis, 1, length).add_(flux)
    return result


def solve_regularized_field(
    hessian: Tensor,
    rhs: Tensor,
    initial: Tensor,
    smoothness_weight: float,
    edge_threshold: float,
    step_count: int = 16,
) -> Tensor:
    """Solve hessian @ (x - initial) = rhs under an edge-preserving smoothness prior on x.

    Args:
        hessian: (N, C, C, H, W) Gauss-Newton Hessian of the data term at each grid point.
        rhs: (N, C, H, W) negative gradient of the data term.
        initial: (N, C, H, W) field at which the data term was linearized.
        smoothness_weight: Weight of the squared differences between neighbors.
        edge_threshold: Difference in `initial` above which that weight falls off (Charbonnier).
        step_count: Number of PCG steps.
    """

    def compute_edge_weights(axis: int) -> Tensor:
        squared_difference = initial.diff(dim=axis).square().sum(1, keepdim=True)
        return smoothness_weight * (1 + squared_difference / edge_threshold**2).rsqrt()

    edge_weights = compute_edge_weights(3), compute_edge_weights(2)
    damping = TIKHONOV_FRACTION * smoothness_weight
    diagonal = hessian.diagonal(dim1=1, dim2=2).movedim(-1, 1) + damping
    diagonals = build_image_pyramid(diagonal, count_octaves(max(diagonal.shape[-2:]), 2))
    preconditioner = make_multiscale_preconditioner(
        [1 / (x + 4 * smoothness_weight / 4**level) for level, x in enumerate(diagonals)]
    )

    def apply_system(field: Tensor) -> Tensor:
        response = damping * field
        for column, component in zip(hessian.unbind(2), field.split(1, 1), strict=True):
            response.addcmul_(column, component)
        return add_laplacian(response, field, *edge_weights)

    rhs = add_laplacian(rhs.clone(), -initial, *edge_weights)
    return initial + solve_conjugate_gradients(apply_system, preconditioner, rhs, step_count)
