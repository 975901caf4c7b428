"""The bundled scripts, run as a user would run them, on the real engines."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fixtures import CardBuilder

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def run_script(directory, *arguments):
    """Run a command in `directory`, check that it succeeds, and return its standard output."""
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": search_path, "PARALLEL_HOME": str(directory)}
    process = subprocess.run(
        arguments, cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_python_script_cleans_both_examples_without_warning(tmp_path):
    output = run_script(tmp_path, sys.executable, EXAMPLES_DIRECTORY / "script.py")

    sizes = [line.partition(",")[0] for line in output.splitlines()]
    assert sizes == ["cleaned/flash.png: 600 x 400", "cleaned/burst.png: 451 x 300"]
    assert sorted(path.name for path in tmp_path.glob("cleaned/*")) == [
        "burst.png",
        "burst_compare.jpg",
        "flash.png",
        "flash_compare.jpg",
    ]


def test_shell_script_cleans_both_examples(tmp_path):
    run_script(tmp_path, EXAMPLES_DIRECTORY / "batch.sh")

    result_paths = tmp_path.glob("cleaned/*/*_reflectfree.jpg")
    assert sorted(path.parent.name for path in result_paths) == ["burst", "flash"]


@pytest.mark.skipif(not shutil.which("parallel"), reason="needs GNU parallel")
def test_shell_script_runs_shards_with_gnu_parallel(tmp_path):
    card_directory = tmp_path / "my {} $(card)'s"
    CardBuilder(card_directory).add_pair(1).add_pair(2).add_pair(3)

    run_script(tmp_path, EXAMPLES_DIRECTORY / "batch.sh", card_directory, "the results", "2")

    assert len(list(tmp_path.glob("the results/*.jpg"))) == 3
    assert (tmp_path / "the results/report.html").read_text().count("Open the saved result") == 3
