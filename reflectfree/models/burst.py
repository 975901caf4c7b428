"""The burst networks. Images are (N, 3, H, W) linear RGB at the normalized exposure."""

import torch
from torch import Tensor, nn

from reflectfree.models.aggregation import FRAME_ENCODER_SHAPE, AggregationNet, SupportFrames
from reflectfree.models.assignment import LayerAssignmentNet
from reflectfree.models.blocks import initialize_to_zero
from reflectfree.models.gating import LaplacianGatingNet, Prediction, WholeImageNet
from reflectfree.models.input_features import (
    center_intensity,
    compute_appearance_features,
    compute_high_pass_feature,
)
from reflectfree.ops.encoding import linear_to_sqrt, subtract_reflection
from reflectfree.ops.filters import apply_pyramid_blur, rgb_to_grayscale

SOLVER_FEATURE_CHANNELS, OUTLIER_FEATURE_CHANNELS = 7, 4
GUIDED_SHAPE = ((32, 2), (48, 4), (64, 4), (96, 4), (128, 2))


class BurstNet(nn.Module):
    """Aggregation and guided removal, on the whole image at the working size.

    `assignment` is called separately, before the layers are solved.
    """

    def __init__(self) -> None:
        super().__init__()
        self.aggregation = AggregationNet()
        feature_channels = 18 + SOLVER_FEATURE_CHANNELS + OUTLIER_FEATURE_CHANNELS
        self.guided = WholeImageNet(feature_channels, 3, GUIDED_SHAPE)
        self.lateral = nn.ModuleList(
            initialize_to_zero(nn.Conv2d(2 * frame_width, width, 1))
            for (frame_width, _), (width, _) in zip(FRAME_ENCODER_SHAPE, GUIDED_SHAPE, strict=False)
        )
        self.assignment = LayerAssignmentNet()

    def forward(
        self,
        reference: Tensor,
        reflection: Tensor,
        solver_features: Tensor,
        frames: SupportFrames,
        suppressed: Tensor,
        tokens: Tensor | None,
    ) -> tuple[Tensor, Prediction]:
        """Return the encoded aggregation cue, and the prediction.

        `reflection` and `solver_features` come from the two-layer solution. `suppressed` is the
        encoded transmission from `SuppressionNet`.
        """
        encoded = linear_to_sqrt(reference)
        solved = linear_to_sqrt(subtract_reflection(reference, reflection))
        aggregate, frame_levels = self.aggregation(encoded, frames)
        removed = encoded - solved
        features = [
            *compute_appearance_features(solved),
            6 * removed,
            6 * (encoded - aggregate),
            6 * (encoded - suppressed),
            *(
                compute_high_pass_feature(rgb_to_grayscale(x))
                for x in (encoded, removed, aggregate, linear_to_sqrt(reflection))
            ),
            solver_features,
        ]
        lateral_inputs = [(i, layer(frame_levels[i])) for i, layer in enumerate(self.lateral)]
        sources = [encoded, -2.5 * removed, aggregate - encoded]
        return aggregate, self.guided.predict_transmission(
            sources, features, tokens, lateral_inputs
        )


class BurstDetailNet(nn.Module):
    """One pyramid level: gates the detail that the frames add to an upsampled reflection."""

    def __init__(self) -> None:
        super().__init__()
        shape = ((32, 1), (48, 1), (64, 1))
        self.detail = LaplacianGatingNet(14 + SOLVER_FEATURE_CHANNELS, 3, shape)

    def forward(
        self,
        reference: Tensor,
        coarse_reflection: Tensor,
        explained_fraction: Tensor,
        solved_detail: Tensor,
        reference_only_detail: Tensor,
        solver_features: Tensor,
    ) -> Tensor:
        """Return the square-root encoded transmission.

        The two details are estimates of what `coarse_reflection` lacks. `explained_fraction`,
        (N, 1, H, W), says how well the two layers fitted the frames at the working size.
        """
        estimate = linear_to_sqrt(subtract_reflection(reference, coarse_reflection))
        corrections = [
            linear_to_sqrt(subtract_reflection(reference, coarse_reflection + detail)) - estimate
            for detail in (solved_detail, reference_only_detail)
        ]
        intensity, outlier = rgb_to_grayscale(estimate), rgb_to_grayscale(corrections[1])
        reflection_edges = compute_high_pass_feature(
            rgb_to_grayscale(coarse_reflection) / (2 * intensity)
        )
        # The reference differs from the other frames at the transmission's edges if they are
        # misaligned, and at the reflection's edges if they are not.
        edges = [30 * outlier, compute_high_pass_feature(intensity + outlier), reflection_edges]
        features = [
            center_intensity(intensity),
            6 * rgb_to_grayscale(linear_to_sqrt(reference) - estimate),
            (30 * corrections[0]).clamp(-3, 3),
            (30 * outlier).clamp(-3, 3),
            compute_high_pass_feature(estimate),
            reflection_edges,
            solver_features,
            0.5 * (apply_pyramid_blur(torch.cat(edges, 1).square(), 1) + 1e-3).log() + 1.5,
            3 * explained_fraction - 1.5,
        ]
        return self.detail([estimate, *corrections], features)
