"""The state of a batch in report_files/: one JSON file for each result and each failed set.

An entry is written after its outputs, so a killed run leaves the set to be processed again. A
damaged entry is treated as absent. The files name no absolute path and no time.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from reflectfree.batch.discovery import STATE_DIRECTORY_NAME
from reflectfree.batch.legacy_state import LegacyEntry
from reflectfree.batch.signature import SHORT_DIGEST_LENGTH, hash_json
from reflectfree.errors import InputError
from reflectfree.pipeline.record import Record
from reflectfree.utils.atomic_write import atomic_write, create_directory, translate_write_errors

STATE_FORMAT = 2
MAX_ENTRY_BYTES = 2**22

_ENTRY_SUFFIX, _FAILURE_SUFFIX, _LEGACY_SUFFIX = ".result.json", ".failure.json", ".json"
_FILE_NAME_PATTERN = re.compile(r"([0-9a-f]{16})((?:\.result|\.failure)?\.json)")


@dataclass(frozen=True)
class ManifestEntry:
    """One result.

    Attributes:
        record: The outcome, with no paths.
        signature: `compute_signature` of the job that made it.
        input_names: The table names of the set's files.
        input_digest: The identity of the inputs, which the outputs also store.
        reference_digests: Digests of the reference's file and of its thumbnail's pixels. The
            second is unchanged if only the metadata of the photo is edited.
        output_digests: By name relative to the output directory; the result is first.
        digests_by_stamp: The `DigestCache` items of the inputs and outputs.
    """

    record: Record
    signature: str
    input_names: list[str]
    input_digest: str
    reference_digests: list[str]
    output_digests: dict[str, str]
    digests_by_stamp: dict[str, str]

    @property
    def output_names(self) -> list[str]:
        return list(self.output_digests)

    @property
    def key(self) -> str:
        """The prefix of the names of the entry's file and of its report assets."""
        return make_key(self.output_names[0])

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": STATE_FORMAT,
            "signature": self.signature,
            "inputs": self.input_names,
            "input_digest": self.input_digest,
            "reference_digests": self.reference_digests,
            "outputs": list(self.output_digests.items()),
            "stamps": list(self.digests_by_stamp.items()),
            "record": self.record.to_dict(),
        }

    @classmethod
    def from_dict(cls, data: Any) -> ManifestEntry:
        """Invert `to_dict`. Raise ValueError if `data` is malformed."""
        match data:
            case {
                "signature": str(signature),
                "inputs": input_names,
                "input_digest": str(input_digest),
                "reference_digests": reference_digests,
                "outputs": [_, *_] as outputs,
                "stamps": list(stamps),
                "record": record,
            }:
                return cls(
                    record=Record.from_dict(record),
                    signature=signature,
                    input_names=_parse_strings(input_names),
                    input_digest=input_digest,
                    reference_digests=_parse_strings(reference_digests),
                    output_digests=dict(map(_parse_strings, outputs)),
                    digests_by_stamp=dict(map(_parse_strings, stamps)),
                )
        raise ValueError("a key is missing or has the wrong type")


class Manifest:
    """Reads and writes the state of one output directory, which other processes may share.

    Construction writes nothing. It raises InputError if a file has an unknown format.

    Attributes:
        input_names: The table names of every file that has a result here.
    """

    def __init__(self, output_directory: Path) -> None:
        self.directory = output_directory / STATE_DIRECTORY_NAME
        self.input_names: set[str] = set()
        self._legacy_entries: dict[str, list[LegacyEntry]] = {}
        for path in sorted(self.directory.glob("*.json")):
            if match := _FILE_NAME_PATTERN.fullmatch(path.name):
                data = _read_state_file(path)
                with suppress(ValueError):
                    if match[2] == _ENTRY_SUFFIX:
                        self.input_names.update(ManifestEntry.from_dict(data).input_names)
                    elif match[2] == _LEGACY_SUFFIX:
                        entry = LegacyEntry.from_dict(match[1], data)
                        self._legacy_entries.setdefault(entry.output_names[0], []).append(entry)

    def load_entry(self, result_name: str) -> ManifestEntry | None:
        """Return the current entry of the result with this name in the output directory."""
        with suppress(ValueError):
            path = self._get_path(make_key(result_name), _ENTRY_SUFFIX)
            entry = ManifestEntry.from_dict(_read_state_file(path))
            return entry if entry.output_names[0] == result_name else None
        return None

    def get_legacy_entries(self, result_name: str) -> list[LegacyEntry]:
        """Return the format 1 entries of a result. A set that was regrouped has several."""
        return self._legacy_entries.get(result_name, [])

    def save_entry(self, entry: ManifestEntry) -> None:
        """Write `entry`, and delete the format 1 state that it supersedes."""
        self._write_state_file(self._get_path(entry.key, _ENTRY_SUFFIX), entry.to_dict())
        for legacy_entry in self._legacy_entries.pop(entry.output_names[0], []):
            self.delete_entry(legacy_entry.key)

    def delete_entry(self, key: str) -> None:
        """Delete the entry with this key and its report assets."""
        for path in list(self.directory.glob(f"{key}[._]*")):
            with suppress(OSError):
                path.unlink()

    def load_failure(self, input_names: list[str]) -> Record | None:
        """Return the last failure of a set, which another shard may have recorded."""
        match _read_state_file(self._get_path(make_key(input_names), _FAILURE_SUFFIX)):
            case {"record": record}:
                with suppress(ValueError):
                    return replace(Record.from_dict(record), status="failed", output=None)
        return None

    def save_failure(self, input_names: list[str], record: Record) -> None:
        path = self._get_path(make_key(input_names), _FAILURE_SUFFIX)
        self._write_state_file(path, {"format": STATE_FORMAT, "record": record.to_dict()})

    def delete_failure(self, input_names: list[str]) -> None:
        with suppress(OSError):
            self._get_path(make_key(input_names), _FAILURE_SUFFIX).unlink()

    @contextmanager
    def hold_lock(self, resource_name: str) -> Iterator[None]:
        """Exclude other threads and processes. Names that differ only in case share a lock."""
        stripe = make_key(resource_name.casefold())[:1]  # bounds the number of lock files
        lock = FileLock(create_directory(self.directory) / f"{stripe}.lock")
        with translate_write_errors(self.directory):
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _get_path(self, key: str, suffix: str) -> Path:
        return self.directory / f"{key}{suffix}"

    def _write_state_file(self, path: Path, data: dict[str, Any]) -> None:
        create_directory(self.directory)
        with atomic_write(path) as file:
            file.write(json.dumps(data, allow_nan=False).encode())


def make_key(names: str | list[str]) -> str:
    return hash_json(names)[:SHORT_DIGEST_LENGTH]


def _read_state_file(path: Path) -> Any:
    """Return the JSON value of `path`, or None if it is absent or damaged."""
    try:
        is_plausible = path.is_file() and path.stat().st_size <= MAX_ENTRY_BYTES
        data = json.loads(path.read_bytes()) if is_plausible else None
    except OSError, ValueError, RecursionError:
        return None
    match data:
        case {"format": int(version)} if version not in (1, STATE_FORMAT):
            raise InputError(
                f"{path}: the batch state has format {version}, and this version reads formats 1 "
                f"and {STATE_FORMAT}; upgrade reflectfree, or choose another output directory"
            )
    return data


def _parse_strings(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"expected a list of strings, not {type(value).__name__}")
    return value
