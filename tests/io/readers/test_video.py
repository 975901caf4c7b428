from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL.ExifTags import Base

from reflectfree.errors import InputError
from reflectfree.io.read import read_header, read_photo, read_video
from reflectfree.io.readers.video_metadata import convert_video_metadata
from reflectfree.io.tiff_ifd import get_numeric_values
from reflectfree.isp.render import render_transmission
from tests.support.fuzzing import fuzz_settings
from tests.support.sample_files import (
    compute_mean_error,
    make_scene,
    write_clip,
    write_sample_image,
)


def write_uniform_clip(directory, yuv, pixel_format, size=(32, 32), **color):
    width, height = size
    frame = av.VideoFrame(width, height, pixel_format)
    for plane, value in zip(frame.planes, yuv, strict=True):
        np.frombuffer(plane, np.uint16 if "10" in pixel_format else np.uint8)[:] = round(value)
    with av.open(str(directory / "uniform.mp4"), "w") as container:
        stream = container.add_stream(
            "libx264", rate=30, width=width, height=height, pix_fmt=pixel_format
        )
        for name, value in color.items():
            setattr(stream.codec_context, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return directory / "uniform.mp4"


def get_frame_numbers(photos):
    return [int(photo.name.rpartition(" ")[2]) for photo in photos]


@pytest.mark.parametrize("name", ["a.MOV", "a.mp4", "a.mkv", "a.mts", "a.avi"])
def test_read_video_selects_sharpest_frame_of_each_segment(tmp_path, name):
    sharp = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    blurred = cv2.GaussianBlur(sharp, (0, 0), 2)
    images = [sharp if index in (3, 15, 26) else blurred for index in range(30)]
    path = write_clip(tmp_path / name, images, codec="mpeg4" if "avi" in name else "libx264")
    assert get_frame_numbers(read_video(path, frames=3)) == [4, 16, 27]


def test_read_video_samples_middle_of_long_clip(tmp_path):
    images = [np.full((16, 16, 3), index // 2, np.uint8) for index in range(480)]
    photos = read_video(write_clip(tmp_path / "a.mp4", images))
    assert len(photos) == 7
    for number, photo in zip(get_frame_numbers(photos), photos, strict=True):
        assert 150 < number <= 330
        assert photo.pixels.mean() == pytest.approx(number / 2, abs=4)


def test_read_video_returns_all_frames_of_short_clip(tmp_path):
    assert get_frame_numbers(read_video(write_clip(tmp_path / "a.mp4", [make_scene()] * 3))) == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("quarter_turns", range(4))
def test_read_video_applies_display_rotation(tmp_path, quarter_turns):
    path = write_clip(tmp_path / "a.mov", [make_scene()] * 3, rotation=90 * quarter_turns)
    header, expected = read_header(path), np.rot90(make_scene(), quarter_turns)
    assert (header.kind, header.height, header.width) == ("video", *expected.shape[:2])
    assert compute_mean_error(render_transmission(read_video(path)[0], None), expected) < 4


@pytest.mark.parametrize(("matrix", "full_range"), [(1, False), (1, True), (6, False)])
def test_read_video_uses_tagged_matrix_and_range(tmp_path, matrix, full_range):
    red, blue = (0.2126, 0.0722) if matrix == 1 else (0.299, 0.114)
    color = np.array([200, 60, 90])
    luma = color @ [red, 1 - red - blue, blue]
    chroma = (color[[2, 0]] - luma) / [2 - 2 * blue, 2 - 2 * red]
    values = (
        [luma, *chroma + 128] if full_range else [16 + luma * 219 / 255, *chroma * 224 / 255 + 128]
    )
    path = write_uniform_clip(
        tmp_path, values, "yuv444p", colorspace=matrix, color_range=1 + full_range
    )
    assert np.abs(read_video(path)[0].pixels - color).max() <= 2


def test_read_video_tone_maps_hlg(tmp_path):
    gray = [64 + 0.38 * 876, 512, 512]  # 26 cd/m2
    path = write_uniform_clip(tmp_path, gray, "yuv444p10le", color_trc=18, color_primaries=9)
    assert read_header(path).color_space == "BT.2020 HLG"
    assert read_video(path)[0].to_linear_rgb().mean() == pytest.approx(26 / 203, rel=0.05)


def test_read_video_returns_capture_time_and_location(tmp_path):
    tags = {"creation_time": "2024-05-06T07:08:09Z", "location": "-33.5000+151.2500/"}
    path = write_clip(tmp_path / "a.mov", [make_scene()] * 3, **tags)
    gps = read_video(path)[0].metadata.gps
    assert str(read_header(path).capture_time) == "2024-05-06 07:08:09"
    assert (gps[1].values, get_numeric_values(gps[2]), get_numeric_values(gps[4])) == (
        b"S\0",
        [33, 30, 0],
        [151, 15, 0],
    )


def test_read_rejects_wrong_media_kind(tmp_path):
    with pytest.raises(InputError, match="is a video"):
        read_photo(write_clip(tmp_path / "a.mp4", [make_scene()] * 3))
    with pytest.raises(InputError, match="not a video"):
        read_video(write_sample_image(tmp_path / "a.png", make_scene()))


def test_read_video_rejects_truncated_clip_without_stderr_output(tmp_path, capfd):
    path = write_clip(tmp_path / "a.mp4", [make_scene(seed=seed) for seed in range(30)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match="cut off"):
        read_video(path)
    assert capfd.readouterr().err == ""


def test_read_video_rejects_playlist_with_video_suffix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "other.mp4", [make_scene()] * 3)
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError):
        read_video(tmp_path / "a.mp4")


@pytest.mark.parametrize("name", ["a.mkv", "a.mts", "a.avi"])
def test_read_video_samples_middle_of_long_clip_in_each_container(tmp_path, name):
    images = [np.full((16, 16, 3), index // 2, np.uint8) for index in range(400)]
    photos = read_video(write_clip(tmp_path / name, images), 5)
    means = [photo.pixels.mean() for photo in photos]
    np.testing.assert_allclose(means, [64, 82, 100, 118, 136], atol=10)


@pytest.mark.parametrize(("size", "red_weight"), [((1280, 720), 0.2126), ((640, 480), 0.299)])
def test_read_video_infers_untagged_matrix_from_size(tmp_path, size, red_weight):
    path = write_uniform_clip(tmp_path, [16 + 100 * 219 / 255, 128, 184], "yuv420p", size)
    expected_red = 100 + (2 - 2 * red_weight) * 56 * 255 / 224
    assert read_video(path)[0].pixels[..., 0].mean() == pytest.approx(expected_red, abs=3)


def write_transport_stream(path, images, options=None, sample_aspect_ratio=Fraction(1)):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"crf": "10", **(options or {})})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.sample_aspect_ratio = sample_aspect_ratio
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return path


def test_read_video_resamples_anamorphic_frames_to_square_pixels(tmp_path):
    images = [cv2.resize(make_scene(), (54, 48))] * 6
    path = write_transport_stream(tmp_path / "a.mts", images, sample_aspect_ratio=Fraction(4, 3))
    assert (read_header(path).width, read_header(path).height) == (72, 48)
    assert compute_mean_error(read_video(path)[0].pixels, make_scene()) < 4


def test_read_video_returns_one_field_of_interlaced_frames(tmp_path):
    fields = [make_scene(64, 96, seed)[..., [1, 1, 1]] for seed in (0, 1)]
    woven = fields[0].copy()
    woven[1::2] = fields[1][1::2]
    path = write_transport_stream(tmp_path / "a.mts", [woven] * 6, {"flags": "+ildct"})
    for photo in read_video(path, 3):
        assert min(compute_mean_error(photo.pixels, field) for field in fields) < 2


def test_read_video_reduces_frames_to_max_pixels(tmp_path):
    photos = read_video(write_clip(tmp_path / "a.mp4", [make_scene()] * 3), max_pixels=1000)
    assert compute_mean_error(photos[0].pixels, make_scene(24, 36)) < 4


def test_read_header_names_unsupported_container(tmp_path):
    path = write_clip(tmp_path / "a.flv", [make_scene()] * 3).rename(tmp_path / "a.mp4")
    with pytest.raises(InputError, match="container format is not supported"):
        read_header(path)


@pytest.mark.parametrize(
    ("metadata", "expected_time", "expected_offset"),
    [
        ({}, "2024-05-07 03:08:09", "+00:00"),
        ({"date": "2024"}, "2024-05-07 03:08:09", "+00:00"),
        ({"com.samsung.android.utc_offset": "-0800"}, "2024-05-06 19:08:09", "-08:00"),
        (
            {"com.apple.quicktime.creationdate": "2024-05-07T08:38:09+0530"},
            "2024-05-07 08:38:09",
            "+05:30",
        ),
    ],
)
def test_convert_video_metadata_returns_local_time_and_offset(
    metadata, expected_time, expected_offset
):
    exif = convert_video_metadata({"creation_time": "2024-05-07T03:08:09.000000Z", **metadata})
    assert str(exif.capture_time) == expected_time
    assert exif.get_text(Base.OffsetTimeOriginal) == expected_offset


def test_convert_video_metadata_reads_android_camera_keys():
    metadata = {"com.android.manufacturer": "Maker", "com.android.model": "Model 1"}
    assert convert_video_metadata(metadata).camera == "Maker Model 1"


@fuzz_settings
@given(
    st.dictionaries(
        st.sampled_from(["date", "location", "model", "com.samsung.android.utc_offset"]),
        st.text() | st.text("0123456789+-.:TZ"),
    ),
    st.datetimes(),
)
def test_convert_video_metadata_accepts_any_text(metadata, creation_time):
    exif = convert_video_metadata({"creation_time": creation_time.isoformat(), **metadata})
    assert all(len(tag.values) < 1000 for tag in (exif.fields | exif.gps).values())
