"""The raw reader. LibRaw decodes and demosaics; white balance and color are applied on use."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL.ExifTags import Base
lazy import rawpy

from reflectfree.core.image import UINT16_MAX, Photo
from reflectfree.errors import InputError
from reflectfree.io.exif import Exif
from reflectfree.io.header import StoredHeader
from reflectfree.io.metadata import build_metadata
from reflectfree.io.readers.dng import (
    RawStructure,
    decode_sensor_values,
    pack_minimal_dng,
    read_raw_structure,
)
from reflectfree.io.readers.dng_tags import DngTags
from reflectfree.io.readers.jpeg import decode_jpeg_preview
from reflectfree.io.readers.raster import quantize_to_uint16
from reflectfree.io.readers.raw_metadata import (
    get_libraw_calibration_tags,
    get_libraw_crop_tags,
    get_libraw_exif,
    read_raw_exif,
)
from reflectfree.isp.demosaic import (
    DemosaicQuality,
    demosaic_raw,
    merge_shadow_precision,
    subsample_raw,
)
from reflectfree.isp.dng_opcodes import apply_opcodes
from reflectfree.isp.orientation import undo_orientation
from reflectfree.isp.render import render_transmission
from reflectfree.isp.resize import resize_to_max_side
from reflectfree.isp.tone_curve import crop_letterbox, fit_tone_curve

_FLIP_TO_ORIENTATION = (1, 2, 4, 3, 5, 8, 6, 7)
_TRUNCATION_DETECTING_SUFFIXES = (".cr3", ".raf")  # LibRaw raises if these are truncated
_TONE_CURVE_MAX_SIDE = 256
_SHADOW_GAIN = 256
# The engines use larger frames, other than the reference, only after downscaling them.
_MIN_FAST_DEMOSAIC_PIXELS = 6_000_000


class RawReader:
    def __init__(self, path: Path) -> None:
        with _open_libraw(path) as raw:
            self._sizes = sizes = raw.sizes
        exif = read_raw_exif(path)
        # LibRaw stretches non-square pixels along one axis.
        aspect = sizes.pixel_aspect
        self.header = StoredHeader(
            path,
            "raw",
            "DNG" if Base.DNGVersion in exif.fields else path.suffix[1:].upper(),
            int(sizes.width * max(1, aspect) + 0.5),
            int(sizes.height / min(1, aspect) + 0.5),
            _FLIP_TO_ORIENTATION[sizes.flip & 7],
            exif,
            "camera raw",
        )

    def decode_photo(self, reduction: int, *, is_auxiliary: bool = False) -> Photo:
        """An auxiliary frame is demosaiced with a faster algorithm if it is large."""
        structure = read_raw_structure(self.header.path)
        dng = structure.dng
        # OpcodeList3 is specified in full-size coordinates.
        opcodes = [opcode for opcode in dng.get_opcodes(3) if opcode.is_photometric]
        is_large = self.header.width * self.header.height > _MIN_FAST_DEMOSAIC_PIXELS
        quality: DemosaicQuality = (
            "fast" if reduction > 1 or (is_auxiliary and is_large) else "best"
        )
        if reduction > 1 and not opcodes:
            quality = "half-size"
        if structure.needs_repacking:
            photo, exif = self._demosaic_repacked(dng, quality), self.header.exif
            calibration = dng.get_calibration_tags()
        else:
            with self._unpack_file(structure) as raw:
                photo, exif = self._demosaic(raw, dng, quality), self._complete_exif(raw)
                calibration = dng.get_calibration_tags() or get_libraw_calibration_tags(raw)
        apply_opcodes(photo.pixels, opcodes, unit=UINT16_MAX)
        if photo.float_pixels is not None:
            apply_opcodes(photo.float_pixels, opcodes, unit=1)
        shape = self.header.height, self.header.width
        metadata = replace(
            build_metadata(exif, self.header.path),
            # Without gains, the pixels are not camera RGB, so the calibration does not apply.
            calibration={} if photo.white_balance_gains is None else calibration,
            raw_image=(
                dng.get_raw_image_tags(shape) if dng.tags else get_libraw_crop_tags(self._sizes)
            ),
        )
        baseline = dng.get_baseline_exposure()
        return replace(
            photo,
            exposure=exif.exposure,
            orientation=self.header.orientation,
            baseline_exposure=baseline,
            tone_curve=self._fit_tone_curve(photo, baseline),
            metadata=metadata,
        )

    def decode_thumbnail(self, max_side: int) -> np.ndarray:
        preview = self._decode_preview(max_side)
        if preview is not None:
            return crop_letterbox(preview, self.header.width / self.header.height)
        structure = read_raw_structure(self.header.path)
        if structure.needs_repacking:
            return _render_thumbnail(self._demosaic_repacked(structure.dng, "half-size"), max_side)
        with self._unpack_file(structure) as raw:
            photo = subsample_raw(raw, max_side, structure.dng.compute_white_xy_neutral())
        return _render_thumbnail(photo, max_side)

    def _demosaic(self, raw: Any, dng: DngTags, quality: DemosaicQuality) -> Photo:
        photo = demosaic_raw(
            raw,
            self.header.path.name,
            dng.compute_white_xy_neutral(),
            is_dng=self.header.format == "DNG",
            quality=quality,
        )
        if photo.white_balance_gains is None:
            return photo
        matrix = dng.compute_camera_to_srgb_matrix(1 / photo.white_balance_gains)
        return photo if matrix is None else replace(photo, camera_to_srgb_matrix=matrix)

    def _demosaic_repacked(self, dng: DngTags, quality: DemosaicQuality) -> Photo:
        def demosaic_values(values: np.ndarray) -> Photo:
            with _open_libraw(self.header.path, pack_minimal_dng(values, dng)) as raw:
                raw.unpack()
                photo = self._demosaic(raw, dng, quality)
            if quality == "half-size" or photo.shape == (self.header.height, self.header.width):
                return photo
            # The header's size lacks a first row or column that is at an odd offset.
            pixels = photo.pixels[-self.header.height :, -self.header.width :]
            return replace(photo, pixels=np.ascontiguousarray(pixels))

        values = decode_sensor_values(self.header.path, dng)
        if values.dtype == np.uint16:
            return demosaic_values(values)
        photo = demosaic_values(quantize_to_uint16(values))
        shadows = demosaic_values(quantize_to_uint16(values * _SHADOW_GAIN))
        return merge_shadow_precision(photo, shadows, _SHADOW_GAIN)

    def _complete_exif(self, raw: Any) -> Exif:
        if self.header.format == "DNG":  # LibRaw has no more values, and reports missing ones as 1
            return self.header.exif
        return self.header.exif.with_fallback(get_libraw_exif(raw))

    def _fit_tone_curve(self, photo: Photo, baseline_exposure: float) -> np.ndarray | None:
        """`photo` has no baseline exposure yet, so that its rendering clips no highlights."""
        preview = self._decode_preview(_TONE_CURVE_MAX_SIDE)
        if preview is None:
            return None
        rendering = _render_thumbnail(photo, _TONE_CURVE_MAX_SIDE)
        return fit_tone_curve(rendering, preview, baseline_exposure)

    def _decode_preview(self, max_side: int) -> np.ndarray | None:
        """Return the embedded preview as uint8 RGB in the stored orientation, if it is valid."""
        header = self.header
        try:
            with _open_libraw(header.path) as raw:
                data = raw.extract_thumb().data
            preview = decode_jpeg_preview(data, max_side) if isinstance(data, bytes) else data
        except rawpy.LibRawError, InputError, EOFError, OSError, RuntimeError, ValueError:
            return None
        if preview.dtype != np.uint8 or preview.size == 0:
            return None
        preview = resize_to_max_side(preview, max_side)
        if np.atleast_3d(preview).shape[2] == 1:
            preview = cv2.cvtColor(preview, cv2.COLOR_GRAY2RGB)
        is_rotated = (preview.shape[1] - preview.shape[0]) * (header.width - header.height) < 0
        return undo_orientation(preview, header.orientation) if is_rotated else preview

    @contextmanager
    def _unpack_file(self, structure: RawStructure) -> Iterator[Any]:
        path = self.header.path
        with _open_libraw(path) as raw:
            try:
                raw.unpack()
            except rawpy.LibRawFileUnsupportedError as error:
                raise InputError(
                    f"{path}: LibRaw does not support this raw's compression; convert it to DNG"
                ) from error
            if not (structure.is_complete or path.suffix.lower() in _TRUNCATION_DETECTING_SUFFIXES):
                _check_truncation(path, raw.raw_image)
            yield raw


@contextmanager
def _open_libraw(path: Path, contents: bytes | None = None) -> Iterator[Any]:
    """Yield a `rawpy.RawPy` that has parsed the header of `contents`, or else of `path`."""
    with rawpy.RawPy() as raw:
        try:
            if contents is None:
                try:
                    raw.open_file(str(path))
                except UnicodeEncodeError:  # rawpy accepts only names that are valid UTF-8
                    contents = path.read_bytes()
            if contents is not None:
                raw.open_buffer(io.BytesIO(contents))
        except rawpy.LibRawFileUnsupportedError as error:
            raise InputError(
                f"{path}: LibRaw does not recognize this file: it is an unsupported kind of raw, "
                "or damaged; convert it to DNG, or copy it from the camera again"
            ) from error
        yield raw


def _check_truncation(path: Path, sensor_values: np.ndarray) -> None:
    """Raise EOFError if appended bytes change the image: some decoders ignore the end of file."""
    with suppress(InputError), _open_libraw(path, path.read_bytes() + b"\xa5" * 2**16) as padded:
        padded.unpack()
        padded_values = padded.raw_image
        if padded_values.shape == sensor_values.shape and (padded_values != sensor_values).any():
            raise EOFError("the sensor data extends past the end of the file")


def _render_thumbnail(photo: Photo, max_side: int) -> np.ndarray:
    pixels = resize_to_max_side(photo.pixels, max_side)
    return render_transmission(replace(photo, pixels=pixels, float_pixels=None), None)
