"""Progress reporting without printing."""

from collections.abc import Callable

ProgressCallback = Callable[[str, float], None]
"""Called with the name of the stage that starts and the completed fraction, in [0, 1]."""


def ignore_progress(stage: str, completed_fraction: float) -> None:
    """The default progress callback: it does nothing."""
