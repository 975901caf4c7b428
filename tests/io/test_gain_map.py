from contextlib import suppress
from dataclasses import replace

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL.ExifTags import Base

from reflectfree.core.image import Photo
from reflectfree.core.metadata import GainMap, Metadata, Tag
from reflectfree.core.options import EncoderOptions
from reflectfree.io.exif import Exif
from reflectfree.io.gain_map_coding import APPLE_AUXILIARY_TYPE, ISO_SIGNATURE
from reflectfree.io.gain_map_extraction import find_gain_map
from reflectfree.io.heif_container import parse_heif, serialize_heif
from reflectfree.io.maker_notes import read_apple_headroom
from reflectfree.io.read import read_photo
from reflectfree.io.save import save_result
from reflectfree.io.tiff_ifd import UNDEFINED
from reflectfree.isp.color import get_srgb_linearization_lut, linear_to_srgb
from reflectfree.isp.gain_map import correct_gain_map
from reflectfree.isp.orientation import apply_orientation
from tests.support.fuzzing import fuzz_settings, mutate_bytes
from tests.support.sample_files import make_scene, to_linear_rgb

GAIN_MAP_SUFFIXES = [".jpg", ".heic", ".avif"]
LOG2_GAIN = (make_scene(32, 48, seed=2)[..., :1] / 128).astype(np.float32)


def make_gain_map(log2_gain):
    return GainMap(log2_gain, np.zeros(3), np.zeros(3), 0.0, 2.0)


def make_hdr_photo(log2_gain=LOG2_GAIN, **fields):
    metadata = Metadata(load_gain_map=lambda: make_gain_map(log2_gain))
    pixels = fields.pop("pixels", make_scene(64, 96))
    return Photo("hdr", pixels, get_srgb_linearization_lut(256), metadata=metadata, **fields)


def read_log2_gain(path):
    return read_photo(path).metadata.load_gain_map().log2_gain


@pytest.fixture(scope="module")
def hdr_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hdr")
    for suffix in GAIN_MAP_SUFFIXES:
        save_result(directory / f"hdr{suffix}", make_hdr_photo(), None)
    return {path.suffix: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("suffix", GAIN_MAP_SUFFIXES)
@pytest.mark.parametrize("channel_count", [1, 3])
def test_save_result_carries_upright_gain_map(tmp_path, suffix, channel_count):
    log2_gain = (make_scene(32, 48, seed=2)[..., :channel_count] / 128).astype(np.float32)
    photo, path = make_hdr_photo(log2_gain, orientation=6), tmp_path / f"result{suffix}"
    assert save_result(path, photo, None, EncoderOptions(strip_metadata=True)) == ()
    assert np.abs(read_log2_gain(path) - apply_orientation(log2_gain, 6)).mean() < 0.02
    assert read_photo(path).metadata.load_gain_map().max_log2_headroom == pytest.approx(2)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".dng"])
def test_save_result_reports_dropped_gain_map(tmp_path, suffix):
    notices = save_result(tmp_path / f"result{suffix}", make_hdr_photo(), None)
    assert [notice.code for notice in notices] == ["gain-map-dropped"]


def test_save_result_reports_gain_map_that_was_cut_off(tmp_path, hdr_files):
    data = hdr_files[".jpg"]
    (tmp_path / "input.jpg").write_bytes(data[: data.rindex(b"\xff\xd8\xff\xe0")])
    notices = save_result(tmp_path / "result.jpg", read_photo(tmp_path / "input.jpg"), None)
    assert [notice.code for notice in notices] == ["gain-map-dropped"]
    assert b"hdrgm" not in (tmp_path / "result.jpg").read_bytes()


def test_save_result_keeps_hdr_rendition_as_libultrahdr_decodes_it(tmp_path):
    hdr = np.dstack([8 * to_linear_rgb(make_scene(64, 96)), np.ones((64, 96))]).astype(np.float16)
    (tmp_path / "input.jpg").write_bytes(
        data := imagecodecs.ultrahdr_encode(hdr, gamut=imagecodecs.ULTRAHDR.CG.DISPLAY_P3)
    )
    save_result(tmp_path / "result.jpg", read_photo(tmp_path / "input.jpg"), None)
    expected = imagecodecs.ultrahdr_decode(data)[..., :3].astype(float)
    actual = imagecodecs.ultrahdr_decode((tmp_path / "result.jpg").read_bytes())[..., :3]
    assert expected.max() > 2
    assert np.abs(actual - expected).mean() < 0.01 * expected.mean()


def test_find_gain_map_reads_adobe_xmp_without_iso_metadata(tmp_path, hdr_files):
    data = hdr_files[".jpg"].replace(ISO_SIGNATURE, b"x" * len(ISO_SIGNATURE))
    (tmp_path / "input.jpg").write_bytes(data)
    assert np.abs(read_log2_gain(tmp_path / "input.jpg") - LOG2_GAIN).mean() < 0.02


@pytest.mark.parametrize("transform", [(b"irot", b"\1"), (b"imir", b"\0"), (b"imir", b"\1")])
def test_find_gain_map_aligns_apple_gain_map_with_transformed_image(tmp_path, transform):
    gray = make_scene(64, 96)[..., :1]
    photo = make_hdr_photo((gray / 128).astype(np.float32), pixels=gray.repeat(3, axis=2))
    save_result(path := tmp_path / "apple.heic", photo, None)
    assert APPLE_AUXILIARY_TYPE.decode() in pillow_heif.open_heif(path).info["aux"]
    container = parse_heif(path.read_bytes())
    container.items = {i: item for i, item in container.items.items() if item.type != b"tmap"}
    container.items[container.primary_id].properties.append((*transform, True))
    path.write_bytes(serialize_heif(container))
    assert np.abs(read_log2_gain(path) - read_photo(path).pixels[..., :1] / 128).mean() < 0.02


def test_read_apple_headroom_matches_known_value():
    entries = np.array([2, 33, 10, 0, 1, 0, 44, 48, 10, 0, 1, 0, 52, 0, 0], ">u2").tobytes()
    values = np.array([101, 100, 1184557, 1000000], ">i4").tobytes()
    note = Tag(UNDEFINED, b"Apple iOS\0\0\1MM" + entries + values)
    assert read_apple_headroom({Base.MakerNote: note}) == pytest.approx(3.8479, abs=1e-3)


def test_correct_gain_map_removes_outline_of_reflected_highlight():
    transmission = to_linear_rgb(make_scene(64, 96)[..., :1].repeat(3, axis=2))
    reflection = np.zeros_like(transmission)
    reflection[20:36, 30:50] = 1 - transmission[20:36, 30:50]
    mixed, mask = transmission + reflection, reflection[..., 0] > 0
    log2_gain = (2 * mixed[..., :1] + mask[..., None]).astype(np.float32)
    photo = make_hdr_photo(pixels=np.rint(linear_to_srgb(mixed) * 255).astype(np.uint8))

    actual = correct_gain_map(make_gain_map(log2_gain), photo, reflection.astype(np.float16))

    assert np.abs(actual.log2_gain - 2 * transmission[..., :1])[mask].max() < 0.05
    np.testing.assert_allclose(actual.log2_gain[~mask], log2_gain[~mask], atol=1e-6)


def test_correct_gain_map_reduces_map_to_size_of_preview():
    photo = replace(make_hdr_photo(), pixels=make_scene(16, 24))
    assert correct_gain_map(make_gain_map(LOG2_GAIN), photo, None).log2_gain.shape == (16, 24, 1)


@pytest.mark.parametrize("suffix", GAIN_MAP_SUFFIXES)
@fuzz_settings
@given(st.lists(st.tuples(st.integers(0, 4000), st.integers(0, 255)), min_size=1, max_size=4))
def test_find_gain_map_returns_finite_map_or_none_for_damaged_file(
    tmp_path, hdr_files, suffix, mutations
):
    (path := tmp_path / "damaged").write_bytes(mutate_bytes(hdr_files[suffix], mutations))
    load_gain_map = find_gain_map(path, Exif())
    gain_map = load_gain_map and load_gain_map()
    assert gain_map is None or np.isfinite(gain_map.log2_gain).all()


@fuzz_settings
@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=3))
def test_parse_heif_keeps_item_data_within_bounds_of_damaged_file(hdr_files, mutations):
    data = mutate_bytes(hdr_files[".avif"], mutations)
    with suppress(ValueError, LookupError):
        assert sum(len(item.data) for item in parse_heif(data).items.values()) <= 2 * len(data)


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
def test_serialize_heif_round_trips_items(hdr_files, suffix):
    container = parse_heif(hdr_files[suffix])
    assert parse_heif(serialize_heif(container)) == container
