import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reflectfree.core.image import Photo
from reflectfree.engines.preprocessing import linearize_on_device, load_pyramid_level
from reflectfree.isp.color import get_srgb_linearization_lut
from reflectfree.ops.resample import downsample_2x
from tests.support.separations import make_raw_photo

CPU = torch.device("cpu")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 700), st.integers(1, 700), st.integers(0, 3))
def test_load_pyramid_level_equals_downsampling_of_whole_image(height, width, level):
    image = torch.rand(1, 3, height, width)
    actual = load_pyramid_level(make_raw_photo(image), level, CPU)
    torch.testing.assert_close(actual, downsample_2x(image, level), atol=1e-4, rtol=0)


@pytest.mark.parametrize("is_raw", [True, False])
def test_linearize_on_device_equals_to_linear_rgb(is_raw):
    generator = np.random.default_rng(0)
    pixels = generator.integers(0, 65536, (9, 7, 3), np.uint16)
    if is_raw:
        photo = Photo("a", pixels, None, np.array([2.1, 1, 1.4]), generator.normal(size=(3, 3)))
    else:
        photo = Photo("a", pixels, get_srgb_linearization_lut(65536))
    actual = linearize_on_device(photo, slice(2, 6), CPU)
    np.testing.assert_allclose(actual, photo.to_linear_rgb(slice(2, 6)), atol=1e-4)
