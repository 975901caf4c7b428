import pytest
import torch

from reflectfree.ops.solvers import (
    add_laplacian,
    solve_conjugate_gradients,
    solve_regularized_field,
)


def test_solve_conjugate_gradients_solves_each_item_exactly():
    factor = torch.randn(2, 1, 6, 6, dtype=torch.float64)
    matrix, rhs = factor @ factor.mT + torch.eye(6), torch.randn(2, 1, 6, 1, dtype=torch.float64)
    actual = solve_conjugate_gradients(matrix.matmul, torch.clone, rhs, 6)
    torch.testing.assert_close(actual, torch.linalg.solve(matrix, rhs))


def test_add_laplacian_is_gradient_of_weighted_smoothness_energy():
    field = torch.randn(1, 2, 5, 7, requires_grad=True)
    weight_x, weight_y = torch.rand(1, 1, 5, 6), torch.rand(1, 1, 4, 7)
    energy = (weight_x * field.diff(dim=3) ** 2).sum() + (weight_y * field.diff(dim=2) ** 2).sum()
    actual = add_laplacian(torch.zeros(1, 2, 5, 7), field.detach(), weight_x, weight_y)
    torch.testing.assert_close(actual, torch.autograd.grad(energy / 2, field)[0])


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 90), (45, 61)])
def test_solve_regularized_field_interpolates_sparse_measurements(shape):
    hessian = torch.zeros(1, 1, 1, *shape)
    hessian[..., ::9, ::9] = 10
    field = solve_regularized_field(hessian, 2 * hessian[0], torch.zeros(1, 1, *shape), 1, 1, 60)
    torch.testing.assert_close(field, torch.full_like(field, 2), atol=0.03, rtol=0)
