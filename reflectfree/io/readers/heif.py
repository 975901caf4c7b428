"""The HEIF (HEIC, HIF) reader. Of a collection, it reads the primary image."""

import os
from pathlib import Path
from typing import Any

import numpy as np
lazy import pillow_heif

from reflectfree.errors import InputError
from reflectfree.io.exif import read_exif
from reflectfree.io.readers.heif_properties import read_primary_item_cicp
from reflectfree.io.readers.motion_clip import find_motion_clip
from reflectfree.io.readers.raster import RasterReader
from reflectfree.isp.orientation import get_oriented_size, undo_orientation
from reflectfree.isp.render import convert_bit_depth
from reflectfree.isp.transfer_functions import UNSPECIFIED, resolve_color_encoding

_UNSUPPORTED_MESSAGES = ("unsupported", "no decoding plugin", "security limit")


class HeifReader(RasterReader):
    """libheif applies the orientation. It is undone, to match the other frames of a set."""

    def __init__(self, path: Path) -> None:
        pillow_heif.options.DECODE_THREADS = os.process_cpu_count() or 1
        self._heif = pillow_heif.open_heif(path, convert_hdr_to_8bit=False)
        info = self._heif.info
        xmp = info.get("xmp")
        exif, nclx = read_exif(info.get("exif"), xmp=xmp), info.get("nclx_profile")
        if nclx:
            cicp = nclx["color_primaries"], nclx["transfer_characteristics"]
        else:  # pillow-heif omits the nclx box if there is also an ICC profile
            with path.open("rb") as file:
                cicp = read_primary_item_cicp(file) or (UNSPECIFIED, UNSPECIFIED)
        encoding = resolve_color_encoding(info.get("icc_profile"), *cicp)
        width, height = self._heif.size
        self.set_header(
            path,
            "HEIF",
            get_oriented_size(width, height, exif.orientation),
            exif,
            encoding,
            motion_clip_range=find_motion_clip(path, xmp),
        )

    def decode_samples(self, reduction: int) -> np.ndarray:
        return self._decode_image(self._heif)

    def decode_thumbnail(self, max_side: int) -> np.ndarray:
        if not self._heif.info.get("thumbnails"):
            return super().decode_thumbnail(max_side)
        samples = self._decode_image(self._heif[self._heif.primary_index].get_thumbnail(0))
        return convert_bit_depth(self.convert_samples(samples).pixels, 8)

    def _decode_image(self, image: Any) -> np.ndarray:
        try:
            samples = np.asarray(image)
        except (RuntimeError, ValueError) as error:
            if not any(message in str(error).lower() for message in _UNSUPPORTED_MESSAGES):
                raise
            raise InputError(
                f"{self.header.path}: libheif cannot decode this HEIF variant "
                f"({' '.join(str(error).split())}); export it as a JPEG or TIFF"
            ) from error
        if self.header.orientation == 1:
            return samples.copy()  # libheif's buffer is read-only
        return undo_orientation(samples, self.header.orientation)
