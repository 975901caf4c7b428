"""The DNG writers: linear DNGs for results, and Bayer mosaics for examples and tests."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL.ExifTags import Base
lazy import imagecodecs

from reflectfree.core.image import Photo
from reflectfree.core.metadata import Exposure, Metadata, Tag
from reflectfree.io.exif import Exif, build_capture_tags, build_main_ifd
from reflectfree.io.tiff_ifd import (
    BYTE,
    DataOffsets,
    Ifd,
    get_numeric_values,
    make_ascii_tag,
    make_long_tag,
    make_rational_tag,
    make_short_tag,
)
from reflectfree.io.writers.tiff import (
    CFA,
    CFA_PATTERN,
    LINEAR_RAW,
    RGB,
    build_descriptive_tags,
    build_image_tags,
    write_tiff_container,
)
from reflectfree.isp.color import compute_xyz_to_camera_matrix
from reflectfree.isp.icc import convert_to_srgb, get_profile_to_srgb_matrix
from reflectfree.isp.render import compute_sensor_values, render_transmission
from reflectfree.isp.resize import resize_to_max_side
from reflectfree.utils.atomic_write import atomic_write

_D65_ILLUMINANT = 21
_LOSSLESS_JPEG = 7
_LEFT_PREDICTOR = 1  # the only one that darktable decodes
_OUTPUT_REFERRED = 1  # ColorimetricReference: editors add no tone curve of their own
_TILE_SIDE = 256
_MAX_THREAD_COUNT = 4
_PREVIEW_SIDE = 256
_STRIP_TAGS = (Base.StripOffsets, Base.RowsPerStrip, Base.StripByteCounts)
_FIRST_TAG_OF_VERSION = {52544: 7, 52525: 6}  # the codes from which DNG 1.7 and 1.6 are needed


def write_linear_dng(
    file: BinaryIO, photo: Photo, reflection: np.ndarray | None, *, look: str, input_digest: str
) -> None:
    """Write `photo` minus `reflection` as demosaiced camera RGB before white balance."""
    metadata = photo.metadata
    neutral = np.ones(3) if photo.white_balance_gains is None else 1 / photo.white_balance_gains
    matrix = (
        photo.camera_to_srgb_matrix if photo.is_raw else get_profile_to_srgb_matrix(photo.profile)
    )
    preview = _render_preview(photo, reflection, look)
    # LibRaw misreads a tile that is wider than the image. TIFF requires a multiple of 16.
    tile_width = min(_TILE_SIDE, max(16, photo.shape[1] // 16 * 16))
    tiles = _encode_tiles(photo, reflection, tile_width)
    byte_counts = [len(tile) for tile in tiles]
    layout = build_image_tags(photo.pixels.shape, 16, LINEAR_RAW)
    raw_ifd = {
        **_rescale_default_crop(metadata.raw_image, photo.shape),
        **{code: tag for code, tag in layout.items() if code not in _STRIP_TAGS},
        Base.Compression: make_short_tag(_LOSSLESS_JPEG),
        Base.TileWidth: make_long_tag(tile_width),
        Base.TileLength: make_long_tag(_TILE_SIDE),
        Base.TileOffsets: DataOffsets(accumulate(byte_counts[:-1], initial=preview.nbytes)),
        Base.TileByteCounts: make_long_tag(*byte_counts),
        Base.BlackLevel: make_long_tag(0, 0, 0),
        Base.WhiteLevel: make_long_tag(65535, 65535, 65535),
    }
    ifd = {
        **_build_camera_tags(metadata, input_digest, neutral, matrix, photo.orientation),
        **build_image_tags(preview.shape, 8, RGB),
        **build_descriptive_tags(metadata.xmp, metadata.iptc),
        Base.NewSubfileType: make_long_tag(1),
        Base.BaselineExposure: make_rational_tag([photo.baseline_exposure], signed=True),
        Base.SubIFDs: raw_ifd,
    }
    if not photo.is_raw:
        ifd[Base.ColorimetricReference] = make_short_tag(_OUTPUT_REFERRED)
    write_tiff_container(file, ifd, [preview])
    file.writelines(tiles)


def write_mosaic_dng(
    path: Path,
    mosaic: np.ndarray,
    *,
    black: int = 0,
    white: int = 65535,
    pattern: Sequence[int] = (0, 1, 1, 2),
    neutral: Sequence[float] | np.ndarray = (1.0, 1.0, 1.0),
    matrix: np.ndarray | None = None,
    exposure: Exposure | None = None,
    taken: datetime | None = None,
    camera: tuple[str, str] = ("Simulated", "Bayer"),
    orientation: int = 1,
    extra: Ifd | None = None,
) -> None:
    """Write a raw as a camera would: uncompressed, with no preview and without our mark.

    Args:
        mosaic: (H, W) uint16 sensor values between the levels `black` and `white`.
        pattern: The colors (0 red, 1 green, 2 blue) of a square CFA cell, row by row.
        neutral: The sensor's response to white.
        matrix: (3, 3) from white-balanced camera RGB to linear sRGB.
        taken: The capture time.
        camera: The make and the model.
        extra: Further tags, which replace those of the same code.
    """
    cell_side = round(len(pattern) ** 0.5)
    metadata = Metadata(
        main={Base.Make: make_ascii_tag(camera[0]), Base.Model: make_ascii_tag(camera[1])},
        exif=build_capture_tags(exposure or Exposure(), taken),
    )
    ifd = {
        **_build_camera_tags(metadata, None, np.asarray(neutral), matrix, orientation),
        **build_image_tags(mosaic.shape, 16, CFA),
        Base.CFARepeatPatternDim: make_short_tag(cell_side, cell_side),
        CFA_PATTERN: Tag(BYTE, bytes(pattern)),
        Base.BlackLevel: make_long_tag(black),
        Base.WhiteLevel: make_long_tag(white),
        **(extra or {}),
    }
    with atomic_write(path) as file:
        write_tiff_container(file, ifd, [mosaic.astype(np.uint16, copy=False)])


def _encode_tiles(photo: Photo, reflection: np.ndarray | None, tile_width: int) -> list[bytes]:
    """Return the sensor values as lossless JPEG tiles in row-major order."""
    height, width = photo.shape

    def encode_tile_row(top: int) -> list[bytes]:
        band = compute_sensor_values(photo, reflection, slice(top, top + _TILE_SIDE))
        padding = (0, _TILE_SIDE - len(band), 0, -width % tile_width)
        band = cv2.copyMakeBorder(band, *padding, cv2.BORDER_REPLICATE)
        return [
            imagecodecs.jpeg8_encode(
                np.ascontiguousarray(band[:, left : left + tile_width]),
                lossless=True,
                predictor=_LEFT_PREDICTOR,
                bitspersample=16,
                colorspace="RGB",
                outcolorspace="RGB",
            )
            for left in range(0, width, tile_width)
        ]

    with ThreadPoolExecutor(_MAX_THREAD_COUNT) as executor:
        tile_rows = executor.map(encode_tile_row, range(0, height, _TILE_SIDE))
        return [bytes(tile) for tile_row in tile_rows for tile in tile_row]


def _rescale_default_crop(tags: dict[int, Tag], shape: tuple[int, int]) -> dict[int, Tag]:
    """Return `tags` for an image that was reduced to `shape` after they were read."""
    size = [
        v
        for code in (Base.ImageWidth, Base.ImageLength)
        for v in get_numeric_values(tags.get(code))
    ]
    if len(size) != 2 or min(size) <= 0 or size == [shape[1], shape[0]]:
        return tags
    rescaled = dict(tags)
    for code in (Base.DefaultCropOrigin, Base.DefaultCropSize):
        if len(values := get_numeric_values(tags.get(code))) == 2:
            scaled = np.multiply(values, shape[::-1]) // size
            rescaled[code] = make_long_tag(*scaled.clip(0, max(shape)).astype(int).tolist())
    return rescaled


def _build_camera_tags(
    metadata: Metadata,
    input_digest: str | None,
    neutral: np.ndarray,
    matrix: np.ndarray | None,
    orientation: int,
) -> Ifd:
    """Return IFD0, with defaults for the make, model and calibration that editors require."""
    xyz_to_camera = compute_xyz_to_camera_matrix(np.eye(3) if matrix is None else matrix, neutral)
    camera = Exif(metadata.main).camera if metadata.calibration else None
    last_code = max(metadata.calibration | metadata.raw_image, default=0)
    minor_version = next((v for code, v in _FIRST_TAG_OF_VERSION.items() if last_code >= code), 4)
    backward_minor_version = 3 if Base.OpcodeList3 in metadata.raw_image else 2
    return {
        Base.Make: make_ascii_tag("reflectfree"),
        Base.Model: make_ascii_tag("Linear"),
        Base.UniqueCameraModel: make_ascii_tag(camera or "reflectfree"),
        Base.DNGVersion: Tag(BYTE, bytes([1, minor_version, 0, 0])),
        Base.DNGBackwardVersion: Tag(BYTE, bytes([1, backward_minor_version, 0, 0])),
        Base.Orientation: make_short_tag(orientation),
        Base.ColorMatrix1: make_rational_tag(xyz_to_camera.flat, signed=True),
        Base.CalibrationIlluminant1: make_short_tag(_D65_ILLUMINANT),
        Base.AsShotNeutral: make_rational_tag(neutral),
        **metadata.calibration,
        **build_main_ifd(metadata, input_digest),
    }


def _render_preview(photo: Photo, reflection: np.ndarray | None, look: str) -> np.ndarray:
    """Return uint8 sRGB in the stored orientation. An even width keeps later data aligned."""
    pixels = resize_to_max_side(photo.pixels, _PREVIEW_SIDE)
    thumbnail = replace(photo, pixels=pixels, float_pixels=None, orientation=1)
    if reflection is not None:
        step = max(1, max(photo.shape) // (2 * _PREVIEW_SIDE))
        sampled = reflection[::step, ::step].astype(np.float32)
        reflection = cv2.resize(sampled, thumbnail.shape[::-1], interpolation=cv2.INTER_AREA)
    image = render_transmission(thumbnail, reflection, look=look)
    if photo.profile and not photo.is_grayscale:
        image = convert_to_srgb(image, photo.profile)
    return np.pad(image, [(0, 0), (0, image.shape[1] % 2), (0, 0)], "edge")
