"""Run jobs concurrently, which uses the cores better than one job can, within a memory budget.

Two jobs are in progress at a time. If their separations do not fit the budget together, one
separates with every thread while the other hashes its inputs or encodes its outputs.
"""

import ctypes
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Condition, Event

lazy import torch

from reflectfree.batch.jobs import Job
from reflectfree.core.options import MAX_FRAME_COUNT, MAX_PREVIEW_PIXELS
from reflectfree.core.progress import ProgressCallback

MAX_WORKER_COUNT = 2
MAX_CONCURRENT_PIXELS = 64_000_000  # above this, even encoding does not overlap another job
SEPARATION_BUDGET_BYTES = 2_400_000_000
# The peak memory of a separation: a fixed part, one for each pixel, and one for each frame's pixel.
FIXED_SEPARATION_BYTES = 250_000_000
BYTES_PER_PIXEL = {"flash": 60, "burst": 100, "single": 60}
BYTES_PER_FRAME_PIXEL = 6
FIXED_COST_FRAME_COUNT = 2  # the time of a job besides its frames, in frames


@dataclass(frozen=True)
class JobContext:
    """What a running job receives. It separates inside `with reserve_memory():`."""

    progress: ProgressCallback
    cancel_event: Event
    reserve_memory: Callable[[], AbstractContextManager[None]]


def run_concurrently[Output](
    jobs: Sequence[Job],
    process_job: Callable[[Job, JobContext], Output],
    progress: ProgressCallback,
) -> Iterator[Output]:
    """Yield the output of each job in order. Closing the iterator sets the jobs' cancel event."""
    thread_count = torch.get_num_threads()
    is_large = any(_count_pixels(job) > MAX_CONCURRENT_PIXELS for job in jobs)
    worker_count = 1 if is_large else MAX_WORKER_COUNT
    aggregator, cancel_event = ProgressAggregator(jobs, progress), Event()
    budget = MemoryBudget(SEPARATION_BUDGET_BYTES)

    def run_job(index: int) -> Output:
        byte_count = estimate_separation_bytes(jobs[index])
        is_exclusive = byte_count * worker_count > SEPARATION_BUDGET_BYTES
        is_alone = is_exclusive or index >= len(jobs) - len(jobs) % worker_count
        torch.set_num_threads(thread_count if is_alone else -(-thread_count // worker_count))

        @contextmanager
        def reserve_memory() -> Iterator[None]:
            with budget.reserve(byte_count):
                yield
                if is_exclusive:
                    _release_free_memory()

        context = JobContext(partial(aggregator.update_job, index), cancel_event, reserve_memory)
        output = process_job(jobs[index], context)
        if is_exclusive:
            _release_free_memory()
        return output

    executor = ThreadPoolExecutor(worker_count)
    try:
        yield from executor.map(run_job, range(len(jobs)))
    finally:
        cancel_event.set()
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)


def estimate_separation_bytes(job: Job) -> int:
    """Return the approximate peak memory of decoding and separating `job`."""
    group = job.group
    is_video = group.mode == "burst" and not group.is_still_burst
    frame_count = job.options.video_frame_count if is_video else len(group.inputs)
    frame_bytes = BYTES_PER_FRAME_PIXEL * min(frame_count, MAX_FRAME_COUNT)
    pixel_bytes = BYTES_PER_PIXEL[group.mode or "single"] + frame_bytes
    return FIXED_SEPARATION_BYTES + _count_pixels(job) * pixel_bytes


class MemoryBudget:
    """A semaphore that counts bytes. A reservation above `capacity_bytes` is granted alone."""

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._reserved_bytes = 0
        self._condition = Condition()

    @contextmanager
    def reserve(self, byte_count: int) -> Iterator[None]:
        byte_count = min(byte_count, self._capacity_bytes)
        with self._condition:
            self._condition.wait_for(
                lambda: self._reserved_bytes + byte_count <= self._capacity_bytes
            )
            self._reserved_bytes += byte_count
        try:
            yield
        finally:
            with self._condition:
                self._reserved_bytes -= byte_count
                self._condition.notify_all()


class ProgressAggregator:
    """Combines the progress of several jobs, weighted by their frame counts."""

    def __init__(self, jobs: Sequence[Job], progress: ProgressCallback) -> None:
        self._jobs = jobs
        self._progress = progress
        self._costs = [len(job.group.inputs) + FIXED_COST_FRAME_COUNT for job in jobs]
        self._total_cost = sum(self._costs)
        self._completed_costs = [0.0] * len(jobs)

    def update_job(self, index: int, stage: str, completed_fraction: float) -> None:
        self._completed_costs[index] = completed_fraction * self._costs[index]
        name = self._jobs[index].expected_reference.name
        label = f"{index + 1}/{len(self._jobs)} {name}: {stage}"
        self._progress(label, sum(self._completed_costs) / self._total_cost)


def _release_free_memory() -> None:
    """Trim the heap: glibc keeps what a thread frees in an arena that no other thread reuses."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _count_pixels(job: Job) -> int:
    header = job.expected_reference.header
    pixel_count = header.width * header.height if header else 0
    return min(pixel_count, MAX_PREVIEW_PIXELS) if job.options.preview else pixel_count
