"""The single-image networks. Inputs are (N, 3, H, W) linear RGB at the normalized exposure."""

from torch import Tensor, nn

from reflectfree.models.gating import LaplacianGatingNet, Prediction, WholeImageNet
from reflectfree.models.input_features import (
    APPEARANCE_CHANNELS,
    compute_appearance_features,
    compute_high_pass_feature,
)
from reflectfree.ops.encoding import linear_to_sqrt, subtract_reflection
from reflectfree.ops.filters import rgb_to_grayscale


class SuppressionNet(nn.Module):
    """Removes what looks like a reflection, on the whole image at the working size."""

    def __init__(self) -> None:
        super().__init__()
        shape = ((32, 2), (48, 2), (64, 4), (96, 4), (128, 2))
        self.suppression = WholeImageNet(APPEARANCE_CHANNELS, 1, shape)

    def forward(self, image: Tensor, tokens: Tensor | None = None) -> Prediction:
        encoded = linear_to_sqrt(image)
        features = compute_appearance_features(encoded)
        return self.suppression.predict_transmission([encoded], features, tokens)


class SingleDetailNet(nn.Module):
    """One pyramid level: removes the detail that an upsampled reflection lacks."""

    def __init__(self) -> None:
        super().__init__()
        self.detail = LaplacianGatingNet(APPEARANCE_CHANNELS + 4, 2, ((16, 2), (32, 2), (48, 2)))

    def forward(self, image: Tensor, coarse_reflection: Tensor) -> Tensor:
        """Return the square-root encoded transmission."""
        estimate = linear_to_sqrt(subtract_reflection(image, coarse_reflection))
        removed = linear_to_sqrt(image) - estimate
        features = [
            *compute_appearance_features(estimate),
            6 * removed,
            compute_high_pass_feature(rgb_to_grayscale(removed)),
        ]
        return self.detail([estimate, removed], features)
