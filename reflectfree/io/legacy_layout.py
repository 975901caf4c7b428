"""Detecting edits to the results of version 0.1.0, which have no content digest.

That version wrote each format in one fixed byte layout, which an editor that saves the file again
hardly ever reproduces. An edit that does reproduce it goes undetected.
"""

import io
from itertools import groupby
from typing import BinaryIO

from PIL.ExifTags import IFD, Base

from reflectfree.core.metadata import Tag
from reflectfree.io.png_chunks import PNG_SIGNATURE, iter_png_chunks
from reflectfree.io.readers.jpeg_segments import APP1, iter_jpeg_segments
from reflectfree.io.tiff_ifd import Ifd, IfdEntry, IfdReader, get_numeric_values, serialize_ifd

_CHILD_POINTERS = (IFD.Exif, IFD.GPSInfo, Base.SubIFDs)
_EDITOR_TAGS = {Base.DateTime, Base.XMLPacket, Base.IPTCNAA, Base.ImageResources, Base.Rating}
_EDITOR_TAGS |= {Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject}
_MAX_IFD_BYTES = 2**24
_APP0, _BASELINE_FRAME, _QUANTIZATION_TABLE = 0xE0, 0xC0, 0xDB
_FULL_SAMPLING = 0x11
_MAX_DC_STEP_AT_QUALITY_90 = 3
_ZLIB_FASTEST_LEVEL = 0


def has_legacy_layout(file: BinaryIO) -> bool:
    """Return whether `file` is laid out exactly as version 0.1.0 wrote its results."""
    file.seek(0)
    signature = file.read(len(PNG_SIGNATURE))
    try:
        if signature == PNG_SIGNATURE:
            return _has_legacy_png_layout(file)
        if signature.startswith(b"\xff\xd8"):
            return _has_legacy_jpeg_layout(file)
        return _has_legacy_tiff_layout(file)
    except EOFError, ValueError, LookupError:  # damage is a change too
        return False


def _has_legacy_png_layout(file: BinaryIO) -> bool:
    runs = [next(run) for _, run in groupby(iter_png_chunks(file), key=lambda chunk: chunk[0])]
    if [name for name, _, _ in runs[2:]] != [b"eXIf", b"IDAT", b"IEND"]:
        return False
    color_name, color_start, _ = runs[1]
    file.seek(color_start)
    has_color_chunk = color_name == b"sRGB" or file.read(12) == b"ICC profile\0"
    file.seek(runs[3][1])
    compression_level = file.read(2)[1] >> 6
    return (
        has_color_chunk
        and compression_level == _ZLIB_FASTEST_LEVEL
        and _read_canonical_ifd(file, runs[2][1]) is not None
    )


def _has_legacy_jpeg_layout(file: BinaryIO) -> bool:
    file.seek(2)
    segments = [s for s in iter_jpeg_segments(file) if not s[1].startswith(b"ICC_PROFILE")]
    if [marker for marker, _ in segments[:3]] != [_APP0, APP1, _QUANTIZATION_TABLE]:
        return False
    exif, dc_step = segments[1][1], segments[2][1][1]
    frame = dict(segments)[_BASELINE_FRAME]
    is_gray, is_subsampled = frame[5] == 1, frame[7] != _FULL_SAMPLING
    return (
        is_gray or is_subsampled == (dc_step > _MAX_DC_STEP_AT_QUALITY_90)
    ) and _read_canonical_ifd(io.BytesIO(exif), len(b"Exif\0\0")) is not None


def _has_legacy_tiff_layout(file: BinaryIO) -> bool:
    if (ifd := _read_canonical_ifd(file, 0)) is None or Base.NewSubfileType not in ifd:
        return False
    last_image = ifd.get(Base.SubIFDs, ifd)
    assert not isinstance(last_image, tuple)
    tags = [last_image[Base.StripOffsets], last_image[Base.StripByteCounts]]
    end = sum(sum(get_numeric_values(tag)) for tag in tags if isinstance(tag, Tag))
    return end == file.seek(0, io.SEEK_END)


def _read_canonical_ifd(file: BinaryIO, position: int) -> Ifd | None:
    """Return the IFD at `position` if it has no editor's tag and serializes to the stored bytes."""
    reader = IfdReader(file, position)

    def read_tree(entries: dict[int, IfdEntry], pointers: tuple[int, ...]) -> Ifd:
        if sum(entry.byte_count for entry in entries.values()) > _MAX_IFD_BYTES:
            raise ValueError(f"the values of an IFD exceed {_MAX_IFD_BYTES} bytes")
        children = {
            code: read_tree(reader.read_child_entries(entries[code]), ())
            for code in pointers
            if code in entries
        }
        return {**reader.read_tags(entries, _MAX_IFD_BYTES), **children}

    ifd = read_tree(reader.read_entries(reader.first_ifd_position), _CHILD_POINTERS)
    expected = serialize_ifd(ifd)
    is_canonical = reader.read_bytes(position, len(expected)) == expected
    return ifd if is_canonical and _EDITOR_TAGS.isdisjoint(ifd) else None
