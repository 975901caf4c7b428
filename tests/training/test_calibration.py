import pytest
import torch

from reflectfree.models.single import SuppressionNet
from reflectfree.training.calibration import CaptureOutcome, compute_reliability, fit_platt_scaling
from reflectfree.training.losses import compute_quality_labels


def test_fit_platt_scaling_recovers_known_overconfidence():
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(4000, generator=generator)
    successes = (
        torch.rand(4000, generator=generator) < 0.9 * (0.5 * logits - 1).sigmoid()
    ).tolist()
    outcomes = [
        CaptureOutcome(1, p, 0.9 * p, is_success, 0, 0)
        for p, is_success in zip(logits.sigmoid().tolist(), successes, strict=True)
    ]
    scale, offset, confidences = fit_platt_scaling(outcomes)
    assert (scale, offset) == pytest.approx((0.5, -1), abs=0.1)
    for row in compute_reliability(confidences, successes):
        assert row.success_fraction == pytest.approx(row.mean_confidence, abs=0.08)


def test_rescale_success_logit_changes_only_that_logit():
    torch.manual_seed(0)
    network, image = SuppressionNet().requires_grad_(False), torch.rand(1, 3, 32, 32)
    network.suppression.quality.heads.weight.normal_()
    before = network(image)
    network.suppression.quality.rescale_success_logit(0.5, -1)
    torch.testing.assert_close(
        network(image), before._replace(success_logit=0.5 * before.success_logit - 1)
    )


def test_compute_quality_labels_fails_improvement_with_damaged_region():
    target = torch.full((3, 3, 64, 64), 0.5)
    image, output = target + 0.1, target.clone()
    output[1, :, :8, :8] = 0
    image[2] = target[2]
    presence, success = compute_quality_labels(output, image, target)
    assert (presence.tolist(), success.tolist()) == ([True, True, False], [True, False, False])
