import numpy as np
import pytest
import torch

import reflectfree
from reflectfree.engines.burst.pipeline import separate_burst
from reflectfree.engines.single import separate_single
from reflectfree.errors import InputError
from reflectfree.ops.conversion import tensor_to_image
from reflectfree.ops.filters import apply_pyramid_blur
from reflectfree.ops.tone import DEFAULT_CONTRAST, apply_tone_curve
from reflectfree.simulation.captures import Scene
from tests.support.separations import (
    compute_psnr_gain,
    compute_result_psnr,
    get_notice_codes,
    make_jpeg_photo,
    make_raw_photo,
    make_raw_photos,
    make_unrelated_image,
    render_srgb_array,
    resize_scene,
)


@pytest.fixture(scope="module")
def burst_frames(scene):
    torch.manual_seed(0)
    return list(scene.render_burst(5))


def test_separate_burst_removes_reflection_from_sweep(scene, burst_frames, model_store):
    separation = separate_burst(make_raw_photos(burst_frames), model_store)
    assert compute_psnr_gain(separation, scene.transmission) > 6
    assert (separation.reference_index, separation.diagnostics["frames_used"]) == (2, 5)


def test_separate_burst_compensates_exposure_and_white_balance_drift(
    scene, burst_frames, model_store
):
    drift = 1 + 0.05 * torch.randn(5, 3, 1, 1).index_fill(0, torch.tensor(2), 0)
    separation = separate_burst(
        make_raw_photos(x * d for x, d in zip(burst_frames, drift, strict=True)), model_store
    )
    assert compute_psnr_gain(separation, scene.transmission) > 6


def test_separate_burst_keeps_reflection_layer_with_swap(scene, burst_frames, model_store):
    separation = separate_burst(make_raw_photos(burst_frames), model_store, swap=True)
    assert compute_result_psnr(separation, scene.reflection) > compute_result_psnr(
        separation, scene.transmission
    )


def test_separate_burst_selects_transmission_despite_bright_window(scene, model_store):
    reflection = scene.transmission.flip(2, 3) / 3
    reflection[..., :90, :] += 0.55
    assert reflection.mean() > scene.transmission.mean()
    mixed = Scene(scene.transmission / 3, reflection / 3)
    assert (
        compute_psnr_gain(
            separate_burst(make_raw_photos(mixed.render_burst(5)), model_store), mixed.transmission
        )
        > 3
    )


def test_separate_burst_warns_when_layers_have_equal_strength(model_store):
    # Abstract layers: of two photos, the network takes the upright one for the subject.
    balanced = Scene(make_unrelated_image(1) / 2, make_unrelated_image(1).flip(2, 3) / 2)
    assert get_notice_codes(
        separate_burst(make_raw_photos(balanced.render_burst(3)), model_store)
    ) == ["layers-alike", "low-confidence"]


def test_separate_burst_uses_requested_reference(burst_frames, model_store):
    assert (
        separate_burst(make_raw_photos(burst_frames[1:4]), model_store, reference=0).reference.name
        == "frame 0"
    )


def test_separate_burst_removes_reflection_from_twelve_frames(scene, model_store):
    assert (
        compute_psnr_gain(
            separate_burst(make_raw_photos(scene.render_burst(12)), model_store), scene.transmission
        )
        > 4
    )


def test_separate_burst_does_not_degrade_two_frames(scene, model_store):
    assert (
        compute_psnr_gain(
            separate_burst(make_raw_photos(scene.render_burst(2)), model_store), scene.transmission
        )
        > -0.5
    )


def test_separate_burst_returns_unchanged_for_identical_frames(burst_frames, model_store):
    separation = separate_burst(make_raw_photos([burst_frames[0]] * 3), model_store)
    assert separation.reflection is None and get_notice_codes(separation) == ["no-motion"]


def test_separate_burst_returns_unchanged_for_tripod_frames(burst_frames, model_store):
    noisy = [burst_frames[0] + 0.004 * torch.randn_like(burst_frames[0]) for _ in range(4)]
    separation = separate_burst(make_raw_photos(noisy), model_store)
    assert separation.reflection is None and get_notice_codes(separation) == ["no-motion"]


def test_separate_burst_returns_unchanged_without_reflection(clean_scene, model_store):
    separation = separate_burst(make_raw_photos(clean_scene.render_burst(5)), model_store)
    assert separation.reflection is None and get_notice_codes(separation) == ["no-reflection"]


def test_separate_burst_preserves_background_at_another_depth(scene, model_store):
    foreground_mask = torch.zeros_like(scene.transmission[:, :1])
    foreground_mask[..., 30:, 70:310] = 1
    frames = [
        torch.lerp(
            make_unrelated_image(1).roll((y, x), (2, 3)), scene.transmission, foreground_mask
        )
        for x, y in ((-14, -3), (-7, 2), (0, 0), (7, 3), (14, -4))
    ]
    assert compute_result_psnr(separate_burst(make_raw_photos(frames), model_store), frames[2]) > 36


def test_separate_burst_returns_unchanged_for_blank_frames(model_store):
    separation = separate_burst([make_raw_photo(torch.full((1, 3, 64, 80), 0.2))] * 3, model_store)
    assert separation.reflection is None and get_notice_codes(separation) == ["no-detail"]


def test_separate_burst_leaves_no_ghost_of_moving_object(scene, burst_frames, model_store):
    frames = [frame.clone() for frame in burst_frames]
    for index, frame in enumerate(frames):
        frame[..., 60:84, 60 + 50 * index : 84 + 50 * index] = 0.02
    with_object, without_object = (
        separate_burst(make_raw_photos(x), model_store).transmission()
        for x in (frames, burst_frames)
    )
    object_path = np.s_[60:84, [*range(110, 134), *range(210, 234)]]
    contrast = np.abs(tensor_to_image(burst_frames[2])[object_path] - 0.02).mean()
    # Some reflection may stay where the object passed, but no dark ghost of it.
    assert (without_object - with_object).clip(0)[object_path].mean() < 0.1 * contrast


def test_separate_burst_replaces_blurred_reference(burst_frames, model_store):
    frames = [*burst_frames[:2], apply_pyramid_blur(burst_frames[2], 1), *burst_frames[3:]]
    separation = separate_burst(make_raw_photos(frames), model_store)
    assert get_notice_codes(separation)[:2] == ["blurred", "other-reference"]
    assert (separation.reference_index, separation.diagnostics["frames_used"]) == (1, 4)


def test_separate_burst_excludes_frame_without_homography(scene, burst_frames, model_store):
    separation = separate_burst(
        make_raw_photos([make_unrelated_image(1), *burst_frames[1:]]), model_store
    )
    assert (
        get_notice_codes(separation)[0] == "unaligned"
        and "frame 0" in separation.notices[0].message
    )
    assert compute_psnr_gain(separation, scene.transmission) > 4


def test_separate_burst_rejects_unrelated_images(model_store):
    with pytest.raises(InputError, match="does not show the same scene"):
        separate_burst(make_raw_photos(map(make_unrelated_image, range(3))), model_store)


@pytest.mark.parametrize("shape", [(8, 8), (33, 35), (37, 301), (131, 97)])
def test_separate_burst_preserves_odd_and_tiny_shapes(burst_frames, model_store, shape):
    photos = make_raw_photos(frame[..., : shape[0], : shape[1]] for frame in burst_frames[1:4])
    for separation in (
        separate_burst(photos, model_store),
        separate_single(photos[0], model_store),
    ):
        assert separation.transmission().shape == (*shape, 3)
        assert np.isfinite(separation.transmission()).all()


def test_separate_single_improves_mixture_and_preserves_clean_photo(scene, model_store):
    mixed = separate_single(make_raw_photo(scene.transmission + scene.reflection), model_store)
    assert compute_psnr_gain(mixed, scene.transmission) > 0.5
    assert (
        compute_result_psnr(
            separate_single(make_raw_photo(scene.transmission), model_store), scene.transmission
        )
        > 33
    )


def test_separate_burst_refines_detail_levels_above_working_size(scene, model_store):
    large = resize_scene(scene, 540, 720)
    separation = separate_burst(make_raw_photos(large.render_burst(5)), model_store)
    assert separation.reflection.shape == (540, 720, 3)
    assert compute_psnr_gain(separation, large.transmission) > 6


def test_separate_burst_removes_reflection_from_jpegs(scene, burst_frames, model_store):
    separation = separate_burst([make_jpeg_photo(x) for x in burst_frames], model_store)
    assert compute_psnr_gain(separation, apply_tone_curve(scene.transmission, DEFAULT_CONTRAST)) > 6


def test_burst_removes_reflection_from_arrays(scene, burst_frames):
    separation = reflectfree.burst([render_srgb_array(x) for x in burst_frames]).separation
    assert compute_psnr_gain(separation, apply_tone_curve(scene.transmission, DEFAULT_CONTRAST)) > 6
