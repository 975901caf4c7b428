"""The network that decides which of a burst's two layers is the transmission."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reflectfree.models.blocks import UNet, initialize_to_zero, stack_features
from reflectfree.models.gating import BackboneProjection
from reflectfree.models.input_features import APPEARANCE_CHANNELS, compute_appearance_features
from reflectfree.ops.encoding import linear_to_sqrt
from reflectfree.ops.filters import apply_band_pass, rgb_to_grayscale
from reflectfree.ops.resample import downsample_2x

SHAPE = ((24, 1), (32, 2), (48, 2), (64, 2))


class LayerAssignmentNet(nn.Module):
    """Scores both assignments with the same weights, so swapping the layers negates the output.

    The mean of frames that are aligned on one layer shows that layer sharp and the other blurred.
    """

    def __init__(self) -> None:
        super().__init__()
        self.body = UNet(APPEARANCE_CHANNELS + 12, SHAPE, "global")
        self.conditioning = BackboneProjection(SHAPE)
        self.heads = initialize_to_zero(nn.Conv2d(SHAPE[2][0], 1, 1))

    def forward(
        self, reference: Tensor, suppressed: Tensor, statistics: Tensor, tokens: Tensor | None
    ) -> Tensor:
        """Return the (N,) log odds that the first layer is the transmission.

        Args:
            reference: (N, 3, H, W) linear RGB at the normalized exposure.
            suppressed: (N, 3, H, W), the encoded transmission from `SuppressionNet`.
            statistics: (N, 2, 4, H / 2, W / 2); for each layer, the mean RGB and the standard
                deviation of the encoded frames that are aligned on it.
            tokens: The backbone's tokens of `reference`.
        """
        encoded = linear_to_sqrt(downsample_2x(reference))
        removed = encoded - downsample_2x(suppressed)
        shared = [*compute_appearance_features(encoded), 6 * removed, _compute_edges(removed)]
        encoded = encoded.repeat_interleave(2, 0)
        features = [x.repeat_interleave(2, 0) for x in shared]
        for candidate in (statistics.flatten(0, 1), statistics.flip(1).flatten(0, 1)):
            mean, deviation = candidate.split([3, 1], 1)
            features += [
                _compute_edges(mean),
                _compute_edges(encoded - mean),
                (12 * rgb_to_grayscale(encoded - mean)).asinh(),
                0.7 * (deviation + 0.002).log() + 3,
            ]
        stacked = stack_features(features, 2 ** len(SHAPE))
        conditioning = self.conditioning(tokens, encoded.shape[2:], stacked.shape[2:])
        levels = self.body(stacked, [(i, x.repeat_interleave(2, 0)) for i, x in conditioning])
        normalized = F.layer_norm(levels[2].movedim(1, -1), levels[2].shape[1:2]).movedim(-1, 1)
        scores = self.heads(normalized).float().mean((1, 2, 3))
        return 4 * (scores[0::2] - scores[1::2])


def _compute_edges(encoded: Tensor) -> Tensor:
    return torch.asinh(40 * apply_band_pass(rgb_to_grayscale(encoded), 1))
