"""The EXIF of raw files, including those that are not TIFF-based."""

import re
from pathlib import Path
from typing import Any

from PIL.ExifTags import Base

from reflectfree.core.metadata import Exposure, Tag
from reflectfree.io.exif import Exif, build_capture_tags, read_exif
from reflectfree.io.tiff_ifd import make_ascii_tag, make_long_tag, make_rational_tag
from reflectfree.io.xmp import find_xmp_packet

_SEARCH_BYTES = 2**18
# What precedes an embedded TIFF structure: CR3's boxes, RAF's JPEG preview, and MRW's block.
_EXIF_BLOCK = re.compile(rb"(CMT[124]|Exif\0\0|\0TTW....)(?=II\*\0|MM\0\*)", re.DOTALL)
_MAX_EXIF_BLOCK_COUNT = 3
_GPS_BOX = b"CMT4"


def read_raw_exif(path: Path) -> Exif:
    with path.open("rb") as file:
        is_crw = file.read(10)[6:] == b"HEAP"  # starts like a TIFF, but is not one
        exif = Exif() if is_crw else read_exif(file)
        if Base.DNGVersion in exif.fields or exif.exposure.iso:
            return exif
        file.seek(0)
        data = file.read(_SEARCH_BYTES)
    for match in list(_EXIF_BLOCK.finditer(data))[:_MAX_EXIF_BLOCK_COUNT]:
        block = read_exif(data[match.end() :])
        exif = exif.with_fallback(Exif(gps=block.fields) if match[1] == _GPS_BOX else block)
    return exif.with_fallback(read_exif(None, xmp=find_xmp_packet(data)))


def get_libraw_exif(raw: Any) -> Exif:
    """Return the exposure, time and lens that a `rawpy.RawPy` found in the maker notes."""
    other = raw.other
    capture_time = other.timestamp if other.timestamp and other.timestamp.year > 1970 else None
    values = other.shutter_speed, other.iso_speed, other.aperture
    exposure = Exposure(*(value if 0 < value < 1e7 else None for value in values))
    lens = {Base.LensModel: make_ascii_tag(raw.lens.model)} if raw.lens.model else {}
    return Exif(build_capture_tags(exposure, capture_time) | lens)


def get_libraw_calibration_tags(raw: Any) -> dict[int, Tag]:
    """Return LibRaw's color matrix for the camera model as a DNG tag, if it has one."""
    matrix = raw.rgb_xyz_matrix[:3]
    return {Base.ColorMatrix1: make_rational_tag(matrix.flat, signed=True)} if matrix.any() else {}


def get_libraw_crop_tags(sizes: Any) -> dict[int, Tag]:
    """Return the camera's crop in a `rawpy.ImageSizes` as DNG tags, if it is inside the image."""
    left, top = sizes.crop_left_margin - sizes.left_margin, sizes.crop_top_margin - sizes.top_margin
    is_valid = (
        0 <= left < left + sizes.crop_width <= sizes.width
        and 0 <= top < top + sizes.crop_height <= sizes.height
    )
    if not is_valid or sizes.pixel_aspect != 1:
        return {}
    return {
        Base.DefaultCropOrigin: make_long_tag(left, top),
        Base.DefaultCropSize: make_long_tag(sizes.crop_width, sizes.crop_height),
        Base.ImageWidth: make_long_tag(sizes.width),
        Base.ImageLength: make_long_tag(sizes.height),
    }
