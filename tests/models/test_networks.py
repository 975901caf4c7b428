import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reflectfree.models.aggregation import AggregationNet, SupportFrames
from reflectfree.models.assignment import LayerAssignmentNet
from reflectfree.models.backbone import MAX_TOKEN_COUNT, TOKEN_CHANNELS, select_token_grid
from reflectfree.models.backbone_download import find_backbone
from reflectfree.models.flash import FlashNet
from reflectfree.models.model_store import ModelStore
from reflectfree.models.single import SuppressionNet
from reflectfree.ops.encoding import linear_to_sqrt


def randomize_parameters(network):
    torch.manual_seed(0)
    for parameter in network.requires_grad_(False).parameters():
        parameter += 0.03 * torch.randn_like(parameter)
    return network


def make_support_frames():
    return SupportFrames(*torch.rand(2, 1, 4, 3, 32, 48), torch.ones(1, 4, 5, 32, 48))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(16, 70), st.integers(16, 70))
def test_untrained_network_is_identity_at_any_size(height, width):
    image, tokens = torch.rand(1, 3, height, width), torch.randn(1, TOKEN_CHANNELS, 3, 4)
    torch.testing.assert_close(SuppressionNet()(image, tokens).transmission, linear_to_sqrt(image))


def test_zeroed_tokens_equal_missing_backbone():
    network, image = randomize_parameters(SuppressionNet()), torch.rand(1, 3, 40, 40)
    tokens = torch.randn(1, TOKEN_CHANNELS, 3, 3)
    missing, zeroed, present = (network(image, x).transmission for x in (None, 0 * tokens, tokens))
    torch.testing.assert_close(missing, zeroed)
    assert (present - missing).abs().max() > 1e-3


def test_aggregation_ignores_frame_order():
    network, encoded = randomize_parameters(AggregationNet()), torch.rand(1, 3, 32, 48)
    frames = make_support_frames()
    reversed_frames = SupportFrames(*(x.flip(1) for x in frames))
    torch.testing.assert_close(network(encoded, frames)[0], network(encoded, reversed_frames)[0])


def test_aggregation_ignores_pixels_outside_frame():
    network, encoded = randomize_parameters(AggregationNet()), torch.rand(1, 3, 32, 48)
    frames = make_support_frames()
    frames.features[:, 1, 0] = 0
    expected = network(encoded, frames)[0]
    frames.layer_aligned[:, 1] = frames.flow_aligned[:, 1] = 9
    torch.testing.assert_close(network(encoded, frames)[0], expected)


def test_assignment_log_odds_negate_when_layers_swap():
    network, images = randomize_parameters(LayerAssignmentNet()), torch.rand(2, 1, 3, 64, 64)
    statistics = torch.rand(1, 2, 4, 32, 32)
    log_odds, swapped = (float(network(*images, x, None)) for x in (statistics, statistics.flip(1)))
    assert log_odds != 0 and swapped == pytest.approx(-log_odds, abs=1e-5)


def test_flash_guide_has_no_flash_color():
    network, encoded, guide = FlashNet(), torch.rand(1, 3, 32, 32), torch.rand(1, 3, 32, 32)
    recolored = guide + torch.tensor([0.2, -0.05, -0.15]).view(3, 1, 1) * torch.rand(32, 32)
    torch.testing.assert_close(
        *(network.remove_flash_color(x, encoded) for x in (guide, recolored))
    )


@given(st.integers(1, 10**6), st.integers(1, 10**6))
def test_select_token_grid_bounds_token_count(height, width):
    rows, columns = select_token_grid(height, width)
    assert min(rows, columns) >= 1 and rows * columns <= 1.5 * MAX_TOKEN_COUNT


@pytest.mark.skipif(find_backbone() is None, reason="run `reflectfree download`")
def test_compute_tokens_matches_reference_implementation():
    x = torch.linspace(0, 1, 168)
    image = 0.3 + 0.25 * torch.sin(torch.tensor([9.0, 23, 41]).view(1, 3, 1, 1) * x * x[:, None])
    tokens = ModelStore("cpu").compute_tokens(image)
    # From transformers' Dinov2Model. The tolerance allows for bfloat16.
    expected = [-0.7, 0.763, 0.515, 0.186, 0.747, -0.26, -0.221, 0.826]
    assert tokens[0, 100::200, 4, 7].tolist() == pytest.approx(expected, abs=0.1)
