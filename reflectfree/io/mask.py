"""Masks that confine the removal: loading them, and fitting them to a reference."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from reflectfree.core.image import Photo
from reflectfree.errors import InputError
from reflectfree.io.read import read_photo
from reflectfree.io.readers.raster import array_to_photo
from reflectfree.isp.orientation import get_oriented_size, orient_upright, undo_orientation
from reflectfree.isp.render import render_transmission

ASPECT_RATIO_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class Mask:
    """`weights` is the upright (h, w) float32 fraction to remove, in [0, 1], at any scale."""

    name: str
    weights: np.ndarray

    def validate_size(self, width: int, height: int) -> None:
        """Raise InputError unless the mask has the aspect ratio of `width` x `height`."""
        mask_height, mask_width = self.weights.shape
        ratio_error = abs(mask_width * height / (mask_height * width) - 1)
        rounding_error = 1 / min(mask_width, mask_height)
        if ratio_error > max(ASPECT_RATIO_TOLERANCE, min(rounding_error, 0.1)):
            raise InputError(
                f"{self.name}: the mask is {mask_width} x {mask_height} but the photo is "
                f"{width} x {height}; draw the mask on the whole, upright picture"
            )

    def resize_to(self, reference: Photo) -> np.ndarray:
        """Return (H, W) float32 weights in [0, 1], in the stored orientation of `reference`."""
        height, width = get_oriented_size(*reference.shape, reference.orientation)
        self.validate_size(width, height)
        interpolation = cv2.INTER_AREA if self.weights.shape[1] > width else cv2.INTER_LINEAR
        resized = cv2.resize(self.weights, (width, height), interpolation=interpolation)
        return undo_orientation(resized.clip(0, 1, out=resized), reference.orientation)


def load_mask(source: Path | np.ndarray) -> Mask:
    """Load a file or an array. White is removed; black and transparent areas are kept."""
    if isinstance(source, np.ndarray):
        image = array_to_photo(source * np.uint8(255) if source.dtype == bool else source, "mask")
    else:
        image = read_photo(source)
    rgb = render_transmission(image, None, depth=image.bit_depth)
    weights = _normalize_samples(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    if image.alpha is not None:
        weights *= _normalize_samples(orient_upright(image.alpha, image))
    return Mask(image.name, weights)


def read_mask(path: Path, reference: Photo) -> np.ndarray:
    """Return the file's (H, W) float32 weights in [0, 1], stored like `reference`."""
    return load_mask(path).resize_to(reference)


def _normalize_samples(samples: np.ndarray) -> np.ndarray:
    return np.divide(samples, np.iinfo(samples.dtype).max, dtype=np.float32)
