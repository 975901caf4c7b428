"""Partition input files into flash sets, bursts, exposure brackets and lone photos.

Image content determines which neighbors belong together. Capture times and flash flags, where
they are reliable, then determine the boundaries and the mode of each set.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import batched, pairwise
from statistics import median_low

from reflectfree.batch.discovery import InputFile
from reflectfree.batch.groups import (
    Group,
    make_burst_group,
    make_flash_group,
    make_lone_group,
    make_single_group,
)
from reflectfree.batch.sequence import MAX_SET_GAP_SECONDS, PhotoSequence, compute_time_gap
from reflectfree.core.exposure import is_exposure_bracket
from reflectfree.core.options import MAX_FLASH_COUNT, Mode
from reflectfree.core.progress import ProgressCallback, ignore_progress
from reflectfree.errors import UsageError
from reflectfree.utils.sorting import get_natural_sort_key

MIN_BURST_GAP_LIMIT_SECONDS = 3
MAX_BURST_GAP_LIMIT_SECONDS = 15
BURST_GAP_TO_MEDIAN_RATIO = 10
# Two photos with different flash flags this close in time need less correlation to be a pair.
MAX_QUICK_PAIR_GAP_SECONDS = 10
MIN_QUICK_PAIR_CORRELATION = 0.2
# Ambient frames continue into a flash pair if the gap to it is at most the larger of these.
MIN_MIX_GAP_LIMIT_SECONDS = 1
MIX_GAP_TO_MEDIAN_RATIO = 3
# Among three or more photos, an unrecorded flash must change the mean log code value this much.
MIN_FLASH_INTENSITY_CHANGE = 0.1
MAX_THUMBNAIL_THREAD_COUNT = 8

type _Files = list[InputFile]


def find_groups(
    files: Sequence[InputFile],
    mode: Mode | None = None,
    group_size: int | None = None,
    progress: ProgressCallback = ignore_progress,
    *,
    include_singles: bool = False,
) -> list[Group]:
    """Return groups, in order of name, such that each of `files` is a member of exactly one.

    Args:
        files: In natural order of name.
        mode: The mode of every set; None selects it for each set.
        group_size: The number of consecutive photos in each set; None compares their content.
        progress: Receives the fraction of `files` that has been compared.
        include_singles: Whether a photo that is in no set becomes a set with mode "single".
    """
    validate_group_size(group_size, mode)
    groups = []
    streams: dict[object, _Files] = defaultdict(list)
    for file in files:
        if file.ignore_reason or file.kind == "video" or mode == "single":
            groups.append(make_lone_group(file))
        elif group_size:  # an unreadable file keeps its index, or the later sets would shift
            streams[file.name.parent].append(file)
        elif header := file.header:
            sides = frozenset((header.width, header.height))
            streams[file.name.parent, header.camera, header.kind, sides].append(file)
        else:
            groups.append(make_lone_group(file))

    compared_count = 0

    def report_progress(file_count: int) -> None:
        nonlocal compared_count
        compared_count += file_count
        progress("looking for sets", compared_count / len(files))

    thread_count = min(os.process_cpu_count() or 1, MAX_THUMBNAIL_THREAD_COUNT)
    with ThreadPoolExecutor(thread_count) as executor:
        for stream in streams.values():
            if group_size:
                chunks = batched(stream, group_size, strict=False)
                groups += [_classify_chunk(list(chunk), mode, executor) for chunk in chunks]
            else:
                groups += _group_by_content(PhotoSequence(stream, executor, report_progress), mode)
    groups = [_assign_lone_mode(group, mode, include_singles) for group in groups]
    return sorted(
        groups, key=lambda group: min(get_natural_sort_key(x.name) for x in group.members)
    )


def validate_group_size(group_size: int | None, mode: Mode | None) -> None:
    if group_size is None:
        return
    valid_sizes = {"flash": range(2, MAX_FLASH_COUNT + 2), "single": range(1, 2)}
    if group_size not in valid_sizes.get(mode or "", range(2, group_size + 1)):
        raise UsageError(
            f"--group-size {group_size} does not fit; a flash set has 2 to {MAX_FLASH_COUNT + 1} "
            "photos, a burst 2 or more, and --mode single 1"
        )


def _assign_lone_mode(group: Group, mode: Mode | None, include_singles: bool) -> Group:
    """Turn a lone file into a burst of its video frames or into a single, if the options allow."""
    file = group.members[0]
    if group.mode or group.error or group.is_bracket or file.ignore_reason:
        return group
    if file.has_motion and mode in (None, "burst"):
        return make_burst_group([file])
    if file.kind != "video" and (include_singles or mode == "single"):
        return make_single_group([file], file)
    return group


def _classify_chunk(files: _Files, mode: Mode | None, executor: Executor) -> Group:
    """Return `files`, whose number the user specified, as one group."""
    if len(files) == 1:
        return make_lone_group(files[0])
    if mode:
        return make_flash_group(files) if mode == "flash" else make_burst_group(files)
    is_flash_set = _has_mixed_flash_flags(files)
    if not is_flash_set and len(files) == 2:
        sequence = PhotoSequence(files, executor, lambda count: None, use_capture_times=False)
        is_flash_set = not sequence.errors and sequence.has_lighting_change(*files)
    if is_flash_set:
        return make_flash_group(files)
    return _make_bracket_group(files) if _is_bracket(files) else make_burst_group(files)


def _group_by_content(sequence: PhotoSequence, mode: Mode | None) -> Iterator[Group]:
    for file, error in sequence.errors.items():
        yield make_lone_group(file, error)
    for view in _split_between(sequence.files, lambda a, b: not _is_same_view(a, b, sequence)):
        for run in _split_at_time_gaps(view, sequence):
            if len(run) == 1:
                yield make_lone_group(run[0])
            elif mode == "burst":
                yield make_burst_group(run)
            elif mode == "flash":
                yield from _classify_as_flash_sets(run, sequence)
            else:
                yield from _classify_run(run, sequence)


def _is_same_view(first: InputFile, second: InputFile, sequence: PhotoSequence) -> bool:
    similarity = sequence.get_similarity(first, second)
    return similarity.is_same_view or (
        first.flash_fired != second.flash_fired
        and 0 < compute_time_gap(first, second) <= MAX_QUICK_PAIR_GAP_SECONDS
        and similarity.correlation >= MIN_QUICK_PAIR_CORRELATION
    )


def _split_at_time_gaps(view: _Files, sequence: PhotoSequence) -> list[_Files]:
    """Separate the retakes of one view. Capture times that would leave no set are ignored."""

    def involves_flash(first: InputFile, second: InputFile) -> bool:
        return (has_ambient and first.flash_fired) or sequence.has_lighting_change(first, second)

    if len(view) == 1:
        return [view]
    has_ambient = not all(file.flash_fired for file in view)
    gaps = [compute_time_gap(*pair) for pair in pairwise(view) if not involves_flash(*pair)]
    burst_limit = BURST_GAP_TO_MEDIAN_RATIO * median_low(gaps or [0])
    burst_limit = min(MAX_BURST_GAP_LIMIT_SECONDS, max(MIN_BURST_GAP_LIMIT_SECONDS, burst_limit))

    def exceeds_limit(first: InputFile, second: InputFile) -> bool:
        limit = MAX_SET_GAP_SECONDS if involves_flash(first, second) else burst_limit
        return compute_time_gap(first, second) > limit

    runs = _split_between(view, exceeds_limit)
    is_probable_set = len(view) > 2 or sequence.has_lighting_change(view[0], view[1])
    return [view] if len(runs) == len(view) and is_probable_set else runs


def _classify_run(run: _Files, sequence: PhotoSequence) -> Iterator[Group]:
    """Divide photos of one view and one time into flash sets, bursts and brackets."""
    if _is_certain_bracket(run):
        yield _make_bracket_group(run)
        return
    segments = _find_flash_sets(run, sequence) if _may_have_flash(run, sequence) else [(run, False)]
    for files, is_flash_set in segments:
        if is_flash_set:
            yield make_flash_group(files)
        elif _is_bracket(files):
            yield _make_bracket_group(files)
        elif len(files) == 1 or (len(files) == 2 and all(file.has_motion for file in files)):
            yield from map(make_lone_group, files)  # each clip has more frames than the two stills
        else:
            yield make_burst_group(files)


def _may_have_flash(run: _Files, sequence: PhotoSequence) -> bool:
    """Return False for a burst whose shading changes only through motion or flicker."""
    if len(run) == 2 or any(file.flash_fired for file in run) or _is_bracket(run):
        return True
    changes = (sequence.get_similarity(*pair).log_intensity_change for pair in pairwise(run))
    return max(map(abs, changes)) >= MIN_FLASH_INTENSITY_CHANGE


def _classify_as_flash_sets(run: _Files, sequence: PhotoSequence) -> Iterator[Group]:
    """Use the flash flags if they distinguish the photos; otherwise pair them consecutively."""
    segments = _find_flash_sets(run, sequence) if _has_mixed_flash_flags(run) else [(run, False)]
    for files, is_flash_set in segments:
        for chunk in batched(files, len(files) if is_flash_set else 2, strict=False):
            yield make_flash_group(chunk) if len(chunk) > 1 else make_lone_group(chunk[0])


def _find_flash_sets(run: _Files, sequence: PhotoSequence) -> list[tuple[_Files, bool]]:
    """Partition `run` into (files, is_flash_set): pairs, extended by adjacent photos."""
    segments = list(_find_flash_pairs(run, sequence))
    for index, (files, is_flash_set) in enumerate(segments):
        if is_flash_set:
            continue
        previous_set = segments[index - 1][0] if index else []
        next_set = segments[index + 1][0] if index + 1 < len(segments) else []
        gap_before = gap_after = float("inf")
        if previous_set and _extends_flash_set(files, previous_set, sequence, is_after=True):
            gap_before = compute_time_gap(previous_set[-1], files[0])
        if next_set and _extends_flash_set(files, next_set, sequence, is_after=False):
            gap_after = compute_time_gap(files[-1], next_set[0])
        if gap_after < gap_before:
            next_set[:0] = files
            files.clear()
        elif gap_before < float("inf"):
            previous_set += files
            files.clear()
    return [(files, is_flash_set) for files, is_flash_set in segments if files]


def _find_flash_pairs(run: _Files, sequence: PhotoSequence) -> Iterator[tuple[_Files, bool]]:
    """Yield (files, is_pair): pairs where the lighting alternates, and the photos between them."""
    unpaired: _Files = []
    for alternating in _split_between(run, lambda a, b: not sequence.has_lighting_change(a, b)):
        gaps = [compute_time_gap(*pair) for pair in pairwise(alternating)]
        # Of an odd number, omit the end that leaves the shorter gaps, or that adjoins `unpaired`.
        gap_difference = sum(gaps[::2]) - sum(gaps[1::2])
        if len(alternating) % 2 and (gap_difference > 0 or (gap_difference == 0 and unpaired)):
            unpaired.append(alternating.pop(0))
        for chunk in batched(alternating, 2, strict=False):
            if len(chunk) == 1:
                unpaired += chunk
                continue
            if unpaired:
                yield unpaired, False
            unpaired = []
            yield list(chunk), True
    if unpaired:
        yield unpaired, False


def _extends_flash_set(
    files: _Files, flash_set: _Files, sequence: PhotoSequence, *, is_after: bool
) -> bool:
    """Return whether unpaired `files` belong to the adjacent `flash_set`."""
    boundary = (flash_set[-1], files[0]) if is_after else (files[-1], flash_set[0])
    if not _has_mixed_flash_flags(flash_set):
        # Without flags, accept only more flash photos after an ambient one and a brighter one.
        return (
            is_after
            and len(flash_set) == 2
            and len(files) < MAX_FLASH_COUNT
            and sequence.get_similarity(*flash_set).log_intensity_change > 0
            and not sequence.has_lighting_change(*boundary)
        )
    if all(file.flash_fired for file in files):
        return True
    gaps = [compute_time_gap(*pair) for pair in pairwise(files)]
    limit = MIN_BURST_GAP_LIMIT_SECONDS
    if gaps:
        limit = max(MIN_MIX_GAP_LIMIT_SECONDS, round(MIX_GAP_TO_MEDIAN_RATIO * median_low(gaps)))
    return not any(file.flash_fired for file in files) and compute_time_gap(*boundary) <= limit


def _has_mixed_flash_flags(files: _Files) -> bool:
    return len({file.flash_fired for file in files}) == 2


def _is_bracket(files: _Files) -> bool:
    exposures = [file.header.exposure for file in files if file.header]
    return len(exposures) == len(files) > 1 and is_exposure_bracket(exposures)


def _is_certain_bracket(files: _Files) -> bool:
    """Return whether `files` are a bracket even if clipping makes their shading appear to differ.

    Sets with an unrecorded flash have at most two exposure times: one ambient, one flash.
    """
    exposure_times = {file.header.exposure.seconds for file in files if file.header}
    return len(exposure_times) > 2 and not any(x.flash_fired for x in files) and _is_bracket(files)


def _make_bracket_group(files: _Files) -> Group:
    return Group(tuple(files), tuple(files), is_bracket=True)


def _split_between(
    files: _Files, is_boundary: Callable[[InputFile, InputFile], bool]
) -> list[_Files]:
    parts = [files[:1]] if files else []
    for previous, file in pairwise(files):
        if is_boundary(previous, file):
            parts.append([])
        parts[-1].append(file)
    return parts
