"""Start-up, shell completion and top-level error handling."""

import os
import subprocess
import sys

import pytest

from reflectfree.cli import COMMAND_MODULES

IMPORT_CHECK_SCRIPT = """
import sys
import reflectfree
assert "numpy" not in sys.modules
from reflectfree.cli import COMMAND_MODULES, run
for line in ["--help", *(f"{name} --help" for name in COMMAND_MODULES)]:
    run(line.split())
    assert "numpy" not in sys.modules, line
assert reflectfree.flash
for line in ["info IMG_1.jpg", "batch . --dry-run", "flash IMG_1.jpg", "single absent.jpg"]:
    run(line.split())
    assert "torch" not in sys.modules, line
"""


def test_run_defers_heavy_imports_until_separation(card):
    process = subprocess.run(
        [sys.executable, "-c", IMPORT_CHECK_SCRIPT], cwd=card, capture_output=True, text=True
    )

    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("name", COMMAND_MODULES)
def test_run_prints_help_of_every_command(command, name):
    process = command(name, "--help")

    assert process.exit_code == 0
    assert process.stdout.startswith(f"Usage: reflectfree {name}")


def test_main_completes_command_names():
    variables = {
        "_REFLECTFREE_COMPLETE": "bash_complete",
        "COMP_WORDS": "reflectfree bu",
        "COMP_CWORD": "1",
    }

    completions = subprocess.check_output(
        [sys.executable, "-m", "reflectfree"], env=os.environ | variables
    )

    assert completions.split() == [b"plain,burst"]


def test_run_reports_allocation_failure_outside_engine_in_one_line(command, monkeypatch):
    def fail_allocation(path):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    monkeypatch.setattr("reflectfree.cli.info.read_header", fail_allocation)

    process = command("info", "a.jpg")

    assert (process.exit_code, process.stderr.count("\n")) == (1, 1)
    assert process.stderr.startswith("Error: out of memory")


def test_run_suggests_similar_command(command):
    process = command("flsh")

    assert process.exit_code == 2
    assert "'flash'" in process.stderr
