"""What the trainer needs to know about a network, and what all tasks are built from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from reflectfree.models.backbone import TOKEN_CHANNELS
from reflectfree.models.model_store import ModelStore
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.training.config import TrainingConfig
from reflectfree.training.replay_buffer import Batch, ReplayBuffer, SampleSource, SeededChunks

TOKEN_DROPOUT = 0.12  # so that the same weights work without the backbone


class StepOutput(NamedTuple):
    """A batch's loss, and its encoded (N, 3, H, W) input, output and target."""

    loss: Tensor
    image: Tensor
    output: Tensor
    target: Tensor


StepFunction = Callable[[int], StepOutput]


class TrainingTask(NamedTuple):
    """`make_step_function(dataset)` returns the function that evaluates a step's batch."""

    network: nn.Module
    make_step_function: Callable[[TrainingDataset], StepFunction]


@dataclass(frozen=True)
class TaskContext:
    """`model_store` holds the backbone and the frozen networks that a task builds on."""

    config: TrainingConfig
    model_store: ModelStore

    def get_batch_shape(self, default_count: int, default_size: int) -> tuple[int, int]:
        return self.config.batch_size or default_count, self.config.image_size or default_size

    def make_buffer(
        self, source: SampleSource, dataset: TrainingDataset, annotate: Callable[[Batch], Batch]
    ) -> ReplayBuffer:
        device = self.model_store.device
        dataset = dataset if source.requires_cpu else dataset.to(device)
        chunks = SeededChunks(source, dataset, self.config.schedule.seed)
        return ReplayBuffer(chunks, annotate, device, self.config.worker_count)

    def append_tokens(self, batch: Batch) -> list[Tensor]:
        """Append the backbone's tokens of `batch[0]`, zeroed for TOKEN_DROPOUT of the images."""
        tokens = self.model_store.compute_tokens(batch[0])
        if tokens is None:
            return [*batch, batch[0].new_zeros(len(batch[0]), TOKEN_CHANNELS, 1, 1)]
        return [*batch, tokens * (torch.rand_like(tokens[:, :1, :1, :1]) > TOKEN_DROPOUT)]
