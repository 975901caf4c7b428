import pytest
import torch

from reflectfree.engines.confidence import ReflectionEstimate
from reflectfree.engines.flash.pipeline import separate_flash
from reflectfree.models.model_store import ModelStore
from reflectfree.simulation.captures import FLASH_EXPOSURE
from tests.support.separations import compute_psnr_gain, get_notice_codes, make_raw_photo


@pytest.mark.parametrize(
    ("confidence", "codes"), [(0.49, ["low-confidence"]), (0.5, []), (None, [])]
)
def test_get_notices_warns_below_one_half(confidence, codes):
    estimate = ReflectionEstimate(torch.zeros(1, 3, 1, 1), 1, 1, has_backbone=True)
    assert [notice.code for notice in estimate.get_notices(confidence)] == codes


def test_separate_flash_removes_reflection_without_backbone(scene, monkeypatch):
    monkeypatch.setattr("reflectfree.models.model_store.find_backbone", lambda *_: None)
    ambient, flash = scene.render_flash_pair()
    photos = make_raw_photo(ambient), [make_raw_photo(flash, FLASH_EXPOSURE)]
    separation = separate_flash(*photos, ModelStore("cpu"))
    assert get_notice_codes(separation) == ["no-backbone"]
    assert compute_psnr_gain(separation, scene.transmission) > 6


@pytest.mark.parametrize(
    ("presence", "confidence", "expected"),
    [(0.9, 0.3, True), (0.4, 0.3, False), (0.9, 0.01, False)],
)
def test_is_worth_removing_needs_presence_and_some_confidence(presence, confidence, expected):
    estimate = ReflectionEstimate(torch.zeros(1, 3, 1, 1), presence, confidence, has_backbone=True)
    assert estimate.is_worth_removing(0.5) == expected
