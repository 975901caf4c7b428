"""Process the jobs of a batch: skip what is up to date; separate, write and record the rest."""

import time
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from reflectfree.batch.discovery import InputFile
from reflectfree.batch.jobs import Job
from reflectfree.batch.report.assets import needs_alternative, write_set_assets
from reflectfree.batch.result_store import Outcome, ResultStore, get_input_names
from reflectfree.batch.scheduler import JobContext, run_concurrently
from reflectfree.core.notices import Notice
from reflectfree.core.progress import ProgressCallback, ignore_progress
from reflectfree.errors import (
    EditedOutputError,
    InputError,
    ReflectfreeError,
    format_for_cli,
    is_out_of_memory,
)
from reflectfree.pipeline.inputs import Capture, open_capture
from reflectfree.pipeline.outputs import validate_outputs, write_outputs
from reflectfree.pipeline.record import serialize_notice
from reflectfree.pipeline.result import Result
from reflectfree.pipeline.runner import get_model_store, remove_reflection


@dataclass(frozen=True)
class BatchRunner:
    store: ResultStore

    def run_jobs(
        self, jobs: Sequence[Job], progress: ProgressCallback = ignore_progress
    ) -> Generator[tuple[Job, Outcome]]:
        """Yield (job, outcome): first the jobs that need no work, then the rest in order."""
        pending_jobs = []
        for job in jobs:
            if not job.needs_processing:
                yield job, Outcome(job.make_initial_record())
            elif outcome := self.store.find_outcome(job):
                yield job, outcome
            else:
                pending_jobs.append(job)
        if pending_jobs:
            get_model_store(pending_jobs[0].options)  # an invalid device or weights end the run
            yield from run_concurrently(pending_jobs, self._run_job, progress)

    def _run_job(self, job: Job, context: JobContext) -> tuple[Job, Outcome]:
        """Process `job`, and turn any error into a "failed" outcome."""
        start_time = time.perf_counter()
        try:
            outcome = self._process_job(job, context)
            self.store.manifest.delete_failure(get_input_names(job))
        except CancelledError:
            raise
        except Exception as error:
            message = _describe_error(error, job)
            outcome = Outcome(replace(job.make_initial_record(), status="failed", error=message))
            with suppress(ReflectfreeError):  # the disk may be full
                record = self.store.remove_paths(outcome.record)
                self.store.manifest.save_failure(get_input_names(job), record)
        seconds = round(time.perf_counter() - start_time, 2)
        return job, replace(outcome, record=replace(outcome.record, seconds=seconds))

    def _process_job(self, job: Job, context: JobContext) -> Outcome:
        signature = self.store.compute_signature(job)
        file_digests = {path: self.store.digest_cache.get_digest(path) for path in job.input_paths}
        reference = job.expected_reference
        try:
            with context.reserve_memory():
                capture = replace(_open_job(job), file_digests=file_digests)
                reference = _find_input(job, capture.reference_path)
                plan, _ = self.store.make_plan(job, reference)
                validate_outputs(plan, capture, _get_mask_path(job))
                result = remove_reflection(
                    capture, job.options, context.progress, context.cancel_event
                )
                reference = _find_input(job, result.reference)
                alternative = _separate_alternative(job, result, file_digests, context.cancel_event)
            context.progress("writing", 1)
            result = replace(result, is_batch=True)
            return self._write_result(job, capture, result, alternative, signature)
        except EditedOutputError:
            if outcome := self.store.find_kept_outcome(job, reference):
                return outcome
            raise

    def _write_result(
        self, job: Job, capture: Capture, result: Result, alternative: Result | None, signature: str
    ) -> Outcome:
        """Validate again and write under a lock, because another batch may share the directory."""
        store, reference = self.store, _find_input(job, result.reference)
        result_path = store.layout.get_result_path(reference, is_preview=False)
        with store.manifest.hold_lock(store.layout.get_relative_name(result_path.with_suffix(""))):
            plan, kept_paths = store.make_plan(job, reference)
            validate_outputs(plan, capture, _get_mask_path(job), result.separation.steps)
            record = write_outputs(plan, result)
            kept_notices = [
                serialize_notice(Notice("edited-result", f"{path} was edited, so it is kept."))
                for path in kept_paths
            ]
            record = replace(record, notices=record.notices + kept_notices)
            entry = store.make_entry(job, reference, record, signature, result.input_digest)
            write_set_assets(
                store.manifest.directory,
                entry.key,
                result,
                job.options,
                look=plan.encoder_options.look,
                alternative=alternative,
            )
            store.manifest.save_entry(entry)
            if not result.is_preview:
                store.delete_previews(job)
        return Outcome(record, entry.key)


def _open_job(job: Job) -> Capture:
    """Open the inputs of `job`. If a still does not match the video of its name, use the video."""
    assert job.group.mode
    still = job.group.inputs[0]
    try:
        return open_capture(job.group.mode, job.input_paths, job.options)
    except InputError:
        if still.clip not in job.group.inputs:
            raise
    capture = open_capture("burst", job.input_paths[1:], job.options)
    message = f"Not used: {still.name} could not be matched to the video of the same name."
    return replace(capture, notices=(*capture.notices, Notice("unused-file", message)))


def _separate_alternative(
    job: Job, result: Result, file_digests: dict[Path, str], cancel_event: Event
) -> Result | None:
    """Return a preview with the other layer kept, if the report should show both choices."""
    if result.mode != "burst" or not (job.options.swap or needs_alternative(result)):
        return None
    options = replace(job.options, swap=not job.options.swap, preview=True, mask=None, strength=1)
    if job.group.is_still_burst and result.reference != job.expected_reference.path:
        options = replace(options, reference=job.input_paths.index(Path(result.reference or "")))
    with suppress(ReflectfreeError):  # the result is valid without it
        capture = replace(_open_job(replace(job, options=options)), file_digests=file_digests)
        return remove_reflection(capture, options, cancel_event=cancel_event)
    return None


def _find_input(job: Job, path: Path | None) -> InputFile:
    """Return the member with this path. The result of a Live Photo is named after its still."""
    return next((x for x in job.group.members if x.path == path), job.expected_reference)


def _get_mask_path(job: Job) -> Path | None:
    return job.options.mask if isinstance(job.options.mask, Path) else None


def _describe_error(error: Exception, job: Job) -> str:
    path = job.expected_reference.path
    if isinstance(error, ReflectfreeError):
        return format_for_cli(str(error))
    if is_out_of_memory(error):
        return f"{path}: out of memory; close other programs, or use --preview"
    return (
        f"{path}: unexpected {type(error).__name__} ({error}); "
        f"run reflectfree {job.group.mode} on this set for the traceback"
    )
