"""The color model of the DNG specification (1.7.1, chapter 6), for three-color sensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reflectfree.isp.color import (
    compute_adapted_xyz_to_srgb_matrix,
    xy_to_color_temperature,
    xy_to_xyz,
)

# EXIF LightSource code -> correlated color temperature in kelvin.
ILLUMINANT_TEMPERATURES = {
    **{1: 5500, 2: 4150, 3: 2850, 4: 5500, 9: 5500, 10: 6500, 11: 7500, 12: 6400, 13: 5050},
    **{14: 4150, 15: 3525, 16: 2925, 17: 2850, 18: 4874, 19: 6774, 20: 5500, 21: 6500},
    **{22: 7500, 23: 5000, 24: 3200},
}
_D50_XY = np.array([0.3457, 0.3585])
_WHITE_POINT_ITERATIONS = 12
_MAX_MATRIX_COEFFICIENT = 16


@dataclass(frozen=True)
class Calibration:
    """The (3, 3) matrices for one illuminant; `temperature` is in kelvin, or None if unknown."""

    temperature: float | None
    color_matrix: np.ndarray
    camera_calibration: np.ndarray
    forward_matrix: np.ndarray | None = None


@dataclass(frozen=True)
class CameraProfile:
    """One to three calibrations, and the (3,) AnalogBalance."""

    calibrations: Sequence[Calibration]
    analog_balance: np.ndarray

    def compute_neutral(self, white_xy: np.ndarray) -> np.ndarray:
        """Return the (3,) camera RGB of the chromaticity `white_xy`."""
        return self._compute_xyz_to_camera(white_xy) @ xy_to_xyz(white_xy)

    def compute_camera_to_srgb_matrix(self, neutral: np.ndarray) -> np.ndarray | None:
        """Return the (3, 3) matrix from camera RGB / `neutral` to linear sRGB; rows sum to 1.

        Returns None if the matrices are singular or implausible.
        """
        with np.errstate(all="ignore"):
            try:
                camera_to_xyz = self._compute_camera_to_xyz(neutral) * neutral
                white_xyz = camera_to_xyz.sum(axis=1)
                matrix = compute_adapted_xyz_to_srgb_matrix(white_xyz) @ camera_to_xyz
            except np.linalg.LinAlgError:
                return None
        return matrix if (np.abs(matrix) < _MAX_MATRIX_COEFFICIENT).all() else None

    def _compute_camera_to_xyz(self, neutral: np.ndarray) -> np.ndarray:
        # The matrix depends on the white point and vice versa: iterate to the fixed point.
        white_xy = _D50_XY
        for _ in range(_WHITE_POINT_ITERATIONS):
            white_xyz = np.linalg.solve(self._compute_xyz_to_camera(white_xy), neutral)
            white_xy = (white_xy + white_xyz[:2] / white_xyz.sum()) / 2
        if any(calibration.forward_matrix is None for calibration in self.calibrations):
            return np.linalg.inv(self._compute_xyz_to_camera(white_xy))
        camera_to_reference = np.linalg.inv(self._compute_reference_to_camera(white_xy))
        forward_matrix = self._interpolate_matrix("forward_matrix", white_xy)
        return forward_matrix / (camera_to_reference @ neutral) @ camera_to_reference

    def _compute_xyz_to_camera(self, white_xy: np.ndarray) -> np.ndarray:
        color_matrix = self._interpolate_matrix("color_matrix", white_xy)
        return self._compute_reference_to_camera(white_xy) @ color_matrix

    def _compute_reference_to_camera(self, white_xy: np.ndarray) -> np.ndarray:
        camera_calibration = self._interpolate_matrix("camera_calibration", white_xy)
        return self.analog_balance[:, None] * camera_calibration

    def _interpolate_matrix(self, attribute: str, white_xy: np.ndarray) -> np.ndarray:
        """Interpolate an attribute of the calibrations linearly in inverse color temperature."""
        matrices = {
            1 / calibration.temperature: getattr(calibration, attribute)
            for calibration in self.calibrations
            if calibration.temperature
        }
        if not matrices:
            return getattr(self.calibrations[0], attribute)
        knots, position = sorted(matrices), 1 / xy_to_color_temperature(white_xy)
        weights = [np.interp(position, knots, basis) for basis in np.eye(len(knots))]
        return np.tensordot(weights, [matrices[knot] for knot in knots], 1)
