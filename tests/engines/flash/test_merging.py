import pytest
import torch

from reflectfree.engines.flash.merging import merge_flash_only


def make_spot(center_x):
    y, x = torch.meshgrid(torch.arange(288), torch.arange(384), indexing="ij")
    return (-((x - center_x) ** 2 + (y - 140) ** 2) / 35**2).exp()


def merge_shots(scene, shots):
    masks = [torch.zeros_like(shot[:, :1]) for shot in shots]
    return merge_flash_only(scene.transmission + scene.reflection, shots, masks)[0]


@pytest.mark.parametrize(("shot_count", "max_error_ratio"), [(2, 0.5), (3, 0.25)])
def test_merge_flash_only_suppresses_glare(scene, shot_count, max_error_ratio):
    shots = [scene.transmission + 0.8 * make_spot(x) for x in (70, 310, 190)[:shot_count]]
    error = merge_shots(scene, shots) - scene.transmission
    assert error.norm() < max_error_ratio * (shots[0] - scene.transmission).norm()


def test_merge_flash_only_fills_shadow(scene):
    shots = [scene.transmission * (1 - 0.9 * (make_spot(x) > 0.3)) for x in (70, 310, 190)]
    error = merge_shots(scene, shots) - scene.transmission
    assert error.norm() < 0.3 * (shots[0] - scene.transmission).norm()


def test_merge_flash_only_equalizes_flash_power(scene):
    merged = merge_shots(scene, [0.5 * scene.transmission, 1.5 * scene.transmission])
    torch.testing.assert_close(merged, scene.transmission, atol=2e-3, rtol=0)


def test_merge_flash_only_stays_finite_without_flash_light(scene):
    noise = [1e-3 * torch.randn_like(scene.transmission) - 0.01 for _ in range(2)]
    assert merge_shots(scene, noise).abs().max() < 0.02
