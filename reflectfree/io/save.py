"""Saving a result in the format that the suffix of its path selects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL.ExifTags import Base

from reflectfree.core.image import Photo
from reflectfree.core.metadata import GainMap, Metadata, Tag
from reflectfree.core.notices import Notice
from reflectfree.core.options import ColorSpace, EncoderOptions
from reflectfree.errors import OutputError
from reflectfree.io.exif import COLOR_SPACE_UNCALIBRATED, build_main_ifd
from reflectfree.io.formats import get_output_format
from reflectfree.io.metadata import strip_metadata
from reflectfree.io.provenance import stamp_content_digest
from reflectfree.io.tiff_ifd import UNDEFINED, make_long_tag, make_rational_tag, make_short_tag
from reflectfree.io.writers.dng import write_linear_dng
from reflectfree.io.writers.heif import write_avif, write_heic
from reflectfree.io.writers.jpeg import write_jpeg
from reflectfree.io.writers.output_image import OutputImage
from reflectfree.io.writers.png import write_png
from reflectfree.io.writers.tiff import write_tiff
from reflectfree.isp.gain_map import correct_gain_map
from reflectfree.isp.icc import (
    RGB,
    convert_profile,
    get_color_space_profile,
    get_linearization_lut,
    validate_profile,
)
from reflectfree.isp.orientation import orient_upright
from reflectfree.isp.render import (
    convert_bit_depth,
    render_float_transmission,
    render_transmission,
)
from reflectfree.utils.atomic_write import atomic_write

_FLOAT_DEPTH = 32
_AUXILIARY_IMAGE_OPTIONS = EncoderOptions(depth=8, quality=90)
_GAIN_MAP_DROPPED = Notice(
    "gain-map-dropped",
    "The input's HDR gain map was dropped, so the result has standard dynamic range.",
    "Write .jpg, .heic or .avif, which keep a gain map unless it is damaged or of an unknown kind.",
)
_HIGHLIGHTS_CLIPPED = Notice(
    "highlights-clipped",
    "The input has floating-point values above 1, which this output clips.",
    "Write .tif with the default depth to keep them.",
    warning=True,
)


@dataclass(frozen=True)
class _RasterFormat:
    """A format's writer and capabilities. `max_side` is in pixels."""

    write: Callable[[BinaryIO, OutputImage], None]
    max_side: int = 2**31 - 1
    max_depth: int = 16
    has_alpha: bool = True
    has_gain_map: bool = False


_RASTER_FORMATS = {
    "PNG": _RasterFormat(write_png),
    "TIFF": _RasterFormat(write_tiff, max_depth=_FLOAT_DEPTH),
    "JPEG": _RasterFormat(
        write_jpeg, max_side=65500, max_depth=8, has_alpha=False, has_gain_map=True
    ),
    "HEIF": _RasterFormat(write_heic, max_side=16384, has_gain_map=True),
    "AVIF": _RasterFormat(write_avif, max_side=16384, has_gain_map=True),
}


def save_result(
    path: Path,
    photo: Photo,
    reflection: np.ndarray | None,
    options: EncoderOptions | None = None,
    *,
    input_digest: str = "",
) -> tuple[Notice, ...]:
    """Write `photo` minus `reflection` atomically, and return notices of what the format lost.

    `reflection` is (H, W, 3) in the units and orientation of `photo.to_linear_rgb()`, or None.
    The overwrite policy is the caller's to check.
    """
    path, options = Path(path), options or EncoderOptions()
    format_name = get_output_format(path)
    if options.strip_metadata:
        photo = replace(photo, metadata=strip_metadata(photo.metadata))
    image = (
        None
        if format_name == "DNG"
        else _build_output_image(path, photo, reflection, options, input_digest)
    )
    with atomic_write(path) as file:
        if image is None:
            write_linear_dng(file, photo, reflection, look=options.look, input_digest=input_digest)
        else:
            _RASTER_FORMATS[format_name].write(file, image)
        stamp_content_digest(file, input_digest)
    return _get_loss_notices(photo, image)


def save_image(
    path: Path, image: np.ndarray, *, input_digest: str = "", profile: bytes | None = None
) -> None:
    """Write upright (H, W, 3) uint8 code values in `profile`, with no metadata but our mark."""
    profile = validate_profile(profile, RGB)
    photo = Photo(Path(path).name, image, get_linearization_lut(profile, 256), profile=profile)
    save_result(path, photo, None, _AUXILIARY_IMAGE_OPTIONS, input_digest=input_digest)


def _build_output_image(
    path: Path,
    photo: Photo,
    reflection: np.ndarray | None,
    options: EncoderOptions,
    input_digest: str,
) -> OutputImage:
    format_name = get_output_format(path)
    raster_format = _RASTER_FORMATS[format_name]
    if max(photo.shape) > raster_format.max_side:
        raise OutputError(
            f"{path}: a side of {max(photo.shape)} pixels is too long for {format_name}, whose "
            f"limit is {raster_format.max_side}; save it as .png or .tif"
        )
    if not raster_format.has_alpha:
        photo = replace(photo, alpha=None)
    default_depth = photo.bit_depth
    if format_name == "TIFF":
        default_depth = _FLOAT_DEPTH if _has_float_samples(photo) else 16
    depth = min(options.depth or default_depth, raster_format.max_depth)
    samples, profile = _render_samples(photo, reflection, options, depth)
    is_srgb = profile in (None, get_color_space_profile("srgb"))
    metadata = _add_required_tags(photo.metadata, samples.shape, format_name, is_srgb=is_srgb)
    exif_ifd = build_main_ifd(metadata, input_digest)
    gain_map = _load_upright_gain_map(photo, reflection) if raster_format.has_gain_map else None
    return OutputImage(
        samples, profile, exif_ifd, metadata.xmp, metadata.iptc, gain_map, options.quality
    )


def _render_samples(
    photo: Photo, reflection: np.ndarray | None, options: EncoderOptions, depth: int
) -> tuple[np.ndarray, bytes | None]:
    """Return upright (H, W, C) samples with the channels of the input file, and their profile."""
    is_float = depth == _FLOAT_DEPTH
    color_space = _choose_color_space(photo, options)
    profile = (
        get_color_space_profile(color_space, is_linear=is_float) if color_space else photo.profile
    )
    source_profile = photo.profile or get_color_space_profile("srgb", is_linear=is_float)
    if is_float:
        samples = render_float_transmission(photo, reflection)
    else:
        samples = render_transmission(
            photo,
            reflection,
            depth=depth,
            look=options.look,
            color_space=color_space or "srgb",
        )
    if not photo.is_raw and profile and profile != source_profile:
        samples = convert_profile(samples, source_profile, profile)
    if options.strip_metadata and not options.color_space:
        profile = None
    if photo.is_grayscale and not options.color_space:
        samples = cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY)[..., None]
        profile = None if photo.is_raw else profile
    if photo.alpha is not None:
        alpha = convert_bit_depth(photo.alpha, min(depth, 16))
        alpha = orient_upright(alpha / np.float32(65535) if is_float else alpha, photo)
        samples = np.dstack([samples, alpha])
    return np.ascontiguousarray(samples), profile


def _load_upright_gain_map(photo: Photo, reflection: np.ndarray | None) -> GainMap | None:
    load_gain_map = photo.metadata.load_gain_map
    if load_gain_map is None or (gain_map := load_gain_map()) is None:
        return None
    gain_map = correct_gain_map(gain_map, photo, reflection)
    return replace(gain_map, log2_gain=orient_upright(gain_map.log2_gain, photo))


def _choose_color_space(photo: Photo, options: EncoderOptions) -> ColorSpace | None:
    """Return the color space of the output, or None if it keeps that of the input."""
    if options.color_space:
        return options.color_space
    # A profile can name the device that it was made for, so stripping converts to sRGB.
    return "srgb" if photo.is_raw or options.strip_metadata else None


def _has_float_samples(photo: Photo) -> bool:
    return (
        not photo.is_raw
        and photo.float_pixels is not None
        and photo.float_pixels.shape == photo.pixels.shape
    )


def _add_required_tags(
    metadata: Metadata, shape: tuple[int, ...], format_name: str, *, is_srgb: bool
) -> Metadata:
    """Return `metadata` with the tags that EXIF requires of an image of `shape`."""
    main: dict[int, Tag] = {
        Base.XResolution: make_rational_tag([300]),
        Base.YResolution: make_rational_tag([300]),
        Base.ResolutionUnit: make_short_tag(2),
    }
    exif: dict[int, Tag] = {
        Base.ColorSpace: make_short_tag(1 if is_srgb else COLOR_SPACE_UNCALIBRATED),
        Base.FlashPixVersion: Tag(UNDEFINED, b"0100"),
    }
    if format_name == "JPEG":
        main[Base.YCbCrPositioning] = make_short_tag(1)
        exif[Base.ComponentsConfiguration] = Tag(UNDEFINED, bytes([1, 2, 3, 0]))
        exif[Base.ExifImageWidth] = make_long_tag(shape[1])
        exif[Base.ExifImageHeight] = make_long_tag(shape[0])
    return replace(metadata, main=main | metadata.main, exif=exif | metadata.exif)


def _get_loss_notices(photo: Photo, image: OutputImage | None) -> tuple[Notice, ...]:
    """Return a notice for each part of `photo` that `image` lacks. A DNG has no `image`."""
    notices = []
    is_float_output = image is not None and image.samples.dtype.kind == "f"
    if (
        not (is_float_output or photo.is_raw or photo.float_pixels is None)
        and photo.float_pixels.max() > 1
    ):
        notices.append(_HIGHLIGHTS_CLIPPED)
    if photo.metadata.load_gain_map and not (image and image.gain_map):
        notices.append(_GAIN_MAP_DROPPED)
    return tuple(notices)
