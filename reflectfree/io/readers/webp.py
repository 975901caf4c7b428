"""The WebP reader. Of an animation, it reads the first frame."""

from pathlib import Path

import numpy as np
lazy from PIL.WebPImagePlugin import WebPImageFile

from reflectfree.io.exif import read_exif
from reflectfree.io.readers.raster import RasterReader
from reflectfree.isp.transfer_functions import resolve_color_encoding


class WebpReader(RasterReader):
    def __init__(self, path: Path) -> None:
        with WebPImageFile(path) as webp:
            exif = read_exif(webp.info.get("exif"), xmp=webp.info.get("xmp"))
            encoding = resolve_color_encoding(webp.info.get("icc_profile"))
            self.set_header(path, "WebP", webp.size, exif, encoding)

    def decode_samples(self, reduction: int) -> np.ndarray:
        with WebPImageFile(self.header.path) as webp:
            return np.array(webp)
