from dataclasses import replace

import numpy as np
import pytest
import torch

import reflectfree
from reflectfree.core.metadata import Exposure
from reflectfree.engines.flash.pipeline import separate_flash
from reflectfree.errors import InputError
from reflectfree.ops.conversion import tensor_to_image
from reflectfree.ops.tone import DEFAULT_CONTRAST, apply_tone_curve
from reflectfree.simulation.captures import FLASH_EXPOSURE, Scene, make_dead_leaves_image
from tests.support.separations import (
    compute_psnr_gain,
    compute_result_psnr,
    get_notice_codes,
    make_jpeg_photo,
    make_raw_photo,
    render_srgb_array,
    resize_scene,
)


def make_flash_pair(scene):
    ambient, flash = scene.render_flash_pair()
    return make_raw_photo(ambient, name="ambient"), [make_raw_photo(flash, FLASH_EXPOSURE, "flash")]


def test_separate_flash_removes_reflection_from_handheld_pair(scene, model_store):
    separation = separate_flash(*make_flash_pair(scene), model_store)
    assert compute_psnr_gain(separation, scene.transmission) > 6
    assert get_notice_codes(separation) == []
    assert separation.diagnostics["exposure_ratio"] == 0.5


def test_separate_flash_preserves_scene_without_reflection(clean_scene, model_store):
    assert (
        compute_result_psnr(
            separate_flash(*make_flash_pair(clean_scene), model_store), clean_scene.transmission
        )
        > 34
    )


def test_separate_flash_attenuates_flash_pattern(scene, model_store):
    image = scene.transmission + scene.reflection
    wave = torch.sin(torch.arange(288.0) * (2 * torch.pi / 32))[:, None].expand(-1, 384)
    pattern = wave * torch.tensor([0.3, -0.1, -0.25]).view(1, 3, 1, 1)
    plain, banded = (
        separate_flash(
            make_raw_photo(image / 2),
            [make_raw_photo((image + scene.transmission * gain) / 4, FLASH_EXPOSURE)],
            model_store,
        ).transmission()
        for gain in (1, pattern.exp())
    )
    change, probe = np.log((banded + 0.002) / (plain + 0.002)), tensor_to_image(pattern)
    assert abs((change * probe).sum() / (probe * probe).sum()) < 0.2


@pytest.mark.parametrize("recorded", [True, False])
def test_separate_flash_swaps_reversed_pair(scene, model_store, recorded):
    ambient, (flash,) = make_flash_pair(scene)
    if not recorded:
        ambient, flash = (
            replace(x, exposure=replace(x.exposure, flash_fired=None)) for x in (ambient, flash)
        )
    separation = separate_flash(flash, [ambient], model_store)
    assert (separation.reference.name, separation.reference_index) == ("ambient", 1)
    assert get_notice_codes(separation) == ["swapped"]


def test_separate_flash_measures_ratio_when_metadata_is_wrong(scene, model_store):
    ambient, (flash,) = make_flash_pair(scene)
    separation = separate_flash(
        ambient, [replace(flash, exposure=Exposure(1 / 30, 400, 4, True))], model_store
    )
    assert separation.diagnostics["exposure_ratio"] == pytest.approx(0.5, rel=0.15)
    assert "exposure-estimated" in get_notice_codes(separation)


def test_separate_flash_returns_unchanged_without_flash_light(scene, model_store):
    image = scene.transmission + scene.reflection
    separation = separate_flash(
        make_raw_photo(image), [make_raw_photo(image / 2, FLASH_EXPOSURE)], model_store
    )
    assert separation.reflection is None
    assert get_notice_codes(separation) == ["no-flash"]


def test_separate_flash_preserves_region_beyond_flash_range(clean_scene, model_store):
    transmission = clean_scene.transmission
    lit_mask = (torch.arange(transmission.shape[3]) < 140).float()
    separation = separate_flash(
        make_raw_photo(transmission),
        [make_raw_photo(transmission * (1 + lit_mask) / 2, FLASH_EXPOSURE)],
        model_store,
    )
    retained_fraction = (
        separation.transmission()[:, 170:].mean()
        / separation.reference.to_linear_rgb()[:, 170:].mean()
    )
    assert retained_fraction > 0.85


def test_separate_flash_removes_little_from_half_matching_pair(scene, model_store):
    image = scene.transmission + scene.reflection
    flash = (image + 2 * scene.transmission) / 2
    flash[..., 120:, :] = flash[..., 120:, :].flip(3)
    separation = separate_flash(
        make_raw_photo(image), [make_raw_photo(flash, FLASH_EXPOSURE)], model_store
    )
    assert "poor-match" in get_notice_codes(separation)
    assert separation.transmission().mean() > 0.9 * separation.reference.to_linear_rgb().mean()


def test_separate_flash_rejects_unrelated_scenes(scene, model_store):
    other = Scene.from_srgb(
        make_dead_leaves_image(288, 384, 1), make_dead_leaves_image(288, 384, 2), 0.3
    )
    with pytest.raises(InputError, match="does not show the same scene"):
        separate_flash(make_flash_pair(scene)[0], make_flash_pair(other)[1], model_store)


@pytest.mark.parametrize("shape", [(8, 8), (33, 35), (37, 301)])
def test_separate_flash_preserves_odd_and_tiny_shapes(scene, model_store, shape):
    layers = (x[..., : shape[0], : shape[1]] for x in (scene.transmission, scene.reflection))
    separation = separate_flash(*make_flash_pair(Scene(*layers)), model_store).transmission()
    assert separation.shape == (*shape, 3) and np.isfinite(separation).all()


def test_separate_flash_removes_reflection_above_alignment_size(scene, model_store):
    large = resize_scene(scene, 810, 1080)
    separation = separate_flash(*make_flash_pair(large), model_store)
    assert separation.reflection.shape == (810, 1080, 3)
    assert compute_psnr_gain(separation, large.transmission) > 6


def test_separate_flash_removes_reflection_from_jpegs(scene, model_store):
    ambient, flash = scene.render_flash_pair()
    separation = separate_flash(
        make_jpeg_photo(ambient), [make_jpeg_photo(1.6 * flash)], model_store
    )
    assert compute_psnr_gain(separation, apply_tone_curve(scene.transmission, DEFAULT_CONTRAST)) > 6


def test_flash_removes_reflection_from_arrays(scene):
    ambient, flash = scene.render_flash_pair()
    separation = reflectfree.flash(
        render_srgb_array(ambient), render_srgb_array(1.6 * flash)
    ).separation
    assert compute_psnr_gain(separation, apply_tone_curve(scene.transmission, DEFAULT_CONTRAST)) > 6
