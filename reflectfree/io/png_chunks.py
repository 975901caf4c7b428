"""The chunk structure of PNG files."""

import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK_HEADER = struct.Struct(">I4s")
_CRC_SIZE = 4


def iter_png_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's name and the start and end positions of its body."""
    position = len(PNG_SIGNATURE)
    while True:
        file.seek(position)
        if len(header := file.read(_CHUNK_HEADER.size)) < _CHUNK_HEADER.size:
            return
        length, name = _CHUNK_HEADER.unpack(header)
        if not name.isalpha():
            return
        start = position + _CHUNK_HEADER.size
        yield name, start, start + length
        position = start + length + _CRC_SIZE


def write_png_chunk(file: BinaryIO, name: bytes, body: bytes) -> None:
    file.write(_CHUNK_HEADER.pack(len(body), name))
    file.write(body)
    file.write(struct.pack(">I", zlib.crc32(body, zlib.crc32(name))))
