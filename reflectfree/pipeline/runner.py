"""The flow of one removal: validate, separate, write. The first separation imports torch."""

import gc
import math
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from threading import Event

import numpy as np

from reflectfree.core.notices import GPU_FULL
from reflectfree.core.options import BACKBONE_ENVIRONMENT_VARIABLE, Device, RemovalOptions
from reflectfree.core.progress import ProgressCallback, ignore_progress
from reflectfree.core.separation import Separation
from reflectfree.errors import OutOfMemoryError, ReflectfreeError, is_out_of_memory
from reflectfree.io.mask import load_mask
from reflectfree.pipeline.attenuation import attenuate_reflection
from reflectfree.pipeline.inputs import Capture
from reflectfree.pipeline.motion_photo import upsample_to_still
from reflectfree.pipeline.outputs import OutputPlan, validate_outputs, write_outputs
from reflectfree.pipeline.record import Record
from reflectfree.pipeline.result import Result
from reflectfree.utils.threads import run_in_background
lazy from reflectfree.engines.burst.pipeline import separate_burst
lazy from reflectfree.engines.flash.pipeline import separate_flash
lazy from reflectfree.engines.single import separate_single
lazy from reflectfree.models.model_store import ModelStore

SEPARATION_PROGRESS_FRACTION = 0.9
FLOAT16_EXPONENT_MASK = 0x7C00


def process_capture(
    capture: Capture,
    options: RemovalOptions,
    make_plan: Callable[[Path], OutputPlan],
    progress: ProgressCallback = ignore_progress,
    cancel_event: Event | None = None,
) -> tuple[Result, Record]:
    """Validate the outputs of `capture`, remove its reflection, and write them.

    Args:
        capture: Inputs that are files.
        make_plan: Returns the output paths for the path of a reference.
        cancel_event: See `remove_reflection`.
    """

    def report_stage(stage: str, completed_fraction: float) -> None:
        progress(stage, completed_fraction * SEPARATION_PROGRESS_FRACTION)

    assert capture.reference_path
    mask_path = _get_mask_path(options)
    plan = make_plan(capture.reference_path)
    validate_outputs(plan, capture, mask_path)

    result = remove_reflection(capture, options, report_stage, cancel_event)

    report_stage("writing", 1)
    if result.reference and result.reference != capture.reference_path:
        plan = make_plan(result.reference)
    # The paths may have changed, and so may the files while the engine ran.
    validate_outputs(plan, capture, mask_path, result.separation.steps)
    with _translate_out_of_memory(capture):
        return result, write_outputs(plan, result)


def remove_reflection(
    capture: Capture,
    options: RemovalOptions,
    progress: ProgressCallback = ignore_progress,
    cancel_event: Event | None = None,
) -> Result:
    """Decode and separate `capture`, then apply the strength and the mask. Writes no file.

    Once `cancel_event` is set, the next stage raises CancelledError instead of starting.
    """

    def start_stage(stage: str, completed_fraction: float) -> None:
        if cancel_event and cancel_event.is_set():
            raise CancelledError
        progress(stage, completed_fraction)

    start_time = time.perf_counter()
    start_stage("reading", 0)
    with _translate_out_of_memory(capture):
        mask = None if options.mask is None else load_mask(options.mask)
        if mask:
            mask.validate_size(*capture.size)
        capture.frames.start_prefetch()
        digest_future = run_in_background(lambda: capture.input_digest)
        try:
            separation = separate_capture(capture, options, start_stage)
        finally:
            capture.frames.stop_prefetch()
        _validate_finite(separation)
        separation = capture.frames.reload_reference(separation)
        if capture.motion_photo:
            separation = upsample_to_still(separation, capture.motion_photo)
        separation = replace(separation, notices=capture.notices + separation.notices)
        return Result(
            mode=capture.mode,
            separation=attenuate_reflection(separation, options.strength, mask),
            full_reflection=separation.reflection,
            reference=capture.frame_paths[separation.reference_index],
            inputs=capture.inputs,
            mask=_get_mask_path(options),
            input_digest=digest_future.result(),
            is_preview=capture.is_preview,
            seconds=time.perf_counter() - start_time,
        )


def separate_capture(
    capture: Capture, options: RemovalOptions, progress: ProgressCallback
) -> Separation:
    """Run the engine on `options.device`, and again on the CPU if a GPU runs out of memory."""
    model_store = get_model_store(options)
    try:
        return _run_engine(capture, options, model_store, progress)
    except Exception as error:
        if model_store.device.type == "cpu" or not is_out_of_memory(error):
            raise
    # Outside the handler, the traceback no longer holds the GPU tensors.
    cpu_model_store = get_model_store(replace(options, device="cpu"))
    separation = _run_engine(capture, options, cpu_model_store, progress)
    return replace(separation, notices=(GPU_FULL, *separation.notices))


def get_model_store(options: RemovalOptions) -> ModelStore:
    """Return the models for `options`. They are cached, so weights load once in a process."""
    backbone = options.backbone or os.environ.get(BACKBONE_ENVIRONMENT_VARIABLE)
    return _load_model_store(options.device, options.weights, Path(backbone) if backbone else None)


@lru_cache(maxsize=2)
def _load_model_store(device: Device, weights: Path | None, backbone: Path | None) -> ModelStore:
    with _pause_garbage_collection():  # importing torch triggers collections that free nothing
        return ModelStore(device, weights, backbone_directory=backbone)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # move the new objects to the oldest generation, unscanned
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def _run_engine(
    capture: Capture, options: RemovalOptions, model_store: ModelStore, progress: ProgressCallback
) -> Separation:
    frames = capture.frames
    match capture.mode:
        case "flash":
            return separate_flash(frames[0], frames[1:], model_store, progress)
        case "burst":
            is_fixed = options.reference is not None or capture.motion_photo is not None
            reference = capture.reference_index if is_fixed else None
            return separate_burst(
                frames, model_store, progress, reference=reference, swap=options.swap
            )
        case "single":
            return separate_single(frames[0], model_store, progress)


def _validate_finite(separation: Separation) -> None:
    reflection = separation.reflection
    is_finite = math.isfinite(separation.confidence)
    if is_finite and reflection is not None:
        # np.isfinite is slow for float16, so test whether any exponent has all bits set.
        bits = reflection.astype(np.float16, copy=False).view(np.uint16)
        is_finite = all(
            (bits[rows] & FLOAT16_EXPONENT_MASK).max() < FLOAT16_EXPONENT_MASK
            for rows in separation.reference.iter_row_slices()
        )
    if not is_finite:
        raise ReflectfreeError(
            f"{separation.reference.name}: the estimated reflection contains NaN or infinity; "
            'use the shipped weights, or try `device="cpu"`'
        )


@contextmanager
def _translate_out_of_memory(capture: Capture) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, ReflectfreeError) or not is_out_of_memory(error):
            raise
        raise OutOfMemoryError(
            f"{capture.reference_path or capture.mode}: out of memory; "
            "close other programs, give smaller pictures, or use `preview=True`"
        ) from error


def _get_mask_path(options: RemovalOptions) -> Path | None:
    return options.mask if isinstance(options.mask, Path) else None
