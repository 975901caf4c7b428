"""Reruns: what is skipped, what is processed again, and what is never replaced."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import tifffile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reflectfree import cli
from reflectfree.batch import signature
from reflectfree.batch.discovery import scan_input_directory
from reflectfree.batch.legacy_state import compute_legacy_mark
from reflectfree.core.notices import Notice
from reflectfree.io.overwrite_policy import inspect_output
from reflectfree.models.backbone_download import HubFile
from reflectfree.utils.hashing import compute_input_digest
from tests.batch.helpers import (
    ALL_DONE,
    ALL_SKIPPED,
    RESULT_NAMES,
    list_results,
    read_files,
    retouch_image,
)
from tests.support.fixtures import CardBuilder, fake_separate, make_test_image, write_test_image

FIRST_RESULT = Path("out", RESULT_NAMES[0])
BURST_RESULT = Path("out", RESULT_NAMES[1])
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=5),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text(), children),
    max_leaves=5,
)


def add_jpeg_comment(path):
    data = path.read_bytes()
    path.write_bytes(data[:2] + b"\xff\xfe\x00\x07rated" + data[2:])


def get_entry_path():
    return min(Path("out/report_files").glob("*.result.json"))


@pytest.mark.parametrize(
    "apply_change",
    [
        lambda card: write_test_image(
            card / "IMG_2.jpg",
            make_test_image(1, shift=2, with_flash=True),
            time_seconds=126,
            flash_fired=True,
        ),
        lambda card: add_jpeg_comment(card / "IMG_1.jpg"),
        lambda card: FIRST_RESULT.unlink(),
        lambda card: shutil.copy("half.png", FIRST_RESULT),
        lambda card: get_entry_path().write_text("{"),
        lambda card: get_entry_path().write_text("[" * 100_000),
    ],
    ids=["input", "metadata", "result deleted", "older result", "entry truncated", "entry nested"],
)
def test_batch_rerun_processes_only_changed_set(run_batch, card, apply_change):
    run_batch("--strength", 0.5)
    shutil.copy(FIRST_RESULT, "half.png")
    assert run_batch().statuses == ALL_DONE
    assert run_batch().statuses == ALL_SKIPPED
    apply_change(card)
    assert run_batch().statuses == ["done", "lone", "skipped", "skipped"]


def test_batch_rerun_processes_set_whose_sidecar_changed(run_batch, card):
    run_batch()
    (card / "IMG_1.xmp").write_text('<x:xmpmeta xmlns:x="adobe:ns:meta/"/>')
    assert run_batch().statuses == ["done", "ignored", "lone", "skipped", "skipped"]


def test_batch_rerun_processes_all_after_shipped_weights_change(run_batch, tmp_path, monkeypatch):
    monkeypatch.setattr(signature, "SHIPPED_WEIGHTS_DIRECTORY", tmp_path)
    for contents, expected in (b"1", ALL_DONE), (b"1", ALL_SKIPPED), (b"2", ALL_DONE):
        (tmp_path / "flash.safetensors").write_bytes(contents)
        assert run_batch().statuses == expected


def test_batch_rerun_detects_one_pixel_edit_of_large_input(command, tmp_path, engine):
    image = np.zeros((600, 600, 3), np.uint8)
    (tmp_path / "card").mkdir()
    for value in (0, 255):
        image[40, 40] = value
        tifffile.imwrite(tmp_path / "card/a.tif", image)
        outcome = command("batch", "card", "-o", "out", "--singles", "--json", "--force")
        assert outcome.statuses == ["done"]


def test_batch_rerun_skips_after_card_and_output_move(run_batch, command, card):
    run_batch()
    shutil.copytree(card, "copy", copy_function=shutil.copy)
    shutil.move("out", "moved")
    assert command("batch", "copy", "-o", "moved", "--json").statuses == ALL_SKIPPED


def test_batch_rerun_processes_all_after_state_is_deleted(run_batch):
    run_batch()
    shutil.rmtree("out/report_files")
    assert run_batch().statuses == ALL_DONE


@pytest.mark.parametrize("output_directory", ["card", "card/out"])
def test_batch_ignores_own_outputs_inside_card(run_batch, output_directory):
    run_batch("--compare", output_directory=output_directory)
    assert run_batch("--compare", output_directory=output_directory).statuses == ALL_SKIPPED


def test_batch_processes_photos_inside_output_directory(run_batch, card):
    CardBuilder(card / "b").add_pair(9)
    assert run_batch(output_directory=card / "b").statuses == ["done", *ALL_DONE]
    assert run_batch(output_directory=card / "b").statuses == [*ALL_SKIPPED, "skipped"]


@pytest.mark.parametrize("keep_exif", [True, False])
def test_batch_keeps_edited_result_unless_forced(run_batch, keep_exif):
    run_batch()
    edited_bytes = retouch_image(FIRST_RESULT, keep_exif=keep_exif)

    unchanged, stale = run_batch(), run_batch("--strength", 0.5)

    assert (unchanged.exit_code, unchanged.statuses) == (0, ["kept", "lone", "skipped", "skipped"])
    assert (stale.exit_code, stale.statuses) == (0, ["done", "done", "kept", "lone"])
    assert "edited" in unchanged.stderr and "--force" in stale.stderr
    assert FIRST_RESULT.read_bytes() == edited_bytes
    assert run_batch("--strength", 0.5, "--force").statuses.count("done") == 1
    assert FIRST_RESULT.read_bytes() != edited_bytes


def test_batch_keeps_edited_extra_output_and_replaces_result(run_batch):
    run_batch("--compare")
    edited_path = Path("out/IMG_1_reflectfree_compare.jpg")
    edited_bytes = retouch_image(edited_path)
    assert run_batch("--compare").statuses == ALL_SKIPPED
    outcome = run_batch("--compare", "--strength", 0.5)
    assert (outcome.statuses, edited_path.read_bytes()) == (ALL_DONE, edited_bytes)
    assert f"{edited_path} was edited" in outcome.stderr


def test_batch_keeps_result_edited_during_separation(run_batch, monkeypatch):
    run_batch()
    edited_bytes = []

    def separate_and_edit(capture, *arguments):
        if capture.mode == "burst":
            edited_bytes.append(retouch_image(BURST_RESULT))
        return fake_separate(capture, *arguments)

    monkeypatch.setattr("reflectfree.pipeline.runner.separate_capture", separate_and_edit)
    assert run_batch("--strength", 0.5).statuses == ["done", "done", "kept", "lone"]
    assert [BURST_RESULT.read_bytes()] == edited_bytes


@pytest.mark.parametrize("first_options", [(), ("--preview",)])
@pytest.mark.parametrize("delete_state", [False, True])
def test_batch_keeps_result_corrected_with_burst(
    run_batch, command, card, first_options, delete_state
):
    run_batch(*first_options)
    frames = [card / f"IMG_{number}.jpg" for number in (4, 5, 6)]
    assert command("burst", *frames, "--swap", "-o", BURST_RESULT).exit_code == 0
    corrected_bytes = BURST_RESULT.read_bytes()
    if delete_state:
        shutil.rmtree("out/report_files")
    for options in (), ("--strength", 0.5):
        outcome = run_batch(*options)
        assert (outcome.exit_code, outcome.statuses.count("kept")) == (0, 1)
    assert BURST_RESULT.read_bytes() == corrected_bytes


@pytest.mark.parametrize("clock", [lambda seconds: seconds, lambda seconds: None])
def test_batch_refuses_to_replace_results_of_other_card_at_same_path(command, engine, clock):
    def run_with_card(seed, *options):
        shutil.rmtree("card", ignore_errors=True)
        CardBuilder(Path("card"), clock).add_pair(seed)
        return command("batch", "card", "-o", "out", "--json", *options)

    run_with_card(1)
    results = read_files("out")
    outcome = run_with_card(2)
    assert (outcome.statuses, read_files("out")) == (["failed"], results)
    assert "result of other photos" in outcome.stderr
    assert run_with_card(1).statuses == ["skipped"]
    assert run_with_card(2, "--force").statuses == ["done"]


def test_batch_loses_no_result_to_concurrent_batch(tmp_path, monkeypatch):
    barrier = Barrier(2, timeout=60)

    def separate_in_step(*arguments):
        barrier.wait()  # both have validated the output path by now
        return fake_separate(*arguments)

    def run_with_card(seed):
        CardBuilder(tmp_path / f"card{seed}").add_pair(seed)
        return cli.run(["batch", str(tmp_path / f"card{seed}"), "-o", str(tmp_path / "out")])

    monkeypatch.setattr("reflectfree.pipeline.runner.separate_capture", separate_in_step)
    with ThreadPoolExecutor(2) as executor:
        exit_codes = list(executor.map(run_with_card, range(2)))

    assert sorted(exit_codes) == [0, 1]
    expected_digest = compute_input_digest((tmp_path / f"card{exit_codes.index(0)}").iterdir())
    assert inspect_output(tmp_path / FIRST_RESULT).input_digest == expected_digest


def test_batch_force_protects_photo_named_like_result(run_batch, card):
    photo = write_test_image(card / RESULT_NAMES[0], make_test_image(8))
    original_bytes = photo.read_bytes()
    assert run_batch("--force", output_directory=card).exit_code == 1
    assert photo.read_bytes() == original_bytes


def test_batch_stores_no_capture_time_with_strip_metadata(run_batch, card):
    run_batch("--strip-metadata", "--compare")
    file = scan_input_directory(card)[0]
    secrets = ["2025:06", "2025-06", compute_legacy_mark(file), str(file.path.stat().st_mtime_ns)]
    for contents in read_files("out", "*.*").values():
        assert not any(secret.encode() in contents for secret in secrets)
    expected_digest = compute_input_digest([card / "IMG_1.jpg", card / "IMG_2.jpg"])
    assert inspect_output(FIRST_RESULT).input_digest == expected_digest


def test_manifest_entry_has_pinned_keys(run_batch):
    run_batch()
    entry = json.loads(get_entry_path().read_text())
    assert entry.pop("format") == 2
    expected = "signature inputs input_digest reference_digests outputs stamps record"
    assert list(entry) == expected.split()


def test_batch_refuses_unknown_state_format_by_name(run_batch, engine):
    run_batch()
    get_entry_path().write_text('{"format": 99}')
    outcome = run_batch("--strength", 0.5)
    assert (outcome.exit_code, len(engine)) == (1, 3)
    assert f"{get_entry_path()}: the batch state has format 99" in outcome.stderr


@settings(
    max_examples=20,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(data=st.data(), value=JSON_VALUES)
def test_batch_tolerates_any_value_in_state(run_batch, data, value):
    run_batch("--force")
    path = get_entry_path()
    entry = json.loads(path.read_text())
    table = data.draw(st.sampled_from([entry, entry["record"]]))
    table[data.draw(st.sampled_from(sorted(table)))] = value
    path.write_text(json.dumps(entry))
    assert (run_batch().exit_code, list_results()) == (0, RESULT_NAMES)
    path.unlink()


def test_batch_rerun_processes_set_once_backbone_is_available(run_batch, tmp_path, monkeypatch):
    def separate_without_backbone(capture, *arguments):
        notices = (Notice("no-backbone", "No backbone."),) * (capture.mode == "burst")
        return replace(fake_separate(capture, *arguments), notices=notices)

    cache_path = tmp_path / "model.safetensors"
    monkeypatch.delenv("REFLECTFREE_BACKBONE", raising=False)
    monkeypatch.setattr(HubFile, "cache_path", cache_path)
    monkeypatch.setattr("reflectfree.pipeline.runner.separate_capture", separate_without_backbone)
    run_batch()
    assert run_batch().statuses == ALL_SKIPPED
    cache_path.touch()
    assert run_batch().statuses == ["done", "lone", "skipped", "skipped"]
