"""Queries on the pages (IFDs) of a `tifffile.TiffFile`, shared by the TIFF and DNG readers."""

import math
from pathlib import Path
from typing import Any

lazy import tifffile

from reflectfree.errors import InputError

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PHOTOMETRIC_CFA, PHOTOMETRIC_LINEAR_RAW = 32803, 34892


def find_raw_page(tiff: Any) -> Any:
    """Return the largest page of sensor data, or None."""
    first_page = tiff.pages.first
    pages = [
        page
        for page in (first_page, *(first_page.pages or ()))
        if page.photometric in (PHOTOMETRIC_CFA, PHOTOMETRIC_LINEAR_RAW)
    ]
    return max(pages, key=lambda page: page.imagewidth, default=None)


def is_page_complete(page: Any) -> bool:
    """Return whether `page` lists all its strips or tiles, and all lie inside the file."""
    segments = zip(page.dataoffsets, page.databytecounts, strict=False)
    file_size = page.parent.filehandle.size
    valid_count = sum(0 < offset <= file_size - length for offset, length in segments)
    return valid_count >= math.prod(page.chunked)


def validate_compression(path: Path, page: Any) -> None:
    """Raise InputError if there is no decoder for the compression scheme of `page`."""
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise InputError(
            f"{path}: TIFF compression {int(page.compression)} is not supported; "
            "export it with another compression"
        )
