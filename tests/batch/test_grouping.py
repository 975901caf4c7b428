import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from reflectfree.batch import sequence
from reflectfree.batch.discovery import scan_input_directory
from reflectfree.batch.grouping import find_groups
from reflectfree.batch.groups import Group
from reflectfree.batch.jobs import Job, select_shard
from reflectfree.batch.similarity import compare_thumbnails
from reflectfree.core.options import RemovalOptions
from tests.batch.helpers import write_exposed_image, write_video
from tests.support.fixtures import CardBuilder, make_test_image, write_test_image

CLOCKS = {
    "correct": lambda seconds: seconds,
    "absent": lambda seconds: None,
    "stopped": lambda seconds: 0,
    "random": lambda seconds: np.random.default_rng(round(seconds * 10)).uniform(0, 1e8),
}


def find_sets(directory, *arguments, **keywords):
    groups = find_groups(scan_input_directory(directory), *arguments, **keywords)
    return [(group.mode, sorted(str(file.name) for file in group.inputs)) for group in groups]


def write_sequence(directory, lighting, gaps, *, has_flags=True):
    """Write one view: `lighting` has A for ambient or F for flash, `gaps` the seconds between."""
    for index, seconds in enumerate(np.cumsum([0, *gaps])):
        is_lit = lighting[index] == "F"
        image = make_test_image(1, shift=index, with_flash=is_lit)
        path = directory / f"{index:x}.jpg"
        write_test_image(path, image, time_seconds=float(seconds), flash_fired=is_lit and has_flags)


def describe_groups(directory, *arguments):
    """Return each group as its mode and the stems of its inputs, in the engine's order."""
    return " ".join(
        f"{group.mode}:{''.join(file.name.stem for file in group.inputs)}"
        for group in find_groups(scan_input_directory(directory), *arguments)
    )


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.lists(
        st.sampled_from(["pair", "flash first", "burst", "lone", "lit"]), min_size=1, max_size=5
    ),
    st.sampled_from(sorted(CLOCKS)),
    st.sampled_from([0.5, 300]),
)
def test_find_groups_recovers_sets_with_any_clock(kinds, clock, gap_seconds):
    with tempfile.TemporaryDirectory() as directory:
        card = CardBuilder(Path(directory), CLOCKS[clock])
        for seed, kind in enumerate(kinds):
            if kind == "burst":
                card.add_burst(seed, 3 + seed, gap_seconds=gap_seconds)
            elif kind in ("lone", "lit"):
                card.add_single(seed, flash_fired=kind == "lit", gap_seconds=gap_seconds)
            else:
                card.add_pair(seed, flash_first=kind != "pair", gap_seconds=gap_seconds)
        assert find_sets(Path(directory)) == card.expected_sets


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.sampled_from("AF"), st.sampled_from([0.2, 4, 99])), min_size=1),
    st.booleans(),
)
def test_find_groups_partitions_files_and_mixes_no_lighting_in_burst(frames, has_flags):
    lighting, gaps = zip(*frames[:12], strict=True)
    with tempfile.TemporaryDirectory() as directory:
        write_sequence(Path(directory), lighting, gaps[1:], has_flags=has_flags)
        files = scan_input_directory(Path(directory))
        groups = find_groups(files)
    assert [file for group in groups for file in group.members] == files
    for group in groups:
        group_lighting = [lighting[files.index(file)] for file in group.inputs]
        assert len(set(group_lighting)) == (2 if group.mode == "flash" else 1)
        if group.mode == "flash" and has_flags:
            assert group_lighting == ["A"] + ["F"] * (len(group_lighting) - 1)


@pytest.mark.parametrize(
    ("lighting", "gaps", "expected"),
    [
        ("AFFF", [3, 20, 8], "flash:0123"),
        ("FFA", [5, 5], "flash:201"),
        ("FAF", [5, 5], "flash:102"),
        ("AFFAFF", [3, 3, 30, 3, 3], "flash:012 flash:345"),
        ("AFAF", [3, 3, 3], "flash:01 flash:23"),
        ("AAAF", [0.2] * 3, "flash:23"),
        ("AAFAA", [0.2] * 4, "flash:12"),
        ("AAAAF", [0.2, 0.2, 2.5, 2], "burst:012 flash:34"),
        ("AFAAA", [2, 9, 0.2, 0.2], "flash:01 burst:234"),
        ("FFF", [0.2, 0.2], "burst:012"),
        ("A" + "F" * 10, [2] * 10, "flash:012345678"),
    ],
)
def test_find_groups_classifies_flash_sequence(tmp_path, lighting, gaps, expected):
    write_sequence(tmp_path, lighting, gaps)
    assert describe_groups(tmp_path) == expected


def test_find_groups_finds_multi_flash_set_without_flags(tmp_path):
    write_sequence(tmp_path, "AFFF", [2] * 3, has_flags=False)
    assert describe_groups(tmp_path) == "flash:0123"


@pytest.mark.parametrize("stops", [(0, 1), (0, -2), (0, -1, 1), (-2, 0, 3)])
def test_find_groups_leaves_exposure_bracket_alone(tmp_path, stops):
    for index, offset in enumerate(stops):
        write_exposed_image(tmp_path / f"{index}.jpg", stops=offset)
    (group,) = find_groups(scan_input_directory(tmp_path), include_singles=True)
    assert (group.mode, group.is_bracket, len(group.members)) == (None, True, len(stops))


def test_find_groups_accepts_burst_with_auto_exposure(tmp_path):
    for index, (stops, iso) in enumerate([(0, 100), (0.3, 400), (-0.3, 200)]):
        write_exposed_image(tmp_path / f"{index}.jpg", stops=stops, iso=iso, shift=index)
    assert describe_groups(tmp_path) == "burst:012"


def test_find_groups_takes_videos_live_photos_and_singles(tmp_path):
    write_video(tmp_path / "clip.mp4", 1)
    write_video(tmp_path / "live.mov", 2)
    write_test_image(tmp_path / "live.jpg", make_test_image(2))
    write_test_image(tmp_path / "photo.jpg", make_test_image(3))
    motion_sets = [("burst", ["clip.mp4"]), ("burst", ["live.jpg", "live.mov"])]
    assert find_sets(tmp_path) == [*motion_sets, (None, ["photo.jpg"])]
    assert find_sets(tmp_path, include_singles=True) == [*motion_sets, ("single", ["photo.jpg"])]


def test_find_groups_separates_retakes_of_one_view(tmp_path):
    card = (
        CardBuilder(tmp_path)
        .add_pair(1)
        .add_pair(1, gap_seconds=2)
        .add_burst(1, gap_seconds=5)
        .add_burst(1, gap_seconds=8)
    )
    card.add_pair(1, flash_first=True, gap_seconds=20).add_single(1).add_single(2).add_single(2)
    assert find_sets(tmp_path) == card.expected_sets


def test_find_groups_is_independent_of_chunk_size(tmp_path, monkeypatch):
    monkeypatch.setattr(sequence, "CHUNK_FILE_COUNT", 2)
    card = CardBuilder(tmp_path).add_single(1).add_pair(2).add_burst(3, 5).add_pair(4)
    assert find_sets(tmp_path) == card.expected_sets


def test_find_groups_orders_renamed_files_by_capture_time(tmp_path):
    for name, seed, seconds in [("a", 1, 0), ("b", 2, 50), ("c", 1, 0.2), ("d", 2, 50.2)]:
        image = make_test_image(seed, shift=round(seconds % 1 * 10))
        write_test_image(tmp_path / f"{name}.jpg", image, time_seconds=seconds)
    assert describe_groups(tmp_path) == "burst:ac burst:bd"


def test_find_groups_separates_cameras_and_directories(tmp_path):
    for index, camera in enumerate("ABAB"):
        image = make_test_image(1, shift=index)
        write_test_image(tmp_path / f"{index}.jpg", image, time_seconds=index, camera=camera)
    write_test_image(tmp_path / "more/4.jpg", make_test_image(1), time_seconds=4, camera="B")
    assert describe_groups(tmp_path) == "burst:02 burst:13 None:4"


def test_find_groups_keeps_frame_with_other_orientation_in_burst(tmp_path):
    for index, orientation in enumerate([1, 6, 1]):
        image = make_test_image(1, shift=index)
        write_test_image(tmp_path / f"{index}.jpg", image, orientation=orientation)
    assert describe_groups(tmp_path) == "burst:012"


def test_find_groups_matches_no_blank_or_tiny_images(tmp_path):
    for index, side in enumerate([1, 1, 64, 64]):
        image = np.full((side, side, 3), 90 * (index % 2), np.uint8)
        write_test_image(tmp_path / f"{index}.png", image)
    assert {mode for mode, _ in find_sets(tmp_path)} == {None}


@pytest.mark.parametrize(
    ("mode", "group_size", "expected"),
    [
        ("burst", None, "burst2 None1 burst3 burst2"),
        ("flash", None, "flash2 None1 flash2 None1 flash2"),
        ("single", None, " ".join(["single1"] * 8)),
        ("flash", 2, "flash2 flash2 flash2 flash2"),
        (None, 3, "flash2 burst3 flash2"),
        ("burst", 7, "burst7 None1"),
    ],
)
def test_find_groups_obeys_mode_and_group_size(card, mode, group_size, expected):
    sets = find_sets(card, mode, group_size)
    assert " ".join(f"{mode}{len(names)}" for mode, names in sets) == expected


def test_find_groups_keeps_index_of_unreadable_file_with_group_size(card):
    (card / "IMG_2.jpg").write_bytes(b"")
    groups = find_groups(scan_input_directory(card), "flash", 2)
    assert [bool(group.error) for group in groups] == [True, False, False, False]
    assert [str(file.name) for file in groups[-1].inputs] == ["IMG_8.jpg", "IMG_7.jpg"]


@given(st.lists(st.sampled_from(["flash", "burst", None])), st.integers(1, 9))
def test_select_shard_partitions_sets_evenly(modes, shard_count):
    jobs = [Job(Group((), (), mode), RemovalOptions()) for mode in modes]
    shards = [select_shard(jobs, index + 1, shard_count) for index in range(shard_count)]
    assert sorted(id(job) for shard in shards for job in shard) == sorted(map(id, jobs))
    set_counts = [sum(job.needs_processing for job in shard) for shard in shards]
    assert max(set_counts) - min(set_counts) <= 1


@pytest.mark.parametrize(("clock", "expected"), [("correct", False), ("random", True)])
def test_find_groups_omits_keypoint_test_only_with_reliable_clock(
    tmp_path, monkeypatch, clock, expected
):
    keypoint_flags = []

    def record_flag(first, second, *, use_keypoints):
        keypoint_flags.append(use_keypoints)
        return compare_thumbnails(first, second, use_keypoints=use_keypoints)

    monkeypatch.setattr(sequence, "CHUNK_FILE_COUNT", 4)
    monkeypatch.setattr(sequence, "MIN_CLOCK_EVIDENCE_COUNT", 3)
    monkeypatch.setattr(sequence, "compare_thumbnails", record_flag)
    card = CardBuilder(tmp_path, CLOCKS[clock]).add_burst(1, 4).add_burst(2)
    assert find_sets(tmp_path) == card.expected_sets
    assert all(keypoint_flags) == expected


def test_find_groups_ignores_exif_thumbnail_shared_by_different_photos(tmp_path):
    thumbnail = cv2.imencode(".jpg", make_test_image(9))[1].tobytes()
    for seed in range(2):
        image = cv2.resize(make_test_image(seed), (800, 600))
        path = write_test_image(tmp_path / f"{seed}.jpg", image, time_seconds=seed)
        with Image.open(path) as file:
            exif = file.info["exif"] + thumbnail
        Image.fromarray(image).save(path, exif=exif)
    assert describe_groups(tmp_path) == "None:0 None:1"


def test_find_groups_keeps_burst_with_moving_shadow_together(tmp_path):
    for index in range(4):
        shading = 1 + 0.2 * np.sin(np.linspace(0, 4 * np.pi, 160) + 2 * index)[:, None]
        image = (make_test_image(1, shift=index) * shading).astype(np.uint8)
        write_test_image(tmp_path / f"{index}.jpg", image)
    assert describe_groups(tmp_path) == "burst:0123"
