"""The training loop: seeded, resumable, and the same for every network."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from reflectfree.core.options import Mode
from reflectfree.errors import InputError
from reflectfree.models.device import move_to_device
from reflectfree.models.model_store import ModelStore
from reflectfree.models.weights import SHIPPED_WEIGHTS_DIRECTORY, find_weights_path, load_weights
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.training.burst_tasks import make_burst_detail_task, make_burst_task
from reflectfree.training.calibration import ReliabilityBin, calibrate_confidence
from reflectfree.training.checkpoint import TrainingState, load_checkpoint, save_checkpoint
from reflectfree.training.config import TrainingConfig
from reflectfree.training.flash_tasks import make_flash_detail_task, make_flash_task
from reflectfree.training.losses import compute_batch_psnr
from reflectfree.training.optimizer import MuonAdamOptimizer
from reflectfree.training.replay_buffer import SEED_STRIDE
from reflectfree.training.single_tasks import make_single_detail_task, make_single_task
from reflectfree.training.task import StepFunction, TaskContext
from reflectfree.utils.atomic_write import create_directory

VALIDATION_BATCH_COUNT = 8
MIN_CLEAN_PSNR = 40

TASK_FACTORIES = {
    "flash": make_flash_task,
    "flash_detail": make_flash_detail_task,
    "single": make_single_task,
    "single_detail": make_single_detail_task,
    "burst": make_burst_task,
    "burst_detail": make_burst_detail_task,
}
PREREQUISITES = {
    "flash_detail": "flash",
    "single_detail": "single",
    "burst": "single",
    "burst_detail": "burst",
}


@dataclass(frozen=True)
class ValidationMetrics:
    """The mean gain on reflections and PSNR on clean images, in dB; None with no such sample."""

    step: int
    seconds: float
    loss: float
    gain: float | None
    clean_psnr: float | None


class Trainer:
    """Trains networks one after another. Each builds on those already in the output directory."""

    def __init__(self, config: TrainingConfig) -> None:
        self.config = config
        self.dataset = TrainingDataset.read_directories(config.dataset_paths)

    def add_prerequisites(self, names: Sequence[str]) -> list[str]:
        """Return `names`, after any network that they build on and that must be trained too.

        A run from scratch uses no shipped weights, so it trains those that it is not given.
        """
        config = self.config
        if config.from_scratch and (name := PREREQUISITES.get(names[0])):
            path = find_weights_path(name, config.output_directory, config.weights_directory)
            if path.parent == SHIPPED_WEIGHTS_DIRECTORY:
                return self.add_prerequisites([name, *names])
        return list(names)

    def train_network(self, name: str) -> Iterator[ValidationMetrics]:
        """Train to the end of the schedule, from the network's checkpoint if there is one.

        Each step seeds its own batch, so a resumed run sees what an uninterrupted one would have.
        """
        schedule = self.config.schedule
        torch.backends.cudnn.benchmark = True
        torch.manual_seed(schedule.seed)
        model_store = self._make_model_store()
        task = TASK_FACTORIES[name](TaskContext(self.config, model_store))
        network = move_to_device(task.network, model_store.device)
        optimizer = MuonAdamOptimizer(network)
        path = self.config.output_directory / f"{name}.checkpoint"
        step, seconds, from_scratch = self._restore_state(path, network, optimizer)
        create_directory(self.config.output_directory)
        run_training_step, run_validation_step = (
            task.make_step_function(self.dataset.select_split(is_validation=is_validation))
            for is_validation in (False, True)
        )
        start_time = time.monotonic() - seconds
        while (remaining_fraction := schedule.get_remaining_fraction(step, seconds)) > 0:
            step += 1
            torch.manual_seed(schedule.seed * SEED_STRIDE + VALIDATION_BATCH_COUNT + step)
            run_training_step(step).loss.backward()
            optimizer.step(schedule.get_learning_rate(step, remaining_fraction))
            seconds = time.monotonic() - start_time
            is_last_step = schedule.get_remaining_fraction(step, seconds) <= 0
            if step % schedule.save_interval == 0 or is_last_step:
                save_checkpoint(
                    path, network, optimizer, TrainingState(step, seconds, from_scratch)
                )
                yield ValidationMetrics(step, seconds, *_validate_network(run_validation_step))

    def calibrate_confidence(self, mode: Mode, capture_count: int) -> list[ReliabilityBin]:
        """Write the mode's whole-image network, calibrated, to the output directory."""
        first_seed = self.config.schedule.seed * SEED_STRIDE
        path = create_directory(self.config.output_directory) / f"{mode}.safetensors"
        seeds = range(first_seed, first_seed + capture_count)
        return calibrate_confidence(mode, self.dataset, self._make_model_store(), seeds, path)

    def _make_model_store(self) -> ModelStore:
        config = self.config
        has_weights = any(config.output_directory.glob("*.safetensors"))
        return ModelStore(
            config.device,
            config.output_directory if has_weights else None,
            config.weights_directory,
            backbone_directory=config.backbone_directory,
        )

    def _restore_state(
        self, path: Path, network: nn.Module, optimizer: MuonAdamOptimizer
    ) -> TrainingState:
        if not path.exists():
            if not self.config.from_scratch:
                load_weights(network, find_weights_path(path.stem, self.config.weights_directory))
            return TrainingState(0, 0.0, self.config.from_scratch)
        state = load_checkpoint(path, network, optimizer)
        if self.config.from_scratch and state.from_scratch is False:
            raise InputError(
                f"{path}: this run started from trained weights, not from scratch;"
                " choose another output directory"
            )
        return state


@torch.no_grad()
def _validate_network(run_step: StepFunction) -> tuple[float, float | None, float | None]:
    """Return the loss, gain and clean PSNR of `ValidationMetrics`."""
    outputs = []
    for seed in range(VALIDATION_BATCH_COUNT):
        torch.manual_seed(seed)
        outputs.append(run_step(0))
    before = torch.cat([compute_batch_psnr(x.image, x.target) for x in outputs])
    after = torch.cat([compute_batch_psnr(x.output, x.target) for x in outputs])
    is_clean = before > MIN_CLEAN_PSNR
    gain, clean_psnr = (
        float(values.mean()) if len(values) else None
        for values in ((after - before)[~is_clean], after[is_clean])
    )
    return float(torch.stack([x.loss for x in outputs]).mean()), gain, clean_psnr
