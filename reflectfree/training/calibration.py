"""Platt scaling of a mode's confidence, on simulated validation captures and the whole engine."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from reflectfree.core.metadata import Exposure
from reflectfree.core.options import Mode
from reflectfree.core.separation import Separation
from reflectfree.engines.burst.pipeline import separate_burst
from reflectfree.engines.flash.pipeline import separate_flash
from reflectfree.engines.single import separate_single
from reflectfree.errors import InputError
from reflectfree.models.burst import BurstNet
from reflectfree.models.flash import FlashNet
from reflectfree.models.gating import QualityHead
from reflectfree.models.model_store import ModelStore
from reflectfree.models.single import SuppressionNet
from reflectfree.models.weights import find_weights_path, load_weights, serialize_weights
from reflectfree.ops.encoding import compute_normalization_gain, linear_to_sqrt
from reflectfree.ops.tone import apply_tone_curve
from reflectfree.simulation.burst import simulate_burst
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.simulation.flash import render_handheld_pair, simulate_flash_frames
from reflectfree.simulation.photos import make_photo, photo_to_tensor
from reflectfree.simulation.single import simulate_single_pairs
from reflectfree.training.losses import compute_batch_psnr, compute_quality_labels
from reflectfree.utils.atomic_write import atomic_write

CAPTURE_SIZE = 352
BIN_EDGES = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)
NETWORK_TYPES = {"flash": FlashNet, "burst": BurstNet, "single": SuppressionNet}


class CaptureOutcome(NamedTuple):
    """What an engine said about one capture, and what it did.

    `confidence` is `network_confidence` times the engine's other probabilities.
    """

    presence: float
    network_confidence: float
    confidence: float
    is_success: bool
    input_psnr: float
    output_psnr: float


class ReliabilityBin(NamedTuple):
    """The results whose calibrated confidence is in (low, high]."""

    low: float
    high: float
    result_count: int
    mean_confidence: float
    success_fraction: float


def calibrate_confidence(
    mode: Mode, dataset: TrainingDataset, model_store: ModelStore, seeds: range, output_path: Path
) -> list[ReliabilityBin]:
    """Write the mode's whole-image network with its success logit rescaled."""
    network, path = NETWORK_TYPES[mode](), find_weights_path(mode, *model_store.weights_directories)
    if load_weights(network, path) == 1:
        raise InputError(f"{path}: weights of format 1 predict no confidence; train them first")
    validation = dataset.select_split(is_validation=True)
    measured = (measure_outcome(mode, validation, model_store, seed) for seed in seeds)
    outcomes = [outcome for outcome in measured if outcome]
    if len({outcome.is_success for outcome in outcomes}) < 2:
        raise InputError(
            f"{len(outcomes)} of {len(seeds)} captures were changed, and calibration needs both"
            " successes and failures; use more captures"
        )
    scale, offset, confidences = fit_platt_scaling(outcomes)
    (head,) = (module for module in network.modules() if isinstance(module, QualityHead))
    head.rescale_success_logit(scale, offset)
    with atomic_write(output_path) as file:
        file.write(serialize_weights(network))
    return compute_reliability(confidences, [outcome.is_success for outcome in outcomes])


def measure_outcome(
    mode: Mode, dataset: TrainingDataset, model_store: ModelStore, seed: int
) -> CaptureOutcome | None:
    """Return None if the engine refuses the capture or leaves it unchanged."""
    torch.manual_seed(seed)
    try:
        separation, transmission = _separate_simulated_capture(mode, dataset, model_store)
    except InputError:
        return None
    if separation.reflection is None:
        return None
    image = photo_to_tensor(separation.reference)
    output = torch.from_numpy(separation.transmission()).permute(2, 0, 1)[None]
    gain = compute_normalization_gain(image)
    output, image, target = (linear_to_sqrt(x * gain) for x in (output, image, transmission))
    return CaptureOutcome(
        float(separation.diagnostics["presence"]),
        float(separation.diagnostics["network_confidence"]),
        separation.confidence,
        bool(compute_quality_labels(output, image, target)[1]),
        float(compute_batch_psnr(image, target)),
        float(compute_batch_psnr(output, target)),
    )


def fit_platt_scaling(outcomes: Sequence[CaptureOutcome]) -> tuple[float, float, list[float]]:
    """Return the scale and offset of the success logit, and the confidences that they give."""
    probability, confidence, label = torch.tensor([x[1:4] for x in outcomes]).double().T
    probability = probability.clamp(1e-4, 1 - 1e-4)
    other_factors = (confidence / probability).clamp_max(1)
    identity = torch.tensor([1.0, 0.0]).double()
    parameters = identity.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([parameters], max_iter=100, line_search_fn="strong_wolfe")

    def compute_confidences() -> Tensor:
        return (parameters[0] * probability.logit() + parameters[1]).sigmoid() * other_factors

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = F.binary_cross_entropy(compute_confidences(), label, reduction="sum")
        loss = loss + 0.5 * (parameters - identity).square().sum()  # bounds a separable fit
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    scale, offset = parameters.tolist()
    return scale, offset, compute_confidences().tolist()


def compute_reliability(
    confidences: Sequence[float], successes: Sequence[bool]
) -> list[ReliabilityBin]:
    """Return the bins of BIN_EDGES that are not empty."""
    bins = []
    for low, high in pairwise(BIN_EDGES):
        members = [x for x in zip(confidences, successes, strict=True) if low < x[0] <= high]
        if members:
            bins.append(ReliabilityBin(low, high, len(members), *np.mean(members, 0).tolist()))
    return bins


def _separate_simulated_capture(
    mode: Mode, dataset: TrainingDataset, model_store: ModelStore
) -> tuple[Separation, Tensor]:
    """Return the engine's result, and the true (1, 3, H, W) transmission in the photo's units."""
    if mode == "burst":
        photos, transmission, _ = simulate_burst(dataset, CAPTURE_SIZE)
        return separate_burst(photos, model_store, reference=len(photos) // 2), transmission
    # Two samples, because the simulation composes each from its neighbors in the batch.
    if mode == "single":
        image, transmission = (x[:1] / 4 for x in simulate_single_pairs(dataset, 2, CAPTURE_SIZE))
        return separate_single(make_photo(image), model_store), transmission.clamp_max(1)
    frames = simulate_flash_frames(dataset, 1, 2 * CAPTURE_SIZE, is_full_resolution=True)
    ambient, flash = (
        replace(make_photo(image, 100 if frames.contrast else None), exposure=exposure)
        for image, exposure in zip(
            render_handheld_pair(frames),
            (
                Exposure(1, flash_fired=False),
                Exposure(float(frames.exposure_ratio), flash_fired=True),
            ),
            strict=True,
        )
    )
    transmission = apply_tone_curve(frames.transmission, frames.contrast)
    return separate_flash(ambient, [flash], model_store), transmission
