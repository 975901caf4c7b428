"""Conversion between the stored and the displayed orientation, by EXIF orientation codes."""

from dataclasses import replace

import cv2
import numpy as np

from reflectfree.core.image import Photo
from reflectfree.isp.resize import resize_to_max_side

# EXIF orientation -> (transpose first, cv2.flip code).
_TRANSFORMS = {
    1: (False, None),
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}
_ROTATIONS = (1, 6, 8, 3)
_MIN_CORRELATION_MARGIN = 0.1  # required for the content to override the orientation tags


def apply_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    """Transform a stored (H, W) or (H, W, C) array to the displayed orientation."""
    is_transposed, flip_code = _TRANSFORMS[orientation]
    result = cv2.transpose(array) if is_transposed else array
    result = result if flip_code is None else cv2.flip(result, flip_code)
    return result.reshape(*result.shape[:2], *array.shape[2:])


def undo_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    """Invert `apply_orientation`."""
    return apply_orientation(array, {6: 8, 8: 6}.get(orientation, orientation))


def get_oriented_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    """Return (width, height) after `apply_orientation` or `undo_orientation`."""
    return (height, width) if _TRANSFORMS[orientation][0] else (width, height)


def orient_upright(array: np.ndarray, photo: Photo) -> np.ndarray:
    """Transform an array from the stored to the displayed orientation of `photo`."""
    return apply_orientation(array, photo.orientation)


def match_orientation(photo: Photo, reference: Photo) -> Photo:
    """Return `photo` in the stored orientation of `reference`, or unchanged if no shape matches."""
    orientation = estimate_relative_orientation(photo, reference)
    if get_oriented_size(*photo.shape, orientation) != reference.shape or (
        (orientation, photo.orientation) == (1, reference.orientation)
    ):
        return photo

    def orient_optional(array: np.ndarray | None) -> np.ndarray | None:
        return None if array is None else apply_orientation(array, orientation)

    return replace(
        photo,
        pixels=apply_orientation(photo.pixels, orientation),
        alpha=orient_optional(photo.alpha),
        float_pixels=orient_optional(photo.float_pixels),
        orientation=reference.orientation,
    )


def estimate_relative_orientation(photo: Photo, reference: Photo) -> int:
    """Return the EXIF orientation that maps the pixels of `photo` onto those of `reference`.

    Orientation tags differ within a set when the camera pointed down (the stored pixels agree) or
    when an editor rotated one file (the displayed images agree, or neither does). The shape
    selects the candidates, and edge correlation selects among them. Returns 1 if no candidate has
    the shape of `reference`.
    """
    if (photo.orientation, photo.shape) == (reference.orientation, reference.shape):
        return 1
    tagged_orientation = _compose_orientations(photo.orientation, reference.orientation)
    candidates = [
        orientation
        for orientation in dict.fromkeys([1, tagged_orientation, *_ROTATIONS])
        if get_oriented_size(*photo.shape, orientation) == reference.shape
    ]
    if not candidates:
        return 1
    edges, reference_edges = _compute_edge_map(photo), _compute_edge_map(reference)
    scores = [np.mean(apply_orientation(edges, code) * reference_edges) for code in candidates]
    is_overridden = max(scores) > scores[0] + _MIN_CORRELATION_MARGIN
    return candidates[int(np.argmax(scores)) if is_overridden else 0]


def _compose_orientations(source: int, target: int) -> int:
    """Return the orientation that equals applying `source` and then undoing `target`."""
    probe = np.arange(6, dtype=np.uint8).reshape(2, 3)
    expected = undo_orientation(apply_orientation(probe, source), target)
    return next(
        code for code in _TRANSFORMS if np.array_equal(apply_orientation(probe, code), expected)
    )


def _compute_edge_map(photo: Photo) -> np.ndarray:
    """Return the (96, 96) standardized gradient magnitude of log green, invariant to exposure."""
    thumbnail = replace(photo, pixels=resize_to_max_side(photo.pixels, 192))
    green = thumbnail.to_linear_rgb()[..., 1].clip(0)
    log_green = np.log(cv2.resize(green, (96, 96), interpolation=cv2.INTER_AREA) + 0.01)
    edges = cv2.GaussianBlur(np.sqrt(np.hypot(*np.gradient(log_green))), (0, 0), 1.5)
    return (edges - edges.mean()) / (edges.std() + 1e-6)
