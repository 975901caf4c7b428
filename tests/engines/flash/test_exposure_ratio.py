import numpy as np
import pytest
import torch

from reflectfree.core.metadata import Exposure
from reflectfree.engines.flash.exposure_ratio import (
    compute_recorded_ratio,
    estimate_exposure_ratio,
)
from reflectfree.ops.conversion import tensor_to_image
from reflectfree.ops.filters import apply_pyramid_blur
from reflectfree.ops.resample import resize_bilinear


def test_compute_recorded_ratio_includes_time_iso_and_aperture():
    assert compute_recorded_ratio(
        Exposure(1 / 50, 100, 2), Exposure(1 / 100, 400, 4)
    ) == pytest.approx(0.5)
    assert compute_recorded_ratio(Exposure(1 / 50, 100), Exposure(1 / 50)) is None


def test_estimate_exposure_ratio_keeps_metadata_for_low_contrast_flash(scene):
    ambient = scene.transmission + 0.02
    blur_fraction = resize_bilinear(torch.rand(1, 1, 9, 12), ambient.shape)
    flash_only = 2 * torch.lerp(ambient, apply_pyramid_blur(ambient, 3), 0.2 + 0.4 * blur_fraction)
    frames = tensor_to_image(ambient), tensor_to_image(0.25 * (ambient + flash_only))
    model = estimate_exposure_ratio(*frames, np.ones(ambient.shape[2:], bool), 0.25, is_raw=True)
    assert (model.ratio, model.source) == ((0.25,) * 3, "metadata")
