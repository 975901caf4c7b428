"""Assemble the report's entries from the outcomes of this run and the state of other runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from reflectfree.batch.discovery import REPORT_FILE_NAME
from reflectfree.batch.jobs import Job
from reflectfree.batch.output_layout import OutputLayout
from reflectfree.batch.overrides import get_table_name
from reflectfree.batch.report.page import ReportEntry, write_report
from reflectfree.batch.result_store import Outcome, ResultStore, get_input_names
from reflectfree.core.options import DEFAULT_QUALITY, RemovalOptions
from reflectfree.pipeline.record import paths_to_strings


def update_report(
    jobs: Sequence[Job],
    outcomes: Mapping[Job, Outcome],
    store: ResultStore,
    default_options: RemovalOptions,
) -> Path:
    """Write the report of all `jobs`, including those with no outcome in this run.

    Shards write it in turn, each with everything finished so far, so the last one's is complete.
    """
    layout = store.layout
    with store.manifest.hold_lock(REPORT_FILE_NAME):
        entries = [
            _make_entry(job, outcomes.get(job) or _load_outcome(job, store), layout) for job in jobs
        ]
        return write_report(
            layout.output_directory, layout.input_directory, entries, default_options
        )


def build_rerun_command(job: Job, result_path: Path, layout: OutputLayout) -> list[str | Path]:
    """Return the command that processes only `job` and writes its result to `result_path`."""
    assert job.group.mode
    options, encoder = job.options, layout.options.encoder
    command: list[str | Path] = ["reflectfree", job.group.mode, *job.input_paths]
    for flag, value, default in (
        ("--reference", options.reference, None),
        ("--swap", options.swap, False),
        ("--strength", options.strength, 1),
        ("--mask", options.mask if isinstance(options.mask, Path) else None, None),
        ("--preview", options.preview, False),
        ("--depth", encoder.depth, None),
        ("--quality", encoder.quality, DEFAULT_QUALITY),
        ("--look", encoder.look, "camera"),
        ("--color-space", encoder.color_space, None),
        ("--strip-metadata", encoder.strip_metadata, False),
        ("--device", options.device, "auto"),
        ("--weights", options.weights, None),
        ("--backbone", options.backbone, None),
    ):
        if value is True:
            command.append(flag)
        elif value != default:
            command += [flag, value if isinstance(value, Path) else str(value)]
    return [*command, "-o", result_path]


def _load_outcome(job: Job, store: ResultStore) -> Outcome:
    """Return what another shard or an earlier run made of `job`: a result, failure or preview."""
    if job.needs_processing:
        if outcome := store.find_outcome(job):
            return outcome
        if failure := store.manifest.load_failure(get_input_names(job)):
            return Outcome(replace(failure, inputs=paths_to_strings(job.input_paths)))
        if outcome := store.find_outcome(replace(job, options=replace(job.options, preview=True))):
            return outcome
    return Outcome(job.make_initial_record())


def _make_entry(job: Job, outcome: Outcome, layout: OutputLayout) -> ReportEntry:
    record, group = outcome.record, job.group
    reference = next(
        (file for file in group.members if str(file.path) == record.reference),
        job.expected_reference,
    )
    command: list[str | Path] = []
    if job.needs_processing:
        is_preview = record.is_preview if record.output else job.options.preview
        job = replace(job, options=replace(job.options, preview=is_preview))
        result_path = layout.get_result_path(reference, is_preview=is_preview)
        command = build_rerun_command(job, result_path, layout)
    files = dict.fromkeys([*group.members, *group.inputs])
    return ReportEntry(
        key=outcome.asset_key,
        name=job.table_name or get_table_name(reference.name),
        input_names=[file.name.as_posix() for file in files],
        record=record,
        camera=(reference.header and reference.header.camera) or "",
        command=command,
    )
