import json
import os
from dataclasses import dataclass

import pytest

from reflectfree import cli
from tests.support.fixtures import CardBuilder, fake_separate, make_test_image, write_test_image

os.environ.setdefault("HF_HUB_OFFLINE", "1")  # no test downloads the backbone


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def records(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def statuses(self):
        return sorted(record["status"] for record in self.records)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line in this process, in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        exit_code = cli.run([str(argument) for argument in arguments])
        return CommandResult(exit_code, *capsys.readouterr())

    return run_command


@pytest.fixture
def engine(monkeypatch):
    """Replace the engines with `fake_separate`, and return the list of each call's input paths."""
    calls = []

    def record_call(capture, options, progress):
        calls.append(capture.inputs)
        return fake_separate(capture, options, progress)

    monkeypatch.setattr("reflectfree.pipeline.runner.separate_capture", record_call)
    return calls


@pytest.fixture
def pair(tmp_path):
    """The paths of an ambient and a flash photo with no EXIF."""
    return [
        write_test_image(tmp_path / "in/ambient.png", make_test_image(1)),
        write_test_image(tmp_path / "in/flash.png", make_test_image(1, with_flash=True)),
    ]


@pytest.fixture
def frames(tmp_path):
    """The paths of four burst frames with no EXIF."""
    return [
        write_test_image(tmp_path / f"in/frame_{index}.png", make_test_image(2, shift=2 * index))
        for index in range(4)
    ]


@pytest.fixture
def card(tmp_path):
    """A pair (IMG_1, 2), a lone photo (3), a burst (4 to 6) and a pair, flash first (7, 8)."""
    return (
        CardBuilder(tmp_path / "card")
        .add_pair(1)
        .add_single(2)
        .add_burst(3)
        .add_pair(4, flash_first=True)
        .directory
    )
