"""The names that reflectfree generates for its outputs."""

import os
from pathlib import Path

DEFAULT_EXTENSION = "png"
REFLECTION_SUFFIX = "_reflection.png"
COMPARISON_SUFFIX = "_compare.jpg"
STEPS_SUFFIX = "_steps"


def get_default_result_path(
    reference: Path, extension: str = DEFAULT_EXTENSION, is_preview: bool = False
) -> Path:
    """Return the file name, with no directory, of the result for `reference`."""
    return Path(f"{reference.stem}_reflectfree{'_preview' if is_preview else ''}.{extension}")


def get_step_path(directory: Path, step_name: str) -> Path:
    return directory / f"{step_name}.png"


def is_directory_argument(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` ends with a separator or names an existing directory."""
    return os.fspath(path).endswith(("/", os.sep)) or Path(path).is_dir()
