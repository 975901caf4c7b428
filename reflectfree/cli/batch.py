"""The `batch` command."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal, get_args

import click

from reflectfree.cli.options import PATH, CommandOptions, add_command_options
from reflectfree.cli.terminal import print_message, print_record, print_table, show_progress_bar
from reflectfree.core.options import OUTPUT_EXTENSIONS, Mode
from reflectfree.errors import InputError
from reflectfree.pipeline.record import Record
lazy from reflectfree.batch.discovery import scan_input_directory
lazy from reflectfree.batch.grouping import find_groups, validate_group_size
lazy from reflectfree.batch.jobs import Job, make_jobs, select_shard
lazy from reflectfree.batch.manifest import Manifest
lazy from reflectfree.batch.output_layout import BatchOutputOptions, OutputLayout
lazy from reflectfree.batch.overrides import read_overrides
lazy from reflectfree.batch.report.page import check_report_path
lazy from reflectfree.batch.reporting import update_report
lazy from reflectfree.batch.result_store import ResultStore
lazy from reflectfree.batch.runner import BatchRunner
lazy from reflectfree.io.read import read_header
lazy from reflectfree.utils.atomic_write import create_directory

MAX_LISTED_NAME_COUNT = 3
STATUS_LABELS = {
    "planned": "to process",
    "done": "cleaned",
    "unchanged": "unchanged",
    "skipped": "already done",
    "kept": "kept as edited",
    "overridden": "skipped by overrides.toml",
    "failed": "failed",
    "lone": "left alone",
    "ignored": "not used",
}


def _parse_shard(context: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter("give K/N with K from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


@click.command(short_help="Find and clean every flash set, burst and video in a directory.")
@click.argument("input_directory", metavar="DIRECTORY", type=PATH)
@click.option(
    "-o", "--output", "output_directory", type=PATH, metavar="DIR", help="The output directory."
)
@click.option("-n", "--dry-run", is_flag=True, help="Only list the sets that were found.")
@click.option("--singles", is_flag=True, help="Also clean the photos that belong to no set.")
@click.option(
    "--mode",
    type=click.Choice(["auto", *get_args(Mode)]),
    default="auto",
    help="The mode of every set. Default: detect it for each set.",
)
@click.option(
    "--group-size",
    type=click.IntRange(1),
    metavar="N",
    help="Take every N photos, in order of name, as a set.",
)
@click.option(
    "--shard",
    default="1/1",
    callback=_parse_shard,
    metavar="K/N",
    help="Process only the Kth of N equal parts of the sets.",
)
@click.option(
    "--format",
    "extension",
    type=click.Choice(OUTPUT_EXTENSIONS, case_sensitive=False),
    default="png",
    help="The file format of the results. Default: png.",
)
@click.option("--compare", is_flag=True, help="Also write before/after images.")
@click.option("--save-reflection", is_flag=True, help="Also write the removed layers.")
@click.option("--save-steps", is_flag=True, help="Also write images of the stages.")
@add_command_options
def batch(
    input_directory: Path,
    output_directory: Path | None,
    dry_run: bool,
    singles: bool,
    mode: Mode | Literal["auto"],
    group_size: int | None,
    shard: tuple[int, int],
    extension: str,
    compare: bool,
    save_reflection: bool,
    save_steps: bool,
    options: CommandOptions,
) -> int:
    """Clean the flash sets, bursts, videos and Motion Photos in DIRECTORY and its subdirectories.

    Every other file is listed, with the reason. Open report.html in the output directory to review
    the results and to export corrections as overrides.toml. A rerun processes only what is new or
    changed, and keeps results that you have edited.
    """
    if not (output_directory or dry_run):
        raise click.UsageError("Give an output directory with -o, or --dry-run to list the sets.")
    forced_mode = None if mode == "auto" else mode
    validate_group_size(group_size, forced_mode)
    manifest = Manifest(output_directory) if output_directory else None
    overrides = read_overrides(output_directory) if output_directory else None
    mask_paths = overrides.mask_paths if overrides else frozenset()
    if isinstance(options.removal.mask, Path):
        read_header(options.removal.mask)  # one error now, instead of one for each set
        mask_paths |= {options.removal.mask}

    with show_progress_bar(quiet=options.quiet) as progress:
        progress("reading headers", 0)
        files = scan_input_directory(input_directory, output_directory, mask_paths)
        groups = find_groups(files, forced_mode, group_size, progress, include_singles=singles)
    if all(file.ignore_reason for file in files):
        for job in make_jobs(groups, options.removal):
            _print_outcome(job.make_initial_record(), options)
        raise InputError(
            f"{input_directory}: no photos in it or its subdirectories; check the path"
        )
    jobs = make_jobs(groups, options.removal, overrides, manifest.input_names if manifest else ())
    shard_jobs = select_shard(jobs, *shard)

    if output_directory and manifest and not dry_run:
        output_options = BatchOutputOptions(
            extension, save_reflection, compare, save_steps, options.encoder, options.force
        )
        layout = OutputLayout(input_directory, output_directory, output_options, files)
        store = ResultStore(layout, manifest, options.removal.weights)
        records = _process_jobs(jobs, shard_jobs, store, options)
    else:
        records = _list_jobs(shard_jobs, options)
    return int(any(record.status == "failed" for record in records))


def _process_jobs(
    jobs: Sequence[Job], shard_jobs: Sequence[Job], store: ResultStore, options: CommandOptions
) -> list[Record]:
    check_report_path(store.layout.output_directory, force=options.force)
    create_directory(store.manifest.directory)
    outcomes = {}
    try:
        with (
            show_progress_bar(quiet=options.quiet, time_left=True) as progress,
            closing(BatchRunner(store).run_jobs(shard_jobs, progress)) as finished_jobs,
        ):
            for job, outcome in finished_jobs:
                outcomes[job] = outcome
                _print_outcome(outcome.record, options)
    finally:
        report_path = update_report(jobs, outcomes, store, options.removal)
    records = [outcome.record for outcome in outcomes.values()]
    if not options.quiet:
        print_message(f"{_format_summary(records)} See {report_path}")
    return records


def _list_jobs(jobs: Sequence[Job], options: CommandOptions) -> list[Record]:
    records = [job.make_initial_record() for job in jobs]
    if not options.as_json:
        headings = ["Set", "Directory", "Count", "Files", "Taken"]
        print_table(headings, map(_format_row, jobs, records, strict=True))
    for record in records:
        _print_outcome(record, options, is_dry_run=True)
    if not options.quiet:
        print_message(_format_summary(records))
    return records


def _print_outcome(record: Record, options: CommandOptions, *, is_dry_run: bool = False) -> None:
    names = record.reference or ", ".join(record.inputs)
    if record.error:
        print_message(record.error, label="Error")
    if record.status == "lone" and not (record.notices or options.quiet or is_dry_run):
        print_message(f"{names}: in no set, left alone", label="Note")
    print_record(record, as_json=options.as_json, quiet=options.quiet, prefix=f"{names}: ")


def _format_summary(records: Sequence[Record]) -> str:
    counts = Counter(
        "overridden" if record.status == "skipped" and not record.output else record.status
        for record in records
    )
    parts = [f"{counts[key]} {label}" for key, label in STATUS_LABELS.items() if counts[key]]
    return f"{', '.join(parts) or 'Nothing to do'}."


def _format_row(job: Job, record: Record) -> list[str]:
    group, first_file = job.group, job.group.inputs[0]
    names = [file.name.name for file in group.inputs]
    is_abbreviated = group.mode == "burst" and len(names) > MAX_LISTED_NAME_COUNT
    kinds = {"failed": "unreadable", "ignored": "unused", "skipped": "skipped"}
    return [
        kinds.get(record.status) or group.mode or ("bracket" if group.is_bracket else "lone"),
        first_file.name.parent.as_posix(),
        str(len(names)),
        " ".join([names[0], "to", names[-1]] if is_abbreviated else names),
        f"{first_file.capture_time:%Y-%m-%d %H:%M:%S}" if first_file.capture_time else "",
    ]
