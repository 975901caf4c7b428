"""Determine what earlier batches wrote for a photo, and which of those files are now the user's."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reflectfree.batch.discovery import InputFile
from reflectfree.batch.jobs import Job
from reflectfree.batch.legacy_state import (
    LegacyEntry,
    compute_legacy_mark,
    compute_legacy_signature,
)
from reflectfree.batch.manifest import Manifest, ManifestEntry
from reflectfree.batch.output_layout import OutputLayout
from reflectfree.batch.sequence import read_decoded_thumbnail
from reflectfree.batch.signature import DigestCache
from reflectfree.batch.similarity import PairSimilarity, ThumbnailDescriptor, compare_thumbnails
from reflectfree.errors import ReflectfreeError
from reflectfree.io.overwrite_policy import inspect_output
from reflectfree.io.read import read_thumbnail
from reflectfree.utils.hashing import combine_file_digests, compute_sampled_digest

MIN_SAME_PHOTO_CORRELATION = 0.97

type Entry = ManifestEntry | LegacyEntry


@dataclass(frozen=True)
class OutputHistory:
    """What earlier batches wrote under one result name, if that was for the same photo.

    Attributes:
        entry: The state of that result, if it survives.
        input_digests: The input digests that those outputs store.
        legacy_mark: The one of them that version 0.1.0 stored, if any.
    """

    entry: Entry | None = None
    input_digests: frozenset[str] = frozenset()
    legacy_mark: str | None = None


@dataclass(frozen=True)
class HistoryReader:
    """Compares the state in `manifest` with the files on disk. It writes nothing."""

    layout: OutputLayout
    manifest: Manifest
    digest_cache: DigestCache

    def load_history(self, job: Job, reference: InputFile, result_path: Path) -> OutputHistory:
        entry = self.load_entry(result_path)
        if entry is None:
            return self._load_legacy_history(job, reference, result_path)
        if not self.is_same_photo(entry, reference):
            return OutputHistory()
        mark = compute_legacy_mark(reference)  # extra outputs of 0.1.0 may remain
        return OutputHistory(entry, frozenset([entry.input_digest, mark]), mark)

    def load_entry(self, result_path: Path) -> ManifestEntry | None:
        entry = self.manifest.load_entry(self.layout.get_relative_name(result_path))
        if entry:
            self.digest_cache.digests_by_stamp.update(entry.digests_by_stamp)
        return entry

    def find_legacy_entry(self, job: Job, result_path: Path) -> LegacyEntry | None:
        """Return the format 1 entry that has the inputs and the options of `job`."""
        for entry in self._get_legacy_entries(result_path):
            signature = compute_legacy_signature(job, self.layout.options, self.digest_cache)
            if signature in entry.signatures:
                return entry
        return None

    def compute_reference_digests(self, reference: InputFile) -> list[str]:
        return [self.digest_cache.get_digest(reference.path), _hash_thumbnail(reference)]

    def is_same_photo(self, entry: ManifestEntry, reference: InputFile) -> bool:
        return (
            self.digest_cache.get_digest(reference.path) in entry.reference_digests
            or _hash_thumbnail(reference) in entry.reference_digests
        )

    def get_output_paths(self, entry: Entry | None) -> list[Path]:
        return [self.layout.output_directory / name for name in entry.output_names] if entry else []

    def find_changed_outputs(self, entry: Entry) -> list[Path]:
        """Return the outputs that are missing or differ. Format 1 has one digest for them all."""
        paths = self.get_output_paths(entry)
        if isinstance(entry, LegacyEntry):
            is_complete = all(path.is_file() for path in paths)
            is_unchanged = is_complete and compute_sampled_digest(paths) == entry.outputs_digest
            return [] if is_unchanged else paths
        return [
            path
            for path, digest in zip(paths, entry.output_digests.values(), strict=True)
            if not path.is_file() or self.digest_cache.get_digest(path) != digest
        ]

    def is_user_file(self, path: Path, job: Job, history: OutputHistory) -> bool:
        """Return whether `path` is an output of this photo that was edited or written manually."""
        if not path.is_file():
            return False
        is_known_output = path in self.get_output_paths(history.entry)
        existing = inspect_output(path)
        if existing is None:  # an editor replaced the mark
            return is_known_output
        if existing.input_digest == history.legacy_mark:
            return existing.is_edited or self._is_edited_legacy_result(path, history.entry)
        if existing.is_batch and not existing.is_edited:
            return False
        return is_known_output or existing.input_digest in {
            *history.input_digests,
            combine_file_digests(map(self.digest_cache.get_digest, job.input_paths)),
            compute_sampled_digest(sorted(job.input_paths, key=lambda path: path.name)),  # 0.1.0
        }

    def _is_edited_legacy_result(self, path: Path, entry: Entry | None) -> bool:
        """Attribute a change of the joint digest to the result, unless an extra output shows it."""
        if not isinstance(entry, LegacyEntry) or not self.find_changed_outputs(entry):
            return False
        result_path, *extra_paths = self.get_output_paths(entry)
        extras = map(inspect_output, extra_paths)
        return path == result_path and all(x and not (x.is_edited or x.is_batch) for x in extras)

    def _get_legacy_entries(self, result_path: Path) -> list[LegacyEntry]:
        return self.manifest.get_legacy_entries(self.layout.get_relative_name(result_path))

    def _load_legacy_history(
        self, job: Job, reference: InputFile, result_path: Path
    ) -> OutputHistory:
        """Return the history of a result that has no entry, or one of format 1."""
        matching_entry = self.find_legacy_entry(job, result_path)
        entry = matching_entry or min(
            self._get_legacy_entries(result_path),
            key=lambda entry: len(self.find_changed_outputs(entry)),
            default=None,
        )
        mark, existing = compute_legacy_mark(reference), inspect_output(result_path)
        has_mark = existing is not None and existing.input_digest == mark
        is_intact = entry is not None and not self.find_changed_outputs(entry)
        if matching_entry or (reference.capture_time and has_mark):
            is_same_photo = True
        elif reference.capture_time and is_intact:
            is_same_photo = False
        else:
            is_same_photo = self._confirm_by_content(reference, entry, result_path, has_mark)
        if not is_same_photo:
            return OutputHistory()
        if existing and is_intact:  # the input directory may have moved
            mark = existing.input_digest
        return OutputHistory(entry, frozenset([mark]), mark)

    def _confirm_by_content(
        self, reference: InputFile, entry: LegacyEntry | None, result_path: Path, has_mark: bool
    ) -> bool:
        """Compare `reference` with the original in the old report or, failing that, the result.

        The mark of 0.1.0 identifies a photo with no capture time only by its path.
        """
        original_path = self.manifest.directory / f"{entry.key}_before.jpg" if entry else None
        with suppress(ReflectfreeError):
            if original_path and original_path.is_file():
                similarity = _compare_files(reference.path, original_path)
                return similarity.correlation >= MIN_SAME_PHOTO_CORRELATION
            return has_mark and _compare_files(reference.path, result_path).is_same_view
        return False


def _compare_files(*paths: Path) -> PairSimilarity:
    return compare_thumbnails(*(ThumbnailDescriptor(read_thumbnail(path)) for path in paths))


def _hash_thumbnail(file: InputFile) -> str:
    return hashlib.sha256(read_decoded_thumbnail(file).tobytes()).hexdigest()
