"""The PNG writer."""

import zlib
from typing import BinaryIO

lazy import imagecodecs

from reflectfree.io.iptc import wrap_in_photoshop_resource
from reflectfree.io.png_chunks import write_png_chunk
from reflectfree.io.tiff_ifd import serialize_ifd
from reflectfree.io.writers.output_image import OutputImage

_HEADER_SIZE = 33  # the signature and the IHDR chunk


def write_png(file: BinaryIO, image: OutputImage) -> None:
    # Sensor noise leaves deflate few matches, so Huffman coding alone is as compact and faster.
    strategy, row_filter = imagecodecs.PNG.STRATEGY.HUFFMAN_ONLY, imagecodecs.PNG.FILTER.UP
    encoded = memoryview(
        imagecodecs.png_encode(image.samples, 1, strategy=strategy, filter=row_filter)
    )
    file.write(encoded[:_HEADER_SIZE])
    if image.profile:
        write_png_chunk(file, b"iCCP", b"ICC profile\0\0" + zlib.compress(image.profile))
    else:
        write_png_chunk(file, b"sRGB", b"\0")
    write_png_chunk(file, b"eXIf", serialize_ifd(image.exif_ifd))
    if image.xmp:
        write_png_chunk(file, b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + image.xmp)
    if image.iptc:  # PNG has no chunk for IIM; this is ImageMagick's, which Exiv2 and ExifTool read
        resource = wrap_in_photoshop_resource(image.iptc)
        text = f"\niptc\n{len(resource):8}\n{resource.hex()}\n".encode()
        write_png_chunk(file, b"zTXt", b"Raw profile type iptc\0\0" + zlib.compress(text))
    file.write(encoded[_HEADER_SIZE:])
