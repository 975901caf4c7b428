import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reflectfree.ops.pyramid import build_image_pyramid, build_laplacian_pyramid, count_octaves
from reflectfree.ops.resample import upsample_2x


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 70), st.integers(1, 70))
def test_build_laplacian_pyramid_reconstructs_image(height, width):
    image = torch.rand(1, 3, height, width)
    *bands, reconstruction = build_laplacian_pyramid(image, 3)
    for band in reversed(bands):
        reconstruction = band + upsample_2x(reconstruction, band)
    torch.testing.assert_close(reconstruction, image)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(1, 500), st.integers(1, 100))
def test_count_octaves_stops_at_first_level_within_limit(side, max_side):
    levels = build_image_pyramid(torch.zeros(1, 1, 1, side), count_octaves(side, max_side))
    assert [level.shape[3] <= max_side for level in levels] == [False] * (len(levels) - 1) + [True]
