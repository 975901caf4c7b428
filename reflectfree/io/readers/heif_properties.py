"""Parsing of the item properties of a HEIF file (ISO/IEC 23008-12) that pillow-heif omits."""

import io
from typing import BinaryIO

from reflectfree.io.readers.isobmff import iter_boxes

_MAX_META_BYTES = 2**20
_FULL_BOX_HEADER_SIZE = 4  # version and flags


def read_primary_item_cicp(file: BinaryIO) -> tuple[int, int] | None:
    """Return the primary item's nclx (primaries, transfer); other items can have their own."""
    boxes = iter_boxes(file, 0, file.seek(0, io.SEEK_END))
    if (meta_box := next((box for box in boxes if box.type == b"meta"), None)) is None:
        return None
    file.seek(meta_box.start)
    payload = file.read(min(meta_box.end - meta_box.start, _MAX_META_BYTES))
    meta = dict(_split_boxes(payload[_FULL_BOX_HEADER_SIZE:]))
    item_id = int.from_bytes(meta.get(b"pitm", b"")[_FULL_BOX_HEADER_SIZE:])
    item_properties = dict(_split_boxes(meta.get(b"iprp", b"")))
    indices = _get_property_indices(item_properties.get(b"ipma", b""), item_id)
    for index, (box_type, data) in enumerate(_split_boxes(item_properties.get(b"ipco", b"")), 1):
        if index in indices and box_type == b"colr" and data.startswith(b"nclx"):
            return int.from_bytes(data[4:6]), int.from_bytes(data[6:8])
    return None


def _split_boxes(data: bytes) -> list[tuple[bytes, bytes]]:
    boxes = iter_boxes(io.BytesIO(data), 0, len(data))
    return [(box.type, data[box.start : box.end]) for box in boxes]


def _get_property_indices(ipma: bytes, item_id: int) -> list[int]:
    """Return the 1-based indices of the properties that an `ipma` payload gives to `item_id`."""
    stream = io.BytesIO(ipma)
    version, flags = int.from_bytes(stream.read(1)), int.from_bytes(stream.read(3))
    id_size, index_size = 4 if version else 2, 2 if flags & 1 else 1
    index_mask = 2 ** (8 * index_size - 1) - 1  # the top bit marks an essential property
    stream.read(4)  # the entry count
    while entry_id := stream.read(id_size):
        count = int.from_bytes(stream.read(1))
        indices = [int.from_bytes(stream.read(index_size)) & index_mask for _ in range(count)]
        if int.from_bytes(entry_id) == item_id:
            return indices
    return []
