"""The images that the report shows for one set.

A page opened from a file may not read the pixels of other files, but may run scripts from them.
The layers are therefore stored as data URLs in one script for each set, loaded on demand.
"""

import base64
import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from reflectfree.core.image import Photo
from reflectfree.core.options import Look, RemovalOptions
from reflectfree.io.mask import read_mask
from reflectfree.isp.orientation import orient_upright
from reflectfree.isp.render import render_reflection, render_transmission
from reflectfree.isp.resize import resize_to_max_side
from reflectfree.pipeline.result import Result
from reflectfree.utils.atomic_write import atomic_write

CLOSE_CHOICE_NOTICE_CODE = "layers-alike"
JPEG_QUALITY = 92
MAX_LAYER_SIDE = 16384  # the largest image that all browsers decode
MAX_MASK_SIDE = 2048
THUMBNAIL_SIDE = 192
TONE_SAMPLE_COUNT = 4096


def get_layers_path(directory: Path, key: str) -> Path:
    return directory / f"{key}_layers.js"


def get_thumbnail_path(directory: Path, key: str) -> Path:
    return directory / f"{key}_thumbnail.jpg"


def has_set_assets(directory: Path, key: str) -> bool:
    """Return whether the report can show this set, from current assets or those of 0.1.0."""
    return _has_current_assets(directory, key) or _has_legacy_previews(directory, key)


def needs_alternative(result: Result) -> bool:
    """Return whether the choice of layer was close enough to show both choices."""
    return any(notice.code == CLOSE_CHOICE_NOTICE_CODE for notice in result.notices)


def write_set_assets(
    directory: Path,
    key: str,
    result: Result,
    options: RemovalOptions,
    *,
    look: Look = "camera",
    alternative: Result | None = None,
) -> None:
    """Write the thumbnail and the full-size layers of a set. They contain no metadata.

    Args:
        directory: The report's directory of assets.
        key: The prefix of the file names.
        result: Its layers are stored before strength and mask, which the page applies.
        options: The options that produced `result`.
        look: The rendering of a raw.
        alternative: The result with the other value of `swap`, at any size.
    """
    photo = result.separation.reference
    layers, thumbnail = _encode_layers(result, look)
    content = {
        "layers": layers,
        "alternative": alternative and _encode_layers(alternative, look)[0],
        "isSwapped": options.swap,
        "mask": _encode_mask(options.mask, photo) if isinstance(options.mask, Path) else None,
    }
    _write_assets(directory, key, content, _encode_jpeg(thumbnail, photo.profile))
    for path in _get_legacy_paths(directory, key).values():
        path.unlink(missing_ok=True)


def prepare_set_assets(directory: Path, key: str, strength: float) -> bool:
    """Return whether the set has assets, converting previews that 0.1.0 made at `strength`."""
    if _has_current_assets(directory, key):
        return True
    paths = _get_legacy_paths(directory, key)
    try:
        before, after = paths["before"].read_bytes(), paths["after"].read_bytes()
        with Image.open(io.BytesIO(after)) as image:
            layers = {
                "width": image.width,
                "height": image.height,
                "original": _make_data_url(before, "jpeg"),
                "transmission": _make_data_url(after, "jpeg"),
                "appliedStrength": strength or 1,
            }
            small_image = resize_to_max_side(np.asarray(image), THUMBNAIL_SIDE)
            thumbnail = _encode_jpeg(small_image, image.info.get("icc_profile"))
    except OSError:
        return False
    _write_assets(directory, key, {"layers": layers, "isSwapped": False}, thumbnail)
    return True


def compute_linearization_lut(photo: Photo, look: Look) -> np.ndarray:
    """Return (256,) linear values in [0, 1] for the 8-bit values of a rendered raw."""
    linear_values = np.linspace(0, 1, TONE_SAMPLE_COUNT, dtype=np.float32) ** 2
    gray_ramp = np.repeat(linear_values[None, :, None], 3, axis=2)
    ramp_photo = replace(photo, pixels=np.zeros(gray_ramp.shape, np.uint16), orientation=1)
    encoded_values = render_reflection(ramp_photo, gray_ramp, depth=16, look=look)[0, :, 1]
    distinct_values, first_indices = np.unique(encoded_values, return_index=True)
    lut = np.interp(np.arange(256) * 257, distinct_values, linear_values[first_indices])
    return lut / lut[-1]


def _encode_layers(result: Result, look: Look) -> tuple[dict[str, Any], np.ndarray]:
    """Return the page's description of both layers, and a thumbnail of the transmission."""
    photo = result.separation.reference

    def render_layer(reflection: np.ndarray | None) -> np.ndarray:
        image = render_transmission(photo, reflection, look=look)
        return resize_to_max_side(image, MAX_LAYER_SIDE)

    image = render_layer(None)
    original = _make_data_url(_encode_jpeg(image, photo.profile), "jpeg")
    layers: dict[str, Any] = {"width": image.shape[1], "height": image.shape[0]}
    layers["original"] = original
    if result.full_reflection is not None:
        image = render_layer(result.full_reflection)
        layers["transmission"] = _make_data_url(_encode_jpeg(image, photo.profile), "jpeg")
    if photo.is_raw:  # the browser converts any other image to sRGB
        layers["linearizationLut"] = compute_linearization_lut(photo, look).round(7).tolist()
    return layers, resize_to_max_side(image, THUMBNAIL_SIDE)


def _encode_mask(path: Path, photo: Photo) -> str:
    mask = orient_upright(resize_to_max_side(read_mask(path, photo), MAX_MASK_SIDE), photo)
    encoded = io.BytesIO()
    Image.fromarray((mask * 255).round().astype(np.uint8)).save(encoded, "PNG")
    return _make_data_url(encoded.getvalue(), "png")


def _encode_jpeg(image: np.ndarray, profile: bytes | None) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(image).save(encoded, "JPEG", quality=JPEG_QUALITY, icc_profile=profile)
    return encoded.getvalue()


def _make_data_url(data: bytes, image_type: str) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(data).decode()}"


def _write_assets(directory: Path, key: str, content: dict[str, Any], thumbnail: bytes) -> None:
    with atomic_write(get_thumbnail_path(directory, key)) as file:
        file.write(thumbnail)
    with atomic_write(get_layers_path(directory, key)) as file:
        file.write(f"document.currentScript.assets = {json.dumps(content)};\n".encode())


def _has_current_assets(directory: Path, key: str) -> bool:
    paths = get_layers_path(directory, key), get_thumbnail_path(directory, key)
    return all(path.is_file() for path in paths)


def _has_legacy_previews(directory: Path, key: str) -> bool:
    return all(path.is_file() for path in _get_legacy_paths(directory, key).values())


def _get_legacy_paths(directory: Path, key: str) -> dict[str, Path]:
    return {name: directory / f"{key}_{name}.jpg" for name in ("before", "after", "reflection")}
