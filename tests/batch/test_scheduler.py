from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier, Event
from types import SimpleNamespace

import pytest

from reflectfree.batch.discovery import InputFile
from reflectfree.batch.groups import Group
from reflectfree.batch.jobs import Job
from reflectfree.batch.scheduler import (
    SEPARATION_BUDGET_BYTES,
    MemoryBudget,
    estimate_separation_bytes,
    run_concurrently,
)
from reflectfree.core.options import RemovalOptions
from reflectfree.core.progress import ignore_progress

TIMEOUT_SECONDS = 60


def make_12mp_job(mode, frame_count, *, preview=False):
    header = SimpleNamespace(width=4000, height=3000)
    files = tuple(InputFile(Path(f"{n}.dng"), Path(f"{n}.dng"), header) for n in range(frame_count))
    return Job(Group(files, files, mode), RemovalOptions(preview=preview))


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (make_12mp_job("flash", 2), True),
        (make_12mp_job("burst", 5, preview=True), True),
        (make_12mp_job("burst", 5), False),
    ],
)
def test_estimate_separation_bytes_decides_whether_two_jobs_fit(job, expected):
    assert (2 * estimate_separation_bytes(job) <= SEPARATION_BUDGET_BYTES) == expected


def test_memory_budget_blocks_reservation_until_it_fits():
    budget, is_granted = MemoryBudget(10), Event()

    def reserve_above_capacity():
        with budget.reserve(99):
            is_granted.set()

    with ThreadPoolExecutor(1) as executor:
        with budget.reserve(4), budget.reserve(6):
            executor.submit(reserve_above_capacity)
            assert not is_granted.wait(0.1)
        assert is_granted.wait(TIMEOUT_SECONDS)


def test_run_concurrently_overlaps_writing_with_next_large_separation():
    barrier, separating_jobs = Barrier(2, timeout=TIMEOUT_SECONDS), []

    def process_job(job, context):
        with context.reserve_memory():
            separating_jobs.append(job)
            is_second = len(separating_jobs) == 2
            if is_second:
                barrier.wait()
        if not is_second:
            barrier.wait()
        return job

    jobs = [make_12mp_job("burst", 5) for _ in range(2)]
    assert list(run_concurrently(jobs, process_job, ignore_progress)) == jobs
