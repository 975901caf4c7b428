"""The metadata that is copied from an input into its result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

lazy import numpy as np

# The IFD0 tags of a DNG that hold its embedded camera profile and rendering hints.
DNG_PROFILE_TAGS = (
    *(50731, 50732, 50734),  # BaselineNoise, BaselineSharpness, LinearResponseLimit
    50879,  # ColorimetricReference
    *(50934, 50936, 50941, 50942),  # AsShotProfileName; ProfileName, EmbedPolicy, Copyright
    *(50937, 50938, 50939, 52537, 51107),  # ProfileHueSatMap: Dims, Data1 to Data3, Encoding
    *(50981, 50982, 51108),  # ProfileLookTable: Dims, Data, Encoding
    *(50940, 51110),  # ProfileToneCurve, DefaultBlackRender
    *(52529, 52530, 52531, 52532),  # the third illuminant and its matrices
    *(52533, 52534, 52535),  # IlluminantData1 to IlluminantData3
    *(52544, 52551),  # ProfileGainTableMap2, ProfileDynamicRange
)


@dataclass(frozen=True)
class Exposure:
    """The recorded exposure settings. None means not recorded."""

    seconds: float | None = None
    iso: float | None = None
    f_number: float | None = None
    flash_fired: bool | None = None


class Tag(NamedTuple):
    """A TIFF or EXIF field. A rational takes two `values`: numerator, then denominator."""

    field_type: int
    values: bytes | tuple[float, ...]


@dataclass(frozen=True, eq=False)
class GainMap:
    """An HDR gain map as ISO 21496-1 defines it, for an SDR base image.

    In linear light, hdr = (sdr + sdr_offset) * 2 ** log2_gain - hdr_offset.

    Attributes:
        log2_gain: (h, w, 1 or 3) float32, at any scale, in the orientation of `Photo.pixels`.
        sdr_offset: (3,) offsets of the base image.
        hdr_offset: (3,) offsets of the HDR rendition.
        min_log2_headroom: The display headroom at which the map starts to apply.
        max_log2_headroom: The display headroom at which it applies in full.
    """

    log2_gain: np.ndarray
    sdr_offset: np.ndarray
    hdr_offset: np.ndarray
    min_log2_headroom: float
    max_log2_headroom: float


@dataclass(frozen=True)
class Metadata:
    """The metadata of a result. Tags are keyed by their codes.

    Attributes:
        main: Tags of IFD0.
        exif: Tags of the EXIF IFD.
        gps: Tags of the GPS IFD.
        calibration: DNG tags of IFD0: the color calibration and the embedded profile.
        raw_image: DNG tags of the raw IFD: the default crop and the opcodes that were not applied.
            ImageWidth and ImageLength give the size to which the crop refers.
        xmp: An XMP packet with the descriptive properties.
        iptc: IPTC IIM datasets in UTF-8.
        load_gain_map: Decodes the input's HDR gain map, or returns None if that fails. The
            attribute is None if the input has no gain map.
    """

    main: dict[int, Tag] = field(default_factory=dict)
    exif: dict[int, Tag] = field(default_factory=dict)
    gps: dict[int, Tag] = field(default_factory=dict)
    calibration: dict[int, Tag] = field(default_factory=dict)
    raw_image: dict[int, Tag] = field(default_factory=dict)
    xmp: bytes | None = None
    iptc: bytes | None = None
    load_gain_map: Callable[[], GainMap | None] | None = field(default=None, compare=False)
