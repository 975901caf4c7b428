"""The `flash`, `burst` and `single` commands."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
lazy from concurrent.futures import Future

import click

from reflectfree.cli.options import PATH, CommandOptions, add_command_options
from reflectfree.cli.output_arguments import OutputArguments, OutputPlanner, add_output_arguments
from reflectfree.cli.terminal import print_message, print_record, show_progress_bar
from reflectfree.core.options import DEFAULT_VIDEO_FRAME_COUNT, MAX_FRAME_COUNT, Mode
from reflectfree.core.progress import ProgressCallback
from reflectfree.errors import InputError, ReflectfreeError, format_for_cli
from reflectfree.pipeline.record import Record, paths_to_strings, serialize_notice
lazy from reflectfree.io.mask import load_mask
lazy from reflectfree.io.read import read_header
lazy from reflectfree.pipeline.inputs import Capture, make_skipped_result_notice, open_capture
lazy from reflectfree.pipeline.runner import get_model_store, process_capture
lazy from reflectfree.utils.threads import run_in_background


@click.command(short_help="Clean a photo, guided by the same view taken with flash.")
@click.argument("ambient", type=PATH)
@click.argument("flash_paths", metavar="FLASH...", nargs=-1, required=True, type=PATH)
@add_output_arguments
@add_command_options
def flash(
    ambient: Path, flash_paths: Sequence[Path], outputs: OutputArguments, options: CommandOptions
) -> None:
    """Remove the reflection from AMBIENT, guided by FLASH, the same view taken with flash.

    The best mode for a subject that the flash reaches. The result keeps the ambient light.
    With several flash photos, one fills in the glare and the shadows of another.
    """
    _run_one_set("flash", [ambient, *flash_paths], outputs, options)


@click.command(short_help="Clean a frame of a handheld burst, a video or a Motion Photo.")
@click.argument(
    "frames", metavar="FRAME... | VIDEO | MOTION_PHOTO", nargs=-1, required=True, type=PATH
)
@click.option(
    "--reference",
    type=click.IntRange(0),
    metavar="N",
    help="The frame to clean, counted from 0. Default: the middle one.",
)
@click.option("--swap", is_flag=True, help="Keep the other layer, if the wrong one was removed.")
@click.option(
    "--video-frames",
    type=click.IntRange(2, MAX_FRAME_COUNT),
    default=DEFAULT_VIDEO_FRAME_COUNT,
    metavar="N",
    help=f"How many frames to take from a video. Default: {DEFAULT_VIDEO_FRAME_COUNT}.",
)
@add_output_arguments
@add_command_options
def burst(
    frames: Sequence[Path],
    reference: int | None,
    swap: bool,
    video_frames: int,
    outputs: OutputArguments,
    options: CommandOptions,
) -> None:
    """Remove the reflection from a handheld burst of two or more frames, a video or a Motion Photo.

    Move the camera sideways while you shoot, so that the reflection slides against the scene.
    """
    removal = replace(
        options.removal, reference=reference, swap=swap, video_frame_count=video_frames
    )
    _run_one_set("burst", frames, outputs, replace(options, removal=removal))


@click.command(short_help="Weaken the reflection in single photos (the fallback).")
@click.argument("photos", metavar="PHOTO...", nargs=-1, required=True, type=PATH)
@add_output_arguments
@add_command_options
def single(photos: Sequence[Path], outputs: OutputArguments, options: CommandOptions) -> int:
    """Weaken the reflection in each PHOTO.

    With no second view this is a guess from appearance, weaker than flash or burst.
    A photo that fails is reported, and the others are still processed.
    """
    photos = list(dict.fromkeys(photos))
    if len(photos) == 1:
        _run_one_set("single", photos, outputs, options)
        return 0
    return _run_each_photo(photos, outputs, options)


def _run_one_set(
    mode: Mode, paths: Sequence[Path], outputs: OutputArguments, options: CommandOptions
) -> None:
    start_time = time.perf_counter()
    try:
        planner = OutputPlanner(outputs, options)
        with show_progress_bar(quiet=options.quiet) as progress:
            progress("reading", 0)
            capture = open_capture(mode, paths, options.removal)
            _, record = process_capture(capture, options.removal, planner.make_plan, progress)
    except ReflectfreeError as error:
        _print_timed_record(_make_failure_record(mode, paths, error, options), start_time, options)
        raise
    _print_timed_record(record, start_time, options)


def _run_each_photo(
    photos: Sequence[Path], outputs: OutputArguments, options: CommandOptions
) -> int:
    """Process every photo, and return 1 if any failed."""
    earlier_results = set(filter(_is_reflectfree_output, photos))
    if len(earlier_results) == len(photos):
        earlier_results.clear()  # no glob mixed them in: the user asks for a second pass
    originals = [photo for photo in photos if photo not in earlier_results]
    planner = OutputPlanner(outputs, options, originals)
    if options.removal.mask is not None:
        load_mask(options.removal.mask)  # one error, not one for each photo
    next_capture = _prefetch_photo(originals[0], options)
    get_model_store(options.removal)  # likewise for the device and the weights

    for photo in filter(earlier_results.__contains__, photos):
        notice = serialize_notice(make_skipped_result_notice(photo))
        record = Record("ignored", [str(photo)], notices=[notice])
        print_record(record, as_json=options.as_json, quiet=options.quiet)
    exit_code = 0
    with show_progress_bar(quiet=options.quiet, time_left=True) as progress:
        for index, photo in enumerate(originals):
            start_time, capture = time.perf_counter(), next_capture
            if index + 1 < len(originals):
                next_capture = _prefetch_photo(originals[index + 1], options)
            photo_progress = _make_photo_progress(progress, originals, index)
            try:
                record = process_capture(
                    capture.result(), options.removal, planner.make_plan, photo_progress
                )[1]
            except ReflectfreeError as error:
                exit_code = 1
                record = _make_failure_record("single", [photo], error, options)
                print_message(format_for_cli(str(error)), label="Error")
            _print_timed_record(record, start_time, options, prefix=f"{photo}: ")
    return exit_code


def _prefetch_photo(photo: Path, options: CommandOptions) -> Future[Capture]:
    def open_and_decode() -> Capture:
        capture = open_capture("single", [photo], options.removal)
        capture.frames.start_prefetch()
        return capture

    return run_in_background(open_and_decode)


def _make_photo_progress(
    progress: ProgressCallback, photos: Sequence[Path], index: int
) -> ProgressCallback:
    label = f"{index + 1}/{len(photos)} {photos[index].name}"
    return lambda stage, fraction: progress(f"{label}: {stage}", (index + fraction) / len(photos))


def _is_reflectfree_output(path: Path) -> bool:
    with suppress(InputError):  # reported when the photo is processed
        return read_header(path).is_reflectfree_output
    return False


def _make_failure_record(
    mode: Mode, paths: Sequence[Path], error: ReflectfreeError, options: CommandOptions
) -> Record:
    return Record(
        "failed",
        paths_to_strings(paths),
        mode,
        error=format_for_cli(str(error)),
        is_preview=options.removal.preview,
    )


def _print_timed_record(
    record: Record, start_time: float, options: CommandOptions, prefix: str = ""
) -> None:
    record = replace(record, seconds=round(time.perf_counter() - start_time, 2))
    print_record(record, as_json=options.as_json, quiet=options.quiet, prefix=prefix)
