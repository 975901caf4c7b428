"""The PNG reader. libpng decodes the pixels; the color and metadata chunks are parsed here."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
lazy import imagecodecs

from reflectfree.io.exif import read_exif
from reflectfree.io.png_chunks import iter_png_chunks
from reflectfree.io.readers.raster import RasterReader
from reflectfree.isp.transfer_functions import (
    D65_WHITE,
    SRGB_PRIMARIES,
    ColorEncoding,
    make_gamma_profile,
    resolve_color_encoding,
)

_BINARY_CHUNKS = (b"IHDR", b"cICP", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"eXIf")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_XMP_KEYWORD = b"XML:com.adobe.xmp"
_RAW_PROFILE_PREFIX = b"Raw profile type "
_RAW_PROFILE_KEYS = {b"exif": b"eXIf", b"app1": b"eXIf", b"xmp": b"xmp"} | dict.fromkeys(
    (b"iptc", b"8bim"), b"iptc"
)
_MAX_METADATA_BYTES = 2**24  # per chunk, before and after decompression
_MAX_TEXT_CHUNK_COUNT = 16
_FIXED_POINT_SCALE = 100_000
_COLOR_TYPE_FLAG = 2


class PngReader(RasterReader):
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            chunks = read_png_chunks(file)
        width, height, _, color_type = struct.unpack_from(">IIBB", chunks[b"IHDR"])
        exif = read_exif(chunks.get(b"eXIf"), xmp=chunks.get(b"xmp"), iptc=chunks.get(b"iptc"))
        encoding = get_png_color_encoding(chunks, is_color=bool(color_type & _COLOR_TYPE_FLAG))
        self._is_narrow_range = chunks.get(b"cICP", b"")[3:] == b"\0"
        self.set_header(path, "PNG", (width, height), exif, encoding)

    def decode_samples(self, reduction: int) -> np.ndarray:
        samples = np.atleast_3d(imagecodecs.png_decode(self.header.path.read_bytes()))
        if self._is_narrow_range:
            colors = samples[..., : 3 if samples.shape[2] >= 3 else 1]
            colors[:] = _expand_narrow_range(colors)
        return samples


def read_png_chunks(file: BinaryIO) -> dict[bytes, bytes]:
    """Return the color and EXIF chunks by type, and the XMP and IPTC blocks as `xmp` and `iptc`.

    `iCCP` is the decompressed profile. A damaged ancillary chunk is omitted.
    """
    chunks: dict[bytes, bytes] = {}
    text_blocks: dict[bytes, bytes] = {}
    text_chunk_count = 0
    for chunk_type, payload in _iter_metadata_chunks(file):
        keyword, _, body = payload.partition(b"\0")
        with suppress(ValueError, zlib.error):
            if chunk_type in _BINARY_CHUNKS and chunk_type not in chunks:
                chunks[chunk_type] = _decompress(body[1:]) if chunk_type == b"iCCP" else payload
            elif (key := _get_text_key(keyword)) and text_chunk_count < _MAX_TEXT_CHUNK_COUNT:
                text_chunk_count += 1
                text = _decode_text(chunk_type, body)
                block = text if keyword == _XMP_KEYWORD else _decode_raw_profile(text)
                text_blocks.setdefault(key, block)
    return text_blocks | chunks


def get_png_color_encoding(chunks: dict[bytes, bytes], *, is_color: bool) -> ColorEncoding:
    """Apply the precedence of the PNG specification: cICP, iCCP, sRGB, then gAMA and cHRM."""
    if len(cicp := chunks.get(b"cICP", b"")) == 4:
        return resolve_color_encoding(None, cicp[0], cicp[1])
    if b"iCCP" in chunks or b"sRGB" in chunks:
        return resolve_color_encoding(chunks.get(b"iCCP"))
    gamma = _FIXED_POINT_SCALE / (int.from_bytes(chunks.get(b"gAMA", b"")[:4]) or 45455)
    chromaticities = srgb_chromaticities = np.array([*D65_WHITE, *SRGB_PRIMARIES])
    if is_color and len(chunks.get(b"cHRM", b"")) == 32:
        chromaticities = np.frombuffer(chunks[b"cHRM"], ">u4") / _FIXED_POINT_SCALE
    # Encoders write gamma 2.2 with the sRGB chromaticities to mean sRGB.
    is_srgb = abs(gamma - 2.2) < 0.05 and np.allclose(
        chromaticities, srgb_chromaticities, atol=0.01
    )
    if is_srgb or not 0.2 < gamma < 5 or not ((chromaticities >= 0) & (chromaticities < 1)).all():
        return ColorEncoding()
    white, primaries = tuple(chromaticities[:2]), tuple(chromaticities[2:])
    try:
        profile = make_gamma_profile(gamma, primaries if is_color else None, white)
    except RuntimeError, ValueError:  # Little CMS rejects degenerate chromaticities
        return ColorEncoding()
    return ColorEncoding(f"gamma {gamma:.2g}", profile)


def _iter_metadata_chunks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Yield (type, payload) of the chunks that can hold metadata, also after the image data."""
    for chunk_type, start, end in iter_png_chunks(file):
        if chunk_type in _BINARY_CHUNKS + _TEXT_CHUNKS and end - start <= _MAX_METADATA_BYTES:
            file.seek(start)
            payload = file.read(end - start)
            if int.from_bytes(file.read(4)) == zlib.crc32(chunk_type + payload):
                yield chunk_type, payload


def _get_text_key(keyword: bytes) -> bytes | None:
    if keyword.startswith(_RAW_PROFILE_PREFIX):
        return _RAW_PROFILE_KEYS.get(keyword.removeprefix(_RAW_PROFILE_PREFIX).lower())
    return b"xmp" if keyword == _XMP_KEYWORD else None


def _decode_text(chunk_type: bytes, body: bytes) -> bytes:
    """Return the text of a text chunk; `body` is what follows the keyword's terminator."""
    if chunk_type == b"iTXt":
        _language, _translated_keyword, text = body[2:].split(b"\0", 2)
        return _decompress(text) if body[0] else text
    return _decompress(body[1:]) if chunk_type == b"zTXt" else body


def _decode_raw_profile(text: bytes) -> bytes:
    """Decode ImageMagick's raw profile format: a name, a byte count, then hexadecimal lines."""
    _name, _byte_count, digits = text.removeprefix(b"\n").split(b"\n", 2)
    return bytes.fromhex(digits.decode("ascii"))


def _decompress(data: bytes) -> bytes:
    decompressor = zlib.decompressobj()
    result = decompressor.decompress(data, _MAX_METADATA_BYTES)
    if not decompressor.eof:
        raise ValueError(f"the chunk is truncated or exceeds {_MAX_METADATA_BYTES} bytes")
    return result


def _expand_narrow_range(samples: np.ndarray) -> np.ndarray:
    """Map 16 to 235 (times 256 for uint16) onto the full range of the dtype."""
    max_value = np.iinfo(samples.dtype).max
    normalized = (np.arange(max_value + 1) * 256 / (max_value + 1) - 16) / 219
    lut = np.rint(normalized.clip(0, 1) * max_value).astype(samples.dtype)
    return cv2.LUT(np.ascontiguousarray(samples), lut).reshape(samples.shape)
