"""The U-Net that every network uses, and its blocks. Feature maps are (N, C, H, W)."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reflectfree.ops.resample import pad_to_multiple

UNetShape = Sequence[tuple[int, int]]
"""The channel count of each level, and its convolution count in both encoder and decoder."""

SUPPORT_FRAME_COUNT = 4
"""The number of frames, besides the reference, that the burst networks take."""

ATTENTION_HEAD_WIDTH = 32
FIRST_FILM_LEVEL, FIRST_ATTENTION_LEVEL = 2, 3


def initialize_to_zero[Module: nn.Module](module: Module) -> Module:
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    return module


def stack_features(features: Sequence[Tensor], multiple: int) -> Tensor:
    """Concatenate feature maps in the compute dtype, padded to a `multiple` of their sides."""
    device_type = features[0].device.type
    if torch.is_autocast_enabled(device_type):  # halves the bytes to copy
        features = [x.to(torch.get_autocast_dtype(device_type)) for x in features]
    stacked = pad_to_multiple(torch.cat(list(features), 1), multiple)
    return stacked.contiguous(memory_format=torch.channels_last)


def pool_frames(features: Tensor) -> Tensor:
    """Reduce (N * SUPPORT_FRAME_COUNT, C, H, W) to its mean and maximum, (N, 2 * C, H, W)."""
    frames = features.movedim(1, -1).unflatten(0, (-1, SUPPORT_FRAME_COUNT))
    return torch.cat([frames.mean(1), frames.amax(1)], -1).movedim(-1, 1)


def pool_globally(levels: Sequence[Tensor]) -> Tensor:
    """Return the layer-normalized spatial mean and maximum of each level, (N, 2 * sum(C))."""
    pooled = [torch.cat([x.relu().mean((2, 3)), x.amax((2, 3))], 1).float() for x in levels]
    return torch.cat([F.layer_norm(x, x.shape[1:]) for x in pooled], 1)


class ResidualBlock(nn.Module):
    def __init__(self, width: int, convolution_count: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=1) for _ in range(convolution_count)
        )

    def forward(self, features: Tensor) -> Tensor:
        first, *others = self.layers
        residual = first(features.relu())
        for layer in others:
            residual = layer(residual.relu_())
        return residual.add_(features)


class GlobalFiLM(nn.Module):
    """Feature-wise linear modulation by the spatial mean of the features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gather = nn.Linear(width, width)
        self.scatter = nn.Linear(width, 2 * width)

    def forward(self, features: Tensor) -> Tensor:
        summary = F.relu(self.gather(F.relu(features).mean((2, 3))))
        scale, shift = self.scatter(summary)[..., None, None].chunk(2, 1)
        return torch.addcmul(shift, features, 2 * scale.sigmoid())


class FrameMixer(nn.Module):
    """Permutation-equivariant exchange between the support frames, which share the batch axis."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = nn.Conv2d(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        shared = self.projection(pool_frames(features)).movedim(1, -1)
        frames = features.movedim(1, -1).unflatten(0, (-1, SUPPORT_FRAME_COUNT))
        return (frames + shared[:, None]).flatten(0, 1).movedim(-1, 1)


class SelfAttention(nn.Module):
    """A pre-norm transformer block over all positions. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_key_value = nn.Linear(width, 3 * width)
        self.projection = initialize_to_zero(nn.Linear(width, width))
        self.expansion = nn.Linear(width, 2 * width)
        self.reduction = initialize_to_zero(nn.Linear(2 * width, width))

    def forward(self, features: Tensor) -> Tensor:
        tokens = features.flatten(2).mT
        projected = self.query_key_value(F.layer_norm(tokens, tokens.shape[2:]))
        by_head = projected.unflatten(2, (3, -1, ATTENTION_HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(by_head[0], by_head[1], by_head[2])
        tokens = tokens + self.projection(attended.transpose(1, 2).flatten(2))
        hidden = F.gelu(self.expansion(F.layer_norm(tokens, tokens.shape[2:])))
        return (tokens + self.reduction(hidden)).mT.unflatten(2, features.shape[2:])


def _make_stage(width: int, convolution_count: int) -> nn.Module:
    """Return one convolution, or an even number of them in residual pairs."""
    pairs = [ResidualBlock(width, 2) for _ in range(convolution_count // 2)]
    return nn.Sequential(*pairs or [ResidualBlock(width, 1)])


class UNet(nn.Module):
    """Features at 1/2, 1/4 ... of the input size, which must be a multiple of 2**len(shape).

    `context` is what a position sees beyond its receptive field: nothing ("local", so the
    network can run on tiles), the whole image ("global"), or the other frames ("frames").
    """

    def __init__(
        self, input_channels: int, shape: UNetShape, context: Literal["local", "global", "frames"]
    ) -> None:
        super().__init__()
        widths, depths = zip(*shape, strict=True)

        def make_context(level: int, width: int) -> nn.Module:
            if context == "global" and level >= FIRST_FILM_LEVEL:
                return GlobalFiLM(width)
            return FrameMixer(width) if context == "frames" else nn.Identity()

        self.down = nn.ModuleList(
            [nn.Conv2d(input_channels, widths[0], 4, 2, 1)]
            + [nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths)]
        )
        self.encoders = nn.ModuleList(map(_make_stage, widths, depths, strict=True))
        self.contexts = nn.ModuleList(make_context(*item) for item in enumerate(widths))
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(map(_make_stage, widths, depths, strict=True))
        self.attention = nn.ModuleList(
            SelfAttention(width)
            if context == "global" and level >= FIRST_ATTENTION_LEVEL
            else nn.Identity()
            for level, width in enumerate(widths)
        )

    def forward(self, x: Tensor, lateral_inputs: Sequence[tuple[int, Tensor]] = ()) -> list[Tensor]:
        """Return each level's decoder features. Lateral inputs are (level, features) to add."""
        levels = []
        for level, down in enumerate(self.down):
            x = sum((extra for index, extra in lateral_inputs if index == level), down(x))
            x = self.attention[level](self.contexts[level](self.encoders[level](x)))
            levels.append(x)
        for level in reversed(range(len(levels))):
            if level < len(self.up):
                x = _upsample_nearest(self.up[level](x)).add_(levels[level])
            levels[level] = x = self.decoders[level](x)
        return levels


def _upsample_nearest(features: Tensor) -> Tensor:
    with torch.autocast(features.device.type, enabled=False) if features.is_cuda else nullcontext():
        return F.interpolate(features, scale_factor=2)  # CUDA's autocast would widen it to float32
