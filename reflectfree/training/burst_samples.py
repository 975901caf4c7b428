"""Training samples for the burst networks: simulated frames through the engine's own search."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from reflectfree.core.progress import ignore_progress
from reflectfree.engines.burst.frame_selection import load_and_align_frames
from reflectfree.engines.burst.inference import (
    analyze_reference,
    build_detail_inputs,
    build_network_inputs,
    predict_reflection,
    solve_coarse_to_fine,
)
from reflectfree.engines.burst.layer_assignment import (
    LayerPair,
    compute_layer_statistics,
    get_candidate_assignments,
)
from reflectfree.engines.burst.layer_motion import FrameSet
from reflectfree.engines.burst.motion_refinement import refine_layer_motions
from reflectfree.engines.burst.motion_search import search_layer_motions
from reflectfree.errors import InputError
from reflectfree.models.model_store import ModelStore
from reflectfree.ops.encoding import linear_to_sqrt
from reflectfree.ops.filters import apply_band_pass
from reflectfree.ops.resample import downsample_2x, upsample_2x
from reflectfree.ops.tone import get_default_contrast, invert_tone_curve
from reflectfree.simulation.burst import SimulatedBurst, simulate_burst
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.training.losses import compute_mse

CPU = torch.device("cpu")
ASSIGNMENT_LABEL_SHARPNESS = 8
MAX_ATTEMPT_COUNT = 50


class SearchedBurst(NamedTuple):
    """A burst after the motion search, at the normalized exposure.

    Attributes:
        frame_set: Its frames.
        motions: The layers' refined motions, under the assignment that is nearer to the truth.
        transmission: (1, 3, H, W) linear RGB at the working size.
        layer_statistics: The input of `LayerAssignmentNet`.
        assignment_label: (1, 1, 1, 1), the probability that its first layer is the transmission.
    """

    frame_set: FrameSet
    motions: LayerPair
    transmission: Tensor
    layer_statistics: Tensor
    assignment_label: Tensor


def make_burst_sample(dataset: TrainingDataset, size: int) -> list[Tensor]:
    """Return `build_network_inputs`, flattened, then the assignment's input and both targets."""
    burst = _search_simulated_burst(dataset, size, octaves=0)
    aligned = burst.frame_set.align_to_layers(*burst.motions)
    *inputs, support_frames = build_network_inputs(*solve_coarse_to_fine(aligned)[0])
    targets = burst.assignment_label, burst.transmission
    return [*inputs, *support_frames, burst.layer_statistics, *targets]


def make_burst_detail_sample(
    dataset: TrainingDataset, size: int, weights_directories: tuple[Path | None, ...]
) -> list[Tensor]:
    """Return the arguments of `BurstDetailNet`, and the transmission."""
    burst, model_store = (
        _search_simulated_burst(dataset, size, 1),
        _load_models(weights_directories),
    )
    half_size = burst.frame_set.downsample_2x().align_to_layers(*burst.motions)
    levels = solve_coarse_to_fine(half_size)
    solution = levels[0].solution
    appearance = analyze_reference(half_size.reference_frame, None, model_store)
    reflection = predict_reflection(levels, appearance, model_store).estimate.reflection
    aligned = burst.frame_set.align_to_layers(*burst.motions, 1)
    aligned.frames.mul_(upsample_2x(solution.gains, burst.transmission))
    # Finer levels start nearer to the truth than the first one does.
    true_reflection = downsample_2x(aligned.reference_frame - burst.transmission)
    reflection = torch.lerp(reflection, true_reflection, (2 * torch.rand(()) - 1).clamp(0, 0.7))
    reflection = upsample_2x(reflection, burst.transmission)
    return [*build_detail_inputs(aligned, reflection, solution), burst.transmission]


@cache
def _load_models(weights_directories: tuple[Path | None, ...]) -> ModelStore:
    """Each worker process loads its own networks."""
    return ModelStore("cpu", *weights_directories)


def _search_simulated_burst(dataset: TrainingDataset, size: int, octaves: int) -> SearchedBurst:
    """Simulate bursts until the engine accepts one. Motions are `octaves` levels coarser."""
    for _ in range(MAX_ATTEMPT_COUNT):
        with suppress(InputError):
            if burst := _search_burst(simulate_burst(dataset, size), octaves):
                return burst
    raise InputError(
        f"none of {MAX_ATTEMPT_COUNT} simulated bursts could be aligned; give detailed photos"
    )


def _search_burst(simulated: SimulatedBurst, octaves: int) -> SearchedBurst | None:
    photos = simulated.photos
    loaded = load_and_align_frames(
        photos, len(photos) // 2, CPU, ignore_progress, is_reference_fixed=True
    )
    frame_set = loaded.frame_set
    searched = frame_set.downsample_2x() if octaves else frame_set
    sweep = None if loaded.rejection else search_layer_motions(searched.to_grayscale())
    if sweep is None:
        return None
    transmission = invert_tone_curve(simulated.transmission, get_default_contrast(photos[0]))
    transmission = transmission * loaded.reference_gain
    candidates = get_candidate_assignments(sweep)
    statistics = compute_layer_statistics(searched, candidates)
    errors = statistics[0, :, :3] - linear_to_sqrt(downsample_2x(transmission, octaves + 1))
    log_errors = (compute_mse(apply_band_pass(errors, 2)) + 1e-6).log()
    label = (ASSIGNMENT_LABEL_SHARPNESS * (log_errors[1] - log_errors[0])).sigmoid()
    # With no reflection, the engine may choose either layer, and neither choice may do harm.
    is_swapped = label < 0.5 if simulated.has_reflection else torch.rand(()) > 0.15 + 0.7 * label
    motions = refine_layer_motions(searched.to_grayscale(), *candidates[int(is_swapped)])
    return SearchedBurst(frame_set, motions, transmission, statistics, label.view(1, 1, 1, 1))
