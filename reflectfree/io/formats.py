"""File format identification: by signature, or by suffix for formats that have none."""

import re
import stat
from pathlib import Path

lazy import tifffile

from reflectfree.errors import InputError, OutputError
from reflectfree.io.readers.tiff_pages import TIFF_SIGNATURES, find_raw_page

RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".k25"}
    | {".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".ori", ".pef", ".raf", ".raw"}
    | {".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"}
)
PHOTO_SUFFIXES = RAW_SUFFIXES | frozenset(
    {".heic", ".heif", ".hif", ".jpe", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
    | {".avif", ".jfif", ".jxl"}
)
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mts", ".webm"}
)
OUTPUT_FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".dng": "DNG",
    ".heic": "HEIF",
    ".heif": "HEIF",
    ".avif": "AVIF",
}
RAW, VIDEO = "raw", "video"
_SIGNATURE_SIZE = 64
_RASTER_SIGNATURES = {
    "JPEG": re.compile(rb"\xff\xd8\xff"),
    "PNG": re.compile(rb"\x89PNG"),
    "WebP": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "JPEG XL": re.compile(rb"\xff\x0a|\0\0\0\x0cJXL "),
}
# ISO base media brands, in order of precedence: an AVIF also lists HEIF's generic brands.
_FORMAT_BRANDS = {
    "AVIF": {b"avif", b"avis"},
    "HEIF": {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"},
    RAW: {b"crx "},
    VIDEO: {b"isom", b"mp41", b"mp42", b"qt  "},
}
_APPLE_DOUBLE_SIGNATURE = b"\0\5\x16\7"


def identify_format(path: Path) -> str:
    """Return `RAW`, `VIDEO` or the name of a rendered format. Raise InputError for other files."""
    signature, suffix = _read_signature(path), path.suffix.lower()
    for name, pattern in _RASTER_SIGNATURES.items():
        # A headerless raw can start with JPEG XL's two bytes by chance.
        if pattern.match(signature) and not (signature[1:2] == b"\n" and suffix in RAW_SUFFIXES):
            return name
    if signature[4:8] == b"ftyp":
        box = signature[: int.from_bytes(signature[:4])]
        brands = {box[offset : offset + 4] for offset in range(8, len(box), 4)}
        for name, format_brands in _FORMAT_BRANDS.items():
            if brands & format_brands:
                return name
    if signature.startswith(_APPLE_DOUBLE_SIGNATURE):
        raise InputError(f"{path}: this is a macOS attribute file, not an image; omit it")
    if suffix in RAW_SUFFIXES:
        return RAW
    if signature.startswith(TIFF_SIGNATURES):
        return RAW if _contains_sensor_data(path) else "TIFF"
    if suffix in VIDEO_SUFFIXES:
        return VIDEO
    raise InputError(
        f"{path}: not a picture in a format that reflectfree reads; "
        "pass a raw, JPEG, HEIC, AVIF, JPEG XL, PNG, TIFF or WebP file"
    )


def get_output_format(path: Path) -> str:
    if path.suffix.lower() not in OUTPUT_FORMATS:
        raise OutputError(
            f"{path}: the name does not end in a format that reflectfree writes; "
            "use .png, .jpg, .tif, .dng, .heic or .avif"
        )
    return OUTPUT_FORMATS[path.suffix.lower()]


def make_read_error(path: Path, error: OSError) -> InputError:
    """Translate an operating system error on `path`."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return InputError(f"{path}: no such file; check the name")
    return InputError(
        f"{path}: cannot be read ({error.strerror}); check its permissions and its disk"
    )


def _read_signature(path: Path) -> bytes:
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            file_type = "a directory" if stat.S_ISDIR(mode) else "a pipe or device"
            raise InputError(f"{path}: this is {file_type}; pass an image file")
        with path.open("rb") as file:
            signature = file.read(_SIGNATURE_SIZE)
    except OSError as error:
        raise make_read_error(path, error) from error
    if not signature:
        raise InputError(f"{path}: the file is empty; copy it from the camera again")
    return signature


def _contains_sensor_data(path: Path) -> bool:
    """Return whether a TIFF file contains sensor data; some cameras name their raws .tif."""
    with tifffile.TiffFile(path) as tiff:
        return find_raw_page(tiff) is not None
