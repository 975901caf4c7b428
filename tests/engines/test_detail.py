import pytest
import torch

from reflectfree.engines.detail import refine_reflection
from reflectfree.models.burst import BurstDetailNet
from reflectfree.models.flash import FlashDetailNet
from reflectfree.models.single import SingleDetailNet
from reflectfree.ops.encoding import linear_to_sqrt
from reflectfree.ops.filters import apply_pyramid_blur
from reflectfree.ops.tiling import TILE_SIDES


def test_refine_reflection_adds_nothing_where_coarse_level_has_none(scene):
    coarse = scene.reflection * (torch.arange(384) < 100)
    image = scene.transmission + scene.reflection
    refined = refine_reflection(lambda image, _: torch.zeros_like(image), image, coarse)
    assert refined[..., 100:].abs().max() == 0 and refined[..., :100].mean() > coarse.mean()


@pytest.mark.parametrize("name", ["burst_detail", "flash_detail", "single_detail"])
def test_refine_reflection_leaves_no_tile_seams(name, scene, model_store, monkeypatch):
    image, coarse = scene.transmission + scene.reflection, apply_pyramid_blur(scene.reflection, 1)
    detail, zeros = scene.reflection - coarse, torch.zeros(1, 7, 288, 384)
    network_type, *cues = {
        "burst_detail": (BurstDetailNet, zeros[:, :1] + 1, detail, detail, zeros),
        "flash_detail": (FlashDetailNet, scene.transmission, zeros[:, :1]),
        "single_detail": (SingleDetailNet,),
    }[name]
    network = model_store.get_model(name, network_type)
    whole = refine_reflection(network, image, coarse, *cues)
    monkeypatch.setitem(TILE_SIDES, "cpu", 128)
    tiled = refine_reflection(network, image, coarse, *cues)
    assert (linear_to_sqrt(image - tiled) - linear_to_sqrt(image - whole)).abs().max() < 2 / 255
