"""Combine the detected groups with overrides.toml into the jobs of a batch."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reflectfree.batch.discovery import InputFile
from reflectfree.batch.groups import (
    Group,
    make_burst_group,
    make_flash_group,
    make_lone_group,
    make_single_group,
)
from reflectfree.batch.overrides import (
    Override,
    OverridesFile,
    format_value,
    get_table_name,
    normalize_table_name,
)
from reflectfree.core.notices import Notice
from reflectfree.core.options import RemovalOptions
from reflectfree.errors import InputError, ReflectfreeError, format_for_cli
from reflectfree.io.read import read_header
from reflectfree.pipeline.record import Record, Status, paths_to_strings, serialize_notice

EXPOSURE_BRACKET = Notice(
    "exposure-bracket",
    "These photos are an exposure bracket, so they are left alone.",
    "For a burst, keep the exposure fixed and move the camera sideways.",
)
SKIPPED_SET = Notice("skipped-set", "Skipped, because overrides.toml has skip = true.")


@dataclass(frozen=True, eq=False)
class Job:
    """A group with its effective options. `table_name` is that of its override, if it has one."""

    group: Group
    options: RemovalOptions
    table_name: str | None = None
    is_skipped: bool = False

    @property
    def needs_processing(self) -> bool:
        return self.group.mode is not None and not self.group.error and not self.is_skipped

    @property
    def input_paths(self) -> list[Path]:
        return [file.path for file in self.group.inputs]

    @property
    def expected_reference(self) -> InputFile:
        """The file that names the result, unless the engine finds it unusable."""
        if self.group.is_still_burst and self.options.reference is not None:
            return self.group.inputs[self.options.reference]
        return self.group.default_reference

    def make_initial_record(self) -> Record:
        """Return what is known before any processing."""
        group, inputs = self.group, paths_to_strings(self.input_paths)
        if group.error and not self.is_skipped:
            return Record("failed", inputs, group.mode, error=group.error)
        status: Status = "planned" if group.mode else "lone"
        notices = [EXPOSURE_BRACKET] if group.is_bracket else []
        if self.is_skipped:
            status, notices = "skipped", [SKIPPED_SET]
        elif reason := group.members[0].ignore_reason:
            status, notices = "ignored", [Notice("unused-file", f"Not used: {reason}.")]
        return Record(status, inputs, group.mode, notices=list(map(serialize_notice, notices)))


def make_jobs(
    groups: Sequence[Group],
    options: RemovalOptions,
    overrides: OverridesFile | None = None,
    known_names: Container[str] = (),
) -> list[Job]:
    """Return one job for each group, followed by one for each of its files that is not an input.

    Args:
        groups: Every group of the input directory.
        options: The options of a set that has no override.
        overrides: The tables to apply.
        known_names: Table names that are valid although no file of `groups` has them: those of
            earlier batches into the same output directory.

    Raises:
        InputError: A table names no set, or has a key that does not fit its set.
    """
    table_names = _match_tables(groups, overrides, known_names) if overrides else {}
    jobs = []
    for group in groups:
        job = Job(group, options)
        if overrides and group in table_names:
            job = _OverrideResolver(overrides, table_names[group], group).make_job(options)
        jobs.append(job)
        for file in job.group.unused_files:
            unused_file = replace(file, clip=None, ignore_reason=_explain_unused(file, job.group))
            jobs.append(Job(make_lone_group(replace(unused_file, error=None)), options))
    return jobs


def select_shard(jobs: Sequence[Job], number: int, count: int) -> list[Job]:
    """Return shard `number` (from 1) of `count`: round-robin over the sets, then over the rest."""
    sets_first = sorted(jobs, key=lambda job: not job.needs_processing)
    selected_jobs = set(sets_first[number - 1 :: count])
    return [job for job in jobs if job in selected_jobs]


def _explain_unused(file: InputFile, group: Group) -> str:
    name = group.default_reference.name
    if file not in group.members:
        return "it is the video of a Live Photo whose still is not processed as its own burst"
    if group.mode == "single":
        return f"only {name} of its set is processed, in single mode"
    if file.flash_fired:
        return f"the set of {name} has enough frames without this flash photo"
    return f"it is a further ambient photo of the flash set of {name}"


def _get_lookup_key(file: InputFile) -> str:
    return normalize_table_name(get_table_name(file.name))


def _match_tables(
    groups: Sequence[Group], overrides: OverridesFile, known_names: Container[str]
) -> dict[Group, str]:
    """Return the table name of each group that has one. Any file of a group can name it."""
    groups_by_key = {_get_lookup_key(file): group for group in groups for file in group.files}
    table_names: dict[Group, str] = {}
    for name, override in overrides.tables.items():
        group = groups_by_key.get(key := normalize_table_name(name))
        if group is None:
            if override.skip or key in known_names:
                continue
            problem = "is not a file of the input directory; give its path relative to it"
        elif reason := group.members[0].ignore_reason:
            if override.skip:
                continue
            problem = f"is not used, because {reason}; name a photo of a set"
        elif group in table_names:
            problem = f"is in the same set as {format_value(table_names[group])}; merge the tables"
        else:
            table_names[group] = name
            continue
        raise overrides.make_error((name,), f"{format_value(name)} {problem}")
    return table_names


class _OverrideResolver:
    """Applies one table to its group, and rejects the keys that do not fit."""

    def __init__(self, overrides: OverridesFile, table_name: str, group: Group) -> None:
        self._overrides = overrides
        self._table_name = table_name
        self._override: Override = overrides.tables[table_name]
        self._group = group

    def make_job(self, options: RemovalOptions) -> Job:
        override, group = self._override, self._group
        if override.skip or group.error:
            return Job(group, options, self._table_name, is_skipped=bool(override.skip))
        group = self._regroup()
        if group.mode is None and (keys := [key for key in override.to_dict() if key != "skip"]):
            suggested_mode = "single" if len(group.members) == 1 else "burst"
            raise self._make_error(keys[0], f'this is not a set; add mode = "{suggested_mode}"')
        if override.swap and group.mode != "burst":
            raise self._make_error("swap", f"it applies to a burst, not to mode {group.mode}")
        options = replace(
            options,
            strength=options.strength if override.strength is None else float(override.strength),
            mask=self._resolve_mask() or options.mask,
            swap=bool(override.swap),
            reference=self._resolve_frame_index(group, options) if group.mode == "burst" else None,
        )
        return Job(group, options, self._table_name)

    def _regroup(self) -> Group:
        """Return the group with the `mode` and, unless that is "burst", the `reference`."""
        group = self._group
        mode, members = self._override.mode or group.mode, group.members
        if mode == "burst":
            if len(members) == 1 and not members[0].has_motion:
                raise self._make_error("mode", "a burst needs two or more photos, or a video")
            ambient_frames = [member for member in members if not member.flash_fired]
            burst = make_burst_group(ambient_frames if len(ambient_frames) > 1 else members)
            return replace(burst, members=members)
        if mode == "flash":
            if len(members) == 1:
                raise self._make_error("mode", "a flash set needs two or more photos")
            return make_flash_group(members, self._resolve_reference(members))
        if mode == "single":
            if members[0].kind == "video":
                raise self._make_error("mode", 'a video needs mode = "burst"')
            named_member = _find_file(members, self._table_name) or group.default_reference
            return make_single_group(members, self._resolve_reference(members) or named_member)
        return group

    def _resolve_reference(self, candidates: Sequence[InputFile]) -> InputFile | None:
        reference = self._override.reference
        if reference is None:
            return None
        if isinstance(reference, int):
            file = candidates[reference] if reference < len(candidates) else None
        else:
            file = _find_file(candidates, reference)
        if file is None:
            raise self._make_error(
                "reference",
                f"expected a photo from {candidates[0].name} to {candidates[-1].name}, "
                f"or an index from 0 to {len(candidates) - 1}",
            )
        return file

    def _resolve_frame_index(self, group: Group, options: RemovalOptions) -> int | None:
        if group.is_still_burst:
            file = self._resolve_reference(group.inputs)
            return group.inputs.index(file) if file else None
        reference, frame_count = self._override.reference, options.video_frame_count
        if isinstance(reference, str) and _find_file(group.members, reference):
            return None
        if isinstance(reference, str) or (reference or 0) >= frame_count:
            raise self._make_error("reference", f"expected an index from 0 to {frame_count - 1}")
        return reference

    def _resolve_mask(self) -> Path | None:
        if self._override.mask is None:
            return None
        path = self._overrides.path.parent / self._override.mask
        try:
            read_header(path)
        except ReflectfreeError as error:
            raise self._make_error("mask", format_for_cli(str(error))) from error
        return path

    def _make_error(self, key: str, problem: str) -> InputError:
        value = format_value(self._override.to_dict().get(key))
        return self._overrides.make_error((self._table_name, key), f"{key} is {value}; {problem}")


def _find_file(files: Sequence[InputFile], name: str) -> InputFile | None:
    """Return the file with this path relative to the input directory, or with this base name."""
    key = normalize_table_name(name)
    return next(
        (x for x in files if key in (_get_lookup_key(x), _get_lookup_key(x).rpartition("/")[2])),
        None,
    )
