"""The AVIF reader. Of an animation, it reads the first frame."""

import io
import os
from pathlib import Path

import numpy as np
lazy import imagecodecs
lazy from PIL.AvifImagePlugin import AvifImageFile

from reflectfree.io.exif import read_exif
from reflectfree.io.readers.motion_clip import find_motion_clip
from reflectfree.io.readers.raster import RasterReader, scale_to_full_range
from reflectfree.isp.transfer_functions import resolve_color_encoding


class AvifReader(RasterReader):
    """Pillow provides the metadata, and imagecodecs the CICP and more than 8 bits per sample."""

    def __init__(self, path: Path) -> None:
        self._data = path.read_bytes()
        with AvifImageFile(io.BytesIO(self._data)) as avif:
            # Pillow has replaced the EXIF orientation with that of the irot and imir boxes.
            xmp, size = avif.info.get("xmp"), avif.size
            exif = read_exif(avif.info.get("exif"), xmp=xmp)
        info = imagecodecs.avif_info(self._data, 0)
        self._bit_count = info["bitspersample"]
        encoding = resolve_color_encoding(info["iccprofile"], info["primaries"], info["transfer"])
        clip_range = find_motion_clip(path, xmp)
        self.set_header(path, "AVIF", size, exif, encoding, motion_clip_range=clip_range)

    def decode_samples(self, reduction: int) -> np.ndarray:
        samples = imagecodecs.avif_decode(self._data, 0, numthreads=os.process_cpu_count())
        return scale_to_full_range(samples, self._bit_count)
