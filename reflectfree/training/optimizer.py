"""Muon for the hidden layers' matrices, and AdamW for the other parameters."""

from collections import defaultdict

import torch
from torch import Tensor, nn

MOMENTUM, WEIGHT_DECAY = 0.95, 0.05
ADAM_RATE_FACTOR = 0.5


def is_hidden_matrix(name: str, parameter: Tensor) -> bool:
    """Return whether Muon updates a parameter. Output layers have "heads" in their names."""
    return parameter.ndim > 1 and "heads" not in name


class MuonAdamOptimizer:
    """Orthogonalized updates, with which a small network learns more per step than with Adam's.

    Convolution kernels must be in the channels-last memory format.
    """

    def __init__(self, network: nn.Module) -> None:
        named = dict(network.named_parameters())
        self._network = network
        self._kernels = [p for name, p in named.items() if is_hidden_matrix(name, p)]
        self._matrices = [_view_as_matrix(kernel.detach()) for kernel in self._kernels]
        others = [p for name, p in named.items() if not is_hidden_matrix(name, p)]
        self.optimizers: list[torch.optim.Optimizer] = [
            _Muon(self._matrices, {}),
            torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0),
        ]

    def step(self, learning_rate: float) -> None:
        """Apply and clear the gradients. A batch whose gradient is not finite is skipped."""
        if not nn.utils.clip_grad_norm_(self._network.parameters(), 1.0).isfinite():
            self._network.zero_grad()
        for kernel, matrix in zip(self._kernels, self._matrices, strict=True):
            matrix.grad = None if kernel.grad is None else _view_as_matrix(kernel.grad)
        for optimizer, factor in zip(self.optimizers, (1, ADAM_RATE_FACTOR), strict=True):
            optimizer.param_groups[0]["lr"] = learning_rate * factor
            optimizer.step()
        self._network.zero_grad()


class _Muon(torch.optim.Optimizer):
    """torch's own Muon always iterates in bfloat16, which takes seconds per step on many CPUs."""

    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        matrices_by_shape = defaultdict(list)  # a GPU processes a stack in the time of one matrix
        for matrix in group["params"]:
            if matrix.grad is not None:
                matrices_by_shape[matrix.shape].append(matrix)
        for shape, matrices in matrices_by_shape.items():
            updates = _orthogonalize(torch.stack(self._compute_nesterov_gradients(matrices)))
            adam_scale = 0.2 * max(shape) ** 0.5  # gives the update about the RMS of Adam's
            torch._foreach_mul_(matrices, 1 - group["lr"] * WEIGHT_DECAY)
            torch._foreach_sub_(matrices, updates.unbind(), alpha=group["lr"] * adam_scale)

    def _compute_nesterov_gradients(self, matrices: list[Tensor]) -> tuple[Tensor, ...]:
        for matrix in matrices:
            if "momentum_buffer" not in self.state[matrix]:
                self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
        gradients = [matrix.grad for matrix in matrices if matrix.grad is not None]
        momenta = [self.state[matrix]["momentum_buffer"] for matrix in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        return torch._foreach_lerp(gradients, momenta, MOMENTUM)


def _orthogonalize(stack: Tensor) -> Tensor:
    """Bring each matrix's singular values near to 1, by a quintic Newton-Schulz iteration."""
    if stack.shape[1] > stack.shape[2]:
        return _orthogonalize(stack.mT).mT
    stack = stack / stack.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(4):
        gram = stack @ stack.mT
        polynomial = gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315)
        stack = stack.baddbmm(polynomial, stack, beta=3.4445)
    return stack


def _view_as_matrix(kernel: Tensor) -> Tensor:
    return kernel.movedim(1, -1).view(len(kernel), -1)
