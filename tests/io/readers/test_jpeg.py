import io
from contextlib import suppress

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from reflectfree.errors import InputError
from reflectfree.io.read import read_header, read_photo, read_thumbnail
from reflectfree.io.readers.jpeg_segments import START_OF_SCAN, iter_jpeg_segments
from tests.support.fuzzing import fuzz_settings
from tests.support.sample_files import (
    compute_mean_error,
    make_camera_exif,
    make_samsung_trailer,
    make_scene,
    render_file,
    write_sample_image,
)

PANORAMA_TRAILER = make_samsung_trailer(b"Motion_Panorama_MP4_000", b"\1\xff\xff\xc8\xff\xd9" * 50)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"progressive": True},
        {"restart_marker_blocks": 2},
        {"keep_rgb": True},
        {"subsampling": 1},
    ],
)
def test_read_photo_matches_pillow(tmp_path, options):
    path = write_sample_image(tmp_path / "a.jpg", make_scene(), **options)
    with Image.open(path) as image:
        assert compute_mean_error(render_file(path), np.array(image)) < 0.1


@pytest.mark.parametrize("trailer", [b"", PANORAMA_TRAILER], ids=["none", "samsung"])
def test_read_photo_accepts_complete_scan_without_end_marker(tmp_path, trailer):
    path = write_sample_image(tmp_path / "a.jpg", make_scene())
    expected = render_file(path)
    path.write_bytes(path.read_bytes()[:-2] + trailer)
    np.testing.assert_array_equal(render_file(path), expected)
    assert not read_header(path).has_motion_clip


@pytest.mark.parametrize("is_progressive", [False, True])
def test_read_photo_rejects_every_truncation_of_scan(tmp_path, is_progressive):
    path = write_sample_image(tmp_path / "a.jpg", make_scene(), progressive=is_progressive)
    data = path.read_bytes()
    for length in range(len(data) - 300, len(data) - 4, 7):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match="cut off"):
            read_photo(path)


def test_read_photo_scales_12_bit_samples(tmp_path):
    samples = (make_scene() / 255 * 4095).round().astype(np.uint16)
    (path := tmp_path / "a.jpg").write_bytes(
        imagecodecs.jpeg8_encode(samples, 95, bitspersample=12)
    )
    assert read_photo(path).bit_depth == 16
    assert compute_mean_error(render_file(path), make_scene()) < 2


def test_read_header_accepts_200_megapixels(tmp_path):
    path = write_sample_image(tmp_path / "a.jpg", make_scene())
    frame_header = b"\xff\xc0\x00\x11\x08"
    size, large_size = (h.to_bytes(2) + w.to_bytes(2) for h, w in [(48, 72), (12240, 16320)])
    path.write_bytes(path.read_bytes().replace(frame_header + size, frame_header + large_size))
    assert read_header(path).width == 16320


def test_read_photo_joins_icc_profile_segments(tmp_path):
    curve = np.linspace(0, 65535, 30000).astype(np.uint16)
    curves = np.stack([curve, curve // 2 * 2, curve // 4 * 4])
    primaries = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
    profile = imagecodecs.cms_profile(
        "rgb", whitepoint=(0.3127, 0.329), primaries=primaries, transferfunction=curves
    )
    assert len(profile) > 2**16
    path = write_sample_image(tmp_path / "a.jpg", make_scene(), icc_profile=profile)
    assert read_photo(path).profile == profile


@pytest.mark.parametrize(
    ("shape", "is_used"), [((32, 48), True), ((16, 24), False), ((48, 48), False)]
)
def test_read_thumbnail_uses_only_suitable_exif_thumbnail(tmp_path, shape, is_used):
    thumbnail = imagecodecs.jpeg8_encode(make_scene(*shape, seed=1), 95)
    exif = make_camera_exif().tobytes() + thumbnail
    path = write_sample_image(tmp_path / "a.jpg", make_scene(), exif=exif)
    assert compute_mean_error(read_thumbnail(path, 48), make_scene(32, 48, seed=int(is_used))) < 4
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="cut off"):
        read_thumbnail(path, 48)


@fuzz_settings
@given(st.lists(st.binary(max_size=8) | st.sampled_from([b"\xff\xda\0\2", b"\xff\xe1\0\3"])))
def test_iter_jpeg_segments_ends_at_scan_or_raises(parts):
    with suppress(EOFError):
        segments = list(iter_jpeg_segments(io.BytesIO(b"".join(parts))))
        assert segments[-1][0] == START_OF_SCAN
