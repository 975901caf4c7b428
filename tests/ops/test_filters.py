from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reflectfree.ops.correlation import compute_block_ncc
from reflectfree.ops.filters import (
    apply_binomial_blur,
    apply_pyramid_blur,
    compute_frame_median,
    compute_quantile,
    compute_spatial_gradient,
    dilate_image,
    normalize_local_contrast,
    rgb_to_grayscale,
    sort_frames,
)
from reflectfree.ops.resample import downsample_2x, resize_bilinear

FILTERS = {
    "binomial_blur": apply_binomial_blur,
    "pyramid_blur": partial(apply_pyramid_blur, octave_count=2),
    "gradient": lambda image: torch.cat(compute_spatial_gradient(image)),
    "dilation": partial(dilate_image, radius=2),
    "downsampling": downsample_2x,
    "resizing": partial(resize_bilinear, size=(150, 97)),
}
LAYOUTS = {
    "contiguous": lambda image: image,
    "channels_last": lambda image: image.contiguous(memory_format=torch.channels_last),
    "cropped": lambda image: image[..., 1:, 2:-1],
    "strided": lambda image: image[..., ::2],
    "transposed": lambda image: image.mT,
    "expanded": lambda image: image[:1, :1].expand(2, 3, -1, -1),
    "one_row": lambda image: image.flatten(2)[:, :, None],
    "one_column": lambda image: image.flatten(2)[..., None],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", FILTERS)
def test_opencv_filter_matches_differentiable_torch_filter(name, layout):
    image = LAYOUTS[layout](torch.randn(2, 3, 75, 131))
    expected = FILTERS[name](image.clone().requires_grad_())
    assert expected.requires_grad
    torch.testing.assert_close(FILTERS[name](image), expected.detach(), atol=5e-3, rtol=0)


def test_apply_binomial_blur_has_binomial_impulse_response():
    impulse = torch.zeros(1, 1, 3, 3)
    impulse[..., 1, 1] = 16
    assert apply_binomial_blur(impulse)[0, 0].tolist() == [[1, 2, 1], [2, 4, 2], [1, 2, 1]]


def test_compute_spatial_gradient_returns_slopes_of_ramp():
    ramp = (2.0 * torch.arange(80) - 3 * torch.arange(70)[:, None])[None, None]
    grad_x, grad_y = (x[..., 1:-1, 1:-1] for x in compute_spatial_gradient(ramp))
    assert (grad_x == 2).all() and (grad_y == -3).all()


@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_rgb_to_grayscale_returns_channel_mean(channel_count):
    image = torch.rand(2, channel_count, 5, 7)
    torch.testing.assert_close(rgb_to_grayscale(image), image.mean(1, keepdim=True))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 12))
def test_sort_frames_matches_torch_sort(frame_count):
    frames = torch.randn(frame_count, 2, 6, 5)
    assert torch.equal(torch.cat(sort_frames(frames)), frames.sort(0).values)
    assert torch.equal(compute_frame_median(frames)[0], frames.median(0).values)


def test_compute_quantile_selects_rank():
    assert compute_quantile(torch.randperm(100).float(), 0.25) == 25


def test_compute_block_ncc_is_invariant_to_exposure_and_has_sign():
    image = torch.rand(1, 3, 64, 64)
    first, second = normalize_local_contrast(image), normalize_local_contrast(4 * image)
    assert compute_block_ncc(first, second).min() > 0.99
    assert compute_block_ncc(first, -second).max() < -0.99
