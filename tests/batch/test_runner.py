"""The flow of a batch: outputs, failures, previews, interruption and sharding."""

import signal
import subprocess
import sys
import time
import weakref
from dataclasses import replace
from pathlib import Path

import pytest

from reflectfree.batch import reporting
from reflectfree.core.notices import Notice
from tests.batch.helpers import (
    ALL_DONE,
    ALL_SKIPPED,
    RESULT_NAMES,
    get_statuses_by_name,
    list_results,
    read_files,
    retouch_image,
    write_exposed_image,
    write_overrides,
    write_video,
)
from tests.support.fixtures import (
    CardBuilder,
    fake_separate,
    make_test_image,
    read_pixels,
    write_test_image,
)

ENGINE = "reflectfree.pipeline.runner.separate_capture"


def write_tiny_images(directory, count):
    for index in range(count):
        write_test_image(directory / f"{index}.png", make_test_image(1)[:20, :20])


def test_batch_dry_run_lists_sets_and_writes_nothing(command, card, engine):
    write_test_image(card / "[bold red]x\x1b[2J.jpg", make_test_image(9))
    (card / "notes.txt").touch()
    outcome = command("batch", card, "-o", "out", "--dry-run")
    rows = [line.split() for line in outcome.stdout.splitlines()]
    assert ["burst", ".", "3", "IMG_4.jpg", "IMG_5.jpg", "IMG_6.jpg"] in [row[:6] for row in rows]
    assert ["unused", ".", "1", "notes.txt"] in rows
    assert "notes.txt: Not used: its extension" in outcome.stderr
    assert r"[bold red]x\x1b[2J.jpg" in outcome.stdout
    assert (outcome.exit_code, engine, Path("out").exists()) == (0, [], False)


def test_batch_writes_result_and_record_for_each_set(run_batch):
    outcome = run_batch()
    assert (outcome.exit_code, outcome.statuses, list_results()) == (0, ALL_DONE, RESULT_NAMES)
    assert {"inputs", "output", "status", "warnings", "seconds"} <= outcome.records[0].keys()


def test_batch_names_every_file_of_mixed_card_once(command, tmp_path, engine):
    directory = tmp_path / "card"
    frames = [
        (make_test_image(1, shift=index, with_flash=index > 1), index > 1) for index in range(4)
    ]
    CardBuilder(directory).add_set("flash", frames).add_single(2)
    write_video(directory / "clip.mp4", 3)
    for index in range(2):
        write_exposed_image(directory / f"bracket/{index}.jpg", stops=index)
    (directory / "notes.txt").touch()

    outcome = command("batch", directory, "-o", "out", "--json", "--singles")

    assert get_statuses_by_name(outcome) == {
        "IMG_1.jpg": "ignored",
        "IMG_2.jpg": "done",
        "IMG_5.jpg": "done",
        "clip.mp4": "done",
        "0.jpg": "lone",
        "notes.txt": "ignored",
    }
    listed_paths = [Path(path) for record in outcome.records for path in record["inputs"]]
    assert sorted(listed_paths) == sorted(directory.rglob("*.*"))
    for expected in ("further ambient photo", "exposure bracket", "notes.txt: Not used"):
        assert expected in outcome.stderr
    assert outcome.exit_code == 0


def test_batch_names_files_if_none_is_photo(command, tmp_path):
    (tmp_path / "card").mkdir()
    (tmp_path / "card/scan.bmp").touch()
    outcome = command("batch", "card", "-o", "out")
    assert (
        outcome.exit_code == 1
        and "scan.bmp: Not used" in outcome.stderr
        and "no photos" in outcome.stderr
    )


def test_batch_applies_output_options(run_batch):
    assert (
        run_batch("--format", "tif", "--compare", "--save-reflection", "--save-steps").exit_code
        == 0
    )
    suffixes = [name.removeprefix("IMG_1_reflectfree") for name in list_results()[:4]]
    assert suffixes == [".tif", "_compare.jpg", "_reflection.png", "_steps"]


def test_batch_disambiguates_equal_stems(command, tmp_path, engine):
    for seed, name in enumerate(["a/IMG.jpg", "b/IMG.jpg", "b/IMG.png"]):
        write_test_image(tmp_path / "card" / name, make_test_image(seed))
    assert command("batch", "card", "-o", "out", "--mode", "single").exit_code == 0
    assert list_results() == [
        "a/IMG_reflectfree.png",
        "b/IMG.jpg_reflectfree.png",
        "b/IMG.png_reflectfree.png",
    ]


def test_batch_continues_after_failures_and_retries_them(run_batch, card, monkeypatch):
    def fail_on_burst(capture, *arguments):
        if capture.mode == "burst":
            raise MemoryError
        return fake_separate(capture, *arguments)

    (card / "IMG_0.jpg").write_text("not an image")
    with monkeypatch.context() as patch:
        patch.setattr(ENGINE, fail_on_burst)
        outcome = run_batch()
    assert (outcome.exit_code, outcome.statuses) == (
        1,
        ["done", "done", "failed", "failed", "lone"],
    )
    assert outcome.stderr.count("Error: ") == 2
    assert not any(bytes(card) in x for x in read_files("out", "*.json").values())
    assert run_batch().statuses == ["done", "failed", "lone", "skipped", "skipped"]


def test_batch_refuses_to_replace_foreign_report(run_batch, engine):
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    assert (run_batch().exit_code, engine, Path("out/report.html").read_text()) == (1, [], "mine")


def test_batch_full_run_deletes_only_unedited_previews(run_batch):
    outcome = run_batch("--preview", "--save-steps")
    assert [record["preview"] for record in outcome.records[1:]] == [True] * 3
    assert run_batch("--preview", "--save-steps").statuses == ALL_SKIPPED
    edited_path = Path("out/IMG_5_reflectfree_preview.png")
    edited_bytes = retouch_image(edited_path)

    assert run_batch().statuses == ALL_DONE

    assert list_results() == sorted([*RESULT_NAMES, edited_path.name])
    assert edited_path.read_bytes() == edited_bytes
    assert len(list(Path("out/report_files").glob("*.result.json"))) == 4


def test_batch_preview_never_replaces_full_result(run_batch):
    run_batch()
    results = read_files("out")
    assert run_batch("--preview").statuses == ALL_SKIPPED
    assert run_batch("--preview", "--strength", 0.5, "--force").statuses == ALL_DONE
    assert read_files("out", "*_reflectfree.png") == results


def test_batch_separates_alternative_only_if_layers_are_alike(run_batch, monkeypatch):
    calls = []

    def separate_with_warning(capture, options, progress):
        calls.append((capture.mode, options.swap, options.preview))
        notices = (Notice("layers-alike", "Alike.", warning=True),) * (capture.mode == "burst")
        return replace(fake_separate(capture, options, progress), notices=notices)

    monkeypatch.setattr(ENGINE, separate_with_warning)
    assert run_batch().statuses == ALL_DONE
    assert sorted(calls)[:2] == [("burst", False, False), ("burst", True, True)]
    assert (len(calls), list_results()) == (4, RESULT_NAMES)


def test_build_rerun_command_reproduces_each_result(run_batch, command, monkeypatch):
    entries = []
    monkeypatch.setattr(reporting, "write_report", lambda *arguments: entries.extend(arguments[2]))
    write_overrides('["IMG_5.jpg"]\nreference = 0\nswap = true\nstrength = 0.25\nmask = "m.png"')
    write_test_image(Path("out/m.png"), make_test_image(7))
    run_batch("--format", "jpg", "--quality", 70, "--strength", 0.5, "--strip-metadata")
    assert sum(bool(entry.command) for entry in entries) == 3
    for entry in filter(lambda entry: entry.command, entries):
        result_path = Path(entry.record.output)
        expected = read_pixels(result_path)
        result_path.unlink()
        assert command(*entry.command[1:]).exit_code == 0
        assert (read_pixels(result_path) == expected).all()
        assert ("--swap" in entry.command) == (entry.record.mode == "burst")


def test_batch_resumes_after_sigkill(run_batch, card):
    script = """
import os, signal, sys, time
from pathlib import Path
from tests.support.fixtures import fake_separate
from reflectfree import cli
from reflectfree.pipeline import runner

def rename_or_kill(source, target, rename=os.replace):
    if "IMG_5" in str(target):
        while not list(Path(target).parent.glob("report_files/*.json")):  # the concurrent set
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    rename(source, target)

os.replace, runner.separate_capture = rename_or_kill, fake_separate
cli.run(sys.argv[1:])
"""
    arguments = [sys.executable, "-c", script, "batch", card, "-o", card.parent / "out"]
    process = subprocess.run(arguments, cwd=Path(__file__).parents[2], capture_output=True)
    assert process.returncode == -signal.SIGKILL
    assert RESULT_NAMES[0] in list_results() and RESULT_NAMES[1] not in list_results()
    assert {"done", "skipped"} <= set(run_batch().statuses)
    assert list_results() == RESULT_NAMES


def test_batch_interrupt_cancels_running_and_pending_sets(command, tmp_path, monkeypatch):
    captures = []

    def block_except_first(capture, options, progress):
        captures.append(capture)
        while capture.inputs[0].stem != "0":
            progress("separating", 0.5)
            time.sleep(0.01)
        return fake_separate(capture, options, progress)

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(ENGINE, block_except_first)
    monkeypatch.setattr("reflectfree.cli.batch._print_outcome", raise_interrupt)
    write_tiny_images(tmp_path / "card", 6)
    assert command("batch", "card", "-o", "out", "--mode", "single").exit_code == 130
    assert len(captures) <= 3
    assert [path.name for path in Path("out").glob("*.png")] == ["0_reflectfree.png"]
    assert "Not processed yet <span>5</span>" in Path("out/report.html").read_text()


def test_batch_shards_process_each_set_once_and_share_report(run_batch, engine):
    first = run_batch("--shard", "1/2")
    assert "Not processed yet <span>1</span>" in Path("out/report.html").read_text()
    second = run_batch("--shard", "2/2")
    assert (first.statuses, second.statuses) == (["done", "done"], ["done", "lone"])
    assert (list_results(), len(engine)) == (RESULT_NAMES, 3)
    assert "Cleaned <span>3</span>" in Path("out/report.html").read_text()


def test_batch_releases_finished_sets(command, tmp_path, monkeypatch):
    live_photos, live_counts = weakref.WeakSet(), []

    def separate_and_count(capture, *arguments):
        separation = fake_separate(capture, *arguments)
        live_photos.add(separation.reference)
        live_counts.append(len(live_photos))
        return separation

    monkeypatch.setattr(ENGINE, separate_and_count)
    write_tiny_images(tmp_path / "card", 15)
    assert command("batch", "card", "-o", "out", "--mode", "single").exit_code == 0
    assert max(live_counts) <= 3


@pytest.mark.parametrize(("still_seed", "expected_input_count"), [(1, 2), (2, 1)])
def test_batch_uses_still_of_live_photo_only_if_it_matches(
    command, tmp_path, engine, still_seed, expected_input_count
):
    write_test_image(tmp_path / "card/IMG_1.jpg", make_test_image(still_seed, shift=6))
    write_video(tmp_path / "card/IMG_1.mov", 1)
    outcome = command("batch", "card", "-o", "out", "--json")
    assert (outcome.statuses, list_results()) == (["done"], ["IMG_1_reflectfree.png"])
    assert len(outcome.records[0]["inputs"]) == expected_input_count
    assert ("IMG_1.jpg could not be matched" in outcome.stderr) == (expected_input_count == 1)
    assert command("batch", "card", "-o", "out", "--json").statuses == ["skipped"]
