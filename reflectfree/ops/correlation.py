"""Local normalized cross-correlation (NCC) of band-passed images."""

from collections.abc import Callable

from torch import Tensor

from reflectfree.ops.blocks import average_pool_blocks
from reflectfree.ops.filters import apply_binomial_blur


def compute_local_ncc(
    first: Tensor, second: Tensor, window: Callable[[Tensor], Tensor], epsilon: float
) -> Tensor:
    """Return the NCC, -1 to 1, of two zero-mean (N, C, H, W) images under a smoothing `window`.

    `epsilon` is added to the product of the two local energies.
    """
    product, first_energy, second_energy = map(
        window, (first * second, first * first, second * second)
    )
    return product * (first_energy * second_energy + epsilon).rsqrt()


def compute_block_ncc(first: Tensor, second: Tensor) -> Tensor:
    """Return the (N, 1, h, w) NCC around each block of two unit-contrast (N, 1, H, W) images."""
    return compute_local_ncc(
        first, second, lambda x: apply_binomial_blur(average_pool_blocks(x)), 1e-3
    )
