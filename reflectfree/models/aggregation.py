"""The burst paper's aggregation stage: a per-pixel weighted mean of aligned frames."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from reflectfree.models.blocks import (
    SUPPORT_FRAME_COUNT,
    UNet,
    initialize_to_zero,
    pool_frames,
    stack_features,
)
from reflectfree.models.input_features import center_intensity, compute_high_pass_feature
from reflectfree.ops.encoding import linear_to_sqrt
from reflectfree.ops.filters import rgb_to_grayscale
from reflectfree.ops.resample import downsample_2x, upsample_2x

FRAME_FEATURE_CHANNELS = 5
FRAME_ENCODER_SHAPE = ((24, 1), (32, 2), (64, 2), (96, 2))
PADDING_MULTIPLE = 32  # that of the guided network, which takes this one's features
INVALID_LOGIT = -30


class SupportFrames(NamedTuple):
    """K = SUPPORT_FRAME_COUNT frames besides the reference, in linear RGB.

    Attributes:
        layer_aligned: (N, K, 3, H, W), aligned by the transmission layer's rigid motion.
        flow_aligned: (N, K, 3, H, W), further aligned by per-pixel optical flow.
        features: (N, K, FRAME_FEATURE_CHANNELS, H, W); channel 0 is 1 where the frame has pixels.
    """

    layer_aligned: Tensor
    flow_aligned: Tensor
    features: Tensor


class AggregationNet(nn.Module):
    """Weights each frame by whether it shows the same surface, with less reflection.

    An encoder-decoder sees each frame beside the reference and exchanges features between the
    frames. The weights are also a visibility mask: an occluded frame gets none.
    """

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Conv2d(8, 16, 3, padding=1)
        self.heads = nn.Conv2d(16, 1, 1)
        self.frame_encoder = UNet(11 + FRAME_FEATURE_CHANNELS, FRAME_ENCODER_SHAPE, "frames")
        self.frame_heads = initialize_to_zero(nn.Conv2d(FRAME_ENCODER_SHAPE[0][0], 3, 1))

    def forward(self, encoded: Tensor, frames: SupportFrames) -> tuple[Tensor, list[Tensor]]:
        """Aggregate the frames around the square-root `encoded` (N, 3, H, W) reference.

        Returns:
            aggregate: (N, 3, H, W), square-root encoded.
            pooled_levels: The encoder-decoder's features at each level, pooled over the frames.
        """
        valid_mask = frames.features[:, :, :1]
        layer_differences, flow_differences = (
            (linear_to_sqrt(aligned) - encoded[:, None]) * valid_mask
            for aligned in (frames.layer_aligned, frames.flow_aligned)
        )
        levels = self._encode_frames(encoded, layer_differences, flow_differences, frames.features)
        outputs = upsample_2x(self.frame_heads(levels[0]).float().contiguous(), encoded)
        layer_logits, flow_logits, flow_gates = outputs.unflatten(0, (len(encoded), -1)).split(1, 2)
        mask_logits = INVALID_LOGIT * (1 - valid_mask)

        # The reference is candidate 0 of the layer-aligned mean, with a difference of zero.
        logits = self._score_local_differences(layer_differences, valid_mask, encoded)
        logits = torch.cat([logits[:, :1], logits[:, 1:] + layer_logits + mask_logits], 1)
        layer_mean = (logits.softmax(1)[:, 1:] * layer_differences).sum(1)
        flow_mean = ((flow_logits + mask_logits).softmax(1) * flow_differences).sum(1)
        aggregate = encoded + torch.lerp(layer_mean, flow_mean, flow_gates.mean(1).tanh())
        return aggregate, [pool_frames(level) for level in levels]

    def _encode_frames(
        self, encoded: Tensor, layer_differences: Tensor, flow_differences: Tensor, features: Tensor
    ) -> list[Tensor]:
        intensity = rgb_to_grayscale(encoded)
        high_pass = compute_high_pass_feature(intensity)
        band_pass = 12 * (intensity - upsample_2x(downsample_2x(intensity, 3), intensity, 3))
        reference = torch.cat([center_intensity(intensity), high_pass, band_pass], 1)
        inputs = [reference.repeat_interleave(SUPPORT_FRAME_COUNT, 0), features.flatten(0, 1)]
        for differences in (layer_differences.flatten(0, 1), flow_differences.flatten(0, 1)):
            inputs += [
                (24 * differences).asinh(),
                compute_high_pass_feature(rgb_to_grayscale(differences)),
            ]
        return self.frame_encoder(stack_features(inputs, PADDING_MULTIPLE))

    def _score_local_differences(
        self, differences: Tensor, valid_mask: Tensor, encoded: Tensor
    ) -> Tensor:
        """Return (N, 1 + K, 1, H, W) logits of the reference and the frames from 3 x 3 patches."""
        small, coverage = (
            downsample_2x(x.flatten(1, 2)).unflatten(1, x.shape[1:3])
            for x in (differences, valid_mask)
        )
        small = torch.cat([torch.zeros_like(small[:, :1]), small], 1)
        coverage = torch.cat([torch.ones_like(coverage[:, :1]), coverage], 1)
        inputs = [small, small - small.mean(1, keepdim=True), rgb_to_grayscale(small.abs())]
        inputs = [(12 * x).clamp(-3, 3) for x in inputs] + [coverage]
        hidden = self.features(torch.cat(inputs, 2).flatten(0, 1)).relu()
        return upsample_2x(self.heads(hidden).float(), encoded).unflatten(0, small.shape[:2])
