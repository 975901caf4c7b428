"""Inspection of TIFF-based raws, and decoding of the DNGs that LibRaw cannot decode correctly.

Such a DNG is decoded with tifffile and corrected here, then repacked as a minimal uncompressed DNG
for LibRaw to demosaic.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL.ExifTags import Base
lazy import tifffile

from reflectfree.core.image import UINT16_MAX
from reflectfree.errors import InputError
from reflectfree.io.readers.dng_tags import COLOR_TAGS, DEMOSAIC_TAGS, DngTags, read_dng_tags
from reflectfree.io.readers.tiff_pages import (
    PHOTOMETRIC_CFA,
    PHOTOMETRIC_LINEAR_RAW,
    TIFF_SIGNATURES,
    find_raw_page,
    is_page_complete,
    validate_compression,
)
from reflectfree.io.tiff_ifd import make_long_tag, serialize_ifd
from reflectfree.io.writers.tiff import build_image_tags
from reflectfree.isp.dng_linearization import linearize_sensor_values
from reflectfree.isp.dng_opcodes import OpcodeId, apply_opcodes

_UNCOMPRESSED, _LOSSLESS_JPEG, _LOSSY_JPEG = 1, 7, 34892
_FLOAT_SAMPLE_FORMAT = 3
_ROW_INTERLEAVE_FACTOR, _COLUMN_INTERLEAVE_FACTOR = 50975, 52547
_RAW_TIFF_SIGNATURES = (*TIFF_SIGNATURES, b"IIRO", b"IIRS", b"MMOR")  # the last three are ORF


@dataclass(frozen=True)
class RawStructure:
    """What a raw's TIFF structure states.

    Attributes:
        is_complete: The strip or tile offsets prove that the file has all its sensor data.
        needs_repacking: LibRaw must be given the output of `decode_sensor_values`.
        dng: The DNG tags.
    """

    is_complete: bool = False
    needs_repacking: bool = False
    dng: DngTags = field(default_factory=DngTags)


def read_raw_structure(path: Path) -> RawStructure:
    """Raises EOFError for a truncated DNG, and InputError for an unknown mandatory opcode."""
    with path.open("rb") as file:
        if file.read(4) not in _RAW_TIFF_SIGNATURES:
            return RawStructure()
    try:
        with tifffile.TiffFile(path) as tiff:
            page = find_raw_page(tiff)
            if page is None:
                return RawStructure(_is_bulk_data_complete(tiff))
            is_complete, dng = is_page_complete(page), read_dng_tags(tiff.pages.first, page)
    except tifffile.TiffFileError, ValueError, TypeError, IndexError:
        return RawStructure()  # proprietary formats deviate from TIFF; LibRaw validates them
    if not dng.tags:
        return RawStructure(is_complete)
    if not is_complete:
        raise EOFError("the sensor data extends past the end of the file")
    for opcode in (opcode for number in (1, 2, 3) for opcode in dng.get_opcodes(number)):
        if opcode.is_unsupported:
            raise InputError(
                f"{path}: the DNG requires opcode {opcode.id}, which is not supported; "
                "convert it with compatibility for DNG 1.4"
            )
    return RawStructure(True, _needs_repacking(page, dng), dng)


def decode_sensor_values(path: Path, dng: DngTags) -> np.ndarray:
    """Return the (H, W, planes) active area after OpcodeList1, linearization and OpcodeList2.

    The result is uint16 with white at 65535, or float32 with white at 1 for floating-point data.
    """
    with tifffile.TiffFile(path) as tiff:
        page = find_raw_page(tiff)
        validate_compression(path, page)
        planes = page.asarray(squeeze=False)[:, 0]  # (planes, H, W, samples per plane)
        values = np.moveaxis(planes, 0, -1).reshape(*planes.shape[1:3], -1)
        for axis, code in enumerate((_ROW_INTERLEAVE_FACTOR, _COLUMN_INTERLEAVE_FACTOR)):
            values = _deinterleave_lines(values, page.tags.valueof(code, 1), axis)
    is_float = values.dtype.kind == "f"
    if page.bitspersample > 16 and not is_float:
        raise InputError(f"{path}: 32-bit integer DNG data is not supported; convert it to 16 bits")
    values = values.astype(np.float32 if is_float else np.uint16, copy=False)
    apply_opcodes(values, dng.get_opcodes(1), unit=1)
    if len(active_area := dng.get_values(Base.ActiveArea).astype(int)) == 4:
        top, left, bottom, right = active_area
        values = values[top:bottom, left:right]
    levels = dng.get_sensor_levels(values.shape[2], 1 if is_float else 2**page.bitspersample - 1)
    values = linearize_sensor_values(values, levels)
    apply_opcodes(values, dng.get_opcodes(2), unit=1 if is_float else UINT16_MAX)
    return values


def pack_minimal_dng(values: np.ndarray, dng: DngTags) -> bytes:
    """Serialize (H, W, planes) uint16 `values`, with black at 0 and white at 65535, as a DNG."""
    is_mosaic = values.shape[2] == 1 and Base.CFARepeatPatternDim in dng.tags
    photometric = PHOTOMETRIC_CFA if is_mosaic else PHOTOMETRIC_LINEAR_RAW
    ifd = {
        **dng.select_tags([*COLOR_TAGS, *DEMOSAIC_TAGS]),
        **build_image_tags(values.shape, 16, photometric),
        Base.WhiteLevel: make_long_tag(*[UINT16_MAX] * values.shape[2]),
    }
    return b"".join([serialize_ifd(ifd), np.ascontiguousarray(values, "<u2").data])


def _needs_repacking(page: Any, dng: DngTags) -> bool:
    opcodes = [*dng.get_opcodes(1), *dng.get_opcodes(2)]
    if page.compression == _LOSSY_JPEG:  # here alone, LibRaw applies the polynomials
        opcodes = [opcode for opcode in opcodes if opcode.id != OpcodeId.MAP_POLYNOMIAL]
    black_deltas = map(dng.get_values, (Base.BlackLevelDeltaH, Base.BlackLevelDeltaV))
    return (
        page.compression not in (_UNCOMPRESSED, _LOSSLESS_JPEG, _LOSSY_JPEG)
        or page.sampleformat == _FLOAT_SAMPLE_FORMAT
        or any(opcode.is_photometric for opcode in opcodes)
        or any(deltas.any() for deltas in black_deltas)  # LibRaw uses only their mean
    )


def _is_bulk_data_complete(tiff: Any) -> bool:
    """Return whether all pages are complete and one, the sensor data, is most of the file.

    CR2 and ORF do not mark their sensor data with a photometric interpretation.
    """
    pages = [page for main_page in tiff.pages[:8] for page in (main_page, *(main_page.pages or ()))]
    file_size = tiff.filehandle.size
    ends = [
        offset + length
        for page in pages
        for offset, length in zip(page.dataoffsets, page.databytecounts, strict=False)
    ]
    largest_size = max(sum(page.databytecounts) for page in pages)
    return max(ends) <= file_size < 2 * largest_size


def _deinterleave_lines(values: np.ndarray, factor: int, axis: int) -> np.ndarray:
    """Restore the order of rows or columns that are stored as `factor` consecutive fields."""
    if factor <= 1:
        return values
    stored_order = np.argsort(np.arange(values.shape[axis]) % factor, kind="stable")
    return values.take(np.argsort(stored_order), axis)
