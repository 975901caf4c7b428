"""The burst networks' inputs and outputs. Bursts are at the normalized exposure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from reflectfree.engines.burst.aligned_burst import AlignedBurst
from reflectfree.engines.burst.detail_estimation import estimate_reflection_detail
from reflectfree.engines.burst.input_features import compute_temporal_outlier_features
from reflectfree.engines.burst.solver import TwoLayerSolution, solve_layers
from reflectfree.engines.burst.support_frames import build_support_frames
from reflectfree.engines.confidence import ReflectionEstimate
from reflectfree.engines.multiscale import predict_multiscale
from reflectfree.models.aggregation import SupportFrames
from reflectfree.models.burst import BurstNet
from reflectfree.models.gating import Prediction
from reflectfree.models.model_store import ModelStore
from reflectfree.models.single import SuppressionNet
from reflectfree.ops.encoding import sqrt_to_linear
from reflectfree.ops.filters import apply_pyramid_blur
from reflectfree.ops.resample import downsample_2x, resize_bilinear

COARSE_WEIGHTS = (0.8,)


class SolvedLevel(NamedTuple):
    burst: AlignedBurst
    solution: TwoLayerSolution


class ReferenceAppearance(NamedTuple):
    """What the reference alone says: its backbone tokens, and the encoded suppressed image."""

    tokens: Tensor | None
    suppressed: Tensor


class BurstEstimate(NamedTuple):
    """`aggregate` is the (1, 3, H, W) linear aggregation cue."""

    aggregate: Tensor
    estimate: ReflectionEstimate


def analyze_reference(
    reference: Tensor, tokens: Tensor | None, model_store: ModelStore
) -> ReferenceAppearance:
    """Run the paper's suppression stage on an (N, 3, H, W) linear reference."""
    prediction = model_store.get_model("single", SuppressionNet)(reference, tokens)
    return ReferenceAppearance(tokens, prediction.transmission)


def solve_coarse_to_fine(burst: AlignedBurst) -> list[SolvedLevel]:
    """Return `burst` and its half-size copy, each with its solution."""
    half_size = burst.downsample_2x()
    coarse = solve_layers(half_size)
    return [SolvedLevel(burst, solve_layers(burst, coarse)), SolvedLevel(half_size, coarse)]


def build_network_inputs(
    burst: AlignedBurst, solution: TwoLayerSolution
) -> tuple[Tensor, Tensor, Tensor, SupportFrames]:
    """Return the arguments of `BurstNet` that depend on the frames' motion."""
    burst = replace(burst, frames=burst.frames * solution.gains)
    features = torch.cat([solution.features, compute_temporal_outlier_features(burst)], 1)
    support_frames = build_support_frames(burst, solution.reflection)
    return burst.reference_frame, solution.reflection, features, support_frames


def predict_reflection(
    levels: Sequence[SolvedLevel], appearance: ReferenceAppearance, model_store: ModelStore
) -> BurstEstimate:
    """Run aggregation and guided removal on the result of `solve_coarse_to_fine`."""
    network, aggregates = model_store.get_model("burst", BurstNet), []

    def predict_level(octave: int) -> Prediction:
        suppressed = downsample_2x(appearance.suppressed, octave)
        inputs = build_network_inputs(*levels[octave])
        aggregate, prediction = network(*inputs, suppressed, appearance.tokens)
        aggregates.append(aggregate)
        return prediction

    prediction = predict_multiscale(predict_level, COARSE_WEIGHTS)
    reference = levels[0].burst.reference_frame
    estimate = ReflectionEstimate.from_prediction(prediction, reference, appearance.tokens)
    return BurstEstimate(sqrt_to_linear(aggregates[0]), estimate)


def build_detail_inputs(
    burst: AlignedBurst, coarse_reflection: Tensor, solution: TwoLayerSolution
) -> list[Tensor]:
    """Return the arguments of `BurstDetailNet`."""
    explained_fraction = apply_pyramid_blur(solution.explained_fraction, 2)
    return [
        burst.reference_frame,
        coarse_reflection,
        resize_bilinear(explained_fraction, coarse_reflection.shape),
        *estimate_reflection_detail(burst, coarse_reflection),
    ]
