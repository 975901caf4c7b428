from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from reflectfree.core.options import EncoderOptions
from reflectfree.errors import OutputError
from reflectfree.io.read import read_header, read_photo
from reflectfree.io.save import save_image, save_result
from reflectfree.isp.icc import convert_to_srgb, get_color_space_profile, get_profile_description
from reflectfree.isp.orientation import apply_orientation
from reflectfree.isp.render import render_transmission
from tests.support.output_files import OUTPUT_SUFFIXES
from tests.support.sample_files import (
    compute_mean_error,
    make_scene,
    render_file,
    to_linear_rgb,
    write_bayer_dng,
    write_sample_image,
)

RASTER_SUFFIXES = [suffix for suffix in OUTPUT_SUFFIXES if suffix != ".dng"]
LOSSY_SUFFIXES = [".jpg", ".heic", ".avif"]


@pytest.fixture
def photo(tmp_path):
    return read_photo(write_sample_image(tmp_path / "input.png", make_scene()))


@pytest.fixture
def float_samples():
    samples = to_linear_rgb(make_scene()).astype(np.float32)
    samples[:8, :8] = [37.5, 4.0, 1.25]
    samples[-1, -1] = -0.01
    return samples


def read_float_photo(directory, samples, profile=None):
    tifffile.imwrite(directory / "input.tif", samples, photometric="rgb", iccprofile=profile)
    return read_photo(directory / "input.tif")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1, 3), (5, 7, 1), (5, 1, 2), (1, 7, 3), (5, 7, 4)])
def test_save_result_keeps_channels_and_depth(tmp_path, suffix, dtype, shape):
    samples = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    (tmp_path / "input.png").write_bytes(imagecodecs.png_encode(samples))
    photo, path = read_photo(tmp_path / "input.png"), tmp_path / f"result{suffix}"
    save_result(path, photo, np.zeros((*shape[:2], 3), np.float16))
    if suffix == ".png":
        np.testing.assert_array_equal(imagecodecs.imread(path).reshape(shape), samples)
    else:
        expected = samples * np.uint16(257 if dtype == np.uint8 else 1)
        np.testing.assert_array_equal(tifffile.imread(path).reshape(shape), expected)


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1, 3), (47, 71, 1), (47, 71, 2), (47, 71, 4), (33, 1031, 3)])
def test_save_result_keeps_channels_and_size_in_heif(tmp_path, suffix, dtype, shape):
    gray = np.atleast_3d(make_scene(*shape[:2])[..., 1])
    samples = gray.repeat(shape[2], axis=2).astype(dtype) * dtype(np.iinfo(dtype).max // 255)
    (tmp_path / "input.png").write_bytes(imagecodecs.png_encode(samples))
    photo = read_photo(tmp_path / "input.png")
    save_result(path := tmp_path / f"result{suffix}", photo, None)
    result = read_photo(path)
    assert result.pixels.dtype == dtype
    assert compute_mean_error(result.pixels, photo.pixels) < 0.01 * np.iinfo(dtype).max
    if shape[2] in (2, 4):
        assert compute_mean_error(result.alpha, photo.alpha) < 0.01 * np.iinfo(dtype).max


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
def test_save_result_writes_upright_marked_transmission_of_raw(tmp_path, suffix):
    scene, reflection = make_scene(240, 360), to_linear_rgb(make_scene(240, 360, seed=1)) * 0.4
    raw = write_bayer_dng(tmp_path / "input.dng", to_linear_rgb(scene) + reflection, orientation=8)
    path = tmp_path / f"result{suffix.upper()}"

    save_result(path, read_photo(raw), reflection.astype(np.float16), input_digest="0123abcd")

    header = read_header(path)
    assert (header.is_reflectfree_output, header.input_digest) == (True, "0123abcd")
    assert compute_mean_error(render_file(path), apply_orientation(scene, 8)) < 2


@pytest.mark.parametrize("suffix", RASTER_SUFFIXES)
@pytest.mark.parametrize(
    ("color_space", "description"), [(None, "sRGB"), ("prophoto", "ProPhoto RGB")]
)
def test_save_result_embeds_profile_of_raw(tmp_path, suffix, color_space, description):
    raw = read_photo(write_bayer_dng(tmp_path / "input.dng", to_linear_rgb(make_scene())))
    path = tmp_path / f"result{suffix}"
    save_result(path, raw, None, EncoderOptions(color_space=color_space, quality=100))
    profile = read_photo(path).profile
    assert get_profile_description(profile) == description
    actual = convert_to_srgb(render_file(path), profile)
    assert compute_mean_error(actual, render_transmission(raw, None)) < 2


@pytest.mark.parametrize("strip_metadata", [False, True])
def test_save_result_converts_rendered_input_to_color_space(tmp_path, photo, strip_metadata):
    options = EncoderOptions(color_space="adobergb", strip_metadata=strip_metadata)
    save_result(tmp_path / "result.png", photo, None, options)
    result = read_photo(tmp_path / "result.png")
    assert result.profile == get_color_space_profile("adobergb")
    assert compute_mean_error(result.pixels, photo.pixels) > 1
    assert compute_mean_error(convert_to_srgb(result.pixels, result.profile), photo.pixels) < 0.6


@pytest.mark.parametrize("suffix", [".png", ".dng"])
def test_save_result_keeps_saturated_highlight_neutral(tmp_path, suffix):
    raw = read_photo(write_bayer_dng(tmp_path / "input.dng", np.full((40, 40, 3), 9.0)))
    save_result(path := tmp_path / f"result{suffix}", raw, np.full((40, 40, 3), 0.5, np.float16))
    assert np.abs(render_file(path) - 187.5).max() < 1.5


@pytest.mark.parametrize("suffix", LOSSY_SUFFIXES)
def test_save_result_applies_quality(tmp_path, photo, suffix):
    paths = {quality: tmp_path / f"{quality}{suffix}" for quality in (30, 95)}
    for quality, path in paths.items():
        save_result(path, photo, None, EncoderOptions(quality=quality))
    assert paths[30].stat().st_size < paths[95].stat().st_size


def test_save_result_applies_depth(tmp_path, photo):
    save_result(tmp_path / "result.png", photo, None, EncoderOptions(depth=16))
    assert read_photo(tmp_path / "result.png").pixels.dtype == np.uint16


@pytest.mark.parametrize("suffix", LOSSY_SUFFIXES)
def test_save_result_refuses_side_over_format_limit(tmp_path, photo, suffix):
    photo = replace(photo, pixels=np.zeros((1, 65501, 3), np.uint8))
    with pytest.raises(OutputError, match="65501 pixels is too long"):
        save_result(tmp_path / f"result{suffix}", photo, None)


@pytest.mark.parametrize(
    "profile", [None, get_color_space_profile("p3", is_linear=True)], ids=["untagged", "P3"]
)
@pytest.mark.parametrize("level", [0, 2**-7])
def test_save_result_keeps_float_values_above_one(tmp_path, float_samples, profile, level):
    photo = read_float_photo(tmp_path, float_samples, profile)
    reflection = np.full(float_samples.shape, level, np.float16)
    assert save_result(tmp_path / "result.tif", photo, reflection) == ()
    expected = np.where(float_samples < 0, float_samples, (float_samples - level).clip(0))
    np.testing.assert_allclose(tifffile.imread(tmp_path / "result.tif"), expected, atol=level / 100)


def test_save_result_keeps_float_values_above_one_when_stripping(tmp_path, float_samples):
    photo = read_float_photo(
        tmp_path, float_samples, get_color_space_profile("srgb", is_linear=True)
    )
    save_result(tmp_path / "result.tif", photo, None, EncoderOptions(strip_metadata=True))
    np.testing.assert_allclose(tifffile.imread(tmp_path / "result.tif"), float_samples, atol=1e-3)


@pytest.mark.parametrize("suffix", [".png", ".dng"])
def test_save_result_warns_when_float_values_are_clipped(tmp_path, float_samples, suffix):
    path = tmp_path / f"result{suffix}"
    notices = save_result(path, read_float_photo(tmp_path, float_samples), None)
    assert [notice.code for notice in notices] == ["highlights-clipped"]
    assert save_result(path, read_float_photo(tmp_path, float_samples.clip(0, 1)), None) == ()


def test_save_image_writes_exact_pixels_with_mark(tmp_path):
    save_image(tmp_path / "image.png", make_scene())
    header = read_header(tmp_path / "image.png")
    assert (header.is_reflectfree_output, header.input_digest) == (True, None)
    with Image.open(tmp_path / "image.png") as image:
        np.testing.assert_array_equal(image, make_scene())
