"""Networks that correct an image by gating Laplacian bands of source images."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reflectfree.models.backbone import TOKEN_CHANNELS
from reflectfree.models.blocks import (
    UNet,
    UNetShape,
    initialize_to_zero,
    pool_globally,
    stack_features,
)
from reflectfree.ops.pyramid import build_laplacian_pyramid
from reflectfree.ops.resample import pad_to_multiple, upsample_2x

FIRST_CONDITIONED_LEVEL = 2
CONDITIONING_WIDTH = 128
FREE_TERM_SCALE, BASE_BAND_SCALE = 0.05, 0.2


class Prediction(NamedTuple):
    """The output of a whole-image network.

    Attributes:
        transmission: (N, 3, H, W), square-root encoded.
        presence_logit: (N,) log odds that the image contains a reflection.
        success_logit: (N,) log odds that `transmission` is better than the input and undamaged.
    """

    transmission: Tensor
    presence_logit: Tensor
    success_logit: Tensor


class LaplacianGatingNet(nn.Module):
    """Adds a predicted fraction of each Laplacian band of some source images to the first one.

    The network only classifies edges. Their shape comes from the sources' pyramids, at full
    precision, and collapsing the pyramid integrates them. It starts as the identity.
    """

    def __init__(
        self, feature_channels: int, source_count: int, shape: UNetShape, *, is_global: bool = False
    ) -> None:
        super().__init__()
        self.body = UNet(feature_channels, shape, "global" if is_global else "local")
        # Each level has a free RGB term and RGB gates for each source; the finest band, gray gates.
        heads = [nn.Conv2d(shape[0][0], 3 + 4 * source_count, 1)]
        heads += [nn.Conv2d(width, 3 + 3 * source_count, 1) for width, _ in shape[1:]]
        self.heads = initialize_to_zero(nn.ModuleList(heads))

    def forward(self, sources: Sequence[Tensor], features: Sequence[Tensor]) -> Tensor:
        """Return the corrected (N, 3, H, W) `sources[0]`. Other sources may have one channel."""
        levels = self.body(stack_features(features, 2 ** len(self.heads)))
        return sources[0] + self.compute_correction(sources, levels)

    def compute_correction(self, sources: Sequence[Tensor], levels: Sequence[Tensor]) -> Tensor:
        """Collapse the gated pyramids of `sources` to an (N, 3, H, W) correction."""
        depth, source_count = len(self.heads), len(sources)
        height, width = sources[0].shape[-2:]
        outputs = [head(x).float().contiguous() for head, x in zip(self.heads, levels, strict=True)]
        pyramids = [build_laplacian_pyramid(pad_to_multiple(x, 2**depth), depth) for x in sources]

        def add_gated_bands(total: Tensor, level: int, gates: Tensor) -> Tensor:
            for pyramid, gate in zip(pyramids, gates.chunk(source_count, 1), strict=True):
                total = torch.addcmul(total, pyramid[level], gate)
            return total

        correction = None
        for level in range(depth, 0, -1):
            output = outputs[level - 1]
            total = output[:, :3] * FREE_TERM_SCALE
            if correction is not None:
                total = total + upsample_2x(correction, total)
            gates = output[:, 3 : 3 + 3 * source_count]
            gates = BASE_BAND_SCALE * gates if level == depth else gates
            correction = add_gated_bands(total, level, gates)
        assert correction is not None
        finest_band = pyramids[0][0]
        gates = upsample_2x(outputs[0][:, -source_count:], finest_band)
        correction = add_gated_bands(upsample_2x(correction, finest_band), 0, gates)
        return correction[..., :height, :width]


class BackboneProjection(nn.Module):
    """Projects backbone tokens to a U-Net's coarser levels.

    It has no biases, so zeroed tokens are the same as none, and its outputs start at zero.
    """

    def __init__(self, shape: UNetShape) -> None:
        super().__init__()
        self.reduction = nn.Conv2d(TOKEN_CHANNELS, CONDITIONING_WIDTH, 1, bias=False)
        self.projections = nn.ModuleList(
            initialize_to_zero(nn.Conv2d(CONDITIONING_WIDTH, width, 1, bias=False))
            for width, _ in shape[FIRST_CONDITIONED_LEVEL:]
        )

    def forward(
        self, tokens: Tensor | None, image_size: Sequence[int], padded_size: Sequence[int]
    ) -> list[tuple[int, Tensor]]:
        """Return `UNet` lateral inputs from (N, TOKEN_CHANNELS, h, w) tokens of the image."""
        if tokens is None:
            return []
        reduced, outputs = F.gelu(self.reduction(tokens)), []
        for level, projection in enumerate(self.projections, FIRST_CONDITIONED_LEVEL):
            rows, columns = (-(-side >> level + 1) for side in image_size)
            padded_rows, padded_columns = (side >> level + 1 for side in padded_size)
            resized = F.interpolate(reduced, (rows, columns), mode="bilinear")
            padding = (0, padded_columns - columns, 0, padded_rows - rows)
            outputs.append((level, projection(F.pad(resized, padding, mode="replicate"))))
        return outputs


class QualityHead(nn.Module):
    """Predicts the logits of a `Prediction` from pooled features and the size of the correction."""

    def __init__(self, shape: UNetShape) -> None:
        super().__init__()
        self.hidden = nn.Linear(2 * sum(width for width, _ in shape[1:]) + 2, 96)
        self.heads = initialize_to_zero(nn.Linear(96, 2))

    @torch.no_grad()
    def rescale_success_logit(self, scale: float, offset: float) -> None:
        self.heads.weight[1] *= scale
        self.heads.bias[1] = self.heads.bias[1] * scale + offset

    def forward(self, levels: Sequence[Tensor], correction: Tensor) -> Tensor:
        energy = F.avg_pool2d(correction.detach().square().mean(1), 8, ceil_mode=True).flatten(1)
        magnitudes = (torch.stack([energy.mean(1), energy.amax(1)], 1) + 1e-6).log() + 7
        return self.heads(
            F.gelu(self.hidden(torch.cat([pool_globally(levels[1:]), magnitudes], 1)))
        )


class WholeImageNet(LaplacianGatingNet):
    """A gating network with global context, backbone features, a mask and a quality head."""

    def __init__(self, feature_channels: int, source_count: int, shape: UNetShape) -> None:
        super().__init__(feature_channels, source_count, shape, is_global=True)
        self.conditioning = BackboneProjection(shape)
        self.mask_heads = initialize_to_zero(nn.Conv2d(shape[1][0], 1, 1))
        self.quality = QualityHead(shape)

    def predict_transmission(
        self,
        sources: Sequence[Tensor],
        features: Sequence[Tensor],
        tokens: Tensor | None,
        lateral_inputs: Sequence[tuple[int, Tensor]] = (),
    ) -> Prediction:
        """Correct the square-root encoded (N, 3, H, W) `sources[0]`."""
        stacked = stack_features(features, 2 ** len(self.heads))
        conditioning = self.conditioning(tokens, sources[0].shape[2:], stacked.shape[2:])
        levels = self.body(stacked, [*conditioning, *lateral_inputs])
        # The mask lets the network leave a region exactly as it is. It starts at 1.
        mask = upsample_2x(2 * self.mask_heads(levels[1]).float().sigmoid(), sources[0], 2)
        correction = mask * self.compute_correction(sources, levels)
        logits = self.quality(levels, correction).float()
        return Prediction(sources[0] + correction, *logits.unbind(1))
