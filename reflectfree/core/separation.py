"""The value that every engine returns."""

from dataclasses import dataclass, field

import numpy as np

from reflectfree.core.image import Photo
from reflectfree.core.notices import Notice
from reflectfree.core.options import Mode

Diagnostics = dict[str, float | int | str | bool]

STEP_NAMES: dict[Mode, tuple[str, ...]] = {
    "flash": ("flash_only", "confidence"),
    "burst": ("aggregate", "two_layer", "confidence"),
    "single": (),
}
"""The keys of `Separation.steps`, so that their paths can be validated before an engine runs."""


@dataclass(frozen=True, eq=False)
class Separation:
    """A reference photo and its reflection. The transmission is their difference.

    Attributes:
        reference: The frame whose viewpoint the result has.
        reflection: (H, W, 3) float16 in the units and orientation of `reference.to_linear_rgb()`,
            or None if nothing is removed.
        reference_index: The index of `reference` among the engine's inputs.
        confidence: The estimated probability that the result is better than the input and has no
            damaged region.
        steps: Reduced (h, w) or (h, w, 3) float32 images of intermediate stages, display-encoded
            in [0, 1], in the orientation of `reflection`.
    """

    reference: Photo
    reflection: np.ndarray | None
    reference_index: int = 0
    confidence: float = 0.0
    notices: tuple[Notice, ...] = ()
    diagnostics: Diagnostics = field(default_factory=dict)
    steps: dict[str, np.ndarray] = field(default_factory=dict)

    def transmission(self, rows: slice = slice(None)) -> np.ndarray:
        """Return `rows` of the transmission as (rows, W, 3) float32 linear RGB."""
        linear_rgb = self.reference.to_linear_rgb(rows)
        return linear_rgb if self.reflection is None else linear_rgb - self.reflection[rows]
