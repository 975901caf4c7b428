"""The JPEG reader. Of a multi-picture or gain-map file, it reads the primary image."""

import io
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
lazy import imagecodecs

from reflectfree.errors import InputError
from reflectfree.io.exif import read_exif
from reflectfree.io.header import validate_image_size
from reflectfree.io.readers.jpeg_segments import (
    APP1,
    APP2,
    APP13,
    END_OF_IMAGE,
    START_OF_FRAME_MARKERS,
    find_end_of_scans,
    iter_jpeg_segments,
)
from reflectfree.io.readers.motion_clip import find_motion_clip
from reflectfree.io.readers.raster import RasterReader, scale_to_full_range
from reflectfree.isp.tone_curve import crop_letterbox
from reflectfree.isp.transfer_functions import resolve_color_encoding

_EOI = bytes([0xFF, END_OF_IMAGE])
_PROGRESSIVE_MARKERS = (0xC2, 0xCA)
_ASPECT_TOLERANCE = 0.02
_LOSSLESS_MARKER = 0xC3
_SUPPORTED_FRAME_MARKERS = (0xC0, 0xC1, 0xC9, _LOSSLESS_MARKER, *_PROGRESSIVE_MARKERS)


class JpegHeader:
    """The segments before the first scan, and the fields of the frame header."""

    def __init__(self, segments: Iterable[tuple[int, bytes]]) -> None:
        self.segments = list(segments)
        frames = [segment for segment in self.segments if segment[0] in START_OF_FRAME_MARKERS]
        if not frames or len(frames[0][1]) < 6:
            raise ValueError("the JPEG has no frame header")
        self.frame_marker, payload = frames[0]
        self.precision, self.height, self.width, self.component_count = struct.unpack_from(
            ">BHHB", payload
        )

    @property
    def is_multiscan(self) -> bool:
        is_interleaved = self.segments[-1][1][:1] == bytes([self.component_count])
        return self.frame_marker in _PROGRESSIVE_MARKERS or not is_interleaved

    def find_payloads(self, marker: int, prefix: bytes) -> list[bytes]:
        """Return what follows `prefix` in each `marker` segment that starts with it."""
        return [
            payload.removeprefix(prefix)
            for segment_marker, payload in self.segments
            if segment_marker == marker and payload.startswith(prefix)
        ]


class JpegReader(RasterReader):
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            jpeg = JpegHeader(iter_jpeg_segments(file))
        if jpeg.frame_marker not in _SUPPORTED_FRAME_MARKERS:
            raise InputError(
                f"{path}: the JPEG coding process SOF{jpeg.frame_marker - 0xC0} is not supported; "
                "export it as a baseline JPEG or a TIFF"
            )
        self.is_cmyk = jpeg.component_count == 4
        xmp = next(iter(jpeg.find_payloads(APP1, b"http://ns.adobe.com/xap/1.0/\0")), None)
        self._exif_block = next(iter(jpeg.find_payloads(APP1, b"Exif\0\0")), b"")
        exif = read_exif(
            self._exif_block,
            xmp=xmp,
            iptc=b"".join(jpeg.find_payloads(APP13, b"Photoshop 3.0\0")) or None,
        )
        # Each ICC chunk starts with its sequence number and the chunk count.
        profile = b"".join(part[2:] for part in sorted(jpeg.find_payloads(APP2, b"ICC_PROFILE\0")))
        self.set_header(
            path,
            "JPEG",
            (jpeg.width, jpeg.height),
            exif,
            resolve_color_encoding(profile),
            motion_clip_range=find_motion_clip(path, xmp),
        )

    def decode_samples(self, reduction: int) -> np.ndarray:
        return decode_jpeg(self.header.path.read_bytes(), reduction)

    def decode_thumbnail(self, max_side: int) -> np.ndarray:
        """Use the EXIF thumbnail if it is large enough and has the image's aspect ratio.

        A file that may be truncated is decoded instead, so that truncation raises an error.
        """
        aspect_ratio = self.header.width / self.header.height
        if (start := self._exif_block.rfind(b"\xff\xd8\xff")) >= 0 and self._has_intact_end():
            with suppress(InputError, EOFError, RuntimeError, ValueError):
                preview = decode_jpeg_preview(self._exif_block[start:], max_side)
                preview = crop_letterbox(preview, aspect_ratio)
                height, width = preview.shape[:2]
                is_rgb = preview.shape[2:] == (3,) and preview.dtype == np.uint8
                has_same_aspect = abs(width / height / aspect_ratio - 1) < _ASPECT_TOLERANCE
                if is_rgb and has_same_aspect and max(height, width) >= max_side:
                    return preview
        return super().decode_thumbnail(max_side)

    def _has_intact_end(self) -> bool:
        """Return whether the file ends with EOI, a Samsung trailer or a complete clip."""
        with self.header.path.open("rb") as file:
            file.seek(-4, io.SEEK_END)
            return file.read().endswith((_EOI, b"SEFT")) or bool(self.header.motion_clip_range)


def decode_jpeg(data: bytes, reduction: int = 1) -> np.ndarray:
    """Return (H, W) gray, (H, W, 3) RGB or (H, W, 4) CMYK, as full-range uint8 or uint16.

    The image is downscaled in the DCT domain by a power of two of at most `reduction` and 8.
    Raises EOFError if the entropy-coded data is incomplete, which libjpeg would fill with gray.
    """
    file = io.BytesIO(data)
    jpeg = JpegHeader(iter_jpeg_segments(file))
    scale = min(8, 2 ** (reduction.bit_length() - 1))

    def decode_stream(stream: bytes) -> np.ndarray:
        return imagecodecs.jpeg8_decode(
            stream,
            outcolorspace="CMYK" if jpeg.component_count == 4 else None,
            scale=None if jpeg.frame_marker == _LOSSLESS_MARKER else scale,
        )

    end = find_end_of_scans(data, file.tell(), is_multiscan=jpeg.is_multiscan)
    if data.startswith(_EOI, end):
        samples = decode_stream(data)
    else:
        # Samsung's panoramas omit EOI. The scan is complete if appended bytes change no pixel.
        stream = data[:end].rstrip(b"\xff")  # a fill byte would turn the padding into a marker
        samples = decode_stream(stream + _EOI)
        padded_samples = decode_stream(stream + b"\xa5" * 256 + _EOI)
        if jpeg.is_multiscan or not np.array_equal(samples, padded_samples):
            raise EOFError("the JPEG scan is truncated")
    samples = scale_to_full_range(samples, jpeg.precision)
    return np.invert(samples) if jpeg.component_count == 4 else samples  # Adobe's convention


def decode_jpeg_preview(data: bytes, min_side: int) -> np.ndarray:
    """Decode an embedded JPEG at the smallest scale whose longer side is at least `min_side`."""
    jpeg = JpegHeader(iter_jpeg_segments(io.BytesIO(data)))
    validate_image_size("the embedded preview", jpeg.width, jpeg.height)
    return decode_jpeg(data, max(1, max(jpeg.width, jpeg.height) // min_side))
