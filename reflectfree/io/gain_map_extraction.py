"""Finding the HDR gain map of a JPEG, HEIF or AVIF file. It is decoded only when it is written."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import JpegImagePlugin
lazy import imagecodecs
lazy import pillow_heif

from reflectfree.core.metadata import GainMap
from reflectfree.io.exif import Exif
from reflectfree.io.gain_map_coding import (
    APPLE_AUXILIARY_TYPE,
    ISO_SIGNATURE,
    MP_ENTRY_TAG,
    MPF_SIGNATURE,
    GainMapParameters,
    decode_apple_gain_map,
    decode_gain_map,
)
from reflectfree.io.heif_container import HeifContainer, HeifItem, parse_heif, serialize_heif
from reflectfree.io.maker_notes import read_apple_headroom
from reflectfree.io.readers.isobmff import iter_boxes
from reflectfree.io.readers.jpeg_segments import iter_jpeg_segments
from reflectfree.io.tiff_ifd import IfdReader
from reflectfree.io.xmp import XMP_SIGNATURE, get_property_text, parse_xmp
from reflectfree.isp.orientation import undo_orientation

_MAX_IMAGE_COUNT = 8
_MAX_PIXEL_COUNT = 2**26
_MAX_META_BOX_BYTES = 2**24
_PARSE_ERRORS = (
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    ValueError,
    struct.error,
)


@dataclass(frozen=True)
class _CodedGainMap:
    """A compressed gain map with its metadata. Calling it returns the map, or None if damaged."""

    decode_values: Callable[[], np.ndarray]
    iso_metadata: bytes | None
    xmp: bytes | None
    exif: Exif

    def __call__(self) -> GainMap | None:
        with suppress(*_PARSE_ERRORS):
            values, properties = self.decode_values(), parse_xmp(self.xmp)
            if self.iso_metadata:
                return decode_gain_map(values, GainMapParameters.from_iso(self.iso_metadata))
            if "hdrgm:GainMapMax" in properties:
                return decode_gain_map(values, GainMapParameters.from_xmp(properties))
            headroom = get_property_text(properties, "HDRGainMap:HDRGainMapHeadroom")
            return decode_apple_gain_map(
                values[..., :1], float(headroom or read_apple_headroom(self.exif.fields))
            )
        return None


def find_gain_map(path: Path, exif: Exif) -> Callable[[], GainMap | None] | None:
    """Return a function that decodes the gain map of the file at `path`, or None if it has none."""
    is_declared = "hdrgm:Version" in parse_xmp(exif.xmp)
    with suppress(*_PARSE_ERRORS), path.open("rb") as file:
        signature = file.read(8)
        if signature.startswith(b"\xff\xd8") and (coded := _find_in_jpeg(file, exif)):
            return coded
        if signature.endswith(b"ftyp") and _declares_heif_gain_map(file):
            is_declared = True
            file.seek(0)
            return _find_in_heif(parse_heif(file.read()), exif)
    return (lambda: None) if is_declared else None


def _find_in_jpeg(file: BinaryIO, exif: Exif) -> _CodedGainMap | None:
    """Search the secondary images that the Multi-Picture Format index lists."""
    file.seek(2)
    for _, payload in iter_jpeg_segments(file):
        if payload.startswith(MPF_SIGNATURE):
            index = IfdReader(file, file.tell() - len(payload) + len(MPF_SIGNATURE))
            break
    else:
        return None
    table = index.read_entries(index.first_ifd_position)[MP_ENTRY_TAG]
    entries = index.read_bytes(table.position, min(table.byte_count, 16 * _MAX_IMAGE_COUNT))
    for size, offset in list(struct.iter_unpack(f"{index.byte_order}4x2I4x", entries))[1:]:
        data = index.read_bytes(index.base_position + offset, size)
        payloads = [payload for _, payload in iter_jpeg_segments(io.BytesIO(data[2:]))]
        iso_metadata, xmp = (
            next((p.removeprefix(signature) for p in payloads if p.startswith(signature)), None)
            for signature in (ISO_SIGNATURE, XMP_SIGNATURE)
        )
        if iso_metadata or any(
            name.startswith(("hdrgm:", "HDRGainMap:")) for name in parse_xmp(xmp)
        ):
            return _CodedGainMap(partial(_decode_jpeg, data), iso_metadata, xmp, exif)
    return None


def _decode_jpeg(data: bytes) -> np.ndarray:
    with JpegImagePlugin.JpegImageFile(io.BytesIO(data)) as jpeg:
        _validate_size(*jpeg.size)
        return _normalize_values(np.asarray(jpeg), 8)


def _declares_heif_gain_map(file: BinaryIO) -> bool:
    for box_type, start, end in iter_boxes(file, 0, file.seek(0, io.SEEK_END)):
        if box_type == b"meta":
            file.seek(start)
            meta = file.read(min(end - start, _MAX_META_BOX_BYTES))
            return b"\0\0tmap" in meta or APPLE_AUXILIARY_TYPE in meta
    return False


def _find_in_heif(container: HeifContainer, exif: Exif) -> _CodedGainMap | None:
    """Return the primary image's ISO gain map, or else its Apple one."""
    items, primary_id = container.items, container.primary_id

    def make_decoder(item_id: int) -> Callable[[], np.ndarray]:
        base = replace(items[primary_id], data=b"")
        return partial(_decode_heif, container.extract_image(item_id), base, exif.orientation)

    for item in items.values():
        if item.type == b"tmap" and item.references[b"dimg"][0] == primary_id:
            return _CodedGainMap(
                make_decoder(item.references[b"dimg"][1]), item.data[1:], None, exif
            )
    for item_id, item in items.items():
        is_gain_map = APPLE_AUXILIARY_TYPE in item.get_property(b"auxC")
        if is_gain_map and primary_id in item.references.get(b"auxl", []):
            packets = (i.data for i in items.values() if i.references.get(b"cdsc") == [item_id])
            return _CodedGainMap(make_decoder(item_id), None, next(packets, None), exif)
    return None


def _decode_heif(container: HeifContainer, base: HeifItem, orientation: int) -> np.ndarray:
    """Decode a gain map, apply the transforms of `base`, and undo the EXIF `orientation`."""
    size = container.items[container.primary_id].get_property(b"ispe")
    _validate_size(*struct.unpack(">4x2I", size))
    data = serialize_heif(container)
    if any(item.type == b"av01" for item in container.items.values()):
        bit_depth = imagecodecs.avif_info(data, 0)["bitspersample"]
        values = _normalize_values(imagecodecs.avif_decode(data, 0), bit_depth)
    else:
        values = _normalize_values(np.asarray(pillow_heif.open_heif(io.BytesIO(data))), 8)
    for box_type, payload, _ in base.properties:
        if box_type == b"irot":
            values = np.rot90(values, payload[0] & 3)
        elif box_type == b"imir":
            values = np.flip(values, payload[0] & 1)
    return undo_orientation(np.ascontiguousarray(values), orientation)


def _validate_size(width: int, height: int) -> None:
    if width * height > _MAX_PIXEL_COUNT:
        raise ValueError(f"the gain map has {width} x {height} pixels")


def _normalize_values(code_values: np.ndarray, bit_depth: int) -> np.ndarray:
    """Return (h, w, 1 or 3) float32 in [0, 1]. Three equal channels become one."""
    code_values = np.atleast_3d(code_values)[..., :3]
    if code_values.shape[2] < 3 or (code_values == code_values[..., :1]).all():
        code_values = code_values[..., :1]
    return code_values / np.float32(2**bit_depth - 1)
