"""The maker note values that some cameras record nowhere else: the lens, and the HDR headroom."""

import io

from PIL.ExifTags import Base

from reflectfree.core.metadata import Tag
from reflectfree.io.tiff_ifd import IfdEntry, IfdReader, get_numeric_values

_LENS_TAGS = {b"NIKON": (0x84, Base.LensSpecification), b"CANON": (0x95, Base.LensModel)}
_NIKON_SIGNATURE, _NIKON_HEADER_SIZE = b"Nikon\0\2", 10
_ADOBE_SIGNATURE, _ADOBE_HEADER_SIZE = b"Adobe\0MakN", 20
_APPLE_SIGNATURE, _APPLE_HEADER_SIZE = b"Apple iOS\0", 14
_APPLE_HEADROOM_TAG, _APPLE_GAIN_TAG = 33, 48
_MAX_NOTE_BYTES = 2**16
_MAX_VALUE_BYTES = 128


def read_lens_tags(reader: IfdReader, note: IfdEntry, make: bytes) -> dict[int, Tag]:
    """Return LensSpecification or LensModel from a MakerNote or DNGPrivateData field.

    Raises ValueError if the note's header is damaged.
    """
    if make[:5].upper() not in _LENS_TAGS:
        return {}
    note_code, exif_code = _LENS_TAGS[make[:5].upper()]
    data = reader.read_bytes(note.position, min(note.byte_count, _MAX_NOTE_BYTES))
    is_relocated = data.startswith(_ADOBE_SIGNATURE)
    data = data[_ADOBE_HEADER_SIZE:] if is_relocated else data
    if data.startswith(_NIKON_SIGNATURE):  # a TIFF structure of its own follows
        reader = IfdReader(io.BytesIO(data), _NIKON_HEADER_SIZE)
        entries = reader.read_entries(reader.first_ifd_position)
    else:  # a bare IFD, whose offsets are valid only in the original file
        entries = {} if is_relocated else reader.read_entries(note.position)
    if note_code not in entries:
        return {}
    return reader.read_tags({exif_code: entries[note_code]}, _MAX_VALUE_BYTES)


def read_apple_headroom(fields: dict[int, Tag]) -> float:
    """Return the linear headroom of an Apple gain map, by the formula that Apple documents.

    Raises ValueError or LookupError if the EXIF `fields` have no such maker note.
    """
    note = fields[Base.MakerNote].values
    if not (isinstance(note, bytes) and note.startswith(_APPLE_SIGNATURE)):
        raise ValueError("the maker note is not Apple's")
    reader = IfdReader(io.BytesIO(b"MM\0*" + note[4:]))  # offsets count from the signature
    tags = reader.read_tags(reader.read_entries(_APPLE_HEADER_SIZE), _MAX_VALUE_BYTES)
    headroom = get_numeric_values(tags[_APPLE_HEADROOM_TAG])[0]
    gain = max(0.0, get_numeric_values(tags[_APPLE_GAIN_TAG])[0])
    if headroom < 1:
        stops = 1.8 - 20 * gain if gain <= 0.01 else 1.601 - 0.101 * gain
    else:
        stops = 3.0 - 70 * gain if gain <= 0.01 else 2.303 - 0.303 * gain
    return 2.0 ** max(0.0, stops)
