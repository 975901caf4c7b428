from dataclasses import replace

import numpy as np
import pytest
import rawpy
import tifffile
from PIL.ExifTags import Base

from reflectfree.core.image import Photo
from reflectfree.core.metadata import Tag
from reflectfree.core.options import EncoderOptions
from reflectfree.io.read import read_photo
from reflectfree.io.save import save_result
from reflectfree.io.tiff_ifd import UNDEFINED, make_ascii_tag, make_long_tag
from reflectfree.isp.render import render_transmission
from tests.support.output_files import require_program, run_darktable
from tests.support.sample_files import (
    NEUTRAL,
    compute_mean_error,
    make_scene,
    pack_opcode_list,
    render_file,
    to_camera_rgb,
    to_linear_rgb,
    write_bayer_dng,
    write_sample_image,
)

WARP_OPCODES = pack_opcode_list(
    (1, (1).to_bytes(4) + np.array([1, 0.02, 0, 0, 0, 0, 0.5, 0.5], ">f8").tobytes())
)
TONE_CURVE = (0.0, 0.0, 0.25, 0.5, 1.0, 1.0)


@pytest.fixture
def corrected_raw_path(tmp_path):
    tags = {
        Base.OpcodeList3: Tag(UNDEFINED, WARP_OPCODES),
        Base.DefaultCropOrigin: make_long_tag(16, 8),
        Base.DefaultCropSize: make_long_tag(320, 224),
        Base.ProfileName: make_ascii_tag("Studio profile"),
        Base.ProfileToneCurve: Tag(11, TONE_CURVE),
    }
    return write_bayer_dng(tmp_path / "input.dng", to_linear_rgb(make_scene(240, 360)), extra=tags)


def read_dng_tags(path):
    with tifffile.TiffFile(path) as tiff:
        pages = tiff.pages.first, tiff.pages.first.pages[0]
        return {tag.code: tag.value for page in pages for tag in page.tags}


@pytest.mark.parametrize("shape", [(22, 22), (31, 250), (257, 256), (300, 500), (513, 777)])
def test_write_linear_dng_round_trips_every_value_through_libraw(tmp_path, shape):
    pixels = np.random.default_rng(0).integers(0, 65536, (*shape, 3), np.uint16)
    pixels[0, :4] = np.array([0, 32768, 65535, 0])[:, None]  # the extreme differences
    save_result(tmp_path / "result.dng", Photo("raw", pixels), None)
    with rawpy.imread(str(tmp_path / "result.dng")) as raw:
        np.testing.assert_array_equal(raw.raw_image[..., :3], pixels)


def test_write_linear_dng_compresses_sensor_values(tmp_path):
    pixels = make_scene(1024, 1024).astype(np.uint16) * 257
    save_result(tmp_path / "result.dng", Photo("raw", pixels), None)
    assert (tmp_path / "result.dng").stat().st_size < pixels.nbytes / 2


def test_write_linear_dng_keeps_white_balance_and_highlight_headroom(tmp_path):
    linear_rgb = np.full((40, 40, 3), [1.7, 0.5, 0.4])
    photo = read_photo(write_bayer_dng(tmp_path / "input.dng", linear_rgb))
    save_result(tmp_path / "result.dng", photo, np.full(linear_rgb.shape, 0.1, np.float16))
    with rawpy.imread(str(tmp_path / "result.dng")) as raw:
        np.testing.assert_allclose(raw.camera_whitebalance[:3], 1 / NEUTRAL, rtol=1e-3)
        values = raw.raw_image[..., :3] / 65535
    np.testing.assert_allclose(values, to_camera_rgb(linear_rgb - 0.1), atol=0.002)


@pytest.mark.parametrize("strip_metadata", [False, True])
def test_write_linear_dng_keeps_lens_correction_crop_and_profile(
    tmp_path, corrected_raw_path, strip_metadata
):
    options = EncoderOptions(strip_metadata=strip_metadata)
    save_result(tmp_path / "result.dng", read_photo(corrected_raw_path), None, options)
    tags = read_dng_tags(tmp_path / "result.dng")
    assert tags[Base.OpcodeList3] == WARP_OPCODES
    assert (tags[Base.DefaultCropOrigin], tags[Base.DefaultCropSize]) == ((16, 8), (320, 224))
    assert tags[Base.ProfileToneCurve] == TONE_CURVE
    assert tags.get(Base.ProfileName) == (None if strip_metadata else "Studio profile")
    assert tuple(tags[Base.DNGBackwardVersion]) == (1, 3, 0, 0)
    assert Base.ColorimetricReference not in tags


def test_write_linear_dng_rescales_crop_of_reduced_photo(tmp_path, corrected_raw_path):
    photo = read_photo(corrected_raw_path)
    save_result(tmp_path / "result.dng", replace(photo, pixels=photo.pixels[::2, ::2].copy()), None)
    tags = read_dng_tags(tmp_path / "result.dng")
    assert (tags[Base.DefaultCropOrigin], tags[Base.DefaultCropSize]) == ((8, 4), (160, 112))


def test_write_linear_dng_marks_rendered_input_as_output_referred(tmp_path):
    photo = read_photo(write_sample_image(tmp_path / "input.png", make_scene()))
    save_result(tmp_path / "result.dng", photo, None)
    assert read_dng_tags(tmp_path / "result.dng")[Base.ColorimetricReference] == 1


@require_program("darktable-cli")
def test_write_linear_dng_matches_our_rendering_in_darktable(tmp_path):
    # darktable shifts a rotated image by part of a pixel, which is negligible at this size.
    scene, reflection = to_linear_rgb(make_scene(240, 360)), to_linear_rgb(make_scene(240, 360, 1))
    photo = read_photo(
        write_bayer_dng(tmp_path / "input.dng", scene + 0.4 * reflection, orientation=8)
    )
    reflection = (0.4 * reflection).astype(np.float16)
    save_result(tmp_path / "result.dng", photo, reflection)
    run_darktable(tmp_path / "result.dng", tmp_path / "export.png")
    expected = render_transmission(photo, reflection)
    assert compute_mean_error(render_file(tmp_path / "export.png"), expected) < 1.5


@require_program("darktable-cli")
def test_write_linear_dng_matches_original_in_darktable(tmp_path, corrected_raw_path):
    save_result(tmp_path / "result.dng", read_photo(corrected_raw_path), None)
    run_darktable(corrected_raw_path, tmp_path / "expected.png")
    run_darktable(tmp_path / "result.dng", tmp_path / "actual.png")
    expected = render_file(tmp_path / "expected.png")
    assert expected.shape == (224, 320, 3)
    actual = render_file(tmp_path / "actual.png")
    assert actual.shape == expected.shape
    # For a linear DNG, darktable 4.2 applies the size of the default crop but not its origin.
    shifted_error = compute_mean_error(actual[8:, 16:], expected[:-8, :-16])
    assert min(compute_mean_error(actual, expected), shifted_error) < 1
