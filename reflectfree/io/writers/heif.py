"""The HEIC and AVIF writers, which share the HEIF container."""

import io
import os
import struct
from collections.abc import Callable
from typing import BinaryIO

import cv2
import numpy as np
lazy import imagecodecs
lazy import pillow_heif

from reflectfree.core.metadata import GainMap
from reflectfree.io.exif import EXIF_SIGNATURE
from reflectfree.io.gain_map_coding import (
    APPLE_AUXILIARY_TYPE,
    encode_apple_gain_map,
    encode_gain_map,
)
from reflectfree.io.heif_container import HeifContainer, HeifItem, parse_heif, serialize_heif
from reflectfree.io.tiff_ifd import serialize_ifd
from reflectfree.io.writers.output_image import MIN_FULL_CHROMA_QUALITY, OutputImage
from reflectfree.io.xmp import make_property, serialize_xmp

_HIGH_BIT_DEPTH = 10
_BT709_PRIMARIES, _UNSPECIFIED, _BT601_MATRIX, _SRGB_TRANSFER = 1, 2, 6, 13  # ITU-T H.273
_HEVC_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_HEVC_TILE_SIDE = 1024
_HEVC_PRESET = "ultrafast"  # a quarter of the time of the next preset, for 6 % more bytes
_AV1_SPEED = 9
# JPEG qualities, and each encoder's own qualities that give a similar PSNR.
_JPEG_QUALITIES = (1, 50, 75, 90, 95, 100)
_HEVC_QUALITIES = (1, 34, 44, 60, 72, 90)
_AV1_QUALITIES = (1, 46, 62, 85, 93, 99)
_GAIN_MAP_QUALITY = 90
_APPLE_GAIN_MAP_VERSION = "131072"

type _Encoder = Callable[[np.ndarray, bytes | None, int], HeifContainer]


def write_heic(file: BinaryIO, image: OutputImage) -> None:
    container = _build_container(image, _encode_hevc)
    if image.gain_map:  # for software that predates ISO 21496-1
        _add_apple_gain_map(container, image.gain_map)
    file.write(serialize_heif(container))


def write_avif(file: BinaryIO, image: OutputImage) -> None:
    file.write(serialize_heif(_build_container(image, _encode_av1)))


def _build_container(image: OutputImage, encode: _Encoder) -> HeifContainer:
    container = encode(image.samples, image.profile, image.quality)
    exif = struct.pack(">I", len(EXIF_SIGNATURE)) + EXIF_SIGNATURE + serialize_ifd(image.exif_ifd)
    container.add_item(HeifItem(b"Exif", exif, references={b"cdsc": [container.primary_id]}))
    if image.xmp:
        _add_xmp(container, image.xmp, container.primary_id)
    if image.gain_map:
        _add_iso_gain_map(container, image.gain_map, encode)
    return container


def _encode_hevc(samples: np.ndarray, profile: bytes | None, quality: int) -> HeifContainer:
    """Encode (H, W, C) samples as 4:2:0 tiles, which is what hardware decoders support."""
    height, width, channel_count = samples.shape
    is_high_depth = samples.itemsize == 2
    encoded = io.BytesIO()
    pillow_heif.encode(
        _HEVC_MODES[channel_count] + ";16" * is_high_depth,
        (width, height),
        samples.tobytes(),
        encoded,
        quality=round(np.interp(quality, _JPEG_QUALITIES, _HEVC_QUALITIES)),
        enc_params={"preset": _HEVC_PRESET},
        tile_size=_HEVC_TILE_SIDE,
        bit_depth=_HIGH_BIT_DEPTH if is_high_depth else 8,
        icc_profile=profile,
        color_primaries=_UNSPECIFIED if profile else _BT709_PRIMARIES,
        transfer_characteristics=_UNSPECIFIED if profile else _SRGB_TRANSFER,
        matrix_coefficients=_BT601_MATRIX,
        full_range_flag=1,
    )
    return parse_heif(encoded.getvalue())


def _encode_av1(samples: np.ndarray, profile: bytes | None, quality: int) -> HeifContainer:
    """Encode (H, W, C) samples, with chroma at full resolution from a `quality` of 90."""
    is_high_depth = samples.itemsize == 2
    if is_high_depth:
        scale = (2**_HIGH_BIT_DEPTH - 1) / 65535
        samples = cv2.addWeighted(samples, scale, samples, 0, 0).reshape(samples.shape)
    color_format = "YUV444" if quality >= MIN_FULL_CHROMA_QUALITY else "YUV420"
    encoded = imagecodecs.avif_encode(
        samples,
        round(np.interp(quality, _JPEG_QUALITIES, _AV1_QUALITIES)),
        speed=_AV1_SPEED,
        bitspersample=_HIGH_BIT_DEPTH if is_high_depth else 8,
        pixelformat=color_format if samples.shape[2] > 2 else None,
        primaries=_UNSPECIFIED if profile else _BT709_PRIMARIES,
        transfer=_UNSPECIFIED if profile else _SRGB_TRANSFER,
        matrix=_BT601_MATRIX,
        iccprofile=profile,
        numthreads=os.process_cpu_count(),
    )
    return parse_heif(bytes(encoded))


def _add_xmp(container: HeifContainer, packet: bytes, image_id: int) -> None:
    references = {b"cdsc": [image_id]}
    container.add_item(HeifItem(b"mime", packet, [], references, b"application/rdf+xml"))


def _add_iso_gain_map(container: HeifContainer, gain_map: GainMap, encode: _Encoder) -> None:
    """Add the gain map, and a tone-mapped image that derives from it and the primary image."""
    code_values, parameters = encode_gain_map(gain_map)
    gain_map_id = container.add_hidden_image(encode(code_values, None, _GAIN_MAP_QUALITY))
    base = container.items[container.primary_id]
    tone_mapped = HeifItem(
        b"tmap",
        b"\0" + parameters.to_iso(),
        [box for box in base.properties if box[0] in (b"ispe", b"colr")],
        {b"dimg": [container.primary_id, gain_map_id]},
    )
    container.alternative_ids = [container.add_item(tone_mapped), container.primary_id]
    container.file_type += b"tmap"


def _add_apple_gain_map(container: HeifContainer, gain_map: GainMap) -> None:
    code_values, headroom = encode_apple_gain_map(gain_map)
    item_id = container.add_hidden_image(_encode_hevc(code_values, None, _GAIN_MAP_QUALITY))
    item = container.items[item_id]
    item.properties.insert(0, (b"auxC", bytes(4) + APPLE_AUXILIARY_TYPE + b"\0", True))
    item.references[b"auxl"] = [container.primary_id]
    properties = [
        make_property("HDRGainMap:HDRGainMapVersion", [_APPLE_GAIN_MAP_VERSION]),
        make_property("HDRGainMap:HDRGainMapHeadroom", [f"{headroom:.6f}"]),
    ]
    _add_xmp(container, serialize_xmp(properties), item_id)
