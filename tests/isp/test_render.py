from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from reflectfree.core.image import Photo
from reflectfree.isp.color import linear_to_srgb
from reflectfree.isp.icc import (
    convert_to_srgb,
    get_adobe_rgb_profile,
    get_color_space_profile,
    get_linearization_lut,
)
from reflectfree.isp.render import render_reflection, render_transmission
from tests.support.fuzzing import fuzz_settings
from tests.support.sample_files import make_scene, to_linear_rgb

# From linear sRGB, as published for each space (ProPhoto with Bradford adaptation), and its gamma.
WIDE_GAMUTS = {
    "p3": ([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]], None),
    "adobergb": ([[0.7151, 0.2849, 0], [0, 1, 0], [0, 0.0412, 0.9588]], 2.1992),
    "prophoto": (
        [[0.5293, 0.3301, 0.1406], [0.0984, 0.8735, 0.0281], [0.0169, 0.1177, 0.8654]],
        1.8,
    ),
}


def make_rendered_photo(pixels, profile=None):
    lut = get_linearization_lut(profile, np.iinfo(pixels.dtype).max + 1)
    return Photo("photo", pixels, lut, profile=profile)


def make_raw_photo(camera_rgb, **fields):
    return Photo("raw", np.round(np.asarray(camera_rgb) * 65535).astype(np.uint16), **fields)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("profile", [None, get_adobe_rgb_profile()], ids=["sRGB", "Adobe RGB"])
def test_render_transmission_keeps_every_code_value_with_zero_reflection(dtype, profile):
    pixels = np.arange(np.iinfo(dtype).max + 1, dtype=dtype).reshape(16, -1, 1).repeat(3, axis=2)
    photo, reflection = make_rendered_photo(pixels, profile), np.zeros(pixels.shape, np.float16)
    actual = render_transmission(photo, reflection, depth=pixels.itemsize * 8)
    np.testing.assert_array_equal(actual, pixels)


@fuzz_settings
@given(
    arrays(np.uint8, (2, 3, 3)), arrays(np.float16, (2, 3, 3), elements=st.floats(-9, 9, width=16))
)
def test_render_transmission_subtracts_in_linear_light(pixels, reflection):
    photo = make_rendered_photo(pixels)
    expected = linear_to_srgb(to_linear_rgb(pixels) - reflection) * 255
    assert np.abs(render_transmission(photo, reflection) - expected).max() < 0.51
    expected = linear_to_srgb(reflection.astype(float)) * 255
    assert np.abs(render_reflection(photo, reflection) - expected).max() < 0.51


@pytest.mark.parametrize("color_space", ["srgb", "prophoto"])
@pytest.mark.parametrize("stops", [-0.5, -2])
def test_render_transmission_keeps_saturation_white_at_negative_baseline(stops, color_space):
    ramp = np.linspace(0, 1, 101)[None, :, None].repeat(3, axis=2)
    photo = make_raw_photo(ramp, baseline_exposure=stops)
    image = render_transmission(photo, None, depth=16, color_space=color_space)
    assert (image[0, -1] >= 65530).all()
    assert (np.diff(image[0].astype(int), axis=0) > 0).all()
    midtone = convert_to_srgb(image, get_color_space_profile(color_space))[0, 40] / 65535
    np.testing.assert_allclose(midtone, linear_to_srgb(np.array(0.4 * 2**stops)), atol=0.002)


@pytest.mark.parametrize("color_space", WIDE_GAMUTS)
def test_render_transmission_keeps_colors_outside_srgb(color_space):
    matrix, gamma = WIDE_GAMUTS[color_space]
    expected_linear = np.array([[[0.05, 0.6, 0.1], [0.95, 0.05, 0.05]]])
    photo = make_raw_photo(expected_linear, camera_to_srgb_matrix=np.linalg.inv(matrix))
    assert photo.to_linear_rgb().min() < 0 and photo.to_linear_rgb().max() > 1

    image = render_transmission(photo, None, depth=16, color_space=color_space)

    expected = expected_linear ** (1 / gamma) if gamma else linear_to_srgb(expected_linear)
    np.testing.assert_allclose(image / 65535, expected, atol=0.002)


@pytest.mark.parametrize("color_space", WIDE_GAMUTS)
def test_render_transmission_gives_same_camera_look_in_every_color_space(color_space):
    levels = np.linspace(0, 1, 256)
    photo = make_raw_photo(to_linear_rgb(make_scene()), tone_curve=levels**2 * (3 - 2 * levels))
    image = render_transmission(photo, None, depth=16, color_space=color_space)
    actual = convert_to_srgb(image, get_color_space_profile(color_space)) / 257
    assert np.abs(actual - render_transmission(photo, None)).max() < 1.5
    assert np.abs(actual - render_transmission(replace(photo, tone_curve=None), None)).max() > 15
