"""The contextual loss (Mechrez et al. 2018), on features of a VGG-16 that the user supplies."""

from itertools import islice

from torch import Tensor
from torch.nn import functional as F

from reflectfree.models.vgg import Vgg

BANDWIDTH = 0.5
EPSILON = 1e-5
FEATURE_BLOCK_INDEX = 2


class ContextualLoss:
    """Penalizes each target feature that has no match at any position of the prediction."""

    def __init__(self, vgg: Vgg) -> None:
        self.vgg = vgg

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Return the scalar loss of (N, 3, H, W) display-encoded images in [0, 1]."""
        prediction_features = self._extract_features(prediction)
        target_features = self._extract_features(target)
        mean = target_features.mean(2, keepdim=True)
        similarity = F.normalize(prediction_features - mean).mT @ F.normalize(
            target_features - mean
        )
        distance = 1 - similarity
        relative_distance = distance / (distance.amin(2, keepdim=True).clamp_min(0) + EPSILON)
        affinity = ((1 - relative_distance) / BANDWIDTH).softmax(2)
        return -(affinity.amax(1).mean(1) + EPSILON).log().mean()

    def _extract_features(self, images: Tensor) -> Tensor:
        """Return (N, C, H * W / 16) features of (N, 3, H, W) images."""
        blocks = self.vgg.extract_features(images)
        return next(islice(blocks, FEATURE_BLOCK_INDEX, None)).flatten(2)
