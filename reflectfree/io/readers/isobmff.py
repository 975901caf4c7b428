"""Parsing of the box structure of ISO base media files: MP4, HEIF and the JPEG XL container."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_MAX_BOX_COUNT = 10_000


class Box(NamedTuple):
    """A box type, and the file offsets of the start and the end of its payload."""

    type: bytes
    start: int
    end: int


def iter_boxes(file: BinaryIO, start: int, end: int) -> Iterator[Box]:
    """Yield the consecutive boxes from offset `start`, until one does not fit before `end`."""
    for _ in range(_MAX_BOX_COUNT):
        file.seek(start)
        header = file.read(16)
        size, header_size = int.from_bytes(header[:4]), 8
        if size == 1:
            size, header_size = int.from_bytes(header[8:]), 16
        elif size == 0:
            size = end - start
        if not header_size <= size <= end - start or len(header) < header_size:
            return
        yield Box(header[4:8], start + header_size, start + size)
        start += size
