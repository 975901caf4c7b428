"""Downscaling of arrays and photos."""

from dataclasses import replace

import cv2
import numpy as np

from reflectfree.core.image import Photo


def resize_to_max_side(image: np.ndarray, max_side: int) -> np.ndarray:
    """Downscale an (H, W) or (H, W, C) array so that its longer side is at most `max_side`.

    Below a scale of 1/8, each output pixel averages a 4 x 4 subsample of its area.
    """
    height, width = image.shape[:2]
    scale = max_side / max(height, width)
    if scale >= 1:
        return image
    size = max(1, round(width * scale)), max(1, round(height * scale))
    if scale < 1 / 8:
        image = cv2.resize(image, (4 * size[0], 4 * size[1]), interpolation=cv2.INTER_NEAREST)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def select_reduction_factor(shape: tuple[int, int], max_pixels: int | None) -> int:
    """Return the smallest power of two that reduces `shape` to at most `max_pixels` pixels."""
    factor = 1
    while max_pixels is not None and np.prod(get_reduced_shape(shape, factor)) > max(1, max_pixels):
        factor *= 2
    return factor


def get_reduced_shape(shape: tuple[int, int], factor: int) -> tuple[int, int]:
    """Return `shape` divided by `factor`, rounded up."""
    return -(-shape[0] // factor), -(-shape[1] // factor)


def reduce_photo(photo: Photo, max_pixels: int | None) -> Photo:
    """Downscale `photo` by the smallest power of two that leaves at most `max_pixels` pixels."""
    factor = select_reduction_factor(photo.shape, max_pixels)
    return resize_photo(photo, get_reduced_shape(photo.shape, factor))


def resize_photo(photo: Photo, shape: tuple[int, int]) -> Photo:
    """Resample the pixel arrays of `photo` to `shape`, (height, width), by area averaging."""
    if photo.shape == shape:
        return photo

    def resize_array(array: np.ndarray) -> np.ndarray:
        return cv2.resize(array, shape[::-1], interpolation=cv2.INTER_AREA)

    return replace(
        photo,
        pixels=resize_array(photo.pixels),
        alpha=None if photo.alpha is None else resize_array(photo.alpha),
        float_pixels=None if photo.float_pixels is None else resize_array(photo.float_pixels),
    )
