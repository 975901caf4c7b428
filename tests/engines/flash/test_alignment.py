import os
from pathlib import Path

import pytest
import torch

from reflectfree.engines.flash.alignment import align_pair, compute_flash_only, is_flash_frame_first
from reflectfree.engines.flash.exposure_ratio import (
    PhotometricModel,
    compute_recorded_ratio,
)
from reflectfree.engines.flash.pipeline import separate_flash
from reflectfree.engines.preprocessing import load_pyramid_level
from reflectfree.io.read import read_photo
from reflectfree.ops.resample import resize_bilinear
from tests.support.separations import (
    get_notice_codes,
    make_unrelated_image,
)


def test_align_pair_matches_despite_textured_reflection(scene):
    reflection = 0.6 * torch.rand(1, 1, 96, 128).round()
    reflection = resize_bilinear(reflection, scene.transmission.shape)
    flash = (5 * scene.transmission + reflection.roll(5, 3)) / 8
    assert (
        align_pair(scene.transmission / 2 + reflection, flash, 1 / 8, is_raw=True).matching_fraction
        > 0.85
    )


def test_compute_flash_only_recovers_flash_light_and_masks_saturation():
    ambient, expected = torch.rand(2, 1, 3, 16, 16) * 0.4
    flash = (ambient + expected) / 2
    flash[..., 3, 5] = 1
    actual, invalid_mask = compute_flash_only(
        ambient, flash, torch.zeros(1, 2, 16, 16), PhotometricModel((0.5,) * 3)
    )
    assert invalid_mask.nonzero().tolist() == [[0, 0, 3, 5]]
    torch.testing.assert_close(actual * (1 - invalid_mask), expected * (1 - invalid_mask))


@pytest.mark.skipif("REFLECTFREE_CAMERA_FILES" not in os.environ, reason="needs real raws")
def test_compute_flash_only_is_near_zero_for_real_bracket(model_store):
    directory = Path(os.environ["REFLECTFREE_CAMERA_FILES"])
    first, second = map(read_photo, sorted(directory.glob("raw/*[dD]5000*")))
    assert get_notice_codes(separate_flash(first, [second], model_store)) == ["no-flash"]
    a, b = (
        load_pyramid_level(x, 3, model_store.device)
        for x in (first, second.copy_white_balance(first))
    )
    actual = align_pair(a, b, compute_recorded_ratio(first.exposure, second.exposure), is_raw=True)
    flash_only, _ = compute_flash_only(
        a, b, actual.motion.compute_flow(a), actual.photometric_model
    )
    # Brighter pixels are partly clipped in the longer exposure, and a shutter is not exact.
    relative_error = (flash_only.abs() / a.clamp_min(1e-3)).masked_select(
        a.amax(1, keepdim=True) < 0.2
    )
    assert relative_error.median() < 0.1


@pytest.mark.parametrize(
    ("flash_flags", "recorded_ratio", "expected"),
    [
        ((None, None), None, False),
        ((False, False), None, False),
        ((True, False), None, True),
        ((True, None), None, True),
        ((False, True), 1.0, False),
        ((None, None), 1.0, True),
        ((None, None), 0.25, False),
    ],
)
def test_is_flash_frame_first_needs_flags_or_ratio(scene, flash_flags, recorded_ratio, expected):
    brighter, darker = scene.transmission, scene.transmission / 2
    assert is_flash_frame_first(brighter, darker, flash_flags, recorded_ratio) == expected


def test_align_pair_follows_near_object_with_parallax(scene):
    mask = torch.zeros_like(scene.transmission[:, :1])
    mask[..., 70:220, 130:250] = 1
    foreground = make_unrelated_image(3)
    ambient = torch.lerp(scene.transmission, foreground, mask)
    flash = torch.lerp(scene.transmission, foreground.roll(8, 3), mask.roll(8, 3))
    flow = align_pair(ambient, 0.9 * flash, 0.5, is_raw=True).motion.compute_flow(ambient)
    assert (flow[0, 0, 90:200, 150:230] - 8).abs().median() < 0.3
    assert flow[0, 0, :, :100].abs().median() < 0.3
