"""The sRGB transfer function, and linear transforms between camera RGB, CIE XYZ and sRGB."""

from functools import cache

import numpy as np

XYZ_TO_SRGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)
_XYZ_TO_BRADFORD_LMS = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


def srgb_to_linear(encoded: np.ndarray) -> np.ndarray:
    """Decode sRGB values in [0, 1], of any shape, to linear values (IEC 61966-2-1)."""
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(linear: np.ndarray) -> np.ndarray:
    """Clip linear values of any shape to [0, 1], and encode them as sRGB values."""
    linear = linear.clip(0, 1)
    return np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


@cache
def get_srgb_linearization_lut(level_count: int) -> np.ndarray:
    """Return the (level_count,) linear value of each sRGB code value. Cached: do not modify it."""
    return srgb_to_linear(np.linspace(0, 1, level_count)).astype(np.float32)


def compute_camera_to_srgb_matrix(xyz_to_camera: np.ndarray) -> np.ndarray:
    """Return the (3, 3) matrix from white-balanced camera RGB to linear sRGB; rows sum to 1."""
    srgb_to_camera = xyz_to_camera @ np.linalg.inv(XYZ_TO_SRGB)
    return np.linalg.pinv(srgb_to_camera / srgb_to_camera.sum(axis=1, keepdims=True))


def compute_xyz_to_camera_matrix(camera_to_srgb: np.ndarray, neutral: np.ndarray) -> np.ndarray:
    """Invert `compute_camera_to_srgb_matrix`, given the (3,) camera response to D65."""
    return neutral[:, None] * np.linalg.pinv(camera_to_srgb) @ XYZ_TO_SRGB


def compute_adapted_xyz_to_srgb_matrix(white_xyz: np.ndarray) -> np.ndarray:
    """Return the (3, 3) XYZ to linear sRGB matrix that maps `white_xyz` to (1, 1, 1) (Bradford)."""
    lms_to_srgb = XYZ_TO_SRGB @ np.linalg.inv(_XYZ_TO_BRADFORD_LMS)
    gains = np.linalg.solve(lms_to_srgb, np.ones(3)) / (_XYZ_TO_BRADFORD_LMS @ white_xyz)
    return lms_to_srgb * gains @ _XYZ_TO_BRADFORD_LMS


def xy_to_xyz(xy: np.ndarray) -> np.ndarray:
    """Return the (3,) XYZ, with X + Y + Z = 1, of a (2,) chromaticity."""
    return np.array([xy[0], xy[1], 1 - xy[0] - xy[1]])


def xy_to_color_temperature(xy: np.ndarray) -> float:
    """Return the correlated color temperature in kelvin of a chromaticity (McCamy's cubic)."""
    slope = np.clip((xy[0] - 0.3320) / min(0.1858 - xy[1], -1e-3), -1.2, 1.2)
    return float(np.polyval([449, 3525, 6823.3, 5520.33], slope))
