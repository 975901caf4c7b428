"""Terminal output. Control characters in file names and metadata are escaped."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import click
lazy from rich import box, progress
lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

from reflectfree.core.progress import ProgressCallback, ignore_progress
from reflectfree.pipeline.record import Record
from reflectfree.utils.text import escape_control_characters

LABEL_COLORS = {"Error": "red", "Warning": "yellow", "Note": "cyan"}


def print_message(message: str, *, label: str = "") -> None:
    """Print one line to stderr, after a colored `label` from LABEL_COLORS."""
    prefix = click.style(f"{label}: ", fg=LABEL_COLORS[label], bold=True) if label else ""
    click.echo(prefix + escape_control_characters(message), file=sys.stderr)


def print_record(record: Record, *, as_json: bool, quiet: bool, prefix: str = "") -> None:
    """Print warnings and notices to stderr, and the JSON record or the output path to stdout."""
    notes = [("Note", notice) for notice in record.notices if not quiet]
    for label, notice in notes + [("Warning", warning) for warning in record.warnings]:
        print_message(f"{prefix}{notice['message']} {notice['advice']}".rstrip(), label=label)
    if as_json:
        click.echo(record.to_json(), file=sys.stdout)
    elif record.output:
        print_path(record.output)


def print_path(path: str) -> None:
    """Print `path` to stdout: escaped on a terminal, and byte for byte to a pipe."""
    click.echo(
        escape_control_characters(path) if sys.stdout.isatty() else os.fsencode(path),
        file=sys.stdout,
    )


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


@contextmanager
def show_progress_bar(*, quiet: bool, time_left: bool = False) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a transient progress bar, if stderr is a terminal."""
    if quiet or not sys.stderr.isatty():
        yield ignore_progress
        return

    with progress.Progress(
        progress.SpinnerColumn(),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn() if time_left else progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        speed_estimate_period=600,
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda stage, fraction: bar.update(
            task, description=escape_control_characters(stage), completed=fraction
        )
