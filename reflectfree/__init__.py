"""Remove window reflections from photographs.

import reflectfree

reflectfree.flash("ambient.dng", "flash.dng").save("clean.png")
"""

from reflectfree._version import __version__ as __version__
from reflectfree.errors import (
    EditedOutputError,
    InputError,
    OutOfMemoryError,
    OutputError,
    ReflectfreeError,
    UsageError,
)
lazy from reflectfree.api import Result, burst, flash, single
lazy from reflectfree.core.notices import Notice
lazy from reflectfree.core.separation import Separation

__all__ = [
    "EditedOutputError",
    "InputError",
    "Notice",
    "OutOfMemoryError",
    "OutputError",
    "ReflectfreeError",
    "Result",
    "Separation",
    "UsageError",
    "burst",
    "flash",
    "single",
]
