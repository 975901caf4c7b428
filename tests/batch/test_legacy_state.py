"""Opening an output directory of version 0.1.0. data/release_0_1_0 is as that version wrote it."""

import shutil
from pathlib import Path

import pytest

from reflectfree.batch import legacy_state, result_store
from tests.batch.helpers import get_statuses_by_name, read_files, retouch_image
from tests.support.fixtures import CardBuilder, make_test_image, write_test_image

ORIGINAL_OPTIONS = "--format", "jpg", "--quality", 60, "--strength", 0.8, "--compare"
FIRST_INPUT_NAMES = "IMG_1.jpg", "IMG_4.jpg", "frame_0.jpg"
BURST_RESULT = Path("out/IMG_5_reflectfree.jpg")


@pytest.fixture
def run_batch(command, tmp_path, engine):
    """Run `batch` on a copy of the fixture, and return the statuses of its three sets."""
    shutil.copytree(Path(__file__).parent / "data/release_0_1_0", tmp_path, dirs_exist_ok=True)

    def run_command(*options):
        outcome = command("batch", "card", "-o", "out", "--json", *ORIGINAL_OPTIONS, *options)
        run_command.outcome = outcome
        return [get_statuses_by_name(outcome)[name] for name in FIRST_INPUT_NAMES]

    return run_command


@pytest.fixture(params=[legacy_state.SHIPPED_WEIGHTS_DIGEST, "retrained"])
def unedited_status(request, monkeypatch):
    """Ship the weights of 0.1.0 or others, and return the status of an untouched set."""
    monkeypatch.setattr(result_store, "compute_shipped_weights_digest", lambda: request.param)
    return "done" if request.param == "retrained" else "skipped"


def test_batch_opens_legacy_state(run_batch, unedited_status):
    results = read_files("out")
    assert run_batch() == [unedited_status] * 3
    if unedited_status == "skipped":
        records = {record["output"]: record for record in run_batch.outcome.records}
        assert records[str(BURST_RESULT)]["confidence"] == 0.469251
        assert records[str(BURST_RESULT)]["reference"] == "card/IMG_5.jpg"
        assert records["out/IMG_1_reflectfree.jpg"]["warnings"][0]["code"] == "no-reflection"
        assert read_files("out") == results
    else:
        assert read_files("out").keys() == results.keys()
        assert not list(Path("out/report_files").glob("*_before.jpg"))
    assert Path("out/report.html").read_text().count("_layers.js") == 3
    assert run_batch() == ["skipped"] * 3


@pytest.mark.parametrize("option", [("--strength", 0.5), ("--strip-metadata",)])
def test_batch_replaces_legacy_results_with_other_options(run_batch, unedited_status, option):
    assert run_batch(*option) == ["done"] * 3


@pytest.mark.parametrize("keep_exif", [True, False])
@pytest.mark.parametrize("options", [(), ("--strength", 0.5)])
def test_batch_keeps_edited_legacy_result(run_batch, unedited_status, keep_exif, options):
    edited_bytes = retouch_image(BURST_RESULT, keep_exif=keep_exif)
    expected = "done" if options else unedited_status
    assert run_batch(*options) == [expected, "kept", expected]
    assert BURST_RESULT.read_bytes() == edited_bytes


def test_batch_replaces_dated_legacy_results_without_state(run_batch):
    shutil.rmtree("out/report_files")
    assert run_batch()[:2] == ["done", "done"]


def test_batch_refuses_to_replace_legacy_results_of_other_card(run_batch, unedited_status):
    results = read_files("out")
    CardBuilder(Path("card")).add_pair(7, gap_seconds=9000).add_single(8).add_burst(9)
    for index in range(2):
        image = make_test_image(6, shift=3 * index)
        write_test_image(Path(f"card/undated/frame_{index}.jpg"), image)
    assert run_batch() == ["failed"] * 3
    assert read_files("out") == results
