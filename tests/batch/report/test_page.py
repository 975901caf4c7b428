import os
import re
import subprocess
from html import unescape

import pytest
from PIL import Image

from reflectfree.batch.report.page import ReportEntry, check_report_path, write_report
from reflectfree.core.options import RemovalOptions
from reflectfree.errors import OutputError
from reflectfree.pipeline.record import Record
from tests.support.fixtures import CardBuilder, make_test_image, write_test_image

WARNING = {"code": "weak-flash", "message": "The flash is weak.", "advice": "Move closer."}


def test_write_report_lists_failures_then_doubtful_results(tmp_path):
    output = str(tmp_path / "result.png")
    records = {
        "lone.jpg": Record("lone", []),
        "good.jpg": Record("done", [], "flash", output=output, confidence=0.5),
        "warned.jpg": Record("done", [], "flash", output=output, confidence=1, warnings=[WARNING]),
        "unsure.jpg": Record("skipped", [], "flash", output=output, confidence=0.49),
        "failed.jpg": Record("failed", [], error="damaged"),
    }
    entries = [ReportEntry(name, name, [name], record) for name, record in records.items()]

    html = write_report(tmp_path, tmp_path / "card", entries, RemovalOptions()).read_text()

    expected_order = [
        "failed.jpg",
        "Worth a second look",
        "unsure.jpg",
        "warned.jpg",
        "Move closer.",
        "Cleaned",
        "good.jpg",
        "lone.jpg",
    ]
    assert sorted(expected_order, key=html.index) == expected_order


def test_report_contains_no_location_or_bidi_control(command, tmp_path, engine):
    card_directory = CardBuilder(tmp_path / "card").add_pair(1).directory
    (card_directory / os.fsdecode(b"broken\xff.jpg")).touch()
    for index in range(2):
        path = card_directory / f"\u202egpj.{index}.jpg"
        write_test_image(path, make_test_image(4, shift=index), time_seconds=0, camera="a\u2067b")
    write_test_image(tmp_path / "mask.png", make_test_image(5))

    outcome = command(
        "batch", card_directory, "-o", tmp_path / "out", "--mask", tmp_path / "mask.png"
    )

    html = (tmp_path / "out/report.html").read_text()
    assert outcome.exit_code == 1
    assert tmp_path.name not in html
    assert "\u202e" not in html and "\u2067" not in html
    assert r"\u202egpj.0.jpg" in html
    thumbnail_paths = list(tmp_path.glob("out/report_files/*.jpg"))
    assert len(thumbnail_paths) == 2
    assert not any(Image.open(path).getexif() for path in thumbnail_paths)


def test_report_command_reproduces_result(command, tmp_path, monkeypatch, engine):
    card_directory = CardBuilder(tmp_path / "it's $(a) card").add_burst(1).directory
    (record,) = command("batch", card_directory, "-o", "out", "--strength", 0.4, "--json").records
    result_path = tmp_path / record["output"]
    expected = Image.open(result_path).tobytes()
    result_path.unlink()
    html = (tmp_path / "out/report.html").read_text()
    command_line = unescape(re.search("<pre><code>(.*)</code>", html)[1])
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {command_line}"], text=True)
    program, *arguments = words.splitlines()
    monkeypatch.chdir(tmp_path / "out")

    assert (program, command(*arguments).exit_code) == ("reflectfree", 0)
    assert Image.open(result_path).tobytes() == expected


def test_check_report_path_accepts_only_own_page(tmp_path):
    path = write_report(tmp_path, tmp_path, [], RemovalOptions())
    check_report_path(tmp_path, force=False)
    path.write_text("<p>the user's page</p>")

    with pytest.raises(OutputError, match="did not write"):
        check_report_path(tmp_path, force=False)
    check_report_path(tmp_path, force=True)
