"""The flash networks.

`ambient`, `flash_only` and reflections are (N, 3, H, W) linear RGB at the normalized exposure.
`invalid_mask` is (N, 1, H, W), and 1 where `flash_only` is unknown.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from reflectfree.models.blocks import UNet, initialize_to_zero, stack_features
from reflectfree.models.gating import LaplacianGatingNet, Prediction, WholeImageNet
from reflectfree.models.input_features import (
    FLASH_FEATURE_CHANNELS,
    center_intensity,
    compute_flash_features,
    compute_flash_ratio,
    compute_high_pass_feature,
)
from reflectfree.ops.encoding import MIDDLE_GRAY, linear_to_sqrt, subtract_reflection
from reflectfree.ops.filters import apply_pyramid_blur, rgb_to_grayscale
from reflectfree.ops.resample import downsample_2x


class FlashStages(NamedTuple):
    """The corrected linear cue, the encoded transmission that stage 1 implies, and the result."""

    flash_only: Tensor
    first_transmission: Tensor
    prediction: Prediction


class _FlashGuidedNet(nn.Module):
    """A network that gates bands of the flash-only guide."""

    format_version = 2

    def set_format_version(self, version: int) -> None:
        self.format_version = version

    def remove_flash_color(self, guide: Tensor, encoded: Tensor) -> Tensor:
        """Return the grayscale `guide` (Lei et al., Eq. 7), with the local color of `encoded`.

        Weights of format 1 were trained on the RGB guide.
        """
        if self.format_version == 1:
            return guide
        local_color = apply_pyramid_blur(encoded, 1)
        return local_color * (rgb_to_grayscale(guide) / rgb_to_grayscale(local_color))


class CueCalibration(nn.Module):
    """Corrects the exposure ratio and the tone curve with which `flash_only` was computed.

    An error in either leaves part of the ambient image, and so of the reflection, in the cue.
    """

    def __init__(self) -> None:
        super().__init__()
        self.body = UNet(FLASH_FEATURE_CHANNELS, ((24, 1), (32, 2), (48, 2)), "global")
        # Each position votes for three log gains and two tone slopes, with a weight.
        self.heads = initialize_to_zero(nn.Conv2d(32, 6, 1))

    def forward(self, ambient: Tensor, flash_only: Tensor, invalid_mask: Tensor) -> Tensor:
        features = compute_flash_features(*map(downsample_2x, (ambient, flash_only, invalid_mask)))
        votes = self.heads(self.body(stack_features(features[1], 8))[1]).float().flatten(2)
        parameters = 0.1 * (votes[:, :5] * votes[:, 5:].softmax(2)).sum(2)[..., None, None]
        log_gains, flash_slope, ambient_slope = parameters.clamp(-1, 1).split([3, 1, 1], 1)

        def compute_tone_offset(linear: Tensor) -> Tensor:
            return linear_to_sqrt(linear).clamp_max(1.5) - MIDDLE_GRAY**0.5

        flash = ambient + flash_only
        flash_change = flash * (log_gains + flash_slope * compute_tone_offset(flash)).expm1()
        ambient_change = ambient * (ambient_slope * compute_tone_offset(ambient)).expm1()
        return torch.addcmul(flash_only, flash_change - ambient_change, 1 - invalid_mask)


class FlashNet(_FlashGuidedNet):
    """The paper's two stages, on the whole image at the working size.

    Stage 1 estimates the reflection, guided by the flash-only image. Stage 2 sees only the ambient
    image and that reflection.
    """

    def __init__(self) -> None:
        super().__init__()
        shape = ((48, 2), (64, 4), (96, 4), (128, 4), (160, 2))
        self.reflection = WholeImageNet(FLASH_FEATURE_CHANNELS, 2, shape)
        self.transmission = LaplacianGatingNet(6, 2, ((16, 1), (32, 1), (32, 1)))
        self.calibration = CueCalibration()

    def forward(
        self,
        ambient: Tensor,
        flash_only: Tensor,
        invalid_mask: Tensor,
        tokens: Tensor | None = None,
    ) -> FlashStages:
        encoded = linear_to_sqrt(ambient)
        flash_only = self.calibration(ambient, flash_only, invalid_mask)
        guide, features = compute_flash_features(ambient, flash_only.detach(), invalid_mask)
        sources = [encoded, self.remove_flash_color(guide, encoded)]
        first = self.reflection.predict_transmission(sources, features, tokens)
        reflection = encoded - first.transmission
        second = self.transmission([first.transmission, encoded], [features[0], 6 * reflection])
        return FlashStages(flash_only, first.transmission, first._replace(transmission=second))


class FlashDetailNet(_FlashGuidedNet):
    """One pyramid level: removes the detail that an upsampled reflection lacks.

    `fine` serves the large levels. It has a fifth of the arithmetic, and grayscale features.
    """

    def __init__(self) -> None:
        super().__init__()
        self.detail = LaplacianGatingNet(FLASH_FEATURE_CHANNELS + 3, 2, ((32, 1), (48, 2), (64, 2)))
        self.fine = LaplacianGatingNet(8, 2, ((16, 1), (24, 2)))

    def forward(
        self,
        ambient: Tensor,
        coarse_reflection: Tensor,
        flash_only: Tensor,
        invalid_mask: Tensor,
        *,
        is_large_level: bool = False,
    ) -> Tensor:
        """Return the square-root encoded transmission."""
        transmission = subtract_reflection(ambient, coarse_reflection)
        estimate = linear_to_sqrt(transmission)
        if is_large_level and self.format_version > 1:
            return self._refine_in_grayscale(estimate, ambient, flash_only, invalid_mask)
        guide, features = compute_flash_features(transmission, flash_only, invalid_mask)
        sources = [estimate, self.remove_flash_color(guide, estimate)]
        return self.detail(sources, [*features, 6 * (linear_to_sqrt(ambient) - estimate)])

    def _refine_in_grayscale(
        self, estimate: Tensor, ambient: Tensor, flash_only: Tensor, invalid_mask: Tensor
    ) -> Tensor:
        intensity, flash_only = rgb_to_grayscale(estimate), rgb_to_grayscale(flash_only)
        flash_ratio = compute_flash_ratio(intensity.square(), flash_only)
        guide = linear_to_sqrt(flash_only / flash_ratio)
        removed = linear_to_sqrt(rgb_to_grayscale(ambient)) - intensity
        features = [
            center_intensity(intensity),
            (8 * (intensity - guide)).clamp(-3, 3),
            0.5 * flash_ratio.log(),
            6 * removed,
            *map(compute_high_pass_feature, (intensity, guide, removed)),
            invalid_mask,
        ]
        return self.fine([estimate, guide], features)
