"""Which paths may be written, and which existing files may be replaced."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reflectfree.errors import EditedOutputError, InputError, OutputError
from reflectfree.io.formats import get_output_format
from reflectfree.io.provenance import read_provenance
from reflectfree.utils.atomic_write import translate_write_errors
from reflectfree.utils.hashing import SAMPLED_DIGEST_LENGTH, compute_sampled_digest

PREVIEW_FLAG = "preview"
BATCH_FLAG = "batch"


@dataclass(frozen=True)
class ExistingOutput:
    """A file that reflectfree wrote.

    `is_edited` says that its bytes have changed since, and `is_batch` that `batch` wrote it.
    """

    input_digest: str
    is_preview: bool
    is_edited: bool
    is_batch: bool


@dataclass(frozen=True)
class OverwritePolicy:
    """The rules for the outputs of one result.

    Attributes:
        input_paths: The files that the result is made from. They are never replaced.
        get_input_digest: Returns their digest. It is called only if an output already exists.
        protected_paths: Other files that are never replaced.
        accepted_digests: Other input digests whose results count as results of these inputs.
        is_preview: The result is a preview, which never replaces a full-size result.
        force: Replace files that reflectfree did not write, edited results and other results.
    """

    input_paths: Sequence[Path]
    get_input_digest: Callable[[], str]
    protected_paths: Sequence[Path] = ()
    accepted_digests: frozenset[str] = frozenset()
    is_preview: bool = False
    force: bool = False

    def validate_path(
        self, path: Path, *, is_generated_name: bool, allow_missing_parent: bool = False
    ) -> None:
        """Raise OutputError unless an image can and may be written to `path`. Creates nothing.

        A file with a generated name is replaced only by a result of the same inputs.
        """
        with translate_write_errors(path):
            if path.is_dir():
                raise IsADirectoryError(errno.EISDIR, "")
            get_output_format(path)
            with suppress(FileNotFoundError):
                path.stat()  # unlike exists(), it raises if the name is too long
            if path.exists():
                self._validate_replacement(path, is_generated_name)
            directory = Path(os.path.realpath(path)).parent
            if allow_missing_parent:
                directory = _find_existing_ancestor(directory)
            tempfile.TemporaryFile(dir=directory).close()

    def _validate_replacement(self, path: Path, is_generated_name: bool) -> None:
        if _is_same_file_as_any(path, [*self.input_paths, *self.protected_paths]):
            raise OutputError(f"{path}: this is one of the inputs; choose another output name")
        if not path.is_file():
            raise OutputError(f"{path}: this is a pipe or device; name a regular file")
        if self.force and not self.is_preview:
            return
        existing = inspect_output(path)
        if self.is_preview and existing and not existing.is_preview:
            raise OutputError(
                f"{path}: a preview never replaces a full-size result; choose another name"
            )
        if self.force:
            return
        remedy = "choose another name, or replace it with `force=True`"
        if existing is None:
            raise OutputError(f"{path}: the file exists and reflectfree did not write it; {remedy}")
        if existing.is_edited:
            raise EditedOutputError(
                f"{path}: the file was edited after reflectfree wrote it; {remedy}"
            )
        if is_generated_name and not self._is_same_input(existing.input_digest):
            raise OutputError(
                f"{path}: the file holds the result of other photos, or of changed ones; {remedy}"
            )

    def _is_same_input(self, input_digest: str) -> bool:
        if input_digest in self.accepted_digests:
            return True
        if len(input_digest) == SAMPLED_DIGEST_LENGTH:  # a result of version 0.1.0
            paths = sorted(self.input_paths, key=lambda path: path.name)
            with suppress(InputError):
                return input_digest == compute_sampled_digest(paths)
        return input_digest == self.get_input_digest()


def format_input_mark(input_digest: str, *, is_preview: bool, is_batch: bool) -> str:
    """Return the text that is stored in an output, and that `inspect_output` parses."""
    return input_digest + f" {PREVIEW_FLAG}" * is_preview + f" {BATCH_FLAG}" * is_batch


def inspect_output(path: Path) -> ExistingOutput | None:
    """Return the provenance of `path`, or None if it is absent or reflectfree did not write it."""
    provenance = read_provenance(path)
    if provenance is None:
        return None
    input_digest, *flags = provenance.input_digest.split(" ")
    return ExistingOutput(
        input_digest=input_digest,
        is_preview=PREVIEW_FLAG in flags,
        is_batch=BATCH_FLAG in flags,
        is_edited=provenance.is_edited,
    )


def validate_directory(directory: Path) -> None:
    """Raise OutputError unless `directory` is writable or can be created. Creates nothing."""
    with translate_write_errors(directory):
        tempfile.TemporaryFile(dir=_find_existing_ancestor(directory.absolute())).close()


def _find_existing_ancestor(directory: Path) -> Path:
    return next(path for path in (directory, *directory.parents) if os.path.lexists(path))


def _is_same_file_as_any(path: Path, other_paths: Iterable[Path]) -> bool:
    status = path.stat()
    for other_path in other_paths:
        with suppress(OSError):
            if os.path.samestat(status, other_path.stat()):
                return True
    return False
