"""Writing files so that each is either complete or absent."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from reflectfree.errors import OutputError

_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")
_MESSAGES_BY_ERRNO = {
    errno.ENOENT: "its directory does not exist; create the directory first",
    errno.ENOTDIR: "part of the path is a file, not a directory; choose another path",
    errno.EISDIR: "this is a directory; name a file in it",
    errno.ENOSPC: "the disk is full; free some space or choose another disk",
    errno.EDQUOT: "the disk quota is exceeded; free some space or choose another disk",
    errno.EACCES: "no permission to write there; choose another directory",
    errno.EROFS: "the disk is read-only; choose another directory",
    errno.ENAMETOOLONG: "the name is too long; choose a shorter one",
}


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a seekable, readable binary file that replaces `path` if the block raises no error.

    On Linux the file has no name until then, so a killed process leaves no partial file. If `path`
    is a symbolic link, its target is replaced. The permissions of a replaced file are preserved.
    """
    with translate_write_errors(path):
        target_path = Path(os.path.realpath(path))
        temporary_path = target_path.with_name(f".reflectfree-{secrets.token_hex(6)}.part")
        anonymous_file = _open_anonymous_file(target_path.parent)
        try:
            with anonymous_file or temporary_path.open("x+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
                if anonymous_file:
                    _link_anonymous_file(anonymous_file, temporary_path)
            with suppress(OSError):
                temporary_path.chmod(stat.S_IMODE(target_path.stat().st_mode))
            temporary_path.replace(target_path)
        finally:
            with suppress(OSError):
                temporary_path.unlink()


def create_directory(directory: Path) -> Path:
    """Create `directory` and its parents if necessary, and return it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(
            f"{directory}: cannot create this directory ({error.strerror}); choose another"
        ) from error
    return directory


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise an OutputError that names `path`, the cause and the remedy in place of an OSError."""
    try:
        yield
    except OSError as error:
        fallback = f"cannot be written ({error.strerror or error}); choose another path"
        message = _MESSAGES_BY_ERRNO.get(error.errno or 0, fallback)
        raise OutputError(f"{path}: {message}") from error


def _open_anonymous_file(directory: Path) -> BinaryIO | None:
    if not (hasattr(os, "O_TMPFILE") and _DESCRIPTOR_DIRECTORY.is_dir()):
        return None
    try:
        return os.fdopen(os.open(directory, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    except OSError:  # the file system does not support O_TMPFILE
        return None


def _link_anonymous_file(file: BinaryIO, path: Path) -> None:
    directory_descriptor = os.open(_DESCRIPTOR_DIRECTORY, os.O_RDONLY)
    try:
        os.link(str(file.fileno()), path, src_dir_fd=directory_descriptor)
    finally:
        os.close(directory_descriptor)
