"""The outcome of one set of inputs, as `--json` prints it and a batch stores it."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, Literal, get_args

from reflectfree.core.notices import Notice
from reflectfree.errors import format_for_cli

SCHEMA_VERSION = 1
"""Of all JSON output. It increases when a key is removed or changes meaning, not for a new key."""

Status = Literal["done", "unchanged", "skipped", "failed", "lone", "planned", "kept", "ignored"]
_NOTICE_KEYS = ("code", "message", "advice")


@dataclass(frozen=True)
class Record:
    """Paths are strings. Each warning and notice has a `code`, a `message` and `advice`."""

    status: Status
    inputs: list[str]
    mode: str | None = None
    reference: str | None = None
    output: str | None = None
    extra_outputs: list[str] = field(default_factory=list)
    confidence: float | None = None
    warnings: list[dict[str, str]] = field(default_factory=list)
    notices: list[dict[str, str]] = field(default_factory=list)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    seconds: float = 0.0
    is_preview: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "status": self.status,
            "inputs": self.inputs,
            "mode": self.mode,
            "reference": self.reference,
            "output": self.output,
            "extra_outputs": self.extra_outputs,
            "preview": self.is_preview,
            "confidence": self.confidence,
            "warnings": self.warnings,
            "notices": self.notices,
            "diagnostics": self.diagnostics,
            "error": self.error,
            "seconds": self.seconds,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False)

    @classmethod
    def from_dict(cls, data: Any) -> Record:
        """Invert `to_dict`. Records of version 0.1.0 lack `schema_version` and `preview`.

        Raises:
            ValueError: `data` is malformed, or has an unknown schema version.
        """
        match data:
            case {"schema_version": version} if version != SCHEMA_VERSION:
                raise ValueError(f"schema_version is {version!r}, expected {SCHEMA_VERSION}")
            case {"status": status} if status in get_args(Status):
                return cls(
                    status=status,
                    inputs=_get_list(data, "inputs", str),
                    mode=_get_value(data, "mode", str, NoneType),
                    reference=_get_value(data, "reference", str, NoneType),
                    output=_get_value(data, "output", str, NoneType),
                    extra_outputs=_get_list(data, "extra_outputs", str),
                    confidence=_get_value(data, "confidence", float, int, NoneType),
                    warnings=_get_notices(data, "warnings"),
                    notices=_get_notices(data, "notices"),
                    diagnostics={
                        name: to_json_value(value)
                        for name, value in _get_value(data, "diagnostics", dict).items()
                    },
                    error=_get_value(data, "error", str, NoneType),
                    seconds=_get_value(data, "seconds", float, int),
                    is_preview=_get_value(data, "preview", bool, NoneType) or False,
                )
        raise ValueError("the record has no valid status")


def serialize_notice(notice: Notice) -> dict[str, str]:
    """Return the JSON form of `notice`, with options spelled as on the command line."""
    return {
        "code": notice.code,
        "message": format_for_cli(notice.message),
        "advice": format_for_cli(notice.advice),
    }


def paths_to_strings(paths: Iterable[object]) -> list[str]:
    return [str(path) for path in paths]


def to_json_value(value: Any) -> Any:
    """Convert a NumPy scalar to Python, a float to six digits, and infinity or NaN to None."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value


def _get_value(data: Mapping[str, Any], key: str, *expected_types: type) -> Any:
    value = data.get(key)
    is_non_finite = isinstance(value, float) and not math.isfinite(value)
    if is_non_finite or not isinstance(value, expected_types):
        raise ValueError(f"{key} has the invalid value {value!r}")
    return value


def _get_list(data: Mapping[str, Any], key: str, item_type: type) -> list[Any]:
    items = _get_value(data, key, list)
    if not all(isinstance(item, item_type) for item in items):
        raise ValueError(f"{key} is not a list of {item_type.__name__}")
    return items


def _get_notices(data: Mapping[str, Any], key: str) -> list[dict[str, str]]:
    return [
        {name: _get_value(notice, name, str) for name in _NOTICE_KEYS}
        for notice in _get_list(data, key, dict)
    ]
