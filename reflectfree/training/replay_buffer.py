"""Reuse of samples that cost more to simulate than to learn from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from reflectfree.simulation.dataset import TrainingDataset

INITIAL_SAMPLE_COUNT = 48
SEED_STRIDE = 1_000_003
Batch = Sequence[Tensor]
"""Tensors (N, ..., H, W) that stay consistent when they are flipped or transposed together."""


@dataclass(frozen=True)
class SampleSource:
    """How samples are made, and how often each is used.

    Attributes:
        make_chunk: Returns `chunk_size` samples, from torch's global seed.
        reuse_count: The expected number of batches in which a sample appears.
        window_size: The number of latest samples from which a batch is drawn.
        requires_cpu: `make_chunk` runs on the CPU, in worker processes if there are any.
    """

    make_chunk: Callable[[TrainingDataset], Batch]
    chunk_size: int
    reuse_count: int
    window_size: int
    requires_cpu: bool = False


@dataclass
class SeededChunks(Dataset[list[np.ndarray]]):
    """Each chunk's index seeds it, so a resumed run makes the same samples again."""

    source: SampleSource
    dataset: TrainingDataset
    seed: int

    def get_seed(self, index: int) -> int:
        return self.seed * SEED_STRIDE + 2**31 + index

    @torch.no_grad()
    def make_chunk(self, index: int) -> Batch:
        with _fork_random_state(self.dataset.device, self.get_seed(index)):
            return self.source.make_chunk(self.dataset)

    def __getitem__(self, index: int) -> list[np.ndarray]:
        """Arrays pass between processes without the shared memory that containers limit."""
        return [x.half().numpy() for x in self.make_chunk(index)]


class ReplayBuffer:
    """Draws batches from the latest samples of one source, which it keeps in float16 on `device`.

    `annotate` runs once for each chunk, on `device`, and returns it with the outputs of frozen
    networks appended.
    """

    def __init__(
        self,
        chunks: SeededChunks,
        annotate: Callable[[Batch], Batch],
        device: torch.device,
        worker_count: int,
    ) -> None:
        self._chunks, self._annotate = chunks, annotate
        self._device, self._worker_count = device, worker_count
        self._source = chunks.source
        self._chunk_capacity = -(-self._source.window_size // self._source.chunk_size) + 1
        self._stream: Iterator[Batch] | None = None
        self._next_chunk_index = 0
        self._storage: list[Tensor] = []

    def sample_batch(self, step: int, count: int) -> list[Tensor]:
        """Return `count` float32 samples. They depend only on `step` and the random state."""
        chunk_size = self._source.chunk_size
        stop = INITIAL_SAMPLE_COUNT + step * count // self._source.reuse_count
        start = max(0, stop - self._source.window_size)
        if self._stream is None:
            self._next_chunk_index = start // chunk_size
            self._stream = self._iter_chunks(self._next_chunk_index)
        while self._next_chunk_index * chunk_size < stop:
            self._store_chunk(next(self._stream))
        indices = torch.randint(start, stop, (count,)) % (self._chunk_capacity * chunk_size)
        indices = indices.to(self._device)
        return augment_batch([x[indices] for x in self._storage])

    def _iter_chunks(self, first_index: int) -> Iterator[Batch]:
        indices = range(first_index, 2**31)
        if not self._source.requires_cpu:
            return map(self._chunks.make_chunk, indices)
        loader = DataLoader(
            self._chunks,
            batch_size=None,
            sampler=indices,
            num_workers=self._worker_count,
            prefetch_factor=6 if self._worker_count else None,
            collate_fn=list,
            generator=torch.Generator(),  # leaves the step's random state alone
        )
        return ([torch.from_numpy(x).to(self._device).float() for x in xs] for xs in loader)

    @torch.no_grad()
    def _store_chunk(self, chunk: Batch) -> None:
        seed = self._chunks.get_seed(self._next_chunk_index) + 2**30
        with _fork_random_state(self._device, seed):
            chunk = self._annotate(chunk)
        chunk_size = self._source.chunk_size
        if not self._storage:
            capacity = self._chunk_capacity * chunk_size
            self._storage = [x.new_empty(capacity, *x.shape[1:], dtype=torch.half) for x in chunk]
        position = self._next_chunk_index % self._chunk_capacity * chunk_size
        for storage, values in zip(self._storage, chunk, strict=True):
            storage[position : position + chunk_size] = values
        self._next_chunk_index += 1


def augment_batch(batch: Batch) -> list[Tensor]:
    """Apply one random flip or transposition to all tensors, and convert them to float32."""
    is_transposed, *is_flipped = (torch.rand(3) < 0.5).tolist()
    axes = [axis for axis, flip in zip((-1, -2), is_flipped, strict=True) if flip]
    flipped = [x.flip(axes) for x in batch]
    return [(x.mT if is_transposed else x).contiguous().float() for x in flipped]


@contextmanager
def _fork_random_state(device: torch.device, seed: int) -> Iterator[None]:
    if device.type == "cpu":  # a worker process must not initialize a GPU
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            yield
    else:
        with torch.random.fork_rng([device.index or 0], device_type=device.type):
            torch.manual_seed(seed)
            yield
