"""The `--json` output, key by key. Scripts depend on it, so keys may be added but not changed."""

import json

import pytest

from tests.support.fixtures import make_test_image, write_test_image

pytestmark = pytest.mark.usefixtures("engine")


def test_flash_json_matches_schema_on_success(command, pair):
    process = command("flash", *pair, "--json", "-o", "out.jpg", "--compare", "both.png")

    record = json.loads(process.stdout, parse_constant=pytest.fail)
    assert isinstance(record.pop("seconds"), float)
    assert record == {
        "schema_version": 1,
        "status": "done",
        "inputs": [str(path) for path in pair],
        "mode": "flash",
        "reference": str(pair[0]),
        "output": "out.jpg",
        "extra_outputs": ["both.png"],
        "preview": False,
        "confidence": 0.9,
        "warnings": [],
        "notices": [],
        "diagnostics": {"frames": 2, "ratio": None},
        "error": None,
    }
    assert process.stderr == ""


def test_single_json_matches_schema_on_failure(command):
    (record,) = command("single", "absent.png", "--json").records

    assert isinstance(record.pop("seconds"), float)
    assert record.pop("error").startswith("absent.png: no such file")
    assert record == {
        "schema_version": 1,
        "status": "failed",
        "inputs": ["absent.png"],
        "mode": "single",
        "reference": None,
        "output": None,
        "extra_outputs": [],
        "preview": False,
        "confidence": None,
        "warnings": [],
        "notices": [],
        "diagnostics": {},
    }


def test_burst_json_lists_warning_fields_when_unchanged(command, pair):
    (record,) = command("burst", pair[0], pair[0], "--json").records

    assert record["status"] == "unchanged"
    assert record["warnings"] == [
        {"code": "no-cue", "message": "Nothing moved.", "advice": "Move sideways next time."}
    ]


def test_info_json_matches_schema(command, tmp_path):
    write_test_image(
        tmp_path / "a.jpg", make_test_image(1), time_seconds=0.25, flash_fired=True, orientation=6
    )

    header, failure = command("info", "a.jpg", "absent.jpg", "--json").records

    assert header == {
        "schema_version": 1,
        "path": "a.jpg",
        "taken": "2025-06-01T09:00:00.250000",
        "kind": "rendered",
        "format": "JPEG",
        "width": 120,
        "height": 160,
        "camera": "Acme Model 1",
        "lens": None,
        "colour_space": "sRGB",
        "written_by_us": False,
        "motion_photo": False,
        "preview": False,
        "seconds": 0.01,
        "iso": None,
        "f_number": None,
        "flash_fired": True,
    }
    assert failure.pop("error").startswith("absent.jpg: no such file")
    assert failure == {"schema_version": 1, "path": "absent.jpg"}
