"""The public functions. They print nothing, and write nothing until `Result.save` is called.

An image is a path, or an upright sRGB-encoded array: RGB or grayscale, as uint8, uint16 or floats
in [0, 1]. `RemovalOptions` and docs/api.md describe the keywords.
"""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from reflectfree.core.options import DEFAULT_VIDEO_FRAME_COUNT, Device, Mode, RemovalOptions
from reflectfree.core.progress import ProgressCallback, ignore_progress
from reflectfree.pipeline.inputs import Source, open_capture
from reflectfree.pipeline.result import PathLike, Result
from reflectfree.pipeline.runner import remove_reflection

__all__ = ["Result", "burst", "flash", "single"]

MAX_CHANNEL_COUNT = 4


def flash(
    ambient: Source,
    flash: Source | Iterable[Source],
    *,
    strength: float = 1.0,
    mask: Source | None = None,
    preview: bool = False,
    device: Device = "auto",
    weights: PathLike | None = None,
    backbone: PathLike | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Result:
    """Remove the reflection from `ambient`, guided by one or more flash photos of the same view."""
    options = RemovalOptions(
        strength=strength,
        mask=_convert_mask(mask),
        preview=preview,
        device=device,
        weights=_convert_path(weights),
        backbone=_convert_path(backbone),
    )
    return _run_removal("flash", [ambient, *_list_sources(flash)], options, progress)


def burst(
    frames: Iterable[Source] | PathLike,
    *,
    reference: int | None = None,
    swap: bool = False,
    video_frames: int = DEFAULT_VIDEO_FRAME_COUNT,
    strength: float = 1.0,
    mask: Source | None = None,
    preview: bool = False,
    device: Device = "auto",
    weights: PathLike | None = None,
    backbone: PathLike | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Result:
    """Remove the reflection from one frame of a handheld burst, a video or a Motion Photo.

    `reference` is the index of that frame, by default the middle one. `swap` keeps the layer that
    would have been removed. `video_frames` is the number of frames to take from a video.
    """
    options = RemovalOptions(
        strength=strength,
        mask=_convert_mask(mask),
        preview=preview,
        device=device,
        weights=_convert_path(weights),
        backbone=_convert_path(backbone),
        reference=reference,
        swap=swap,
        video_frame_count=video_frames,
    )
    return _run_removal("burst", _list_sources(frames), options, progress)


def single(
    photo: Source,
    *,
    strength: float = 1.0,
    mask: Source | None = None,
    preview: bool = False,
    device: Device = "auto",
    weights: PathLike | None = None,
    backbone: PathLike | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Result:
    """Reduce the reflection in one photo, from its appearance alone."""
    options = RemovalOptions(
        strength=strength,
        mask=_convert_mask(mask),
        preview=preview,
        device=device,
        weights=_convert_path(weights),
        backbone=_convert_path(backbone),
    )
    return _run_removal("single", [photo], options, progress)


def _run_removal(
    mode: Mode, sources: list[Source], options: RemovalOptions, progress: ProgressCallback
) -> Result:
    return remove_reflection(open_capture(mode, sources, options), options, progress)


def _list_sources(sources: Source | Iterable[Source]) -> list[Source]:
    """Wrap one image in a list. An (N, H, W) or (N, H, W, C) array is a stack of images."""
    if isinstance(sources, np.ndarray):
        is_stack = sources.ndim > 3 or (sources.ndim == 3 and sources.shape[2] > MAX_CHANNEL_COUNT)
        return list(sources) if is_stack else [sources]
    if isinstance(sources, str | os.PathLike) or not isinstance(sources, Iterable):
        return [sources]
    return list(sources)


def _convert_mask(mask: Source | None) -> Path | np.ndarray | None:
    return mask if isinstance(mask, np.ndarray) else _convert_path(mask)


def _convert_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)
