"""Opening the inputs of one removal: validate their headers and select the reference."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path

import numpy as np

from reflectfree.core.image import Photo
from reflectfree.core.notices import Notice
from reflectfree.core.options import (
    MAX_FLASH_COUNT,
    MAX_FRAME_COUNT,
    MAX_PREVIEW_PIXELS,
    Mode,
    RemovalOptions,
)
from reflectfree.errors import InputError, UsageError
from reflectfree.io.read import read_header, read_photo, read_video
from reflectfree.io.readers.raster import array_to_photo
from reflectfree.isp.orientation import get_oriented_size
from reflectfree.isp.resize import reduce_photo
from reflectfree.pipeline.motion_photo import MotionPhotoBurst, load_motion_photo
from reflectfree.pipeline.prefetch import FrameDecoder, FramePrefetcher
from reflectfree.utils.hashing import combine_file_digests, compute_file_digest
from reflectfree.utils.threads import run_in_background

Source = str | os.PathLike[str] | np.ndarray
DEFAULT_OPTIONS = RemovalOptions()


@dataclass(frozen=True, eq=False)
class Capture:
    """A flash set, a burst or one photo, validated but not yet decoded.

    Attributes:
        mode: The engine to run. A burst of ambient and flash frames has the mode "flash".
        frames: The engine's inputs. In flash mode, the ambient frame is first.
        frame_paths: The file of each frame, or None for an array.
        inputs: Every given file, used or not, except skipped results of reflectfree.
        size: (width, height) of the upright reference; for a still, before any reduction.
        reference_index: The frame that the result shows, unless the engine finds it unusable.
        is_preview: The frames are decoded at reduced resolution.
        notices: What was skipped or reordered.
        motion_photo: The still that `frames` were matched to, for a Motion Photo or Live Photo.
        file_digests: Digests of `inputs` that the caller has already computed.
    """

    mode: Mode
    frames: FramePrefetcher
    frame_paths: tuple[Path | None, ...]
    inputs: tuple[Path, ...]
    size: tuple[int, int]
    reference_index: int = 0
    is_preview: bool = False
    notices: tuple[Notice, ...] = ()
    motion_photo: MotionPhotoBurst | None = None
    file_digests: Mapping[Path, str] = field(default_factory=dict)

    @property
    def reference_path(self) -> Path | None:
        return self.frame_paths[self.reference_index]

    @cached_property
    def input_digest(self) -> str:
        return combine_file_digests(
            self.file_digests.get(path) or compute_file_digest(path) for path in self.inputs
        )


@dataclass(frozen=True, eq=False)
class _Still:
    """An input image before decoding. `size` is its upright (width, height)."""

    name: str
    size: tuple[int, int]
    decode: FrameDecoder
    path: Path | None = None
    flash_fired: bool | None = None
    is_reflectfree_output: bool = False


def open_capture(
    mode: Mode, sources: Sequence[Source], options: RemovalOptions = DEFAULT_OPTIONS
) -> Capture:
    """Validate `sources` from their headers and select the reference. Only clips are decoded."""
    match mode:
        case "flash":
            return _open_flash(sources, options)
        case "burst":
            return _open_burst(sources, options)
        case "single":
            (source,) = sources
            still = _open_still(source, "photo", options)
            return _build_capture("single", [still], [still], 0, [], options)


def make_skipped_result_notice(name: object) -> Notice:
    return Notice("own-output", f"Skipped {name}, which reflectfree wrote.")


def subsample_frame_indices(frame_count: int, reference_index: int) -> list[int]:
    """Return MAX_FRAME_COUNT evenly spaced indices below `frame_count`, with `reference_index`."""
    reference_slot = int(reference_index * (MAX_FRAME_COUNT - 1) / (frame_count - 1) + 0.5)
    before = np.linspace(reference_index, 0, reference_slot + 1)
    after = np.linspace(reference_index, frame_count - 1, MAX_FRAME_COUNT - reference_slot)
    return sorted({round(index) for index in (*before, *after)})


def _open_flash(sources: Sequence[Source], options: RemovalOptions) -> Capture:
    if len(sources) < 2:
        raise UsageError("flash mode needs an ambient photo and at least one flash photo")
    flash_names = ["flash"] if len(sources) == 2 else [f"flash {n}" for n in range(len(sources))]
    stills = [
        _open_still(source, name, options)
        for source, name in zip(sources, ["ambient", *flash_names], strict=False)
    ]
    stills, notices = _skip_results(stills) if len(stills) > 2 else (stills, [])
    if len(stills) - 1 > MAX_FLASH_COUNT:
        raise UsageError(
            f"{len(stills) - 1} flash photos exceed the limit of {MAX_FLASH_COUNT}; "
            "give the photos of one view, or use batch for a card"
        )
    ambient = stills[0]
    unlit = [still for still in stills if still.flash_fired is False]
    if ambient.flash_fired and len(unlit) > 1:
        raise InputError(
            f"{ambient.name}: its flash fired, and {len(unlit)} other photos have none; "
            "give one ambient photo first, then the flash photos"
        )
    if ambient.flash_fired and unlit:
        ambient = unlit[0]
        message = f"A flash photo was given first, so {ambient.name} is used as the ambient photo."
        notices.append(Notice("swapped", message))
    frames = [ambient, *(still for still in stills if still is not ambient)]
    return _build_capture("flash", frames, stills, 0, notices, options)


def _open_burst(sources: Sequence[Source], options: RemovalOptions) -> Capture:
    if len(sources) <= 2 and (capture := _open_clip(sources, options)):
        return capture
    if len(sources) < 2:
        raise UsageError(
            "a burst needs two or more frames, a video or a Motion Photo; for one photo use single"
        )

    stills, notices = _skip_results(
        [_open_still(source, f"frame {index}", options) for index, source in enumerate(sources)]
    )
    reference_index = _select_reference_index(len(stills), options.reference)
    if {True, False} <= {still.flash_fired for still in stills}:
        frames, notice = _select_flash_set(stills, reference_index, options)
        return _build_capture("flash", frames, stills, 0, [*notices, notice], options)
    frames = stills
    if len(stills) > MAX_FRAME_COUNT:
        message = f"Used {MAX_FRAME_COUNT} evenly spread frames of the {len(stills)} given."
        notices.append(Notice("thinned", message))
        indices = subsample_frame_indices(len(stills), reference_index)
        frames = [stills[index] for index in indices]
        reference_index = indices.index(reference_index)
    return _build_capture("burst", frames, stills, reference_index, notices, options)


def _select_flash_set(
    stills: list[_Still], reference_index: int, options: RemovalOptions
) -> tuple[list[_Still], Notice]:
    """From a mix, select the ambient frame nearest to a flash frame, and the flash frames."""
    flash_indices = [index for index, still in enumerate(stills) if still.flash_fired]
    if options.reference is None:
        reference_index = min(
            (index for index, still in enumerate(stills) if not still.flash_fired),
            key=lambda index: (
                min(abs(index - flash_index) for flash_index in flash_indices),
                abs(index - reference_index),
            ),
        )
    ambient = stills[reference_index]
    if ambient.flash_fired:
        raise InputError(
            f"{ambient.name}: the flash fired in this frame but not in all; "
            "choose an ambient reference for flash mode, or give only the flash frames"
        )
    flash_indices.sort(key=lambda index: abs(index - reference_index))
    notice = Notice(
        "flash-mode",
        f"The flash fired in {len(flash_indices)} of the {len(stills)} frames, "
        f"so {ambient.name} was cleaned in flash mode.",
    )
    return [ambient, *(stills[index] for index in flash_indices[:MAX_FLASH_COUNT])], notice


def _open_clip(sources: Sequence[Source], options: RemovalOptions) -> Capture | None:
    """Open a video, a Motion Photo, or the two files of a Live Photo. Return None for stills."""
    paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
    if len(paths) < len(sources):
        return None
    match sorted(map(read_header, paths), key=lambda header: header.kind == "video"):
        case [video] if video.kind == "video":
            open_frames = partial(_open_video, video.path)
        case [still] if still.has_motion_clip:
            open_frames = partial(_open_motion_photo, still.path, None)
        case [still, video] if still.kind != "video" and video.kind == "video":
            open_frames = partial(_open_motion_photo, still.path, video.path)
        case _:
            return None
    _select_reference_index(options.video_frame_count, options.reference)
    run_in_background(partial(import_module, "torch"))  # overlaps with decoding
    return replace(open_frames(options), inputs=tuple(paths))


def _open_motion_photo(path: Path, clip_path: Path | None, options: RemovalOptions) -> Capture:
    burst = load_motion_photo(
        path, options.video_frame_count, clip_path=clip_path, max_pixels=_get_max_pixels(options)
    )
    if clip_path and burst.still is None:
        raise InputError(
            f"{clip_path}: does not show the same scene as {path}; "
            "give the video to burst on its own, or the photo to single"
        )
    frames = [_wrap_photo(photo, path) for photo in burst.frames]
    requested_index = burst.reference_index if options.reference is None else options.reference
    reference_index = _select_reference_index(len(frames), requested_index)
    capture = _build_capture("burst", frames, [], reference_index, list(burst.notices), options)
    return replace(capture, motion_photo=burst)


def _open_video(path: Path, options: RemovalOptions) -> Capture:
    photos = read_video(path, options.video_frame_count, max_pixels=_get_max_pixels(options))
    frames = [_wrap_photo(photo, path) for photo in photos]
    reference_index = _select_reference_index(len(frames), options.reference)
    return _build_capture("burst", frames, [], reference_index, [], options)


def _open_still(source: Source, array_name: str, options: RemovalOptions) -> _Still:
    max_pixels = _get_max_pixels(options)
    if isinstance(source, np.ndarray):
        photo = array_to_photo(source, array_name)
        return _Still(array_name, photo.shape[::-1], lambda **_: reduce_photo(photo, max_pixels))
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"{array_name}: expected a path or a NumPy array, not {type(source)}")
    path = Path(source)
    header = read_header(path)
    if header.kind == "video":
        raise UsageError(f"{path}: this is a video; give it to burst, on its own")
    return _Still(
        name=str(path),
        size=(header.width, header.height),
        decode=partial(read_photo, path, max_pixels=max_pixels),
        path=path,
        flash_fired=header.exposure.flash_fired,
        is_reflectfree_output=header.is_reflectfree_output,
    )


def _wrap_photo(photo: Photo, path: Path) -> _Still:
    height, width = photo.shape
    size = get_oriented_size(width, height, photo.orientation)
    return _Still(photo.name, size, lambda **_: photo, path)


def _skip_results(stills: list[_Still]) -> tuple[list[_Still], list[Notice]]:
    """Drop the earlier results that a shell glob matched."""
    originals = [still for still in stills if not still.is_reflectfree_output]
    result_names = [still.name for still in stills if still.is_reflectfree_output]
    if len(originals) < 2:
        raise InputError(
            f"{result_names[0]}: reflectfree wrote this file, which leaves fewer than two frames; "
            "give the original frames"
        )
    return originals, [make_skipped_result_notice(name) for name in result_names]


def _build_capture(
    mode: Mode,
    frames: list[_Still],
    inputs: list[_Still],
    reference_index: int,
    notices: list[Notice],
    options: RemovalOptions,
) -> Capture:
    width, height = frames[reference_index].size
    _validate_sizes(frames, frames[reference_index])
    return Capture(
        mode=mode,
        frames=FramePrefetcher([frame.decode for frame in frames], reference_index, width * height),
        frame_paths=tuple(frame.path for frame in frames),
        inputs=tuple(still.path for still in inputs if still.path),
        size=(width, height),
        reference_index=reference_index,
        is_preview=options.preview,
        notices=tuple(notices),
    )


def _validate_sizes(frames: list[_Still], reference: _Still) -> None:
    for frame in frames:
        if sorted(frame.size) != sorted(reference.size):
            raise InputError(
                f"{frame.name}: its size, {frame.size[0]} x {frame.size[1]}, differs from the "
                f"{reference.size[0]} x {reference.size[1]} of {reference.name}; "
                "give uncropped photos from one camera, in one format"
            )


def _select_reference_index(frame_count: int, requested_index: int | None) -> int:
    if requested_index is None:
        return frame_count // 2
    if not 0 <= requested_index < frame_count:
        raise UsageError(
            f"there is no frame {requested_index}; choose a reference from 0 to {frame_count - 1}"
        )
    return requested_index


def _get_max_pixels(options: RemovalOptions) -> int | None:
    return MAX_PREVIEW_PIXELS if options.preview else None
