"""Location of the MP4 that Google's and Samsung's Motion Photos embed in a JPEG, HEIF or AVIF."""

import io
import itertools
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from reflectfree.io.readers.isobmff import iter_boxes

_XMP_FLAG = re.compile(rb":(?:MotionPhoto|MicroVideo)(?:\s*=\s*[\"']|>\s*)1")
_XMP_LENGTH = re.compile(rb":(?:Length|MicroVideoOffset)(?:\s*=\s*[\"']|>\s*)([0-9]{1,12})")
_SAMSUNG_ENTRY = struct.Struct("<4xII")  # the distance back from the directory, and the size
_SAMSUNG_CLIP_NAME = b"MotionPhoto_Data"
_MAX_SAMSUNG_DIRECTORY_BYTES = 4096
_MAX_CANDIDATE_COUNT = 64


def find_motion_clip(path: Path, xmp: bytes | None) -> tuple[int, int] | None:
    """Return the (start, end) offsets of the embedded clip, or None if there is no complete one.

    The XMP flag alone is insufficient: sharing a photo can remove the clip and keep the flag.
    """
    with path.open("rb") as file:
        file_size = file.seek(0, io.SEEK_END)
        offsets = list(_iter_samsung_offsets(file, file_size))
        if not offsets and not _XMP_FLAG.search(xmp or b""):
            return None
        offsets += [file_size - int(length) for length in _XMP_LENGTH.findall(xmp or b"")]
        candidates = itertools.chain(offsets, _scan_for_file_type_boxes(file))
        for start in itertools.islice(candidates, _MAX_CANDIDATE_COUNT):
            boxes = list(iter_boxes(file, start, file_size)) if 0 < start < file_size else []
            types = [box.type for box in boxes]
            if types[:1] == [b"ftyp"] and {b"moov", b"mdat"} <= set(types):
                return start, max(box.end for box in boxes if box.type in (b"moov", b"mdat"))
    return None


def _iter_samsung_offsets(file: BinaryIO, file_size: int) -> Iterator[int]:
    """Yield the data offset of each Motion Photo entry in a Samsung (SEF) trailer."""
    file.seek(max(0, file_size - 8))
    footer = file.read(8)
    directory_size = int.from_bytes(footer[:4], "little")
    directory_start = file_size - 8 - directory_size
    if footer[4:] != b"SEFT" or directory_start < 0:
        return
    file.seek(directory_start + 12)
    entries = file.read(min(directory_size, _MAX_SAMSUNG_DIRECTORY_BYTES))
    entries = entries[: len(entries) - len(entries) % _SAMSUNG_ENTRY.size]
    for distance, _ in _SAMSUNG_ENTRY.iter_unpack(entries):
        file.seek(max(0, directory_start - distance + 8))
        if file.read(len(_SAMSUNG_CLIP_NAME)) == _SAMSUNG_CLIP_NAME:
            yield file.tell()


def _scan_for_file_type_boxes(file: BinaryIO) -> Iterator[int]:
    """Yield the offset of each possible `ftyp` box. This reads the whole file, on first use."""
    file.seek(0)
    for match in re.finditer(b"ftyp", file.read()):
        yield match.start() - 4
