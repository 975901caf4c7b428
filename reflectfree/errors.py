"""The errors that a user can cause and correct, and how their messages name options."""

import re

_KEYWORD_ARGUMENT = re.compile(r'`([a-z_]+)(?:=(?:True|"?([\w.]+)"?)|=)`')
# torch and OpenCV report allocation failures with generic exception types.
_ALLOCATION_FAILURE = re.compile(
    r"out of memory|can't allocate memory|not enough memory|insufficient memory|bad.alloc"
    r"|failed to allocate|alloc(ation)?_failed|invalid buffer size",
    re.IGNORECASE,
)


class ReflectfreeError(Exception):
    """There is no result. The message is one line: the file, the cause and the remedy."""

    exit_code = 1


class InputError(ReflectfreeError):
    """An input is missing, unreadable, or incompatible with the other inputs."""


class OutputError(ReflectfreeError):
    """An output cannot, or must not, be written."""


class EditedOutputError(OutputError):
    """The output path holds a result that was edited after reflectfree wrote it."""


class OutOfMemoryError(ReflectfreeError, MemoryError):
    """An allocation failed, and no fallback device is left."""


class UsageError(ReflectfreeError):
    """The arguments are invalid, whatever the files contain."""

    exit_code = 2


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is an allocation failure of Python, OpenCV or torch on any device."""
    error_type = type(error)
    if isinstance(error, MemoryError) or error_type.__name__ == "OutOfMemoryError":
        return True
    is_native = isinstance(error, RuntimeError) or error_type.__module__.startswith("cv2")
    return is_native and _ALLOCATION_FAILURE.search(str(error)) is not None


def format_for_cli(message: str) -> str:
    """Rewrite the API keywords in a library message as command-line options.

    Messages quote keywords in backticks: `force=True` becomes --force, `device="cpu"` becomes
    --device cpu, and `weights=` becomes --weights.
    """
    return _KEYWORD_ARGUMENT.sub(
        lambda match: f"--{match[1].replace('_', '-')} {match[2] or ''}".rstrip(), message
    )
