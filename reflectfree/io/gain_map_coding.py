"""Converting between a `GainMap` and its stored forms: ISO 21496-1, Adobe's XMP and Apple's."""

import struct
from dataclasses import dataclass
from typing import Self

import numpy as np

from reflectfree.core.metadata import GainMap
from reflectfree.io.xmp import XmpProperties, get_property_text, get_property_values

ISO_SIGNATURE = b"urn:iso:std:iso:ts:21496:-1\0"  # of a JPEG segment
MPF_SIGNATURE = b"MPF\0"  # of the segment that lists the images of a JPEG
MP_ENTRY_TAG = 0xB002
APPLE_AUXILIARY_TYPE = b"urn:com:apple:photo:2020:aux:hdrgainmap"
_MULTICHANNEL, _BASE_COLOR_SPACE, _COMMON_DENOMINATOR = 0x80, 0x40, 0x08
_DENOMINATOR = 2**20
_MAX_MAGNITUDE = 32.0
_MIN_LOG2_RANGE = 0.01
# The per-channel parameters in ISO's order, by their XMP names, with XMP's defaults.
_CHANNEL_PARAMETERS = {
    "hdrgm:GainMapMin": 0.0,
    "hdrgm:GainMapMax": float("nan"),
    "hdrgm:Gamma": 1.0,
    "hdrgm:OffsetSDR": 1 / 64,
    "hdrgm:OffsetHDR": 1 / 64,
}


@dataclass(frozen=True, eq=False)
class GainMapParameters:
    """The metadata of an ISO or Adobe gain map. Raises ValueError unless the base image is SDR.

    Attributes:
        log2_headrooms: Of the base image and of the alternate rendition.
        channels: (3, 5): for each channel, the minimum and maximum log2 gain, the gamma, and the
            offsets of the base image and of the alternate rendition.
    """

    log2_headrooms: tuple[float, float]
    channels: np.ndarray

    def __post_init__(self) -> None:
        is_in_range = (np.abs([*self.log2_headrooms, *self.channels.flat]) < _MAX_MAGNITUDE).all()
        is_base_sdr = 0 <= self.log2_headrooms[0] <= self.log2_headrooms[1]
        if not (is_in_range and is_base_sdr and (self.channels[:, 2] > 0).all()):
            raise ValueError("the gain map's parameters are out of range")

    @classmethod
    def from_iso(cls, data: bytes) -> Self:
        if len(data) < 5 or data[:2] != b"\0\0":
            raise ValueError("the gain map's metadata is truncated or of an unknown version")
        flags, channel_count = data[4], 3 if data[4] & _MULTICHANNEL else 1
        value_count = 2 + 5 * channel_count
        if flags & _COMMON_DENOMINATOR:  # from a draft of the standard
            terms = np.frombuffer(data, ">i4", 1 + value_count, 5)
            numerators, denominators = terms[1:], terms[:1].view(">u4")
        else:
            terms = np.frombuffer(data, ">i4", 2 * value_count, 5)
            numerators, denominators = terms[::2], terms.view(">u4")[1::2]
        if not denominators.all():
            raise ValueError("the gain map's metadata has a denominator of 0")
        values = numerators / denominators
        return cls((values[0], values[1]), np.broadcast_to(values[2:].reshape(-1, 5), (3, 5)))

    @classmethod
    def from_xmp(cls, properties: XmpProperties) -> Self:
        if (get_property_text(properties, "hdrgm:BaseRenditionIsHDR") or "").lower() == "true":
            raise ValueError("the gain map's base image is HDR")
        columns = [
            np.broadcast_to([*map(float, get_property_values(properties, name))] or default, 3)
            for name, default in _CHANNEL_PARAMETERS.items()
        ]
        minimum = float(get_property_text(properties, "hdrgm:HDRCapacityMin") or 0)
        maximum = float(get_property_text(properties, "hdrgm:HDRCapacityMax") or columns[1].max())
        return cls((minimum, maximum), np.stack(columns, axis=1))

    def to_iso(self) -> bytes:
        channels = self.channels if np.ptp(self.channels, axis=0).any() else self.channels[:1]
        flags = _BASE_COLOR_SPACE | (_MULTICHANNEL if len(channels) > 1 else 0)
        return struct.pack(">2HB", 0, 0, flags) + b"".join(
            struct.pack(">iI", round(value * _DENOMINATOR), _DENOMINATOR)
            for value in (*self.log2_headrooms, *channels.flat)
        )

    def to_xmp_attributes(self) -> dict[str, str]:
        """Return the parameters in attribute form, the only one that Android reads."""
        names = ["hdrgm:HDRCapacityMin", "hdrgm:HDRCapacityMax", *_CHANNEL_PARAMETERS]
        values = [*self.log2_headrooms, *self.channels.mean(axis=0)]
        numbers = {name: f"{value:.6f}" for name, value in zip(names, values, strict=True)}
        return {"hdrgm:Version": "1.0", **numbers, "hdrgm:BaseRenditionIsHDR": "False"}


def decode_gain_map(values: np.ndarray, parameters: GainMapParameters) -> GainMap:
    """Return the gain map of (h, w, 1 or 3) stored `values` in [0, 1]."""
    is_single_channel = values.shape[2] == 1 and not np.ptp(parameters.channels, axis=0).any()
    channels = parameters.channels[: 1 if is_single_channel else 3].astype(np.float32)
    minimum, maximum, gamma = channels.T[:3]
    log2_gain = minimum + (maximum - minimum) * values ** (1 / gamma)
    sdr_offset, hdr_offset = parameters.channels.T[3:]
    return GainMap(log2_gain, sdr_offset, hdr_offset, *parameters.log2_headrooms)


def encode_gain_map(gain_map: GainMap) -> tuple[np.ndarray, GainMapParameters]:
    """Return (h, w, 1 or 3) uint8 code values and the parameters that decode them."""
    minimum = min(float(gain_map.log2_gain.min()), 0.0)
    maximum = max(float(gain_map.log2_gain.max()), minimum + _MIN_LOG2_RANGE)
    code_values = np.rint((gain_map.log2_gain - minimum) * (255 / (maximum - minimum)))
    columns = np.broadcast_arrays(minimum, maximum, 1.0, gain_map.sdr_offset, gain_map.hdr_offset)
    headrooms = gain_map.min_log2_headroom, gain_map.max_log2_headroom
    return code_values.astype(np.uint8), GainMapParameters(headrooms, np.stack(columns, axis=1))


def decode_apple_gain_map(values: np.ndarray, headroom: float) -> GainMap:
    """Return the gain map of (h, w, 1) `values` in [0, 1].

    Apple's gain is 1 + (headroom - 1) * v, with v stored through the BT.709 transfer function.
    """
    if not 1 <= headroom < 2**16:
        raise ValueError(f"the gain map's headroom is {headroom}")
    linear = np.where(values < 0.081, values / 4.5, ((values + 0.099) / 1.099) ** (1 / 0.45))
    log2_gain = np.log2(1 + (headroom - 1) * linear, dtype=np.float32)
    return GainMap(log2_gain, np.zeros(3), np.zeros(3), 0.0, float(np.log2(headroom)))


def encode_apple_gain_map(gain_map: GainMap) -> tuple[np.ndarray, float]:
    """Return (h, w, 1) uint8 code values and their headroom. Gains below 1 become 1."""
    log2_headroom = max(gain_map.max_log2_headroom, _MIN_LOG2_RANGE)
    gain = np.exp2(gain_map.log2_gain.mean(axis=2, keepdims=True).clip(0, log2_headroom))
    linear = (gain - 1) / (2**log2_headroom - 1)
    values = np.where(linear < 0.018, 4.5 * linear, 1.099 * linear**0.45 - 0.099)
    return np.rint(values * 255).astype(np.uint8), 2**log2_headroom
