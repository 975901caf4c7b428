"""A whole-image network's output, and the decisions that all engines take from it."""

from dataclasses import dataclass

from torch import Tensor

from reflectfree.core.notices import Notice
from reflectfree.core.separation import Diagnostics
from reflectfree.models.gating import Prediction
from reflectfree.ops.encoding import sqrt_to_linear

MIN_CONFIDENCE = 0.5
MIN_CONFIDENCE_TO_REMOVE = 0.05

LOW_CONFIDENCE = Notice(
    "low-confidence",
    "The result may be no better than the photo, or may have a damaged region.",
    "Compare the two at full size; a mask or a lower strength limits the removal.",
    warning=True,
)
NO_BACKBONE = Notice(
    "no-backbone",
    "The pretrained backbone is not available, so the networks ran without it and may remove less.",
    "Run `reflectfree download` when online.",
)


@dataclass(frozen=True)
class ReflectionEstimate:
    """The reflection at the working size, and what the network believes about it.

    Attributes:
        reflection: (1, 3, H, W) linear RGB at the normalized exposure.
        presence: The probability that the image contains a reflection.
        confidence: The probability that removing `reflection` gives a better image with no
            damaged region.
        has_backbone: Whether the network had the backbone's features.
    """

    reflection: Tensor
    presence: float
    confidence: float
    has_backbone: bool

    @classmethod
    def from_prediction(
        cls, prediction: Prediction, image: Tensor, tokens: Tensor | None
    ) -> ReflectionEstimate:
        """`image` and `tokens` are the network's inputs."""
        return cls(
            image - sqrt_to_linear(prediction.transmission),
            float(prediction.presence_logit.sigmoid()),
            float(prediction.success_logit.sigmoid()),
            tokens is not None,
        )

    @property
    def diagnostics(self) -> Diagnostics:
        return {
            "presence": round(self.presence, 4),
            "network_confidence": round(self.confidence, 4),
        }

    def is_worth_removing(self, min_presence: float) -> bool:
        return self.presence >= min_presence and self.confidence >= MIN_CONFIDENCE_TO_REMOVE

    def get_notices(self, confidence: float | None) -> tuple[Notice, ...]:
        """`confidence` is that of the whole result, or None if nothing is removed."""
        notices = {
            LOW_CONFIDENCE: confidence is not None and confidence < MIN_CONFIDENCE,
            NO_BACKBONE: not self.has_backbone,
        }
        return tuple(notice for notice, applies in notices.items() if applies)
