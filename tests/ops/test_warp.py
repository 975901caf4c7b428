import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reflectfree.ops.resample import upsample_2x
from reflectfree.ops.warp import (
    compute_homography_flow,
    compute_inside_mask,
    compute_valid_mask,
    compute_warp_coordinates,
    flow_to_grid,
    make_pixel_grid,
    sample_image,
    splat_bilinear,
    warp_image,
)

CPU = torch.device("cpu")


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(2, 20), st.integers(2, 20), st.floats(0, 6))
def test_splat_bilinear_is_adjoint_of_sample_image(height, width, flow_scale):
    image, values = torch.randn(1, 2, height, width), torch.randn(3, 2, height, width)
    grid = flow_to_grid(flow_scale * torch.randn(3, 2, height, width))
    forward, adjoint = sample_image(image, grid) * values, image * splat_bilinear(values, grid)
    torch.testing.assert_close(forward.sum(), adjoint.sum(), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("shape", [(9, 11), (70, 90), (2, 33000)])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_warp_image_matches_grid_sample(mode, shape):
    image, flow = torch.rand(1, 3, *shape), 4 * torch.randn(2, 2, *shape)
    expected = sample_image(image, flow_to_grid(flow), mode)
    torch.testing.assert_close(warp_image(image, flow, mode), expected, atol=0.01, rtol=0)


def test_warp_image_propagates_gradient_to_flow():
    ramp = torch.arange(90.0).expand(1, 1, 70, 90)
    flow = torch.full((1, 2, 70, 90), 0.25, requires_grad=True)
    warp_image(ramp, flow).sum().backward()
    assert flow.grad[0, :, 30, 40].tolist() == pytest.approx([1, 0], abs=1e-4)


def test_compute_inside_mask_matches_compute_valid_mask():
    flow = (4 * torch.randn(2, 2, 9, 11)).round() + 0.25
    actual = compute_inside_mask(flow + make_pixel_grid(9, 11, CPU))
    assert torch.equal(actual, compute_valid_mask(flow_to_grid(flow)))
    assert 0 < actual.mean() < 1


def test_compute_warp_coordinates_matches_projection_of_each_pixel():
    homography = torch.tensor([[[1.02, 0.03, 4], [-0.02, 0.98, -3], [1e-4, -5e-5, 1]]])
    block_flow, pixels = torch.randn(1, 2, 13, 17), make_pixel_grid(101, 131, CPU)
    expected = pixels + compute_homography_flow(homography, upsample_2x(block_flow, pixels, 3))
    actual = compute_warp_coordinates(homography, block_flow, 3, pixels.shape)
    torch.testing.assert_close(actual, expected, atol=0.01, rtol=0)
