"""The JPEG XL reader. Of an animation, it reads the first frame."""

import io
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
lazy import imagecodecs

from reflectfree.io.exif import read_exif
from reflectfree.io.readers.isobmff import iter_boxes
from reflectfree.io.readers.raster import RasterReader, quantize_to_uint16, scale_to_full_range
from reflectfree.isp.transfer_functions import HLG, PQ, UNSPECIFIED, resolve_color_encoding

_SRGB_CICP = (1, 13)  # primaries and transfer; JPEG XL uses the code points of CICP
_DCI_P3, _DISPLAY_P3 = 11, 12
_MAX_METADATA_BYTES = 2**24


class JpegXlReader(RasterReader):
    def __init__(self, path: Path) -> None:
        self._data = path.read_bytes()
        info = imagecodecs.jpegxl_info(self._data, keeporientation=True, planar=False)
        boxes = read_metadata_boxes(self._data) if info["usecontainer"] else {}
        # The Exif box starts with the offset of its TIFF header.
        exif_box = boxes.get(b"Exif", b"")
        exif = read_exif(exif_box[4 + int.from_bytes(exif_box[:4]) :], xmp=boxes.get(b"xml "))
        primaries, transfer = info["primaries"] or UNSPECIFIED, info["transfer"] or UNSPECIFIED
        is_srgb = (primaries, transfer) == _SRGB_CICP and info["dtype"].kind != "f"
        encoding = resolve_color_encoding(
            None if is_srgb else info["iccprofile"],
            _DISPLAY_P3 if primaries == _DCI_P3 else primaries,
            UNSPECIFIED if is_srgb else transfer,
        )
        height, width = info["shape"][info["frames"] > 1 :][:2]
        self._bit_count = info["bitspersample"]
        # The orientation of the codestream is normative, and that of EXIF is not.
        orientation = int(info["orientation"])
        self.set_header(path, "JPEG XL", (width, height), exif, encoding, orientation=orientation)

    def decode_samples(self, reduction: int) -> np.ndarray:
        samples = imagecodecs.jpegxl_decode(
            self._data, 0, planar=False, keeporientation=True, numthreads=os.process_cpu_count()
        )
        if samples.dtype.kind == "f" and self.encoding.transfer in (PQ, HLG):
            return quantize_to_uint16(np.nan_to_num(samples))
        return scale_to_full_range(samples, self._bit_count)


def read_metadata_boxes(data: bytes) -> dict[bytes, bytes]:
    """Return the payloads of the `Exif` and `xml ` boxes, decompressed if Brotli-compressed."""
    payloads: dict[bytes, bytes] = {}
    for box in iter_boxes(io.BytesIO(data), 0, len(data)):
        is_compressed = box.type == b"brob"
        box_type = data[box.start : box.start + 4] if is_compressed else box.type
        if box_type not in (b"Exif", b"xml ") or box_type in payloads:
            continue
        payloads[box_type] = b"" if is_compressed else data[box.start : box.end]
        if is_compressed:
            with suppress(RuntimeError, ValueError):
                compressed = data[box.start + 4 : box.end]
                payload = imagecodecs.brotli_decode(compressed, out=_MAX_METADATA_BYTES)
                payloads[box_type] = bytes(payload)
    return payloads
