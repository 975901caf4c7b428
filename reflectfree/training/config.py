"""The settings of a training run."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a dataclass would resolve a lazy import, and load torch for `--help`
    from reflectfree.simulation.dataset import DatasetPaths

WARMUP_STEPS = 60
DECAY_FRACTION = 0.6  # the last part of a run, over which the learning rate falls to zero
DEFAULT_LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class Schedule:
    """A run ends after `step_count` steps or `minutes`, whichever comes first."""

    step_count: int
    learning_rate: float = DEFAULT_LEARNING_RATE
    seed: int = 0
    minutes: float = math.inf
    save_interval: int = 500

    def get_remaining_fraction(self, step: int, seconds: float) -> float:
        return 1 - max(step / self.step_count, seconds / (60 * self.minutes))

    def get_learning_rate(self, step: int, remaining_fraction: float) -> float:
        return self.learning_rate * min(1, step / WARMUP_STEPS, remaining_fraction / DECAY_FRACTION)


@dataclass(frozen=True)
class TrainingConfig:
    """A `batch_size` or `image_size` of None selects each network's default, which suits a CPU."""

    dataset_paths: DatasetPaths
    output_directory: Path
    schedule: Schedule
    device: str = "auto"
    weights_directory: Path | None = None
    backbone_directory: Path | None = None
    from_scratch: bool = False
    batch_size: int | None = None
    image_size: int | None = None
    worker_count: int = 0
    vgg_path: Path | None = None
