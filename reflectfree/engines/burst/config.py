"""Tuning values of the burst engine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BurstConfig:
    """Decision thresholds of `separate_burst`.

    Attributes:
        min_camera_motion: Mean homography flow, in motion-level pixels, below which the camera
            counts as static.
        min_presence: Probability of a reflection below which the photo is left unchanged.
        min_assignment_log_odds: Log odds below which `layers-alike` is reported.
    """

    min_camera_motion: float = 0.5
    min_presence: float = 0.5
    min_assignment_log_odds: float = 1.5


DEFAULT_BURST_CONFIG = BurstConfig()
