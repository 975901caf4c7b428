"""Measurement of one benchmark job: whole processes, the warm API and the engine alone."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from reflectfree.core.options import RemovalOptions
from reflectfree.core.progress import ignore_progress
from reflectfree.errors import ReflectfreeError
from reflectfree.evaluation.benchmark.inputs import (
    write_capture,
    write_jpeg_card,
    write_repeated_sets,
)
from reflectfree.evaluation.benchmark.jobs import BenchmarkJob
from reflectfree.pipeline.inputs import open_capture
from reflectfree.pipeline.record import SCHEMA_VERSION
from reflectfree.pipeline.runner import remove_reflection, separate_capture

BASELINE_SCRIPT = Path(__file__).with_name("baseline.py")
# A child inherits its parent's peak memory, so this small script starts and measures it.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
exit_code = subprocess.call(sys.argv[1:])
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(exit_code)
"""
MAXRSS_UNITS_PER_GIGABYTE = 2**30 if sys.platform == "darwin" else 2**20

Argument = str | Path


@dataclass(frozen=True)
class ProcessMeasurement:
    seconds: float
    peak_gigabytes: float
    output_lines: list[str]


@dataclass(frozen=True)
class BenchmarkRecord:
    """The median times of `job` in seconds, or None for those that do not apply.

    Attributes:
        command_seconds: The whole process.
        peak_gigabytes: The largest resident memory of that process.
        develop_seconds: baseline.py on the files of one set.
        api_seconds: Reading, separating and saving in a process that has loaded the networks.
        engine_seconds: Separating decoded photos in such a process.
        notice_codes: Of the command's warnings and notices, which can mean that it did less work.
    """

    job: BenchmarkJob
    command_seconds: float
    peak_gigabytes: float
    develop_seconds: float | None = None
    api_seconds: float | None = None
    engine_seconds: float | None = None
    notice_codes: tuple[str, ...] = ()

    @property
    def develop_ratio(self) -> float | None:
        """The command's time for each set, as a multiple of `develop_seconds`."""
        return self.develop_seconds and self.command_seconds / self.job.count / self.develop_seconds

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "job": self.job.label,
            "kind": self.job.kind,
            "mode": self.job.mode,
            "megapixels": self.job.megapixels,
            "frames": self.job.frame_count,
            "format": self.job.input_format,
            "output_format": self.job.output_format,
            "preview": self.job.preview,
            "count": self.job.count,
            "command_seconds": self.command_seconds,
            "develop_seconds": self.develop_seconds,
            "develop_ratio": self.develop_ratio,
            "api_seconds": self.api_seconds,
            "engine_seconds": self.engine_seconds,
            "gigabytes": self.peak_gigabytes,
            "notices": list(self.notice_codes),
        }


def run_benchmark(
    job: BenchmarkJob, options: RemovalOptions, repeat_count: int, input_directory: Path
) -> BenchmarkRecord:
    """Time `job`. Simulated inputs are stored in `input_directory`, for reuse by later jobs."""
    if os.name != "posix":
        raise ReflectfreeError("the benchmark measures memory with getrusage; use Linux or macOS")
    options = replace(options, preview=job.preview)
    has_baseline = job.kind in ("removal", "batch")
    input_paths = write_capture(job, input_directory) if has_baseline or job.kind == "info" else []
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        arguments = ["-m", "reflectfree", *_prepare_command(job, options, input_paths, directory)]
        if job.kind == "report":
            _measure_process(arguments)
        commands, baselines = [], []
        for _ in range(repeat_count):  # alternating, so that a change in load affects both
            if job.kind == "batch":
                shutil.rmtree(directory / "output", ignore_errors=True)
            commands.append(_measure_process(arguments))
            if has_baseline:
                with suppress(ReflectfreeError):  # plain libraries cannot read every real file
                    baselines.append(_measure_baseline(input_paths, directory / "baseline.png"))
        record = BenchmarkRecord(
            job,
            command_seconds=median(command.seconds for command in commands),
            peak_gigabytes=max(command.peak_gigabytes for command in commands),
            develop_seconds=median(baselines) if baselines else None,
            notice_codes=_collect_notice_codes(job, commands[-1]) if has_baseline else (),
        )
        if job.kind == "removal":
            record = _add_in_process_times(record, options, input_paths, directory, repeat_count)
    return record


def _prepare_command(
    job: BenchmarkJob, options: RemovalOptions, input_paths: Sequence[Path], directory: Path
) -> list[Argument]:
    """Write the card that `job` needs, if any, and return the arguments of its command."""
    card_directory, output_directory = directory / "card", directory / "output"
    flags: list[Argument] = ["--json", "--device", options.device]
    flags += ["--weights", options.weights] if options.weights else []
    flags += ["--backbone", options.backbone] if options.backbone else []
    flags += ["--preview"] if job.preview else []
    flags += ["--depth", str(job.output_depth)] if job.output_depth else []
    match job.kind:
        case "removal":
            output_path = directory / f"result.{job.output_format}"
            return [str(job.mode), *input_paths, "-o", output_path, *flags]
        case "batch":
            write_repeated_sets(input_paths, job.count, card_directory)
            return ["batch", card_directory, "-o", output_directory, *flags]
        case "dry-run":
            write_jpeg_card(job, card_directory)
            return ["batch", card_directory, "--dry-run"]
        case "report":
            write_jpeg_card(job, card_directory)
            return ["batch", card_directory, "-o", output_directory, "--mode", "single", *flags]
        case "help":
            return ["--help"]
        case "info":
            return ["info", *input_paths]


def _collect_notice_codes(job: BenchmarkJob, command: ProcessMeasurement) -> tuple[str, ...]:
    records = [json.loads(line) for line in command.output_lines]
    modes = [record["mode"] for record in records]
    if modes != [job.mode] * job.count:
        raise ReflectfreeError(f"{job.label}: expected {job.count} {job.mode} sets, got {modes}")
    notices = [notice for record in records for notice in record["warnings"] + record["notices"]]
    return tuple(sorted({notice["code"] for notice in notices}))


def _add_in_process_times(
    record: BenchmarkRecord,
    options: RemovalOptions,
    input_paths: Sequence[Path],
    directory: Path,
    repeat_count: int,
) -> BenchmarkRecord:
    job, mode = record.job, record.job.mode
    assert mode

    def call_api() -> None:
        result = remove_reflection(open_capture(mode, input_paths, options), options)
        result.save(directory / f"api.{job.output_format}", depth=job.output_depth)

    # A small job loads the networks, so that the timed calls are warm.
    warm_up_paths = write_capture(BenchmarkJob(mode, megapixels=0.1), directory)
    remove_reflection(open_capture(mode, warm_up_paths, options), options)
    record = replace(record, api_seconds=_measure_median_seconds(call_api, repeat_count))
    if job.times_engine:
        capture = open_capture(mode, input_paths, options)
        decoded_frames: Any = list(capture.frames)  # a list does not decode again
        decoded_capture = replace(capture, frames=decoded_frames)
        engine_seconds = _measure_median_seconds(
            lambda: separate_capture(decoded_capture, options, ignore_progress), repeat_count
        )
        record = replace(record, engine_seconds=engine_seconds)
    return record


def _measure_median_seconds(function: Callable[[], object], repeat_count: int) -> float:
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return median(durations)


def _measure_baseline(input_paths: Sequence[Path], output_path: Path) -> float:
    return _measure_process(["-P", BASELINE_SCRIPT, output_path, *input_paths]).seconds


def _measure_process(python_arguments: Sequence[Argument]) -> ProcessMeasurement:
    command = [sys.executable, "-S", "-c", MEASUREMENT_SCRIPT, sys.executable, *python_arguments]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if process.returncode:
        raise ReflectfreeError(f"a timed command failed: {' '.join(process.stderr.split())[-200:]}")
    *output_lines, measurement_line = process.stdout.splitlines()
    seconds, maxrss = map(float, measurement_line.split())
    return ProcessMeasurement(seconds, maxrss / MAXRSS_UNITS_PER_GIGABYTE, output_lines)
