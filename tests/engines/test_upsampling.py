import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reflectfree.engines.preprocessing import load_pyramid_level
from reflectfree.engines.upsampling import upsample_reflection
from tests.support.separations import make_raw_photo

CPU = torch.device("cpu")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 3))
def test_upsample_reflection_stays_between_zero_and_photo(height, width, level):
    photo = make_raw_photo(torch.rand(1, 3, height, width))
    image = load_pyramid_level(photo, level, CPU)
    reflection = upsample_reflection(torch.randn_like(image), image, level, photo)
    assert (reflection >= 0).all() and (reflection <= photo.to_linear_rgb() + 1e-3).all()


def test_upsample_reflection_divides_fine_detail_like_coarse_detail():
    photo = make_raw_photo(torch.rand(1, 3, 601, 900))
    image = load_pyramid_level(photo, 1, CPU)
    reflection = upsample_reflection(0.3 * image, image, 1, photo)
    np.testing.assert_allclose(reflection, 0.3 * photo.to_linear_rgb(), atol=2e-3)
