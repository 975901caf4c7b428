"""Multi-view stereo on blocks: a cost volume, semi-global matching, and global shifts."""

import torch
from torch import Tensor
from torch.nn import functional as F

from reflectfree.ops.blocks import BLOCK_SIZE, average_pool_blocks
from reflectfree.ops.filters import apply_binomial_blur
from reflectfree.ops.warp import flow_to_grid

SMALL_STEP_PENALTY, LARGE_STEP_PENALTY = 0.12, 1.2  # P1 and P2 of semi-global matching
GPU_PLANE_BATCH_SIZE = 16  # amortizes kernel launches


def build_cost_volume(
    details: Tensor, base: Tensor, direction: Tensor, disparities: Tensor
) -> Tensor:
    """Return the mean NCC of all frame pairs, (D, h, w), for each disparity and block.

    Args:
        details: (K, 1, H, W) band-passed frames at unit contrast. They are smooth enough to be
            sampled at every second row and column.
        base: (K, 2, H, W) flow in pixels at disparity 0.
        direction: (K, 2, H, W) flow for each unit of disparity.
        disparities: (D,).
    """
    origin, end = (
        flow_to_grid(x)[:, None, ::2, ::2].contiguous() for x in (base, base + direction)
    )
    step, moments = end - origin, []
    for batch in disparities.split(1 if details.is_cpu else GPU_PLANE_BATCH_SIZE):
        grid = torch.addcmul(origin, step, batch.view(-1, 1, 1, 1))
        warped = F.grid_sample(details, grid.flatten(1, 2), align_corners=False)
        warped = warped.view(grid.shape[:4])
        energy, squared_sum = warped.square().sum(0), warped.sum(0).square_()
        products = torch.stack([squared_sum - energy, energy], 1)
        moments.append(average_pool_blocks(products, BLOCK_SIZE // 2))
    cross_energy, energy = apply_binomial_blur(torch.cat(moments)).unbind(1)
    return cross_energy / ((len(details) - 1) * (energy + 0.05 * len(details)))


def run_semi_global_matching(scores: Tensor, disparities: Tensor) -> tuple[Tensor, Tensor]:
    """Return the subpixel disparity of each block and its score, both (1, 1, h, w).

    `scores` is (D, h, w), higher is better, at the (D,) evenly spaced `disparities`.
    """
    total = _aggregate_scanlines(scores.permute(2, 0, 1)).permute(1, 2, 0)
    total = total + _aggregate_scanlines(scores.permute(1, 0, 2)).permute(1, 0, 2)
    index = total.argmax(0, keepdim=True).clamp(1, len(scores) - 2)
    below, peak, above = (scores.gather(0, index + offset) for offset in (-1, 0, 1))
    fraction = (0.5 * (above - below) / (2 * peak - below - above).clamp_min(0.02)).clamp(-0.5, 0.5)
    return (disparities[index] + fraction * (disparities[1] - disparities[0]))[None], peak[None]


def _aggregate_scanlines(scores: Tensor) -> Tensor:
    """Return the best path scores of (L, D, M) along axis 0, summed over both directions."""
    lines = torch.stack([scores, scores.flip(0)], 1)
    totals = [lines[0]]
    for line in lines[1:]:
        previous = totals[-1] - totals[-1].amax(1, keepdim=True)
        neighbors = F.max_pool2d(previous, (3, 1), 1, (1, 0)) - SMALL_STEP_PENALTY
        totals.append(line + torch.maximum(previous, neighbors).clamp_min(-LARGE_STEP_PENALTY))
    forward, backward = torch.stack(totals).unbind(1)
    return forward + backward.flip(0) - scores


def estimate_global_shifts(images: Tensor, reference_index: int) -> Tensor:
    """Return the (K, 2) integer shifts (x, y) that align zero-mean (K, 1, H, W) images.

    Each image in turn is cross-correlated with the sum of the others. Shifts are limited to a
    fifth of the longer side and to the shorter side, and short ones are preferred.
    """
    frame_count, (height, width) = len(images), images.shape[-2:]
    max_shift = min(max(height, width) // 5, min(height, width))
    size = (height + max_shift, width + max_shift)
    spectra = torch.fft.rfft2(images[:, 0], size)
    frequency_y, frequency_x = (torch.fft.fftfreq(side, device=images.device) for side in size)
    lag = ((frequency_y[:, None] * size[0]) ** 2 + (frequency_x * size[1]) ** 2).sqrt()
    prior = (lag < max_shift) * (1 - 0.3 * lag / max_shift)
    angle_y = 2 * torch.pi * frequency_y[:, None]
    angle_x = 2 * torch.pi * frequency_x[: spectra.shape[-1]].abs()

    def align_from_seed(seed_index: int) -> tuple[Tensor, Tensor]:
        shifts, shifted = images.new_zeros(frame_count, 2), torch.zeros_like(spectra)
        shifted[seed_index] = spectra[seed_index]
        order = sorted(range(frame_count), key=lambda index: abs(index - seed_index))
        for index in order[1:] + order:
            others = shifted.sum(0) - shifted[index]
            peak = (torch.fft.irfft2(spectra[index] * others.conj(), size) * prior).argmax()
            x = frequency_x.take(peak % size[1]) * size[1]
            y = frequency_y.take(peak // size[1]) * size[0]
            shifts[index] = torch.stack([x, y])
            shifted[index] = spectra[index] * (1j * angle_y * y).exp() * (1j * angle_x * x).exp()
        return shifted.sum(0).abs().square().sum(), shifts - shifts[reference_index]

    candidates = map(align_from_seed, {0, reference_index, frame_count - 1})
    return max(candidates, key=lambda candidate: float(candidate[0]))[1]
