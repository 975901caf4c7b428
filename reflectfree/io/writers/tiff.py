"""The TIFF writer. Its files are uncompressed, which every editor opens."""

import math
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
from PIL.ExifTags import Base

from reflectfree.core.metadata import Tag
from reflectfree.io.tiff_ifd import (
    BYTE,
    LONG,
    UNDEFINED,
    DataOffsets,
    Ifd,
    make_long_tag,
    make_short_tag,
    serialize_ifd,
)
from reflectfree.io.writers.output_image import OutputImage

GRAY, RGB, CFA, LINEAR_RAW = 1, 2, 32803, 34892  # PhotometricInterpretation
CFA_PATTERN = 33422  # Pillow's CFAPattern is the EXIF tag, which DNG does not use
_UNASSOCIATED_ALPHA = 2
_IEEE_FLOAT = 3


def write_tiff(file: BinaryIO, image: OutputImage) -> None:
    samples, channel_count = image.samples, image.samples.shape[2]
    ifd = {
        **image.exif_ifd,
        **build_image_tags(samples.shape, samples.itemsize * 8, RGB if channel_count > 2 else GRAY),
        **build_descriptive_tags(image.xmp, image.iptc),
    }
    if channel_count in (2, 4):
        ifd[Base.ExtraSamples] = make_short_tag(_UNASSOCIATED_ALPHA)
    if samples.dtype.kind == "f":
        ifd[Base.SampleFormat] = make_short_tag(*[_IEEE_FLOAT] * channel_count)
    if image.profile:
        ifd[Base.InterColorProfile] = Tag(UNDEFINED, image.profile)
    write_tiff_container(file, ifd, [samples])


def build_image_tags(
    shape: tuple[int, ...], bit_depth: int, photometric: int
) -> dict[int, Tag | DataOffsets]:
    """Return the tags of an uncompressed (H, W) or (H, W, C) image that starts the pixel data."""
    channel_count = shape[2] if len(shape) == 3 else 1
    return {
        Base.NewSubfileType: make_long_tag(0),
        Base.ImageWidth: make_long_tag(shape[1]),
        Base.ImageLength: make_long_tag(shape[0]),
        Base.BitsPerSample: make_short_tag(*[bit_depth] * channel_count),
        Base.Compression: make_short_tag(1),
        Base.PhotometricInterpretation: make_short_tag(photometric),
        Base.StripOffsets: DataOffsets([0]),
        Base.SamplesPerPixel: make_short_tag(channel_count),
        Base.RowsPerStrip: make_long_tag(shape[0]),
        Base.StripByteCounts: make_long_tag(math.prod(shape) * bit_depth // 8),
        Base.PlanarConfiguration: make_short_tag(1),
    }


def build_descriptive_tags(xmp: bytes | None, iptc: bytes | None) -> dict[int, Tag]:
    """Return the tags that embed an XMP packet and IPTC IIM."""
    tags: dict[int, Tag] = {}
    if xmp:
        tags[Base.XMLPacket] = Tag(BYTE, xmp)
    if iptc:  # by convention, the bytes are declared as 32-bit words
        words = np.frombuffer(iptc + bytes(-len(iptc) % 4), "<u4")
        tags[Base.IPTCNAA] = Tag(LONG, tuple(words.tolist()))
    return tags


def write_tiff_container(file: BinaryIO, ifd: Ifd, pixel_data: Iterable[np.ndarray]) -> None:
    """Write `ifd`, then the arrays of `pixel_data` in little-endian order."""
    file.write(serialize_ifd(ifd))
    for array in pixel_data:
        file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
