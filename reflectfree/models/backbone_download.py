"""Locate or download the weights of the frozen DINOv2 backbone. This module does not import torch.

The file is stored in the Hugging Face cache, where other programs find it too. `hf_hub_download`
is not used, because its retries cannot be bounded or cancelled.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Thread

from huggingface_hub import constants as hub_constants
lazy from filelock import FileLock
lazy from huggingface_hub import get_session

from reflectfree.core.progress import ProgressCallback, ignore_progress
from reflectfree.errors import InputError, OutputError, ReflectfreeError
from reflectfree.utils.atomic_write import atomic_write, create_directory


@dataclass(frozen=True)
class HubFile:
    """One file at a pinned revision of a model repository."""

    repository: str
    revision: str
    filename: str
    sha256: str
    byte_count: int

    @property
    def url(self) -> str:
        return f"{hub_constants.ENDPOINT}/{self.repository}/resolve/{self.revision}/{self.filename}"

    @property
    def cache_path(self) -> Path:
        directory_name = f"models--{self.repository.replace('/', '--')}"
        cache_directory = Path(hub_constants.HF_HUB_CACHE)
        return cache_directory / directory_name / "snapshots" / self.revision / self.filename


BACKBONE = HubFile(
    repository="facebook/dinov2-small",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    filename="model.safetensors",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    byte_count=88_249_960,
)
CHUNK_BYTES = 512 * 1024
CHUNK_TIMEOUT_SECONDS = 6.0
"""An automatic download is abandoned when CHUNK_BYTES take longer than this to arrive."""
SLOW_FAILURE_SECONDS = 2.0
RETRY_DELAY_SECONDS = 3600.0
"""After a failure that took SLOW_FAILURE_SECONDS, automatic downloads pause for this long."""
LOCK_TIMEOUT_SECONDS = 600.0
PROGRESS_STAGE = "downloading the backbone"


class DownloadError(ReflectfreeError):
    """The hub did not deliver the expected file."""


def find_backbone(
    directory: Path | None = None, progress: ProgressCallback = ignore_progress
) -> Path | None:
    """Return the path of the backbone's verified weights, or None if they cannot be obtained.

    Args:
        directory: The only location to use, if given. Otherwise the cache, then the hub.
        progress: Called only during a download, with the fraction of the file received.

    Raises:
        InputError: `directory` does not contain the expected file.
    """
    if directory is not None:
        return _get_verified_path(directory)
    if _has_expected_digest(BACKBONE.cache_path):
        return BACKBONE.cache_path
    if hub_constants.HF_HUB_OFFLINE:
        return None
    with suppress(OSError, ReflectfreeError), _create_download_lock():
        return _download_with_backoff(progress)
    return None


def download_backbone(
    directory: Path | None = None, progress: ProgressCallback = ignore_progress
) -> Path:
    """Ensure that `directory`, or else the cache, holds the backbone, and return the file's path.

    Unlike `find_backbone`, this ignores earlier failures, waits for HF_HUB_DOWNLOAD_TIMEOUT
    seconds, and raises DownloadError or OutputError with the cause of a failure.
    """
    path = BACKBONE.cache_path if directory is None else directory / BACKBONE.filename
    if _has_expected_digest(path):
        return path
    if directory is not None and path.exists():
        raise OutputError(
            f"{path}: exists and is not {BACKBONE.repository}; "
            "delete it, or choose another directory"
        )
    if _has_expected_digest(BACKBONE.cache_path):
        chunks = _read_chunks(BACKBONE.cache_path)
    elif hub_constants.HF_HUB_OFFLINE:
        raise DownloadError(f"{BACKBONE.repository}: not in the cache, and HF_HUB_OFFLINE is set")
    else:
        chunks = _stream_chunks(BACKBONE.url, hub_constants.HF_HUB_DOWNLOAD_TIMEOUT)
    _write_verified_file(path, chunks, progress)
    return path


def _get_verified_path(directory: Path) -> Path:
    path = directory / BACKBONE.filename
    if not path.is_file():
        raise InputError(f"{path}: no such file; create it with `reflectfree download -o`")
    if not _has_expected_digest(path):
        raise InputError(
            f"{path}: not the weights of {BACKBONE.repository} (expected SHA-256 "
            f"{BACKBONE.sha256}); delete it and run `reflectfree download -o`"
        )
    return path


def _download_with_backoff(progress: ProgressCallback) -> Path | None:
    """Download to the cache, unless another process has just done so or failed slowly."""
    if _has_expected_digest(BACKBONE.cache_path):
        return BACKBONE.cache_path
    failure_marker = _get_marker_path("failed", BACKBONE.url)
    with suppress(FileNotFoundError):
        if abs(time.time() - failure_marker.stat().st_mtime) < RETRY_DELAY_SECONDS:
            return None
    start_time = time.monotonic()
    try:
        chunks = _stream_chunks(BACKBONE.url, CHUNK_TIMEOUT_SECONDS)
        _write_verified_file(BACKBONE.cache_path, chunks, progress)
    except ReflectfreeError:
        if time.monotonic() - start_time >= SLOW_FAILURE_SECONDS:
            _touch_marker(failure_marker)
        return None
    return BACKBONE.cache_path


def _create_download_lock() -> FileLock:
    return FileLock(_get_marker_path("lock", BACKBONE.sha256), timeout=LOCK_TIMEOUT_SECONDS)


def _has_expected_digest(path: Path) -> bool:
    """Check the file's SHA-256. A marker file records a match until the file is modified."""
    try:
        status = path.stat()
        if status.st_size != BACKBONE.byte_count:
            return False
        marker = _get_marker_path(
            "verified", BACKBONE.sha256, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
        )
        if marker.is_file():
            return True
        with path.open("rb") as file:
            matches = hashlib.file_digest(file, "sha256").hexdigest() == BACKBONE.sha256
    except OSError:
        return False
    if matches:
        _touch_marker(marker)
    return matches


def _get_marker_path(kind: str, *key_parts: object) -> Path:
    key = hashlib.sha256(ascii(key_parts).encode()).hexdigest()[:16]
    return Path(hub_constants.HF_HUB_CACHE) / ".locks" / "reflectfree" / f"{key}.{kind}"


def _touch_marker(path: Path) -> None:
    with suppress(OSError):  # markers only save time, and the cache may be read-only
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def _write_verified_file(path: Path, chunks: Iterator[bytes], progress: ProgressCallback) -> None:
    """Write `chunks` to `path`, which appears only if their digest is the pinned one."""
    create_directory(path.parent)
    digest, received_bytes = hashlib.sha256(), 0
    progress(PROGRESS_STAGE, 0.0)
    with atomic_write(path) as file:
        for chunk in chunks:
            received_bytes += len(chunk)
            if received_bytes > BACKBONE.byte_count:
                break
            digest.update(chunk)
            file.write(chunk)
            progress(PROGRESS_STAGE, received_bytes / BACKBONE.byte_count)
        if digest.hexdigest() != BACKBONE.sha256:
            raise DownloadError(
                f"{BACKBONE.repository}: the download has SHA-256 {digest.hexdigest()}, "
                f"expected {BACKBONE.sha256}; check HF_ENDPOINT and any proxy"
            )


def _read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def _stream_chunks(url: str, timeout_seconds: float) -> Iterator[bytes]:
    """Yield the response body, or raise DownloadError if a chunk takes over `timeout_seconds`.

    A daemon thread receives it, because socket timeouts bound neither name resolution nor a
    server that sends a few bytes at a time.
    """
    messages: SimpleQueue[bytes | Exception] = SimpleQueue()
    cancelled = Event()

    def receive_chunks() -> None:
        try:
            with get_session().stream("GET", url, timeout=2 * timeout_seconds) as response:
                if not response.is_success:
                    raise DownloadError(f"HTTP status {response.status_code}")
                for chunk in response.iter_bytes(CHUNK_BYTES):
                    if cancelled.is_set():
                        return
                    messages.put(chunk)
            messages.put(b"")
        except Exception as error:  # raised in the consuming thread
            messages.put(error)

    Thread(target=receive_chunks, daemon=True).start()
    try:
        while True:
            try:
                message = messages.get(timeout=timeout_seconds)
            except Empty:
                message = TimeoutError(f"timed out after {timeout_seconds:g} s")
            if isinstance(message, Exception):
                raise DownloadError(
                    f"{BACKBONE.repository}: download failed ({message}); check the connection"
                ) from message
            if not message:
                return
            yield message
    finally:
        cancelled.set()
