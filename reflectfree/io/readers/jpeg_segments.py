"""Parsing of the marker segments of a JPEG file."""

import re
from collections.abc import Iterator
from typing import BinaryIO

APP1, APP2, APP13, START_OF_SCAN, END_OF_IMAGE = 0xE1, 0xE2, 0xED, 0xDA, 0xD9
START_OF_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_TABLE_MARKERS = frozenset({0xC4, 0xCC, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)})
# Any marker but a restart marker. In entropy-coded data, FF 00 is an escaped FF.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_MAX_PADDING_BYTES = 2**16


def iter_jpeg_segments(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yield (marker, payload) from the position of `file` up to and including the first SOS.

    Padding between segments is skipped. Raises EOFError if the file ends before the SOS segment.
    """
    while True:
        prefix = file.read(2)
        for _ in range(_MAX_PADDING_BYTES):
            if _MARKER.match(prefix):
                break
            prefix = prefix[1:] + file.read(1)
        length = int.from_bytes(file.read(2)) - 2
        payload = file.read(max(0, length))
        if not _MARKER.match(prefix) or len(payload) != length:
            raise EOFError("the JPEG header is truncated")
        yield prefix[1], payload
        if prefix[1] == START_OF_SCAN:
            return


def find_end_of_scans(data: bytes, position: int, *, is_multiscan: bool) -> int:
    """Return the offset at which the scans end: that of EOI, a trailer's first marker, or the end.

    `position` is the offset of the first scan's entropy-coded data.
    """
    while match := _MARKER.search(data, position):
        if not is_multiscan or match[0][1] not in _TABLE_MARKERS | {START_OF_SCAN}:
            return match.start()
        position = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
    return len(data)
