"""Parsing and serializing image file directories (IFDs), the container of EXIF, TIFF and DNG.

tifffile cannot write the EXIF and GPS IFDs, and neither it nor Pillow returns every field type
unconverted, which copying a tag requires.
"""

import io
import struct
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import BinaryIO, NamedTuple

from reflectfree.core.metadata import Tag

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, SIGNED_RATIONAL = 1, 2, 3, 4, 5, 7, 10
BYTE_TYPES = (BYTE, ASCII, UNDEFINED)
RATIONAL_TYPES = (RATIONAL, SIGNED_RATIONAL)
_UTF8 = 129  # EXIF 3.0
_POINTER_TYPES = (LONG, 13, 16, 18)  # LONG, IFD, LONG8, IFD8
_STRUCT_CODES = {3: "H", 4: "I", 5: "I", 6: "b", 8: "h", 9: "i", 10: "i", 11: "f", 12: "d"}
_VALUE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8}
_VALUE_SIZES |= {13: 4, 16: 8, 18: 8, _UTF8: 1}
_HEADER_SIZE, _ENTRY_SIZE = 8, 12
_MAX_ENTRY_COUNT = 1000
_BYTE_ORDERS = {b"II": "<", b"MM": ">"}


class DataOffsets(tuple[int, ...]):
    """Offsets into the pixel data, which follows all IFDs."""


type Ifd = Mapping[int, Tag | DataOffsets | Ifd]


class IfdEntry(NamedTuple):
    """The location of a field's value. `position` counts from the start of the file."""

    field_type: int
    position: int
    byte_count: int


class IfdReader:
    """Reads the IFDs of a TIFF or BigTIFF structure. Entries that are out of bounds are skipped.

    Raises ValueError if there is no byte order mark at `base_position`, which is the position in
    `file` that the structure's offsets are relative to.
    """

    def __init__(self, file: BinaryIO, base_position: int = 0) -> None:
        self._file, self.base_position = file, base_position
        self._file_size = file.seek(0, io.SEEK_END)
        header = self.read_bytes(base_position, 16).ljust(16, b"\0")
        if header[:2] not in _BYTE_ORDERS:
            raise ValueError(f"expected the byte order mark II or MM, found {header[:2]!r}")
        self.byte_order = _BYTE_ORDERS[header[:2]]
        # Raw formats put other numbers in place of TIFF's 42, so only BigTIFF's is checked.
        self._is_bigtiff = self._to_integer(header[2:4]) == 43
        offset = self._to_integer(header[8:16] if self._is_bigtiff else header[4:8])
        self.first_ifd_position = base_position + offset

    def read_entries(self, position: int) -> dict[int, IfdEntry]:
        """Return the entries, by tag code, of the IFD at `position` in the file."""
        count_size, word_code = (8, "Q") if self._is_bigtiff else (2, "I")
        layout = struct.Struct(f"{self.byte_order}HH2{word_code}")
        word_size = (layout.size - 4) // 2
        entry_count = min(self._to_integer(self.read_bytes(position, count_size)), _MAX_ENTRY_COUNT)
        table = self.read_bytes(position + count_size, entry_count * layout.size)
        entries: dict[int, IfdEntry] = {}
        for start in range(0, len(table) - layout.size + 1, layout.size):
            code, field_type, value_count, offset = layout.unpack_from(table, start)
            byte_count = value_count * _VALUE_SIZES.get(field_type, 0)
            value_position = self.base_position + offset
            if byte_count <= word_size:
                value_position = position + count_size + start + layout.size - word_size
            if 0 < byte_count <= self._file_size - value_position:
                entries.setdefault(code, IfdEntry(field_type, value_position, byte_count))
        return entries

    def read_child_entries(self, pointer: IfdEntry | None) -> dict[int, IfdEntry]:
        """Return the entries of the first IFD that the field `pointer` points to."""
        if pointer is None or pointer.field_type not in _POINTER_TYPES:
            return {}
        data = self.read_bytes(pointer.position, _VALUE_SIZES[pointer.field_type])
        offset = self._to_integer(data)
        return self.read_entries(self.base_position + offset) if offset else {}

    def read_tags(self, entries: Mapping[int, IfdEntry], max_byte_count: int) -> dict[int, Tag]:
        """Return the values of the entries that have at most `max_byte_count` bytes.

        UTF-8 fields get the type ASCII, in which older software expects that encoding.
        """
        tags = {}
        for code, (field_type, position, byte_count) in entries.items():
            if byte_count > max_byte_count:
                continue
            data = self.read_bytes(position, byte_count)
            if field_type in (*BYTE_TYPES, _UTF8):
                tags[code] = Tag(ASCII if field_type == _UTF8 else field_type, data)
            elif struct_code := _STRUCT_CODES.get(field_type):
                value_count = len(data) // struct.calcsize(f"<{struct_code}")
                layout = f"{self.byte_order}{value_count}{struct_code}"
                tags[code] = Tag(field_type, struct.unpack_from(layout, data))
        return tags

    def read_bytes(self, position: int, byte_count: int) -> bytes:
        """Return up to `byte_count` bytes from `position` in the file."""
        if not 0 <= position < self._file_size:
            return b""
        self._file.seek(position)
        return self._file.read(min(byte_count, self._file_size - position))

    def _to_integer(self, data: bytes) -> int:
        return int.from_bytes(data, "little" if self.byte_order == "<" else "big")


def make_ascii_tag(text: str) -> Tag:
    return Tag(ASCII, text.encode(errors="replace") + b"\0")


def make_short_tag(*values: int) -> Tag:
    return Tag(SHORT, values)


def make_long_tag(*values: int) -> Tag:
    return Tag(LONG, values)


def make_rational_tag(values: Iterable[float], *, signed: bool = False) -> Tag:
    """Approximate `values` by fractions whose terms fit in 32 bits for magnitudes up to 1e9."""
    fractions = (
        Fraction(float(value)).limit_denominator(max(1, int(1e6 / max(1, abs(value) / 1000))))
        for value in values
    )
    terms = tuple(term for fraction in fractions for term in fraction.as_integer_ratio())
    return Tag(SIGNED_RATIONAL if signed else RATIONAL, terms)


def get_numeric_values(tag: Tag | None) -> list[float]:
    """Return the values of `tag`. Text has none; a rational with denominator 0 is skipped."""
    if tag is None or tag.field_type == ASCII:
        return []
    if tag.field_type in RATIONAL_TYPES:
        pairs = zip(tag.values[::2], tag.values[1::2], strict=False)
        return [numerator / denominator for numerator, denominator in pairs if denominator]
    return list(tag.values)


def is_writable(tag: Tag) -> bool:
    """Return whether `tag` has values and they fit its field type."""
    try:
        return _pack_values(tag)[0] > 0
    except KeyError, OverflowError, struct.error:
        return False


def serialize_ifd(ifd: Ifd) -> bytes:
    """Return a little-endian TIFF structure up to where its pixel data starts."""
    data_start = _HEADER_SIZE + len(_serialize_entries(ifd, _HEADER_SIZE, 0))
    header = struct.pack("<2sHI", b"II", 42, _HEADER_SIZE)
    return header + _serialize_entries(ifd, _HEADER_SIZE, data_start)


def _serialize_entries(ifd: Ifd, ifd_start: int, data_start: int) -> bytes:
    """Return the entry table, followed by the long values and child IFDs that it points to."""
    entries, heap = [], bytearray()
    heap_start = ifd_start + 2 + _ENTRY_SIZE * len(ifd) + 4
    for code, value in sorted(ifd.items()):
        if isinstance(value, DataOffsets):
            tag = make_long_tag(*(data_start + offset for offset in value))
        elif isinstance(value, Tag):
            tag = value
        else:
            tag = make_long_tag(heap_start + len(heap))
            heap += _serialize_entries(value, heap_start + len(heap), data_start)
        value_count, payload = _pack_values(tag)
        if len(payload) > 4:
            value_offset = heap_start + len(heap)
            heap += payload + bytes(len(payload) % 2)
            payload = struct.pack("<I", value_offset)
        entries.append(struct.pack("<HHI4s", code, tag.field_type, value_count, payload))
    return b"".join([struct.pack("<H", len(entries)), *entries, bytes(4), heap])


def _pack_values(tag: Tag) -> tuple[int, bytes]:
    """Return the value count that TIFF records for `tag`, and its little-endian bytes."""
    term_count = len(tag.values)
    if isinstance(tag.values, bytes):
        return term_count, tag.values
    payload = struct.pack(f"<{term_count}{_STRUCT_CODES[tag.field_type]}", *tag.values)
    return term_count // 2 if tag.field_type in RATIONAL_TYPES else term_count, payload
