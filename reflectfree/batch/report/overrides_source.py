"""overrides.toml as lines of text, so that an export keeps its comments and its other tables."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reflectfree.batch.overrides import OVERRIDES_FILE_NAME
from reflectfree.batch.report.paths import PathFormatter
from reflectfree.utils.text import escape_control_characters


@dataclass
class TableSource:
    """One table. `name` is None for the comments before the first table.

    Each of `lines` is the key that it assigns, or None for the header and comments, and its text.
    The page generates the header if there are no lines, and a line for each value without one.
    """

    name: str | None
    values: dict[str, Any] = field(default_factory=dict)
    lines: list[tuple[str | None, str]] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "values": self.values, "lines": self.lines}


def read_table_sources(output_directory: Path, path_formatter: PathFormatter) -> list[TableSource]:
    """Return the tables of overrides.toml in order, with absolute mask paths made relative."""
    try:
        text = (output_directory / OVERRIDES_FILE_NAME).read_text("utf-8-sig", errors="replace")
    except OSError:
        return []
    tables = split_tables(text)
    for table in tables:
        mask = table.values.get("mask")
        if isinstance(mask, str) and Path(mask).is_absolute():
            table.values["mask"] = path_formatter.get_relative_path(Path(mask).resolve())
            table.lines = [line for line in table.lines if line[0] != "mask"]
    return tables


def split_tables(text: str) -> list[TableSource]:
    """Split a TOML document by line. Text that is not a valid file is kept as comments."""
    lines = text.removesuffix("\n").split("\n") if text else []
    document = _parse_toml(text)
    if document is None or not all(map(_is_flat_table, document.values())):
        comments = [f"# {escape_control_characters(line)}" for line in lines]
        return [TableSource(None, lines=[(None, comment) for comment in comments])]

    tables = [TableSource(None)]
    for line in lines:
        parsed_line = _parse_toml(line) or {}
        key = next(iter(parsed_line), None)
        if key is not None and line.lstrip().startswith("["):
            tables.append(TableSource(key, lines=_pop_trailing_comments(tables[-1].lines)))
            key = None
        else:
            tables[-1].values |= parsed_line
        tables[-1].lines.append((key, line))
    if {table.name: table.values for table in tables} != {None: {}} | document:
        # Inline tables, dotted keys or values on several lines.
        return [TableSource(name, values) for name, values in document.items()]
    return tables


def _parse_toml(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None


def _is_flat_table(table: object) -> bool:
    return isinstance(table, dict) and all(
        isinstance(value, str | int) or (isinstance(value, float) and abs(value) < float("inf"))
        for value in table.values()
    )


def _pop_trailing_comments(lines: list[tuple[str | None, str]]) -> list[tuple[str | None, str]]:
    comments: list[tuple[str | None, str]] = []
    while lines and lines[-1][1].lstrip().startswith("#"):
        comments.insert(0, lines.pop())
    return comments
