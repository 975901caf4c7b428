import numpy as np
import pytest

import reflectfree
from tests.support.fixtures import HEIGHT, WIDTH, make_test_image, read_pixels

pytestmark = pytest.mark.usefixtures("engine")


def test_flash_gives_same_result_for_paths_and_arrays_silently(pair, capsys):
    from_files = reflectfree.flash(str(pair[0]), pair[1])
    from_arrays = reflectfree.flash(make_test_image(1), make_test_image(1, with_flash=True) / 255)

    np.testing.assert_array_equal(from_files.transmission, from_arrays.transmission)
    np.testing.assert_array_equal(from_files.original, make_test_image(1))
    assert from_files.reflection.shape == (HEIGHT, WIDTH, 3)
    assert (from_files.reference, from_arrays.reference) == (pair[0], None)
    assert capsys.readouterr() == ("", "")


def test_flash_accepts_sequence_of_flash_photos(pair):
    image = make_test_image(1, with_flash=True)

    for flashes in ([pair[1], image], np.stack([image, image]), iter([image, image])):
        assert reflectfree.flash(pair[0], flashes).diagnostics["frames"] == 3
    with pytest.raises(reflectfree.UsageError, match="at least one flash"):
        reflectfree.flash(pair[0], [])


def test_burst_accepts_stack_or_iterator(frames):
    stack = np.stack([read_pixels(frame) for frame in frames])

    np.testing.assert_array_equal(
        reflectfree.burst(stack).transmission, reflectfree.burst(iter(frames)).transmission
    )
    with pytest.raises(reflectfree.UsageError):
        reflectfree.burst(stack[0])


def test_single_scales_reflection_by_strength_and_mask():
    expected = reflectfree.single(make_test_image(1)).separation.reflection
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[:, 100:] = True

    result = reflectfree.single(make_test_image(1), strength=0.5, mask=mask)

    np.testing.assert_allclose(
        result.separation.reflection, expected * 0.5 * mask[..., None], atol=1e-4
    )
    np.testing.assert_array_equal(result.full_reflection, expected)


def test_single_upsamples_smaller_mask():
    mask = np.zeros((HEIGHT // 4, WIDTH // 4), bool)
    mask[:, 20:] = True

    result = reflectfree.single(make_test_image(1), mask=mask)

    np.testing.assert_array_equal(result.transmission[:, :78], result.original[:, :78])
    assert (result.transmission[:, 82:] < result.original[:, 82:]).all()


def test_single_is_unchanged_with_transparent_mask():
    mask = np.full((HEIGHT, WIDTH, 4), (255, 255, 255, 0), np.uint8)

    assert not reflectfree.single(make_test_image(1), mask=mask).changed


def test_single_refuses_mask_of_other_aspect_ratio_before_separation(engine):
    with pytest.raises(reflectfree.InputError, match="50 x 200 but the photo is 160 x 120"):
        reflectfree.single(make_test_image(1), mask=np.ones((200, 50), bool))
    assert engine == []


def test_single_preserves_16_bit_input_at_zero_strength():
    image = np.random.default_rng(0).integers(0, 2**16, (20, 30, 3), np.uint16)

    result = reflectfree.single(image, strength=0)

    np.testing.assert_array_equal(result.transmission, image)
    assert not result.changed


def test_single_reduces_array_and_mask_for_preview():
    image = np.full((1200, 1600, 3), 128, np.uint8)

    result = reflectfree.single(image, preview=True, mask=np.ones((1200, 1600), bool))

    assert (result.transmission.shape, result.is_preview) == ((600, 800, 3), True)


@pytest.mark.parametrize("options", [{"strength": -1}, {"device": "tpu"}, {"photo": None}])
def test_single_raises_usage_error_for_invalid_argument(options):
    with pytest.raises(reflectfree.UsageError):
        reflectfree.single(**{"photo": make_test_image(1)} | options)
