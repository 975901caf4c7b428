"""Decoding frames in background threads, shortly before an engine reads them."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Protocol, overload

from reflectfree.core.image import Photo
from reflectfree.core.separation import Separation
from reflectfree.isp.orientation import (
    estimate_relative_orientation,
    match_orientation,
    undo_orientation,
)

MIN_PREFETCH_COUNT = 2
MAX_PREFETCH_PIXELS = 64_000_000  # 384 MB of 16-bit RGB
MIN_WORKER_COUNT, MAX_WORKER_COUNT = 2, 4


class FrameDecoder(Protocol):
    def __call__(self, *, is_auxiliary: bool) -> Photo:
        """Decode a frame. An auxiliary one is not shown in the result, so it may be cheaper."""


class FramePrefetcher(Sequence[Photo]):
    """Frames in the stored orientation of the reference, which is decoded first.

    Only the reference is cached. Any other frame is released when it is read, and decoded again
    if it is read twice. `frame_pixels` is the size of one frame; it bounds the number that are
    decoded ahead.
    """

    def __init__(
        self, decoders: Sequence[FrameDecoder], reference_index: int, frame_pixels: int
    ) -> None:
        self._decoders = decoders
        self._reference_index = reference_index
        self._prefetch_count = max(MIN_PREFETCH_COUNT, MAX_PREFETCH_PIXELS // frame_pixels)
        self._pending = sorted(range(len(decoders)), key=lambda index: index != reference_index)
        self._futures: dict[int, Future[Photo]] = {}
        half_cpu_count = (os.process_cpu_count() or 1) // 2
        self._executor = ThreadPoolExecutor(
            min(MAX_WORKER_COUNT, max(MIN_WORKER_COUNT, half_cpu_count))
        )

    def start_prefetch(self) -> None:
        while self._pending and len(self._futures) < self._prefetch_count:
            index = self._pending.pop(0)
            self._futures[index] = self._executor.submit(self._decode_frame, index)

    def stop_prefetch(self) -> None:
        """Release the prefetched frames. Later reads decode in the calling thread."""
        self._pending.clear()
        self._futures.clear()
        self._executor.shutdown(wait=False, cancel_futures=True)

    def reload_reference(self, separation: Separation) -> Separation:
        """If the engine selected another reference, restore its full quality and orientation."""
        if separation.reference_index == self._reference_index:
            return separation
        photo = self._decoders[separation.reference_index](is_auxiliary=False)
        rotation = estimate_relative_orientation(photo, self._reference)
        reflection = separation.reflection
        return replace(
            separation,
            reference=photo,
            reflection=None if reflection is None else undo_orientation(reflection, rotation),
            steps={
                name: undo_orientation(image, rotation) for name, image in separation.steps.items()
            },
        )

    def __len__(self) -> int:
        return len(self._decoders)

    @overload
    def __getitem__(self, index: int) -> Photo: ...
    @overload
    def __getitem__(self, index: slice) -> list[Photo]: ...
    def __getitem__(self, index: int | slice) -> Photo | list[Photo]:
        indices = range(len(self))
        if isinstance(index, slice):
            return [self[frame_index] for frame_index in indices[index]]
        index, reference = indices[index], self._reference
        if index == self._reference_index:
            return reference
        return match_orientation(self._pop_frame(index), reference)

    @cached_property
    def _reference(self) -> Photo:
        return self._pop_frame(self._reference_index)

    def _decode_frame(self, index: int) -> Photo:
        return self._decoders[index](is_auxiliary=index != self._reference_index)

    def _pop_frame(self, index: int) -> Photo:
        if index in self._pending:
            self._pending.remove(index)
        future = self._futures.pop(index, None)
        photo = future.result() if future else self._decode_frame(index)
        self.start_prefetch()
        return photo
