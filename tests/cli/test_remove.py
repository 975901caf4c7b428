"""The flash, burst and single commands, with a fake engine."""

import shutil
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.pipeline.test_motion_photo import make_clip_frames, make_view
from tests.support.fixtures import (
    HEIGHT,
    WIDTH,
    fake_separate,
    make_test_image,
    read_pixels,
    write_test_image,
)
from tests.support.sample_files import write_clip, write_motion_photo

pytestmark = pytest.mark.usefixtures("engine")


def test_commands_name_result_after_reference(command, pair, frames):
    assert command("flash", *pair).stdout == "ambient_reflectfree.png\n"
    assert command("burst", *frames).stdout == "frame_2_reflectfree.png\n"
    assert command("burst", *frames, "--reference", 0).stdout == "frame_0_reflectfree.png\n"
    assert command("single", pair[1]).stdout == "flash_reflectfree.png\n"
    assert read_pixels(Path("ambient_reflectfree.png")).mean() < 0.8 * make_test_image(1).mean()


def test_flash_names_result_after_reference_selected_by_engine(command, pair, monkeypatch):
    monkeypatch.setattr(
        "reflectfree.pipeline.runner.separate_capture",
        lambda capture, *rest: fake_separate(replace(capture, reference_index=1), *rest),
    )
    assert command("flash", *pair[::-1]).stdout == "ambient_reflectfree.png\n"


def test_burst_warns_and_returns_input_without_cue_when_quiet(command, pair):
    process = command("burst", pair[0], pair[0], "-o", "out.png", "--quiet")
    assert (process.exit_code, process.stderr) == (
        0,
        "Warning: Nothing moved. Move sideways next time.\n",
    )
    np.testing.assert_array_equal(read_pixels(Path("out.png")), make_test_image(1))


def test_flash_writes_every_extra_output(command, pair):
    extras = "--compare", "both.png", "--save-reflection", "layer.png", "--save-steps", "steps"
    (record,) = command("flash", *pair, *extras, "--json").records
    assert record["extra_outputs"] == [
        "layer.png",
        "both.png",
        "steps/cue.png",
        "steps/confidence.png",
    ]
    both = read_pixels(Path("both.png"))
    np.testing.assert_array_equal(both[:, :WIDTH], make_test_image(1))
    np.testing.assert_array_equal(both[:, -WIDTH:], read_pixels(Path(record["output"])))


def test_single_applies_mask_in_upright_coordinates(command, tmp_path):
    photo = write_test_image(tmp_path / "rotated.jpg", make_test_image(1), orientation=6)
    mask = np.zeros((WIDTH, HEIGHT), np.uint8)
    mask[: WIDTH // 2] = 255
    write_test_image(tmp_path / "mask.png", mask)
    command("single", photo, "--strength", 0, "-o", "before.png")
    command("single", photo, "--mask", "mask.png", "-o", "after.png")
    before, after = read_pixels(Path("before.png")), read_pixels(Path("after.png"))
    np.testing.assert_array_equal(after[WIDTH // 2 :], before[WIDTH // 2 :])
    assert (after[: WIDTH // 2] < before[: WIDTH // 2]).all()


def test_burst_skips_earlier_result_among_frames(command, frames):
    command("burst", *frames, "-o", "in/clean.png")
    process = command("burst", *sorted(Path("in").iterdir()), "-o", "in/clean.png", "--json")
    assert "Note: Skipped in/clean.png" in process.stderr
    assert process.records[0]["reference"] == "in/frame_2.png"
    assert command("burst", "in/clean.png", *frames, "--quiet").stderr == ""


def test_burst_subsamples_long_input_and_protects_unused_frames(command, tmp_path):
    frames = [
        write_test_image(tmp_path / f"{n:02}.png", make_test_image(1, shift=n)[:16, :16])
        for n in range(45)
    ]
    (record,) = command("burst", *frames, "--json").records
    assert (record["diagnostics"]["frames"], record["output"]) == (30, "22_reflectfree.png")
    assert [notice["code"] for notice in record["notices"]] == ["thinned"]
    assert {
        command("burst", *frames, "-o", frame, "--force").exit_code for frame in frames[:4]
    } == {1}


def test_burst_accepts_video(command):
    with av.open("clip.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 30, width=WIDTH, height=HEIGHT)
        for shift in range(12):
            video.mux(
                stream.encode(av.VideoFrame.from_ndarray(make_test_image(1, shift=shift), "rgb24"))
            )
        video.mux(stream.encode())
    (record,) = command("burst", "clip.mp4", "--video-frames", 4, "--json").records
    assert (record["output"], record["diagnostics"]["frames"]) == ("clip_reflectfree.png", 4)
    assert command("single", "clip.mp4").exit_code == 2


def test_burst_keeps_frame_consumed_as_output_name(command, frames, engine):
    before = frames[0].read_bytes()
    assert command("burst", "-o", *frames).exit_code == 1
    assert (frames[0].read_bytes(), engine) == (before, [])


def test_single_reuses_generated_name_only_for_same_inputs(command, tmp_path):
    first, second = (
        write_test_image(tmp_path / f"card{n}/DSC_0001.png", make_test_image(n)) for n in (1, 2)
    )
    assert [command("single", photo).exit_code for photo in (first, first, second)] == [0, 0, 1]
    assert command("single", second, "--force").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "invalid_path"),
    [
        (["absent.png"], "absent.png"),
        (["empty.png"], "empty.png"),
        (["small.png"], "small.png"),
        (["in"], "in"),
        (["in/flash.png", "-o", "out.gif"], "out.gif"),
        (["in/flash.png", "--mask", "absent.png"], "absent.png"),
        (["in/flash.png", "--mask", "small.png", "-o", "small.png", "--force"], "small.png"),
        (["in/flash.png", "-o", "in/flash.png", "--force"], "in/flash.png"),
        (["in/flash.png", "--compare", "small.png"], "small.png"),
        (["in/flash.png", "--mask", "square.png"], "square.png"),
        (["in/flash.png", "-o", "absent/out.png"], "absent/out.png"),
        (["in/flash.png", "-o", "clean"], "clean"),
        (["in/flash.png", "-o", "small.png/"], "small.png"),
        (["in/flash.png", "-o", "new/", "--save-steps", "."], "confidence.png"),
        (["in/flash.png", "--save-steps", "small.png"], "small.png"),
    ],
)
def test_flash_reports_invalid_file_in_one_line_before_separation(
    command, pair, engine, arguments, invalid_path
):
    Path("empty.png").touch()
    write_test_image(Path("small.png"), make_test_image(1)[:60, :80])
    for name in ("square.png", "confidence.png"):
        write_test_image(Path(name), make_test_image(1)[:60, :60])
    before = set(Path().rglob("*"))
    process = command("flash", pair[0], *arguments)
    assert (process.exit_code, process.stdout, engine) == (1, "", [])
    assert process.stderr.startswith(f"Error: {invalid_path}: ")
    assert process.stderr.count("\n") == 1
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize(
    "arguments",
    [
        "flash in/ambient.png",
        "burst in/ambient.png",
        "burst in/ambient.png in/flash.png --reference 2",
        "single in/ambient.png --strength 2",
        "single in/ambient.png --strength nan",
        "single in/ambient.png -o same.png --compare same.png",
        "single in/ambient.png -o out.jpg --depth 16",
        "single in/ambient.png -o s/confidence.png --compare S/CONFIDENCE.PNG",
        "flash in/ambient.png in/flash.png -o s/confidence.png --save-steps s",
        "single in/ambient.png -o s.png --save-steps s.png",
        "single in/ambient.png -o out.dng --color-space p3",
        "single in/ambient.png -o out.png --format jpg",
        "single in/ambient.png in/flash.png -o out.png",
        "single in/ambient.png in/flash.png --compare out.png",
        "single in/ambient.png in/flash.png --format jpg --depth 16",
        "flash in/ambient.png" + " in/flash.png" * 9,
        "batch in",
        "batch in -o out --shard 3/2",
        "batch in -o out --mode flash --group-size 1",
        "batch in -o out --format jpg --depth 16",
        "unknown-command",
    ],
)
def test_commands_exit_with_2_on_usage_error(command, pair, engine, arguments):
    assert (command(*arguments.split()).exit_code, engine) == (2, [])


def test_flash_exits_with_130_on_interrupt(command, pair, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("reflectfree.pipeline.runner.separate_capture", raise_interrupt)
    assert command("flash", *pair).exit_code == 130
    assert not list(Path().glob("*.png"))


def test_burst_writes_generated_names_into_directory_arguments(command, frames):
    arguments = [
        "-o",
        "new/clean/",
        "--format",
        "jpg",
        "--compare",
        "in",
        "--save-reflection",
        "r/",
    ]

    (record,) = command("burst", *frames, *arguments, "--json").records

    assert [record["output"], *record["extra_outputs"]] == [
        "new/clean/frame_2_reflectfree.jpg",
        "r/frame_2_reflectfree_reflection.png",
        "in/frame_2_reflectfree_compare.jpg",
    ]
    assert Image.open(record["output"]).format == "JPEG"


def test_flash_writes_result_into_new_steps_directory(command, pair):
    assert command("flash", *pair, "-o", "s/out.png", "--save-steps", "s").exit_code == 0
    assert sorted(path.name for path in Path("s").iterdir()) == [
        "confidence.png",
        "cue.png",
        "out.png",
    ]


def test_single_writes_nothing_when_undeclared_step_conflicts(command, pair):
    write_test_image(Path("s/cue.png"), make_test_image(3))

    process = command("single", pair[0], "--save-steps", "s")

    assert (process.exit_code, list(Path().glob("*.png"))) == (1, [])
    np.testing.assert_array_equal(read_pixels("s/cue.png"), make_test_image(3))


def test_flash_refuses_edited_result_without_force(command, pair):
    path = Path(command("flash", *pair).stdout.strip())
    with Image.open(path) as image:
        exif, edited = image.getexif(), image.rotate(180)
    edited.save(path, exif=exif)
    edited_bytes = path.read_bytes()

    for arguments in ([], ["-o", path]):
        process = command("flash", *pair, *arguments)
        assert process.exit_code == 1
        assert "edited" in process.stderr
        assert process.stderr.endswith("with --force\n")
    assert path.read_bytes() == edited_bytes
    assert command("flash", *pair, "--force").exit_code == 0
    assert path.read_bytes() != edited_bytes


def test_flash_reuses_generated_name_when_inputs_move(command, pair):
    command("flash", *pair)
    shutil.move("in", "moved")
    Path("moved/flash.png").rename("moved/a.png")

    assert command("flash", "moved/ambient.png", "moved/a.png").exit_code == 0


def test_preview_is_reduced_and_never_replaces_full_result(command):
    image = cv2.resize(make_test_image(1), (1600, 1200))
    photo = write_test_image(Path("a.jpg"), image)
    command("single", photo, "--format", "jpg")
    full_bytes = Path("a_reflectfree.jpg").read_bytes()

    (record,) = command("single", photo, "--preview", "--format", "jpg", "--json").records

    assert (record["output"], record["preview"]) == ("a_reflectfree_preview.jpg", True)
    assert read_pixels(record["output"]).shape == (600, 800, 3)
    assert command("info", record["output"], "--json").records[0]["preview"]
    refused = command("single", photo, "--preview", "-o", "a_reflectfree.jpg", "--force")
    assert (refused.exit_code, Path("a_reflectfree.jpg").read_bytes()) == (1, full_bytes)
    assert command("single", photo, "-o", record["output"]).exit_code == 0
    assert read_pixels(record["output"]).shape == (1200, 1600, 3)


def test_single_continues_after_invalid_photo(command, frames):
    process = command("single", frames[0], "absent.png", frames[1], "-o", "clean", "--json")

    assert process.exit_code == 1
    assert [(record["status"], record["output"]) for record in process.records] == [
        ("done", "clean/frame_0_reflectfree.png"),
        ("failed", None),
        ("done", "clean/frame_1_reflectfree.png"),
    ]
    assert process.stderr.startswith("Error: absent.png: ")
    assert process.stderr.count("\n") == 1


def test_single_never_shares_an_output_between_photos(command):
    names = ["a/IMG.jpg", "a/IMG.png", "b/IMG.jpg"]
    for seed, name in enumerate(names):
        write_test_image(Path(name), make_test_image(seed))

    process = command("single", *names, "--force", "--save-steps", "s", "--json")

    assert [record["output"] for record in process.records] == [
        "IMG.jpg_reflectfree.png",
        "IMG.png_reflectfree.png",
        None,
    ]
    assert "would replace that of a/IMG.jpg" in process.stderr
    assert len(list(Path("s").glob("*_steps/cue.png"))) == 2


def test_single_skips_earlier_results_matched_by_glob(command, pair):
    command("single", *pair, "-o", "in/")

    process = command("single", *sorted(Path("in").iterdir()), "-o", "in/", "--json")

    assert (process.exit_code, process.statuses) == (0, ["done", "done", "ignored", "ignored"])
    assert len(list(Path("in").iterdir())) == 4


def test_single_protects_later_photo_from_earlier_result(command, pair):
    later_photo = write_test_image(Path("ambient_reflectfree.png"), make_test_image(5))

    process = command("single", pair[0], later_photo, "--force", "--json")

    assert [record["status"] for record in process.records] == ["failed", "done"]
    np.testing.assert_array_equal(read_pixels(later_photo), make_test_image(5))


def test_single_reports_invalid_mask_once_for_many_photos(command, frames):
    process = command("single", *frames, "--mask", "absent.png")

    assert (process.exit_code, process.stderr.count("\n")) == (1, 1)


def test_single_converts_to_requested_color_space(command):
    photo = write_test_image(Path("red.png"), np.full((8, 8, 3), (255, 0, 0), np.uint8))

    command("single", photo, "--strength", 0, "--color-space", "p3", "-o", "p3.png")

    np.testing.assert_allclose(read_pixels("p3.png")[0, 0], (234, 51, 35), atol=1)
    assert Image.open("p3.png").info["icc_profile"]


def test_single_reports_notices_of_the_writer(command):
    tifffile.imwrite("hdr.tif", np.full((8, 8, 3), 2, np.float32), photometric="rgb")

    (record,) = command("single", "hdr.tif", "--strength", 0, "-o", "out.jpg", "--json").records

    codes = [notice["code"] for notice in record["notices"] + record["warnings"]]
    assert codes == ["highlights-clipped"]


@pytest.mark.parametrize(
    "inputs", [["motion.jpg"], ["still.jpg", "still.mov"], ["still.mov", "still.jpg"]]
)
def test_burst_cleans_full_size_still_of_motion_photo(command, inputs):
    write_motion_photo(Path("motion.jpg"), make_view(0), make_clip_frames())
    write_test_image(Path("still.jpg"), make_view(0))
    write_clip(Path("still.mov"), make_clip_frames())
    write_test_image(Path("mask.png"), np.full((48, 64), 255, np.uint8))

    (record,) = command("burst", *inputs, "--mask", "mask.png", "--json").records

    assert (record["inputs"], record["reference"], record["warnings"]) == (inputs, min(inputs), [])
    image = read_pixels(record["output"])
    assert image.shape == (480, 640, 3)
    assert image.mean() < 0.8 * make_view(0).mean()


def test_burst_refuses_still_with_unrelated_video(command, engine):
    write_test_image(Path("still.jpg"), make_view(0, seed=1))
    write_clip(Path("clip.mov"), make_clip_frames())

    process = command("burst", "still.jpg", "clip.mov")

    assert (process.exit_code, engine) == (1, [])
    assert process.stderr.startswith("Error: clip.mov: does not show the same scene")
