"""Color encodings that are signaled by the code points of ITU-T H.273 (CICP), and HDR to SDR."""

from dataclasses import dataclass

import cv2
import numpy as np
lazy import imagecodecs

from reflectfree.isp.color import linear_to_srgb
from reflectfree.isp.icc import get_profile_description, make_profile

PQ, HLG = 16, 18
UNSPECIFIED = 2
# Chromaticities are (x, y) of the white point, or of red, green and blue.
D65_WHITE = (0.3127, 0.3290)
SRGB_PRIMARIES = (0.640, 0.330, 0.300, 0.600, 0.150, 0.060)
_P3_PRIMARIES = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
_WIDE_PRIMARIES = {
    9: ("BT.2020", (0.708, 0.292, 0.170, 0.797, 0.131, 0.046)),
    11: ("DCI-P3", _P3_PRIMARIES),
    12: ("Display P3", _P3_PRIMARIES),
}
# Other SDR transfer functions (BT.709, BT.601, BT.2020) are displayed with the sRGB curve.
_POWER_LAW_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_HDR_NAMES = {PQ: "PQ", HLG: "HLG"}
_DIFFUSE_WHITE_NITS = 203
_KNEE = 0.5  # linear values above this fraction of diffuse white are compressed


@dataclass(frozen=True)
class ColorEncoding:
    """The interpretation of a file's code values.

    Attributes:
        name: The description that `info` prints.
        profile: The ICC profile that applies after `tone_map_hdr_to_sdr`. None means sRGB.
        transfer: The CICP transfer characteristics to pass to `tone_map_hdr_to_sdr`.
    """

    name: str = "sRGB"
    profile: bytes | None = None
    transfer: int = UNSPECIFIED


def resolve_color_encoding(
    profile: bytes | None, primaries: int = UNSPECIFIED, transfer: int = UNSPECIFIED
) -> ColorEncoding:
    """Combine an ICC profile with CICP code points. The profile takes precedence unless HDR."""
    if profile and transfer not in _HDR_NAMES:
        return ColorEncoding(get_profile_description(profile), profile)
    name, chromaticities = _WIDE_PRIMARIES.get(primaries, ("sRGB", SRGB_PRIMARIES))
    if gamma := _POWER_LAW_GAMMAS.get(transfer):
        return ColorEncoding(f"{name}, gamma {gamma}", make_gamma_profile(gamma, chromaticities))
    if transfer in _HDR_NAMES:
        name = f"{name} {_HDR_NAMES[transfer]}"
    return ColorEncoding(name, make_cicp_profile(primaries), transfer)


def make_cicp_profile(primaries: int) -> bytes | None:
    """Return an ICC profile with these primaries and the sRGB curve, or None for sRGB."""
    return make_profile(_WIDE_PRIMARIES[primaries][1]) if primaries in _WIDE_PRIMARIES else None


def make_gamma_profile(
    gamma: float, primaries: tuple[float, ...] | None, white: tuple[float, ...] = D65_WHITE
) -> bytes:
    """Return an ICC profile in which linear = encoded**gamma; grayscale if `primaries` is None."""
    if primaries is None:
        return imagecodecs.cms_profile("gray", whitepoint=white, gamma=gamma)
    return imagecodecs.cms_profile("rgb", whitepoint=white, primaries=primaries, gamma=gamma)


def tone_map_hdr_to_sdr(pixels: np.ndarray, transfer: int) -> np.ndarray:
    """Convert uint8 or uint16 PQ or HLG code values to the sRGB curve, compressing highlights.

    The shape and dtype are kept. For any other `transfer`, `pixels` is returned unchanged.
    """
    if transfer not in _HDR_NAMES:
        return pixels
    max_value = np.iinfo(pixels.dtype).max
    linear = (_pq_to_linear if transfer == PQ else _hlg_to_linear)(np.linspace(0, 1, max_value + 1))
    excess = (linear - _KNEE).clip(0)
    linear = np.minimum(linear, _KNEE) + (1 - _KNEE) * excess / (excess + 1 - _KNEE)
    lut = np.round(linear_to_srgb(linear) * max_value).astype(pixels.dtype)
    return cv2.LUT(pixels, lut).reshape(pixels.shape)


def _pq_to_linear(signal: np.ndarray) -> np.ndarray:
    """Apply the PQ EOTF (SMPTE ST 2084) to `signal` in [0, 1]; 1.0 is diffuse white."""
    root = signal ** (1 / 78.84375)
    ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
    return ratio ** (1 / 0.1593017578125) * 10000 / _DIFFUSE_WHITE_NITS


def _hlg_to_linear(signal: np.ndarray) -> np.ndarray:
    """Apply the HLG EOTF of a 1000 cd/m2 display to `signal` in [0, 1]; 1.0 is diffuse white."""
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, highlights) ** 1.2 * 1000 / _DIFFUSE_WHITE_NITS
