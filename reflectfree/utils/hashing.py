"""Digests that identify files by their contents."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from reflectfree.errors import InputError

INPUT_DIGEST_LENGTH = 32
SAMPLED_DIGEST_LENGTH = 16
_SAMPLE_COUNT = 8
_SAMPLE_BYTES = 2**15


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of the file, in hexadecimal."""
    with _open_input(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def combine_file_digests(file_digests: Iterable[str]) -> str:
    """Return the input digest of files with these digests, or "" if there are none."""
    joined = "".join(sorted(set(file_digests)))
    return hashlib.sha256(joined.encode()).hexdigest()[:INPUT_DIGEST_LENGTH] if joined else ""


def compute_input_digest(paths: Iterable[Path]) -> str:
    """Return the identity of a set of inputs: a digest of every byte of each file.

    It does not depend on names, order or repetition, and cannot be reproduced from metadata alone.
    """
    return combine_file_digests(compute_file_digest(path) for path in paths)


def compute_sampled_digest(paths: Iterable[Path]) -> str:
    """Return a digest of the files' sizes and of eight samples of each, in the order given.

    Results and batch state of version 0.1.0 store this value, so it must not change.
    """
    digest = hashlib.sha256()
    for path in paths:
        with _open_input(path) as file:
            size = file.seek(0, os.SEEK_END)
            digest.update(size.to_bytes(8))
            for index in range(_SAMPLE_COUNT):
                file.seek(max(0, size - _SAMPLE_BYTES) * index // (_SAMPLE_COUNT - 1))
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:SAMPLED_DIGEST_LENGTH]


@contextmanager
def _open_input(path: Path) -> Iterator[BufferedReader]:
    try:
        with Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}); check its permissions and its disk"
        ) from error
