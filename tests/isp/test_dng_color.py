import numpy as np
import pytest

from reflectfree.isp.color import XYZ_TO_SRGB, xy_to_color_temperature
from reflectfree.isp.dng_color import Calibration, CameraProfile


@pytest.mark.parametrize(
    ("xy", "expected"),
    [((0.44757, 0.40745), 2856), ((0.3457, 0.3585), 5003), ((0.3127, 0.329), 6504)],
)
def test_xy_to_color_temperature_matches_standard_illuminants(xy, expected):
    assert xy_to_color_temperature(np.array(xy)) == pytest.approx(expected, abs=5)


def test_compute_neutral_interpolates_in_inverse_temperature():
    calibrations = [
        Calibration(6500, np.eye(3), np.eye(3)),
        Calibration(2850, 2 * np.eye(3), np.eye(3)),
    ]
    neutral = CameraProfile(calibrations, np.ones(3)).compute_neutral(np.array([0.3457, 0.3585]))
    tungsten_weight = (1 / 5003 - 1 / 6500) / (1 / 2850 - 1 / 6500)
    assert neutral.sum() == pytest.approx(1 + tungsten_weight, abs=0.002)


@pytest.mark.parametrize("color_matrix", [np.ones((3, 3)), XYZ_TO_SRGB * np.nan])
def test_compute_camera_to_srgb_matrix_rejects_degenerate_matrix(color_matrix):
    profile = CameraProfile([Calibration(6500, color_matrix, np.eye(3))], np.ones(3))
    assert profile.compute_camera_to_srgb_matrix(np.ones(3)) is None
