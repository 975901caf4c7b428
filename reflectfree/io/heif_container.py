"""Parsing and serializing the item structure of HEIF and AVIF files.

The codec libraries decode and encode the images, but cannot attach or extract a gain map.
"""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from reflectfree.io.readers.isobmff import iter_boxes

_MAX_EXTENT_COUNT = 2**14
_IN_IDAT = 1  # the construction method of an item whose data is in the meta box


@dataclass
class HeifItem:
    """An image, derived image or metadata block.

    Attributes:
        type: The four-character item type.
        data: The coded bytes.
        properties: (box type, payload, is essential), in the order in which they apply.
        references: The IDs of the items that this one refers to, by reference type.
        content_type: The media type of a "mime" item.
        is_hidden: Viewers do not show the item on its own.
    """

    type: bytes
    data: bytes = b""
    properties: list[tuple[bytes, bytes, bool]] = field(default_factory=list)
    references: dict[bytes, list[int]] = field(default_factory=dict)
    content_type: bytes = b""
    is_hidden: bool = False

    def get_property(self, box_type: bytes) -> bytes:
        """Return the payload of the first property of `box_type`; empty if there is none."""
        return next((payload for name, payload, _ in self.properties if name == box_type), b"")


@dataclass
class HeifContainer:
    """`file_type` is the ftyp payload. `alternative_ids` show one picture, best first."""

    file_type: bytes
    primary_id: int
    items: dict[int, HeifItem]
    alternative_ids: list[int] = field(default_factory=list)

    def add_item(self, item: HeifItem) -> int:
        """Add `item` and return its ID."""
        item_id = max(self.items) + 1
        self.items[item_id] = item
        return item_id

    def add_hidden_image(self, other: HeifContainer) -> int:
        """Add all items of `other` as hidden ones, and return the new ID of its primary image."""
        id_offset = max(self.items)
        for item_id, item in other.items.items():
            references = {k: [i + id_offset for i in ids] for k, ids in item.references.items()}
            self.items[item_id + id_offset] = replace(item, references=references, is_hidden=True)
        return other.primary_id + id_offset

    def extract_image(self, item_id: int) -> HeifContainer:
        """Return a container of the image `item_id` and its tiles, not rotated or mirrored."""
        image = self.items[item_id]
        tile_ids = image.references.get(b"dimg", [])
        items = {tile_id: replace(self.items[tile_id], references={}) for tile_id in tile_ids}
        items[item_id] = HeifItem(
            image.type,
            image.data,
            [p for p in image.properties if p[0] not in (b"irot", b"imir", b"auxC")],
            {b"dimg": tile_ids} if tile_ids else {},
        )
        return HeifContainer(self.file_type.replace(b"tmap", b"mif1"), item_id, items)


class _FieldReader(io.BytesIO):
    """Reads the big-endian fields of a full box, which starts with a version and flags."""

    def __init__(self, payload: bytes) -> None:
        super().__init__(payload)
        self.version, self.flags = self.read_integer(1), self.read_integer(3)

    def read_integer(self, byte_count: int) -> int:
        if len(data := self.read(byte_count)) < byte_count:
            raise ValueError("a HEIF box is truncated")
        return int.from_bytes(data)

    def read_id(self, first_wide_version: int) -> int:
        return self.read_integer(4 if self.version >= first_wide_version else 2)


def parse_heif(data: bytes) -> HeifContainer:
    """Return the items of a file. Raises ValueError or LookupError if it is damaged."""
    boxes = dict(_iter_payloads(data))
    meta = dict(_iter_payloads(boxes[b"meta"][4:]))
    items = dict(_parse_item_infos(meta[b"iinf"]))
    byte_budget = 2 * len(data)  # items can overlap, but not without bound
    for item_id, method, start, length in _parse_extents(meta[b"iloc"]):
        source = meta[b"idat"] if method == _IN_IDAT else data
        extent = source[start : start + length] if length else source[start:]
        if (byte_budget := byte_budget - len(extent)) < 0:
            raise ValueError("the items of a HEIF file are larger than the file")
        items[item_id].data += extent
    references = _FieldReader(meta.get(b"iref", bytes(4)))
    for reference_type, payload in _iter_payloads(references.read()):
        fields = _FieldReader(bytes([references.version, 0, 0, 0]) + payload)
        item = items[fields.read_id(1)]
        item.references[reference_type] = [fields.read_id(1) for _ in range(fields.read_integer(2))]
    property_boxes = dict(_iter_payloads(meta[b"iprp"]))
    properties = list(_iter_payloads(property_boxes[b"ipco"]))
    for item_id, index, is_essential in _parse_associations(property_boxes[b"ipma"]):
        items[item_id].properties.append((*properties[index], is_essential))
    return HeifContainer(boxes[b"ftyp"], _FieldReader(meta[b"pitm"]).read_id(1), items)


def serialize_heif(container: HeifContainer) -> bytes:
    """Return the file. Metadata precedes the coded images, so that readers find it early."""
    items = dict(sorted(container.items.items()))
    stored_ids = sorted(items, key=lambda item_id: bool(items[item_id].properties))
    properties = list(dict.fromkeys(p[:2] for item in items.values() for p in item.properties))
    infos, references, associations = [], [], []
    for item_id, item in items.items():
        names = b"\0" + (item.content_type + b"\0" if item.content_type else b"")
        info = struct.pack(">B2x?2H4s", 2, item.is_hidden, item_id, 0, item.type) + names
        infos.append(_pack_box(b"infe", info))
        for reference_type, ids in item.references.items():
            references.append(_pack_box(reference_type, _pack_words(item_id, len(ids), *ids)))
        if indices := [properties.index(p[:2]) + 1 | p[2] << 15 for p in item.properties]:
            associations.append(struct.pack(">HB", item_id, len(indices)) + _pack_words(*indices))
    boxes = [
        _pack_box(b"iinf", struct.pack(">4xH", len(infos)), *infos),
        _pack_box(b"iref", bytes(4), *references) if references else b"",
        _pack_box(
            b"iprp",
            _pack_box(b"ipco", *(_pack_box(*box) for box in properties)),
            _pack_box(b"ipma", struct.pack(">2I", 1, len(associations)), *associations),
        ),
    ]
    if ids := container.alternative_ids:
        group = struct.pack(f">4x{2 + len(ids)}I", max(items) + 1, len(ids), *ids)
        boxes.append(_pack_box(b"grpl", _pack_box(b"altr", group)))

    def pack_header(offset: int) -> bytes:
        locations = {}
        for item_id in stored_ids:
            length = len(items[item_id].data)
            locations[item_id] = struct.pack(">3H2I", item_id, 0, 1, offset, length)
            offset += length
        return _pack_box(b"ftyp", container.file_type) + _pack_box(
            b"meta",
            bytes(4),
            _pack_box(b"hdlr", struct.pack("8x4s13x", b"pict")),
            _pack_box(b"pitm", struct.pack(">4xH", container.primary_id)),
            _pack_box(
                b"iloc", struct.pack(">4xBxH", 0x44, len(items)), *map(locations.__getitem__, items)
            ),
            *boxes,
        )

    header = pack_header(len(pack_header(0)) + len(_pack_box(b"mdat")))
    return header + _pack_box(b"mdat", *(items[item_id].data for item_id in stored_ids))


def _iter_payloads(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    for box_type, start, end in iter_boxes(io.BytesIO(data), 0, len(data)):
        if box_type != b"mdat":
            yield box_type, data[start:end]


def _parse_item_infos(payload: bytes) -> Iterator[tuple[int, HeifItem]]:
    table = _FieldReader(payload)
    table.read_id(1)  # the entry count
    for _, info in _iter_payloads(table.read()):
        fields = _FieldReader(info)
        item_id, _protection_index = fields.read_id(3), fields.read_integer(2)
        item_type, (_name, *strings) = fields.read(4), fields.read().split(b"\0")
        content_type = strings[0] if strings else b""
        yield (
            item_id,
            HeifItem(item_type, content_type=content_type, is_hidden=bool(fields.flags & 1)),
        )


def _parse_extents(payload: bytes) -> Iterator[tuple[int, int, int, int]]:
    """Yield (item ID, construction method, offset, length) from an iloc box."""
    fields = _FieldReader(payload)
    offset_size, length_size = divmod(fields.read_integer(1), 16)
    base_size, index_size = divmod(fields.read_integer(1), 16)
    total_extent_count = 0
    for _ in range(fields.read_id(2)):
        item_id = fields.read_id(2)
        method = fields.read_integer(2) & 15 if fields.version else 0
        _data_reference, base_offset = fields.read_integer(2), fields.read_integer(base_size)
        extent_count = fields.read_integer(2)
        if (total_extent_count := total_extent_count + extent_count) > _MAX_EXTENT_COUNT:
            raise ValueError(f"a HEIF file has more than {_MAX_EXTENT_COUNT} extents")
        for _ in range(extent_count):
            fields.read_integer(index_size if fields.version else 0)
            offset = base_offset + fields.read_integer(offset_size)
            yield item_id, method, offset, fields.read_integer(length_size)


def _parse_associations(payload: bytes) -> Iterator[tuple[int, int, bool]]:
    """Yield (item ID, zero-based property index, is essential) from an ipma box."""
    fields = _FieldReader(payload)
    byte_count = 1 + (fields.flags & 1)
    for _ in range(fields.read_integer(4)):
        item_id = fields.read_id(1)
        for _ in range(fields.read_integer(1)):
            is_essential, number = divmod(
                fields.read_integer(byte_count), 2 ** (8 * byte_count - 1)
            )
            if number:
                yield item_id, number - 1, bool(is_essential)


def _pack_box(box_type: bytes, *parts: bytes) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, parts)), box_type), *parts])


def _pack_words(*values: int) -> bytes:
    return struct.pack(f">{len(values)}H", *values)
