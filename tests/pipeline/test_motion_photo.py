import cv2
import numpy as np
import pytest

from reflectfree.core.separation import Separation
from reflectfree.io.read import read_photo
from reflectfree.pipeline.motion_photo import load_motion_photo, upsample_to_still
from tests.support.sample_files import (
    compute_mean_error,
    write_clip,
    write_motion_photo,
    write_sample_image,
)

SHIFTS = (-16, 0, 8, 16, 24)  # in pixels of the still, which is taken at the second frame


def make_layer(shift, seed):
    """Return a (480, 640, 3) uint8 view of colored rectangles, `shift` pixels to the right."""
    rng = np.random.default_rng(seed)
    image = np.full((480, 720, 3), 110, np.uint8)
    for _ in range(400):
        (top, left), (height, width) = rng.integers(0, image.shape[:2]), rng.integers(10, 60, 2)
        image[top : top + height, left : left + width] = rng.integers(50, 190) + rng.integers(
            -25, 25, 3
        )
    return cv2.GaussianBlur(image, (0, 0), 1.5)[:, 40 + shift : 680 + shift].copy()


def make_view(shift, seed=0):
    """Return a scene with a faint reflection that moves in the opposite direction."""
    return cv2.addWeighted(make_layer(shift, seed), 0.8, make_layer(-shift, seed + 9), 0.2, 0)


def make_clip_frames():
    """Return frames at about half the resolution, cropped by a tenth, with another tone curve."""
    views = (make_view(shift)[24:-24, 32:-32] for shift in SHIFTS)
    frames = (cv2.resize(view, (320, 240), interpolation=cv2.INTER_AREA) for view in views)
    return [(255 * (frame / 255) ** 1.3).astype(np.uint8) for frame in frames]


@pytest.fixture(scope="module")
def motion_photo_path(tmp_path_factory):
    return write_motion_photo(
        tmp_path_factory.mktemp("motion") / "a.jpg", make_view(0), make_clip_frames()
    )


def test_load_motion_photo_maps_clip_to_still_and_keeps_motion(motion_photo_path):
    burst = load_motion_photo(motion_photo_path, 5)
    assert (burst.level, burst.notices, burst.frames[burst.reference_index].name) == (
        1,
        (),
        "a.jpg",
    )
    assert burst.reference_index == 1
    for frame, shift in zip(burst.frames, SHIFTS, strict=True):
        view = make_view(shift)
        expected = cv2.resize(view, (320, 240), interpolation=cv2.INTER_AREA)
        assert compute_mean_error(frame.pixels, expected) < 6


def test_load_motion_photo_rotates_separate_clip_to_still(tmp_path):
    still_path = write_sample_image(tmp_path / "a.jpg", make_view(0))
    frames = [np.rot90(frame).copy() for frame in make_clip_frames()]
    burst = load_motion_photo(still_path, 5, clip_path=write_clip(tmp_path / "a.mov", frames))
    assert (burst.reference_index, burst.notices) == (1, ())
    assert {frame.shape for frame in burst.frames} == {(240, 320)}


def test_load_motion_photo_uses_clip_alone_for_unrelated_still(tmp_path):
    path = write_motion_photo(tmp_path / "a.jpg", make_view(0, seed=1), make_clip_frames())
    burst = load_motion_photo(path, 5)
    assert (burst.still, [notice.code for notice in burst.notices]) == (None, ["still-unmatched"])
    assert burst.frames[0].metadata.gps == read_photo(path).metadata.gps


def test_upsample_to_still_returns_full_size_separation(motion_photo_path):
    burst = load_motion_photo(motion_photo_path, 5)
    reference = burst.frames[burst.reference_index]
    reflection = np.full((240, 320, 3), 0.005, np.float16)
    separation = upsample_to_still(Separation(reference, reflection, burst.reference_index), burst)
    np.testing.assert_array_equal(separation.reference.pixels, read_photo(motion_photo_path).pixels)
    assert separation.reflection.shape == (480, 640, 3)
    assert separation.reflection.mean(dtype=float) == pytest.approx(0.005, rel=0.02)
