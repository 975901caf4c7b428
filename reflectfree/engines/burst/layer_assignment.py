"""Which of a burst's two layers is the transmission."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from reflectfree.engines.burst.inference import ReferenceAppearance
from reflectfree.engines.burst.layer_motion import FrameSet, LayerMotion
from reflectfree.engines.burst.layer_sweep import PlaneSweepResult
from reflectfree.models.burst import BurstNet
from reflectfree.models.device import make_autocast
from reflectfree.models.model_store import ModelStore
from reflectfree.ops.encoding import linear_to_sqrt
from reflectfree.ops.filters import rgb_to_grayscale

LayerPair = tuple[LayerMotion, LayerMotion]
"""The motions of the transmission and of the reflection."""


@dataclass(frozen=True)
class LayerAssignment:
    """Both layers' motions, and the log odds of the likelier assignment."""

    transmission_motion: LayerMotion
    reflection_motion: LayerMotion
    log_odds: float

    @property
    def probability(self) -> float:
        return 1 / (1 + math.exp(-self.log_odds))


def assign_layers(
    frame_set: FrameSet,
    sweep: PlaneSweepResult,
    appearance: ReferenceAppearance,
    model_store: ModelStore,
    *,
    swap: bool,
) -> LayerAssignment:
    """Return the assignment that the network prefers or, with `swap`, the other one."""
    candidates = get_candidate_assignments(sweep)
    network = model_store.load_network("burst", BurstNet).assignment
    reference = frame_set.frames[frame_set.reference_index, None]
    statistics = compute_layer_statistics(frame_set, candidates)
    with make_autocast(model_store.device):
        log_odds = float(network(reference, appearance.suppressed, statistics, appearance.tokens))
    log_odds += sweep.dominance  # a prior of up to 1 for the layer that dominates the larger area
    return LayerAssignment(*candidates[(log_odds < 0) != swap], abs(log_odds))


def get_candidate_assignments(sweep: PlaneSweepResult) -> tuple[LayerPair, LayerPair]:
    """Return both assignments. In the first, the transmission dominates the larger area."""
    return sweep.get_layer_motions(swap=False), sweep.get_layer_motions(swap=True)


def compute_layer_statistics(frame_set: FrameSet, candidates: Sequence[LayerPair]) -> Tensor:
    """Return the (1, 2, 4, H / 2, W / 2) `statistics` that `LayerAssignmentNet` takes."""
    half_size, statistics = frame_set.downsample_2x(), []
    for transmission_motion, _ in candidates:
        frames, valid_mask = half_size.warp_to_reference(transmission_motion.downsample_2x().flow)
        encoded, weights = linear_to_sqrt(frames), valid_mask / valid_mask.sum(0).clamp_min(1)
        mean = (encoded * weights).sum(0)
        variance = (rgb_to_grayscale((encoded - mean).square()) * weights).sum(0)
        statistics.append(torch.cat([mean, variance.sqrt()]))
    return torch.stack(statistics)[None]
