"""The mark in the EXIF Software tag that tells a result's inputs and whether it was edited.

The mark is `reflectfree VERSION (inputs DIGEST) (content DIGEST)`. The content digest covers every
byte of the file, computed with its own digits set to zero, so it needs no decoder and detects
edits to the pixels and to the metadata alike.
"""

import hashlib
import mmap
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from reflectfree._version import __version__
from reflectfree.io.legacy_layout import has_legacy_layout
from reflectfree.io.png_chunks import PNG_SIGNATURE, iter_png_chunks

_DIGEST_LENGTH = 16
_BLANK_DIGEST = "0" * _DIGEST_LENGTH
_MARK = (
    r"reflectfree [0-9][!-~]{0,40}(?: \(inputs (?P<inputs>[^)\0]{1,200})\))?"
    rf"(?: \(content (?P<content>[0-9a-f]{{{_DIGEST_LENGTH}}})\))?"
)
_STORED_MARK = re.compile(_MARK.encode() + b"\0")
_MAX_MARK_COUNT = 4  # a description can quote a mark
_READ_SIZE = 2**20


@dataclass(frozen=True)
class Provenance:
    """`input_digest` identifies the inputs and can be empty."""

    input_digest: str
    is_edited: bool


def format_software_mark(input_digest: str) -> str:
    """Return the Software value of a new result, for `stamp_content_digest` to complete."""
    inputs = f" (inputs {input_digest})" if input_digest else ""
    return f"reflectfree {__version__}{inputs} (content {_BLANK_DIGEST})"


def parse_input_digest(software: str) -> str | None:
    """Return the input digest in a Software value, or None if the value is not our mark."""
    match = re.fullmatch(_MARK, software)
    return match and (match["inputs"] or "")


def stamp_content_digest(file: BinaryIO, input_digest: str) -> None:
    """Fill in the content digest of a complete result. `file` must be readable and seekable."""
    file.flush()
    mark = format_software_mark(input_digest).encode() + b"\0"
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        position = contents.find(mark) + mark.rindex(_BLANK_DIGEST.encode())
    digest = _hash_file(file, {})
    for start, data in _get_digest_patches(file, position, digest).items():
        file.seek(start)
        file.write(data)


def read_provenance(path: Path) -> Provenance | None:
    """Return the provenance of a result, or None if `path` is unreadable or has no mark."""
    if not Path(path).is_file():
        return None
    try:
        with Path(path).open("rb") as file:
            marks = _find_marks(file)
            for input_digest, content_digest, position in marks:
                if _is_unedited(file, content_digest, position):
                    return Provenance(input_digest, is_edited=False)
    except OSError, ValueError:  # mmap raises ValueError for an empty file
        return None
    return Provenance(marks[0][0], is_edited=True) if marks else None


def _find_marks(file: BinaryIO) -> list[tuple[str, str, int]]:
    """Return each mark's input digest, content digest, and the position of the latter.

    Marks without a content digest are returned only if there is no other.
    """
    marks: list[tuple[str, str, int]] = []
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        position = 0
        while len(marks) < _MAX_MARK_COUNT and (match := _STORED_MARK.search(contents, position)):
            inputs, content = (x.decode(errors="replace") for x in match.groups(b""))
            marks.append((inputs, content, match.start("content")))
            position = match.end()
    return [mark for mark in marks if mark[1]] or marks


def _is_unedited(file: BinaryIO, content_digest: str, position: int) -> bool:
    if not content_digest:
        return has_legacy_layout(file)
    return _hash_file(file, _get_digest_patches(file, position, _BLANK_DIGEST)) == content_digest


def _get_digest_patches(file: BinaryIO, position: int, digest: str) -> dict[int, bytes]:
    """Return the bytes, by position, that put `digest` in `file`: in a PNG also the chunk's CRC."""
    patches = {position: digest.encode()}
    file.seek(0)
    if file.read(len(PNG_SIGNATURE)) == PNG_SIGNATURE:
        for name, start, end in iter_png_chunks(file):
            if start <= position < end:
                file.seek(start)
                body = bytearray(file.read(end - start))
                body[position - start : position - start + len(digest)] = digest.encode()
                patches[end] = struct.pack(">I", zlib.crc32(name + body))
                break
    return patches


def _hash_file(file: BinaryIO, patches: dict[int, bytes]) -> str:
    """Return the digest that `file` would have with `patches` written at their positions."""
    digest = hashlib.blake2b(digest_size=_DIGEST_LENGTH // 2)
    file.seek(0)
    for position, data in sorted(patches.items()):
        while block := file.read(max(0, min(_READ_SIZE, position - file.tell()))):
            digest.update(block)
        digest.update(data[: len(file.read(len(data)))])
    while block := file.read(_READ_SIZE):
        digest.update(block)
    return digest.hexdigest()
