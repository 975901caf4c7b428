"""Decide which existing outputs are up to date, which may be replaced, and which are the user's.

`batch` replaces a file only if `batch` wrote it, for the same photo, and it is unedited. A result
of that photo which was edited, or which another command wrote, is the user's and is kept. Any other
file fails the validation of the plan.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from reflectfree.batch import legacy_state
from reflectfree.batch.discovery import InputFile
from reflectfree.batch.history import Entry, HistoryReader
from reflectfree.batch.jobs import Job
from reflectfree.batch.manifest import Manifest, ManifestEntry
from reflectfree.batch.output_layout import OutputLayout
from reflectfree.batch.overrides import get_table_name, normalize_table_name
from reflectfree.batch.report.assets import has_set_assets
from reflectfree.batch.signature import (
    DigestCache,
    compute_shipped_weights_digest,
    compute_signature,
    compute_weights_digest,
)
from reflectfree.core.notices import Notice
from reflectfree.core.options import BACKBONE_ENVIRONMENT_VARIABLE, RemovalOptions
from reflectfree.errors import EditedOutputError, ReflectfreeError
from reflectfree.io.overwrite_policy import inspect_output
from reflectfree.pipeline.outputs import OutputPlan
from reflectfree.pipeline.record import Record, paths_to_strings, serialize_notice
lazy from reflectfree.models.backbone_download import BACKBONE

KEPT_RESULT = Notice(
    "edited-result", "Its result was edited, or written by another command, so it is kept."
)
KEPT_STALE_RESULT = Notice(
    "edited-result",
    "Its result was edited, or written by another command, so it is kept, "
    "although the photos, the options or reflectfree have changed since.",
    "To process the set again, move the result or pass `force=True`.",
    warning=True,
)


@dataclass(frozen=True)
class Outcome:
    """A job's record, and the key of its report assets if it has any."""

    record: Record
    asset_key: str = ""


class ResultStore:
    """The results in an output directory, with their state. Its methods are thread-safe."""

    def __init__(
        self, layout: OutputLayout, manifest: Manifest, weights_directory: Path | None
    ) -> None:
        self.layout = layout
        self.manifest = manifest
        self.digest_cache = DigestCache()
        self._history_reader = HistoryReader(layout, manifest, self.digest_cache)
        self._weights_digests = [
            compute_shipped_weights_digest(),
            compute_weights_digest(weights_directory),
        ]

    def compute_signature(self, job: Job) -> str:
        return compute_signature(job, self.layout.options, self._weights_digests, self.digest_cache)

    def find_outcome(self, job: Job) -> Outcome | None:
        """Return a "skipped" or "kept" outcome if `job` needs no processing.

        An up-to-date full-size result also satisfies a job that requests a preview.
        """
        with suppress(ReflectfreeError, OSError):  # processing the job reports the cause
            expected = job.expected_reference
            references = [expected, *(file for file in job.group.inputs if file is not expected)]
            for is_preview in (False, True) if job.options.preview else (False,):
                for reference in references:
                    if outcome := self._find_current_outcome(job, reference, is_preview):
                        return outcome
            return self.find_kept_outcome(job, expected)
        return None

    def find_kept_outcome(self, job: Job, reference: InputFile) -> Outcome | None:
        """Return a "kept" outcome if the result of `reference` is the user's."""
        path = self.layout.get_result_path(reference, is_preview=job.options.preview)
        if self.layout.options.force or not path.is_file():
            return None
        history = self._history_reader.load_history(job, reference, path)
        if not self._history_reader.is_user_file(path, job, history):
            return None
        if history.entry:
            return self._make_outcome(job, reference, history.entry, KEPT_STALE_RESULT)
        record = replace(job.make_initial_record(), reference=str(reference.path), output=str(path))
        return Outcome(replace(record, status="kept", notices=[serialize_notice(KEPT_RESULT)]))

    def make_plan(self, job: Job, reference: InputFile) -> tuple[OutputPlan, list[Path]]:
        """Return the outputs to write, and the extra outputs that are omitted as the user's.

        Raises:
            EditedOutputError: The result itself is the user's.
        """
        plan = self.layout.make_plan(reference, is_preview=job.options.preview)
        history = self._history_reader.load_history(job, reference, plan.result_path)
        step_paths = sorted(plan.steps_directory.glob("*.png")) if plan.steps_directory else []
        existing_paths = [x for x in [*plan.image_paths, *step_paths] if x.is_file()]
        if plan.force:
            output_paths = self._history_reader.get_output_paths(history.entry)
            other_paths = [path for path in existing_paths if path not in output_paths]
            return replace(plan, protected_paths=self._find_input_paths(other_paths)), []
        kept_paths = [
            path for path in existing_paths if self._history_reader.is_user_file(path, job, history)
        ]
        if plan.result_path in kept_paths:
            raise EditedOutputError(f"{plan.result_path}: the result was edited, and is kept")
        plan = replace(
            plan,
            reflection_path=None if plan.reflection_path in kept_paths else plan.reflection_path,
            comparison_path=None if plan.comparison_path in kept_paths else plan.comparison_path,
            steps_directory=None if set(step_paths) & set(kept_paths) else plan.steps_directory,
            accepted_digests=history.input_digests,
        )
        return plan, kept_paths

    def make_entry(
        self, job: Job, reference: InputFile, record: Record, signature: str, input_digest: str
    ) -> ManifestEntry:
        """Return the state of the outputs that `record` names, which have just been written."""
        cache = self.digest_cache
        output_paths = [Path(path) for path in [record.output, *record.extra_outputs] if path]
        return ManifestEntry(
            record=self.remove_paths(record),
            signature=signature,
            input_names=get_input_names(job),
            input_digest=input_digest,
            reference_digests=self._history_reader.compute_reference_digests(reference),
            output_digests={
                self.layout.get_relative_name(path): cache.get_digest(path) for path in output_paths
            },
            digests_by_stamp=cache.export_digests([*job.input_paths, *output_paths]),
        )

    def remove_paths(self, record: Record) -> Record:
        """Return `record` as it is stored: the state is shared with the report, and can move."""
        directories = [self.layout.input_directory, self.layout.output_directory]
        prefixes = [f"{x}{os.sep}" for x in directories if x.is_absolute() and x.name]

        def make_relative(text: str) -> str:
            for prefix in sorted(prefixes, key=len, reverse=True):
                text = text.replace(prefix, "")
            return text

        def make_notices_relative(notices: list[dict[str, str]]) -> list[dict[str, str]]:
            return [{key: make_relative(text) for key, text in x.items()} for x in notices]

        return replace(
            record,
            inputs=[],
            reference=None,
            output=None,
            extra_outputs=[],
            warnings=make_notices_relative(record.warnings),
            notices=make_notices_relative(record.notices),
            error=record.error and make_relative(record.error),
        )

    def delete_previews(self, job: Job) -> None:
        """Delete the unedited previews of `job`, which now has a full-size result."""
        for reference in job.group.members:
            result_path = self.layout.get_result_path(reference, is_preview=True)
            entry = self._history_reader.load_entry(result_path)
            if not (entry and self._history_reader.is_same_photo(entry, reference)):
                continue
            for path in self._history_reader.get_output_paths(entry):
                output = inspect_output(path)
                if output and output.is_preview and output.is_batch and not output.is_edited:
                    with suppress(OSError):
                        path.unlink()
                        if path.parent != result_path.parent:
                            path.parent.rmdir()  # the steps directory, once it is empty
            if not result_path.exists():
                self.manifest.delete_entry(entry.key)

    def _find_current_outcome(
        self, job: Job, reference: InputFile, is_preview: bool
    ) -> Outcome | None:
        """Return the outcome under the name of `reference`, if an identical job made it."""
        path = self.layout.get_result_path(reference, is_preview=is_preview)
        entry = self._history_reader.load_entry(path) or self._history_reader.find_legacy_entry(
            job, path
        )
        if entry is None or not path.is_file() or not self._is_current(entry, job):
            return None
        changed_paths = self._history_reader.find_changed_outputs(entry)
        if changed_paths:
            history = self._history_reader.load_history(job, reference, path)
            user_paths = [
                x for x in changed_paths if self._history_reader.is_user_file(x, job, history)
            ]
            if self.layout.options.force:
                return None
            if path in user_paths:
                return self._make_outcome(job, reference, entry, KEPT_RESULT)
            if user_paths != changed_paths:
                return None
        if not has_set_assets(self.manifest.directory, entry.key):
            return None
        return self._make_outcome(job, reference, entry)

    def _is_current(self, entry: Entry, job: Job) -> bool:
        if isinstance(entry, ManifestEntry):
            return entry.signature == self.compute_signature(job) and not (
                _lacks_backbone(entry.record) and _is_backbone_available(job.options)
            )
        return (
            self._weights_digests[0] == legacy_state.SHIPPED_WEIGHTS_DIGEST
            and entry.record.mode == job.group.mode
            and legacy_state.is_legacy_job(job, self.layout.options)
        )

    def _make_outcome(
        self,
        job: Job,
        reference: InputFile,
        entry: Entry,
        kept_notice: Notice | None = None,
    ) -> Outcome:
        output, *extra_outputs = paths_to_strings(self._history_reader.get_output_paths(entry))
        record = replace(
            entry.record,
            status="kept" if kept_notice else "skipped",
            inputs=paths_to_strings(job.input_paths),
            reference=str(reference.path),
            output=output,
            extra_outputs=extra_outputs,
            seconds=0.0,
        )
        if kept_notice:  # the engine's messages describe the file that the user replaced
            messages = [serialize_notice(kept_notice)]
            warnings, notices = (messages, []) if kept_notice.warning else ([], messages)
            record = replace(record, warnings=warnings, notices=notices)
        return Outcome(record, entry.key)

    def _find_input_paths(self, paths: list[Path]) -> list[Path]:
        """Return those of `paths` that are files of the input directory, under any name."""
        return [path for path in paths if _get_file_id(path) in self._input_file_ids]

    @cached_property
    def _input_file_ids(self) -> set[tuple[int, int] | None]:
        files = (x for x in self.layout.files if not (x.header and x.header.is_reflectfree_output))
        return {_get_file_id(file.path) for file in files} - {None}


def get_input_names(job: Job) -> list[str]:
    return [normalize_table_name(get_table_name(file.name)) for file in job.group.files]


def _lacks_backbone(record: Record) -> bool:
    return any(notice["code"] == "no-backbone" for notice in record.notices + record.warnings)


def _is_backbone_available(options: RemovalOptions) -> bool:
    """Return whether the backbone is given or cached. This starts no download."""
    is_given = options.backbone or os.environ.get(BACKBONE_ENVIRONMENT_VARIABLE)
    return bool(is_given) or BACKBONE.cache_path.is_file()


def _get_file_id(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None
