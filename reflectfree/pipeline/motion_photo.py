"""A Motion Photo or Live Photo as a burst whose reference is the still.

The clip is smaller than the still, cropped by stabilization, and rendered differently. Its frames
are mapped to the geometry and colors of the still at about the clip's resolution, the burst engine
runs there, and the reflection is upsampled to the full-size still.
"""

from dataclasses import dataclass, replace
from pathlib import Path

lazy import torch

from reflectfree.core.image import Photo
from reflectfree.core.notices import Notice
from reflectfree.core.separation import Separation
from reflectfree.io.read import read_photo, read_video
from reflectfree.isp.orientation import apply_orientation, orient_upright, undo_orientation
from reflectfree.isp.resize import get_reduced_shape, resize_photo
lazy from reflectfree.engines.preprocessing import load_pyramid_level
lazy from reflectfree.engines.upsampling import upsample_reflection
lazy from reflectfree.registration.clip_matching import match_clip_to_still

STILL_UNMATCHED = Notice(
    "still-unmatched",
    "The photo does not match its video clip, so the result is a frame of the clip.",
    "For the full-size photo, use single.",
    warning=True,
)
_MAX_CLIP_UPSCALE = 1.25
_ROTATIONS = (1, 6, 8, 3)  # relative to the tags, which some clips lack


@dataclass(frozen=True, eq=False)
class MotionPhotoBurst:
    """The input of the burst engine.

    Attributes:
        frames: Frames of equal shape and orientation.
        reference_index: The index of the reduced still, or of the middle frame if `still` is None.
        still: The full-size still, or None if it does not match the clip.
        level: `frames` are 2**level times smaller than `still`.
    """

    frames: list[Photo]
    reference_index: int
    still: Photo | None = None
    level: int = 0
    notices: tuple[Notice, ...] = ()


def load_motion_photo(
    path: Path, frame_count: int, *, clip_path: Path | None = None, max_pixels: int | None = None
) -> MotionPhotoBurst:
    """Decode the still `path` and its embedded clip, or the separate clip of a Live Photo."""
    still = read_photo(path, max_pixels=max_pixels)
    clip = read_video(clip_path or path, frame_count, max_pixels=max_pixels)
    level = 0
    while max(still.shape) / 2**level > _MAX_CLIP_UPSCALE * max(clip[0].shape):
        level += 1
    reduced = resize_photo(still, get_reduced_shape(still.shape, 2**level))
    images = [undo_orientation(orient_upright(f.pixels, f), still.orientation) for f in clip]
    for rotation in () if still.is_raw else _ROTATIONS:
        rotated_images = [apply_orientation(image, rotation) for image in images]
        if match := match_clip_to_still(reduced.pixels, rotated_images):
            matched_images, reference_index = match
            frames = [
                replace(reduced, name=frame.name, pixels=pixels)
                for frame, pixels in zip(clip, matched_images, strict=True)
            ]
            frames[reference_index] = replace(frames[reference_index], name=still.name)
            return MotionPhotoBurst(frames, reference_index, still, level)
    metadata = replace(still.metadata, load_gain_map=None, calibration={}, raw_image={})
    frames = [replace(frame, metadata=metadata) for frame in clip]
    return MotionPhotoBurst(frames, len(frames) // 2, notices=(STILL_UNMATCHED,))


def upsample_to_still(separation: Separation, burst: MotionPhotoBurst) -> Separation:
    """Transfer a separation of `burst.frames` to the full-size still, if that is its reference."""
    still = burst.still
    if still is None or separation.reference_index != burst.reference_index:
        return separation
    if separation.reflection is None:
        return replace(separation, reference=still)
    reflection = torch.from_numpy(separation.reflection).permute(2, 0, 1)[None].float()
    linear_rgb = load_pyramid_level(still, burst.level, torch.device("cpu"))
    upsampled = upsample_reflection(reflection, linear_rgb, burst.level, still)
    return replace(separation, reference=still, reflection=upsampled)
