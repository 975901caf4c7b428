"""The input of every writer but that of DNG."""

from dataclasses import dataclass

import numpy as np

from reflectfree.core.metadata import GainMap
from reflectfree.io.tiff_ifd import Ifd

MIN_FULL_CHROMA_QUALITY = 90


@dataclass(frozen=True, eq=False)
class OutputImage:
    """A rendered image and the metadata to embed with it.

    Attributes:
        samples: Upright, contiguous (H, W, C): gray or RGB, optionally followed by straight alpha.
        profile: The ICC profile. None means sRGB, or linear sRGB for float samples.
        exif_ifd: IFD0 with its EXIF and GPS IFDs.
        xmp: An XMP packet.
        iptc: Bare IPTC IIM.
        gain_map: An upright HDR gain map.
        quality: The quality of lossy compression, from 1 to 100.
    """

    samples: np.ndarray
    profile: bytes | None
    exif_ifd: Ifd
    xmp: bytes | None
    iptc: bytes | None
    gain_map: GainMap | None
    quality: int
