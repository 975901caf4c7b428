"""The JPEG writer."""

import hashlib
import struct
from bisect import bisect_right
from typing import BinaryIO
lazy from xml.etree import ElementTree

import numpy as np
lazy import imagecodecs

from reflectfree.core.metadata import GainMap, Tag
from reflectfree.io.exif import EXIF_SIGNATURE
from reflectfree.io.gain_map_coding import (
    ISO_SIGNATURE,
    MP_ENTRY_TAG,
    MPF_SIGNATURE,
    encode_gain_map,
)
from reflectfree.io.iptc import PHOTOSHOP_SIGNATURE, wrap_in_photoshop_resource
from reflectfree.io.tiff_ifd import UNDEFINED, make_long_tag, serialize_ifd
from reflectfree.io.writers.output_image import MIN_FULL_CHROMA_QUALITY, OutputImage
from reflectfree.io.xmp import (
    EXTENDED_XMP_SIGNATURE,
    XMP_SIGNATURE,
    XmpProperties,
    find_xmp_packet,
    parse_xmp,
    serialize_xmp,
)

_APP1, _APP2, _APP13 = 0xE1, 0xE2, 0xED
_JFIF_HEADER_SIZE = 20  # SOI and the APP0 segment
_MAX_PAYLOAD_BYTES = 65400  # a segment's limit, less room for its signature
_EXTENSION_NOTE_BYTES = 150
_GAIN_MAP_QUALITY = 95
_MP_VERSION_TAG, _MP_IMAGE_COUNT_TAG = 0xB000, 0xB001
_MP_PRIMARY_IMAGE = 0x030000


def write_jpeg(file: BinaryIO, image: OutputImage) -> None:
    """Write a JPEG. With a gain map, it is an Ultra HDR and ISO 21496-1 file of two images."""
    header, scans = _encode_image(image.samples, image.profile, image.quality)
    gain_map = _encode_gain_map_image(image.gain_map) if image.gain_map else b""
    properties = parse_xmp(image.xmp)
    if gain_map:
        properties["Container:Directory"] = _make_container_directory(len(gain_map))
    segments = [header, _make_segment(_APP1, EXIF_SIGNATURE + serialize_ifd(image.exif_ifd))]
    segments += _make_xmp_segments(properties, {"hdrgm:Version": "1.0"} if gain_map else {})
    if image.iptc and len(image.iptc) <= _MAX_PAYLOAD_BYTES:  # XMP repeats its datasets
        resource = wrap_in_photoshop_resource(image.iptc)
        segments.append(_make_segment(_APP13, PHOTOSHOP_SIGNATURE + resource))
    if gain_map:
        segments.append(_make_segment(_APP2, ISO_SIGNATURE + bytes(4)))
        segments.append(_make_mpf_segment(sum(map(len, segments)), len(scans), len(gain_map)))
    file.writelines([*segments, scans, gain_map])


def _encode_image(samples: np.ndarray, profile: bytes | None, quality: int) -> tuple[bytes, bytes]:
    """Return the JPEG of (H, W, 1 or 3) uint8 `samples`, split where metadata is inserted."""
    is_subsampled = quality < MIN_FULL_CHROMA_QUALITY and samples.shape[2] == 3
    encoded = imagecodecs.jpeg8_encode(
        samples, quality, subsampling="420" if is_subsampled else "444", iccprofile=profile
    )
    return encoded[:_JFIF_HEADER_SIZE], encoded[_JFIF_HEADER_SIZE:]


def _encode_gain_map_image(gain_map: GainMap) -> bytes:
    code_values, parameters = encode_gain_map(gain_map)
    header, scans = _encode_image(code_values, None, _GAIN_MAP_QUALITY)
    xmp = _make_segment(_APP1, XMP_SIGNATURE + serialize_xmp([], parameters.to_xmp_attributes()))
    return header + xmp + _make_segment(_APP2, ISO_SIGNATURE + parameters.to_iso()) + scans


def _make_container_directory(gain_map_size: int) -> ElementTree.Element:
    """Return the XMP property that lists the two images of an Ultra HDR file."""
    directory = ElementTree.Element("Container:Directory")
    sequence = ElementTree.SubElement(directory, "rdf:Seq")
    for attributes in (
        {"Item:Semantic": "Primary"},
        {"Item:Semantic": "GainMap", "Item:Length": str(gain_map_size)},
    ):
        item = ElementTree.SubElement(sequence, "rdf:li", {"rdf:parseType": "Resource"})
        ElementTree.SubElement(item, "Container:Item", {**attributes, "Item:Mime": "image/jpeg"})
    return directory


def _make_mpf_segment(position: int, remaining_size: int, gain_map_size: int) -> bytes:
    """Return the index of the two images. `remaining_size` bytes of the first one follow it."""

    def serialize_index(primary_size: int, gain_map_offset: int) -> bytes:
        entries = struct.pack("<3I4x", _MP_PRIMARY_IMAGE, primary_size, 0)
        entries += struct.pack("<3I4x", 0, gain_map_size, gain_map_offset)
        return serialize_ifd(
            {
                _MP_VERSION_TAG: Tag(UNDEFINED, b"0100"),
                _MP_IMAGE_COUNT_TAG: make_long_tag(2),
                MP_ENTRY_TAG: Tag(UNDEFINED, entries),
            }
        )

    gain_map_offset = len(serialize_index(0, 0)) + remaining_size
    primary_size = position + len(_make_segment(_APP2, MPF_SIGNATURE)) + gain_map_offset
    return _make_segment(_APP2, MPF_SIGNATURE + serialize_index(primary_size, gain_map_offset))


def _make_segment(marker: int, payload: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def _make_xmp_segments(properties: XmpProperties, attributes: dict[str, str]) -> list[bytes]:
    """Return the XMP segments. The largest properties that do not fit go to Extended XMP."""
    if not properties:
        return []
    standard = list(properties.values())
    packet = serialize_xmp(standard, attributes)
    if len(packet) <= _MAX_PAYLOAD_BYTES:
        return [_make_segment(_APP1, XMP_SIGNATURE + packet)]
    standard.sort(key=lambda element: len(serialize_xmp([element])))
    count = -1 + bisect_right(
        range(len(standard)),
        _MAX_PAYLOAD_BYTES - _EXTENSION_NOTE_BYTES,
        key=lambda count: len(serialize_xmp(standard[:count], attributes)),
    )
    extension = find_xmp_packet(serialize_xmp(standard[count:])) or b""
    guid = hashlib.md5(extension, usedforsecurity=False).hexdigest().upper()
    packet = serialize_xmp(standard[:count], {**attributes, "xmpNote:HasExtendedXMP": guid})
    segments = [_make_segment(_APP1, XMP_SIGNATURE + packet)]
    for offset in range(0, len(extension), _MAX_PAYLOAD_BYTES):
        header = EXTENDED_XMP_SIGNATURE + struct.pack(
            ">32s2I", guid.encode(), len(extension), offset
        )
        segments.append(
            _make_segment(_APP1, header + extension[offset : offset + _MAX_PAYLOAD_BYTES])
        )
    return segments
