"""report.html: one page to review and correct a card. It needs no server and no network."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from reflectfree.batch.overrides import get_table_name
from reflectfree.batch.report.assets import get_layers_path, get_thumbnail_path, prepare_set_assets
from reflectfree.batch.report.overrides_source import read_table_sources
from reflectfree.batch.report.paths import PathFormatter
from reflectfree.core.options import MAX_FLASH_COUNT, Mode, RemovalOptions
from reflectfree.errors import OutputError
from reflectfree.io.formats import VIDEO_SUFFIXES
from reflectfree.pipeline.record import Record
from reflectfree.utils.atomic_write import atomic_write
from reflectfree.utils.text import escape_control_characters

REPORT_FILE_NAME = "report.html"
ASSETS_DIRECTORY_NAME = "report_files"
GENERATOR_TAG = b'<meta name="generator" content="reflectfree">'
MIN_TRUSTED_CONFIDENCE = 0.5
SECTION_TITLES = {
    "failed": "Failed",
    "doubtful": "Worth a second look",
    "cleaned": "Cleaned",
    "kept": "Edited since, and kept",
    "planned": "Not processed yet",
    "skipped": "Skipped",
    "lone": "Left alone",
    "ignored": "Not used",
}


@dataclass(frozen=True)
class ReportEntry:
    """One set, or one file that belongs to no set.

    Attributes:
        key: The prefix of its assets' file names.
        name: The name of its table in overrides.toml.
        input_names: POSIX paths relative to the card.
        record: Status "skipped" means already done if there is an output, else an override.
        camera: The camera's name, if known.
        command: The arguments that reproduce the result, with every path as a Path.
    """

    key: str
    name: str
    input_names: Sequence[str]
    record: Record
    camera: str = ""
    command: Sequence[str | Path] = ()


def check_report_path(output_directory: Path, *, force: bool) -> None:
    """Raise OutputError if writing the report would replace a file that is not a report."""
    path = output_directory / REPORT_FILE_NAME
    if path.is_dir():
        raise OutputError(f"{path}: this is a directory; choose another output directory")
    if path.exists() and not force:
        with path.open("rb") as file:
            if GENERATOR_TAG not in file.read(1024):
                raise OutputError(
                    f"{path}: reflectfree did not write this file; move it, or pass `force=True`"
                )


def write_report(
    output_directory: Path,
    card_directory: Path,
    entries: Sequence[ReportEntry],
    default_options: RemovalOptions,
) -> Path:
    """Write the page and return its path. `default_options` apply to sets without overrides."""
    named_roots = {
        "CARD": card_directory,
        "MASK": default_options.mask,
        "WEIGHTS": default_options.weights,
        "BACKBONE": default_options.backbone,
    }
    path_formatter = PathFormatter(
        output_directory,
        {name: path for name, path in named_roots.items() if isinstance(path, Path)},
    )
    sorted_entries = sorted(entries, key=_get_sort_key)
    sets = [
        _serialize_entry(entry, output_directory, default_options.strength)
        for entry in sorted_entries
    ]
    tables = read_table_sources(output_directory, path_formatter)
    html = _load_template(path_formatter).render(
        rows=list(enumerate(zip(sorted_entries, sets, strict=True))),
        section_titles=SECTION_TITLES,
        variables=path_formatter.list_variables(),
        data={
            "sets": sets,
            "tables": [table.to_dict() for table in tables],
            "defaultStrength": default_options.strength,
        },
    )
    path = output_directory / REPORT_FILE_NAME
    with atomic_write(path) as file:
        file.write(html.encode())
    return path


def select_section(record: Record) -> str:
    """Return the key in SECTION_TITLES under which `record` is listed."""
    if record.status in ("done", "unchanged", "skipped") and record.output:
        is_trusted = (record.confidence or 0) >= MIN_TRUSTED_CONFIDENCE and not record.warnings
        return "cleaned" if is_trusted else "doubtful"
    return record.status if record.status in SECTION_TITLES else "planned"


def _get_sort_key(entry: ReportEntry) -> tuple[int, float]:
    section = select_section(entry.record)
    confidence = entry.record.confidence or 0 if section == "doubtful" else 0
    return list(SECTION_TITLES).index(section), confidence


def _serialize_entry(
    entry: ReportEntry, output_directory: Path, default_strength: float
) -> dict[str, Any]:
    """Return what the page's scripts need to know about `entry`."""
    record, assets_directory = entry.record, output_directory / ASSETS_DIRECTORY_NAME
    data: dict[str, Any] = {
        "section": select_section(record),
        "name": entry.name.encode(errors="surrogateescape").decode(errors="replace"),
        "mode": record.mode,
        "isEditable": record.status != "ignored",
        "modes": _list_modes(entry),
        "references": [
            [get_table_name(path), escape_control_characters(path.name)]
            for path in map(PurePosixPath, entry.input_names)
            if not _has_video(entry)
        ],
    }
    if record.output:
        data["resultUrl"] = _make_relative_url(Path(record.output), output_directory)
        if prepare_set_assets(assets_directory, entry.key, default_strength):
            for name, get_path in ("layersUrl", get_layers_path), ("thumbnail", get_thumbnail_path):
                path = get_path(assets_directory, entry.key)
                version = path.stat().st_mtime_ns % 2**32  # bypasses the browser's cache
                data[name] = f"{_make_relative_url(path, output_directory)}?{version:x}"
    return data


def _list_modes(entry: ReportEntry) -> list[Mode]:
    """Return the values of the `mode` override that the entry's files allow."""
    input_count = len(entry.input_names)
    if _has_video(entry):
        return ["burst"]
    if input_count == 1:
        return ["burst", "single"] if entry.record.mode == "burst" else ["single"]
    return (
        ["flash", "burst", "single"] if input_count <= 1 + MAX_FLASH_COUNT else ["burst", "single"]
    )


def _has_video(entry: ReportEntry) -> bool:
    return any(PurePosixPath(name).suffix.lower() in VIDEO_SUFFIXES for name in entry.input_names)


def _make_relative_url(path: Path, output_directory: Path) -> str:
    return "./" + quote(os.fsencode(Path(os.path.relpath(path, output_directory)).as_posix()))


def _load_template(path_formatter: PathFormatter) -> jinja2.Template:
    static_directory = Path(__file__).with_name("static")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(static_directory),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_escape_template_value,
    )
    environment.filters |= {
        "format_command": path_formatter.format_command,
        "remove_directories": path_formatter.remove_directories,
        "read_static_file": lambda name: Markup((static_directory / name).read_text("utf-8")),
    }
    return environment.get_template("report.html.jinja")


def _escape_template_value(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return escape_control_characters(str(value)) if is_text else value
