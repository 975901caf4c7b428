"""`benchmark`: how long removal takes on this machine."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import click

from reflectfree.cli.options import (
    PATH,
    add_backbone_option,
    add_hardware_options,
    add_json_option,
    add_quiet_option,
)
from reflectfree.cli.terminal import print_message, print_table, show_progress_bar
from reflectfree.core.options import MAX_FRAME_COUNT, Device, Mode, RemovalOptions
from reflectfree.errors import ReflectfreeError, format_for_cli
from reflectfree.evaluation.benchmark.jobs import (
    DEFAULT_FRAME_COUNT,
    DEFAULT_MEGAPIXELS,
    SUITES,
    BenchmarkJob,
    InputFormat,
    select_suite_jobs,
)
lazy from reflectfree.evaluation.benchmark.runner import BenchmarkRecord, run_benchmark
lazy from reflectfree.io.read import read_header

HEADINGS = ["Job", "Command s", "Develop s", "x develop", "API s", "Engine s", "Peak GB", "Notices"]


@click.command(short_help="Time the removal on this machine.")
@click.argument("modes", nargs=-1, type=click.Choice(get_args(Mode)))
@click.option(
    "--suite",
    "suite_names",
    type=click.Choice(["all", *SUITES]),
    multiple=True,
    help="Time a predefined list of jobs; may be repeated. MODES then filter the list, and "
    "--megapixels replaces its sizes.",
)
@click.option(
    "--file",
    "file_paths",
    type=PATH,
    multiple=True,
    help="Also time `single` on this photo, or `burst` on this video; may be repeated.",
)
@click.option(
    "--megapixels",
    type=click.FloatRange(0.01, 250),
    multiple=True,
    help="A picture size; may be repeated. Default: 1 and 12.",
)
@click.option(
    "--frames",
    "frame_count",
    type=click.IntRange(2, MAX_FRAME_COUNT),
    default=DEFAULT_FRAME_COUNT,
    show_default=True,
    help="The length of a burst, without --suite.",
)
@click.option(
    "--format",
    "input_format",
    type=click.Choice(get_args(InputFormat)),
    default="dng",
    show_default=True,
    help="The inputs' file type, without --suite.",
)
@click.option("--repeats", "repeat_count", type=click.IntRange(1), default=3, show_default=True)
@add_hardware_options
@add_backbone_option
@add_json_option
@add_quiet_option
def benchmark(
    modes: tuple[Mode, ...],
    suite_names: tuple[str, ...],
    file_paths: tuple[Path, ...],
    megapixels: tuple[float, ...],
    frame_count: int,
    input_format: str,
    repeat_count: int,
    device: Device,
    weights: Path | None,
    backbone: Path | None,
    as_json: bool,
    quiet: bool,
) -> int:
    """Simulate captures, and time each of MODES on them. Default: flash and burst.

    Prints median seconds for the whole command; for a script that only develops the files of one
    set and saves a PNG, and the ratio of the two for each set; for the API and for the engine
    alone, once the networks are loaded; and the command's peak memory.
    """
    if input_format == "mp4" and modes != ("burst",):
        raise click.UsageError("--format mp4 needs the mode burst, and no other.")
    jobs = select_suite_jobs(suite_names, modes, megapixels)
    if not suite_names and (modes or not file_paths):
        jobs = [
            BenchmarkJob(
                mode, size, frame_count=frame_count, input_format=input_format, times_engine=True
            )
            for mode in modes or ("flash", "burst")
            for size in megapixels or (1, DEFAULT_MEGAPIXELS)
        ]
    jobs += map(_create_file_job, file_paths)
    options = RemovalOptions(device=device, weights=weights, backbone=backbone)
    records = []
    with show_progress_bar(quiet=quiet) as progress, TemporaryDirectory() as input_directory:
        for index, job in enumerate(jobs):
            progress(job.label, index / len(jobs))
            try:
                records.append(run_benchmark(job, options, repeat_count, Path(input_directory)))
            except ReflectfreeError as error:
                print_message(f"{job.label}: {format_for_cli(str(error))}", label="Error")
                continue
            if as_json:
                click.echo(json.dumps(records[-1].to_dict()))
    if not as_json:
        print_table(HEADINGS, map(_format_row, records))
    return int(len(records) < len(jobs))


def _create_file_job(path: Path) -> BenchmarkJob:
    return BenchmarkJob(
        "burst" if read_header(path).kind == "video" else "single",
        megapixels=None,
        input_format=path.suffix.lower().removeprefix("."),
        input_path=path.absolute(),
    )


def _format_row(record: BenchmarkRecord) -> list[str]:
    values = (
        record.command_seconds,
        record.develop_seconds,
        record.develop_ratio,
        record.api_seconds,
        record.engine_seconds,
        record.peak_gigabytes,
    )
    cells = ("" if value is None else f"{value:.2f}" for value in values)
    return [record.job.label, *cells, " ".join(record.notice_codes)]
