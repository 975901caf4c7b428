"""Suppression of decoder diagnostics, which `InputError` messages replace."""

import ctypes
import logging
import os
import platform
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_lock = threading.Lock()
_saved_streams: list[int | None] = []


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard what C libraries write to stderr. Thread-safe and reentrant.

    LibRaw has no option for this. Only C's `stderr` variable is changed, not the file descriptor,
    so output from Python, such as a progress bar in another thread, is unaffected.
    """
    with _lock:
        stream, null_stream = _initialize_suppression()
        _saved_streams.append(stream.value)
        stream.value = null_stream
    try:
        yield
    finally:
        with _lock:
            stream.value = _saved_streams.pop()


@cache
def _initialize_suppression() -> tuple[ctypes.c_void_p, int | None]:
    """Silence the Python decoders. Return C's `stderr` variable and a FILE* for os.devnull."""
    for name in ("exifread", "imagecodecs", "tifffile"):
        logging.getLogger(name).addHandler(logging.NullHandler())
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
    if sys.platform != "darwin" and platform.libc_ver()[0] != "glibc":
        return ctypes.c_void_p(), None  # elsewhere `stderr` is a constant
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    name = "__stderrp" if sys.platform == "darwin" else "stderr"
    return ctypes.c_void_p.in_dll(libc, name), libc.fopen(os.devnull.encode(), b"w")
