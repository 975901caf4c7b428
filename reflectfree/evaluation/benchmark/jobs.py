"""The jobs that can be timed, and the named suites that together make up docs/speed.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from reflectfree.core.options import MAX_FRAME_COUNT, Mode

InputFormat = Literal["dng", "jpg", "heic", "mp4"]
JobKind = Literal["removal", "batch", "dry-run", "report", "help", "info"]
DEFAULT_FRAME_COUNT = 5
DEFAULT_MEGAPIXELS = 12.0


@dataclass(frozen=True)
class BenchmarkJob:
    """One measurement.

    Attributes:
        kind: "removal" times `flash`, `burst` or `single`, and "report" a `batch` whose sets are
            all done already. The others time the command or option of that name.
        megapixels: The size of the simulated inputs. None for `input_path`.
        frame_count: The number of frames of a burst.
        output_depth: The value of --depth, if any.
        count: The number of sets, or of files for "dry-run".
        input_path: A real file to use in place of simulated inputs.
        times_engine: Also time the engine alone, on decoded photos.
    """

    mode: Mode | None = None
    megapixels: float | None = DEFAULT_MEGAPIXELS
    kind: JobKind = "removal"
    frame_count: int = DEFAULT_FRAME_COUNT
    input_format: str = "dng"
    output_format: str = "png"
    output_depth: int | None = None
    preview: bool = False
    count: int = 1
    input_path: Path | None = None
    times_engine: bool = False

    @property
    def label(self) -> str:
        preview_flag = " --preview" if self.preview else ""
        size = f"{self.megapixels:g} MP" if self.megapixels else ""
        frames = f"{self.frame_count} x " if self.mode == "burst" else ""
        inputs = self.input_path.name if self.input_path else f"{frames}{size} {self.input_format}"
        depth = f"{self.output_depth}-bit " if self.output_depth else ""
        return {
            "removal": f"{self.mode}{preview_flag}, {inputs} to {depth}{self.output_format}",
            "batch": f"batch{preview_flag}, {self.count} {self.mode} sets of {inputs}",
            "dry-run": f"batch --dry-run, {self.count} files of {inputs}",
            "report": f"batch, report of {self.count} finished sets",
            "help": "--help",
            "info": f"info, {inputs}",
        }[self.kind]


_FLASH, _BURST, _SINGLE = BenchmarkJob("flash"), BenchmarkJob("burst"), BenchmarkJob("single")
SUITES: dict[str, list[BenchmarkJob]] = {
    "modes": [
        replace(job, megapixels=megapixels, times_engine=True)
        for job in (_FLASH, _BURST, _SINGLE)
        for megapixels in (1, DEFAULT_MEGAPIXELS)
    ],
    "inputs": [
        *(replace(job, input_format=name) for name in ("jpg", "heic") for job in (_FLASH, _BURST)),
        replace(_BURST, input_format="mp4", megapixels=2, frame_count=90),
    ],
    "outputs": [
        _SINGLE,
        replace(_SINGLE, output_depth=16),
        *(replace(_SINGLE, output_format=name) for name in ("jpg", "tif", "dng", "heic", "avif")),
    ],
    "preview": [replace(job, preview=True) for job in (_FLASH, _BURST, _SINGLE)],
    "large": [
        replace(_BURST, frame_count=MAX_FRAME_COUNT),
        *(replace(job, megapixels=size) for size in (48, 100) for job in (_FLASH, _BURST)),
    ],
    "batch": [
        replace(job, kind="batch", count=count, preview=preview)
        for job, count in ((_FLASH, 6), (_BURST, 4))
        for preview in (False, True)
    ],
    "card": [
        BenchmarkJob(kind="dry-run", megapixels=0.5, input_format="jpg", count=3000),
        BenchmarkJob("single", kind="report", megapixels=0.02, input_format="jpg", count=300),
    ],
    "startup": [BenchmarkJob(kind="help", megapixels=None), BenchmarkJob(kind="info")],
}


def select_suite_jobs(
    suite_names: Sequence[str], modes: Sequence[Mode], megapixels: Sequence[float]
) -> list[BenchmarkJob]:
    """Return the distinct jobs of the suites. Non-empty `modes` filter; `megapixels` replace."""
    jobs = [
        replace(job, megapixels=size if job.megapixels else None)
        for name in (SUITES if "all" in suite_names else suite_names)
        for job in SUITES[name]
        if not modes or job.mode in modes
        for size in megapixels or [job.megapixels or 0]
    ]
    jobs_by_label: dict[str, BenchmarkJob] = {}
    for job in jobs:
        jobs_by_label.setdefault(job.label, job)
    return list(jobs_by_label.values())
