"""Tuning values of the flash engine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FlashConfig:
    """Sizes and decision thresholds of `separate_flash`.

    Attributes:
        working_pixels: Maximum pixel count of the level that `FlashNet` runs on.
        matching_fraction_ramp: `PairAlignment.matching_fraction` at which the removal gain is 0,
            and at which it is 1.
        min_alignment_confidence: Removal gain below which `poor-match` is reported.
        min_flash_confidence: Mean flash confidence below which `weak-flash` is reported.
        min_presence: Probability of a reflection below which the photo is left unchanged.
    """

    working_pixels: int = 350_000
    matching_fraction_ramp: tuple[float, float] = (0.5, 0.85)
    min_alignment_confidence: float = 0.8
    min_flash_confidence: float = 0.3
    min_presence: float = 0.5


DEFAULT_FLASH_CONFIG = FlashConfig()
