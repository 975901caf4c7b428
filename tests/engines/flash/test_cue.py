from dataclasses import replace

import pytest
import torch

from reflectfree.engines.flash.cue import extract_flash_cue
from reflectfree.simulation.captures import FLASH_EXPOSURE
from tests.support.separations import (
    get_notice_codes,
    make_jpeg_photo,
    make_raw_photo,
    make_unrelated_image,
)

CPU = torch.device("cpu")


def test_extract_flash_cue_keeps_order_of_darker_flash_frame_without_exif(scene):
    ambient, flash = scene.render_flash_pair()
    cue = extract_flash_cue(make_jpeg_photo(ambient), [make_jpeg_photo(0.6 * flash)], CPU)
    assert (cue.reference_index, cue.notices) == (0, ())
    assert cue.diagnostics["exposure_ratio"] == pytest.approx(0.3, rel=0.15)


def test_extract_flash_cue_includes_baseline_exposure_in_ratio(scene):
    ambient, flash = scene.render_flash_pair()
    photo = replace(make_raw_photo(flash / 2, FLASH_EXPOSURE), baseline_exposure=1.0)
    cue = extract_flash_cue(make_raw_photo(ambient), [photo], CPU)
    assert (cue.diagnostics["exposure_ratio"], cue.notices) == (0.25, ())


def test_extract_flash_cue_excludes_unrelated_and_unlit_shots(scene):
    ambient, flash = scene.render_flash_pair()
    images = {"other": make_unrelated_image(1), "good": flash, "misfire": ambient / 2}
    flashes = [make_raw_photo(image, FLASH_EXPOSURE, name) for name, image in images.items()]
    cue = extract_flash_cue(make_raw_photo(ambient), flashes, CPU)
    assert get_notice_codes(cue) == ["unaligned", "no-flash"]
    assert "other" in cue.notices[0].message and "misfire" in cue.notices[1].message
    assert cue.flash_count == 1 and cue.has_flash_light


def test_extract_flash_cue_fills_saturated_glare_from_second_shot(scene):
    ambient = scene.transmission + scene.reflection
    flashes = []
    for left in (60, 260):
        image = (ambient + scene.transmission) / 2
        image[..., 100:150, left : left + 50] = 1
        flashes.append(make_raw_photo(image, FLASH_EXPOSURE))
    cue = extract_flash_cue(make_raw_photo(ambient), flashes, CPU)
    assert cue.flash_count == 2 and cue.invalid_mask[0][..., 8:-8, 8:-8].max() == 0
    assert (cue.flash_only[0] - scene.transmission)[..., 100:150, 60:310].abs().mean() < 0.01
