"""Parse and validate overrides.toml, which holds the user's corrections to individual sets."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, get_args
from unicodedata import normalize

from reflectfree.core.options import Mode
from reflectfree.errors import InputError

OVERRIDES_FILE_NAME = "overrides.toml"
MAX_OVERRIDES_BYTES = 16 * 2**20

# For each key: the predicate that a valid value satisfies, and its description.
_KEY_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "strength": (lambda x: type(x) in (int, float) and 0 <= x <= 1, "a number from 0 to 1"),
    "swap": (lambda x: type(x) is bool, "true or false"),
    "reference": (
        lambda x: type(x) is str or (type(x) is int and x >= 0),
        "a file name in quotes, or an index from 0",
    ),
    "mask": (lambda x: type(x) is str and x != "" and "\0" not in x, "a path in quotes"),
    "mode": (lambda x: x in get_args(Mode), '"flash", "burst" or "single"'),
    "skip": (lambda x: type(x) is bool, "true or false"),
}


@dataclass(frozen=True)
class Override:
    """One table. None means that the key is absent. `mask` is relative to the output directory."""

    strength: float | None = None
    swap: bool | None = None
    reference: str | int | None = None
    mask: str | None = None
    mode: Mode | None = None
    skip: bool | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the keys that are present, with their TOML values."""
        return {key: value for key in _KEY_RULES if (value := getattr(self, key)) is not None}


@dataclass(frozen=True)
class OverridesFile:
    """The tables of `path`, by their names as written."""

    path: Path
    source: str = ""
    tables: dict[str, Override] = field(default_factory=dict)

    @property
    def mask_paths(self) -> frozenset[Path]:
        return frozenset(self.path.parent / x.mask for x in self.tables.values() if x.mask)

    def make_error(self, key_path: tuple[str, ...], problem: str) -> InputError:
        """Return an error that gives the line of `key_path`: (table,) or (table, key)."""
        return InputError(f"{self.path}, line {_find_line(self.source, key_path)}: {problem}")


def read_overrides(output_directory: Path) -> OverridesFile:
    """Read overrides.toml, if it exists. Raise InputError for the first invalid key or value."""
    path = output_directory / OVERRIDES_FILE_NAME
    source = _read_source(path)
    try:
        document = tomllib.loads(source)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: invalid TOML ({error.msg}); correct that line"
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}: a value is too long or nested too deeply; remove it") from error
    overrides = OverridesFile(path, source)
    for table_name, table in document.items():
        _validate_table(overrides, table_name, table)
        overrides.tables[table_name] = Override(**table)
    return overrides


def get_table_name(name: PurePath) -> str:
    """Return a relative path as valid Unicode. Undecodable bytes become U+FFFD."""
    return name.as_posix().encode(errors="surrogateescape").decode(errors="replace")


def normalize_table_name(table_name: str) -> str:
    """Return a lookup key that ignores a leading ./ and the Unicode composition of accents."""
    return normalize("NFC", PurePosixPath(table_name).as_posix())


def format_value(value: object) -> str:
    """Return a TOML value approximately as it was written, for an error message."""
    return json.dumps(value, ensure_ascii=False, default=str)[:200]


def _read_source(path: Path) -> str:
    if not path.exists():
        return ""
    try:
        if not path.is_file() or path.stat().st_size > MAX_OVERRIDES_BYTES:
            raise InputError(
                f"{path}: not a regular file of at most {MAX_OVERRIDES_BYTES >> 20} MiB; move it"
            )
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check it") from error
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line_number}: not UTF-8; save it as UTF-8") from error


def _validate_table(overrides: OverridesFile, table_name: str, table: object) -> None:
    example = 'such as ["DCIM/IMG_0001.jpg"]'
    if not isinstance(table, dict):
        problem = f"{table_name} is not a table; put each key under its set's table, {example}"
        raise overrides.make_error((table_name,), problem)
    for key, value in table.items():
        if key in _KEY_RULES:
            is_valid, expected = _KEY_RULES[key]
            if is_valid(value):
                continue
            problem = f"{key} is {format_value(value)}; expected {expected}"
        elif isinstance(value, dict):
            problem = f"the table name {table_name}.{key} has a dot; put it in quotes, {example}"
        else:
            suggestions = get_close_matches(key.lower(), _KEY_RULES, 1) or _KEY_RULES
            problem = f"unknown key {format_value(key)}; use {', '.join(suggestions)}"
        raise overrides.make_error((table_name, key), problem)


def _find_line(source: str, key_path: tuple[str, ...]) -> int:
    """Return the line, from 1, that defines `key_path` in a valid TOML document.

    tomllib reports no positions, so each line is parsed separately. For a key inside a multi-line
    inline table, this is the line of that table.
    """
    table_path: tuple[str, ...] = ()
    best_line, best_depth = 1, 0
    for line_number, line in enumerate(source.split("\n"), 1):
        is_header = line.lstrip().startswith("[")
        for defined_path in _iter_key_paths(_parse_line(line)):
            if is_header:
                table_path = defined_path
            full_path = defined_path if is_header else table_path + defined_path
            if full_path == key_path[: len(full_path)] and len(full_path) > best_depth:
                best_line, best_depth = line_number, len(full_path)
    return best_line


def _parse_line(line: str) -> dict[str, Any]:
    """Parse one line. A value that continues on the next line is replaced by a placeholder."""
    for candidate in (line, re.sub(r"""=\s*(\[|\{|"{3}|'{3}).*""", "= 0", line)):
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(candidate)
    return {}


def _iter_key_paths(table: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    """Yield the path of each key of a nested table, parents first."""
    for key, value in table.items():
        yield (key,)
        if isinstance(value, dict):
            yield from ((key, *child_path) for child_path in _iter_key_paths(value))
