import io
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflectfree.io.read import read_header, read_video
from reflectfree.io.readers.isobmff import iter_boxes
from reflectfree.io.readers.motion_clip import find_motion_clip
from tests.support.fuzzing import byte_mutations, fuzz_settings, mutate_bytes
from tests.support.sample_files import (
    compute_mean_error,
    make_samsung_trailer,
    make_scene,
    write_clip,
    write_heif,
    write_motion_photo,
)

FRAMES = [make_scene(seed=1)] * 4


@pytest.mark.parametrize("style", ["google", "microvideo", "no-length", "samsung"])
def test_read_video_decodes_embedded_clip(tmp_path, style):
    path = write_motion_photo(tmp_path / "a.jpg", make_scene(96, 144), FRAMES, style)
    header, photos = read_header(path), read_video(path)
    assert (header.kind, header.has_motion_clip, header.width) == ("rendered", True, 144)
    assert len(photos) == 4
    assert compute_mean_error(photos[0].pixels, FRAMES[0]) < 4


def test_read_video_decodes_clip_in_heif_box(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", FRAMES).read_bytes()
    path = write_heif(tmp_path / "a.heic", make_scene(), xmp=b'<x GCamera:MotionPhoto="1"/>')
    path.write_bytes(path.read_bytes() + (len(clip) + 8).to_bytes(4) + b"mpvd" + clip)
    assert len(read_video(path)) == 4


def test_read_header_ignores_flag_without_complete_clip(tmp_path):
    path = write_motion_photo(tmp_path / "a.jpg", make_scene(), FRAMES)
    path.write_bytes(path.read_bytes()[:-100])
    assert not read_header(path).has_motion_clip


@fuzz_settings
@given(byte_mutations)
def test_find_motion_clip_returns_range_inside_mutated_file(tmp_path, mutations):
    clip = b"".join((12).to_bytes(4) + name + bytes(4) for name in (b"ftyp", b"moov", b"mdat"))
    data = mutate_bytes(bytes(8) + make_samsung_trailer(b"MotionPhoto_Data", clip), mutations)
    (path := tmp_path / "a.jpg").write_bytes(data)
    if clip_range := find_motion_clip(path, b'g:MotionPhoto="1" g:Length="99999"'):
        start, end = clip_range
        assert 0 < start < end <= len(data)
        assert data[start + 4 : start + 8] == b"ftyp"


@fuzz_settings
@given(st.lists(st.integers(0, 24).map(lambda size: size.to_bytes(4)) | st.binary(max_size=8)))
def test_iter_boxes_yields_disjoint_ranges_inside_data(parts):
    data = b"".join(parts)
    boxes = iter_boxes(io.BytesIO(data), 0, len(data))
    offsets = [0, *itertools.chain.from_iterable(box[1:] for box in boxes), len(data)]
    assert offsets == sorted(offsets)
