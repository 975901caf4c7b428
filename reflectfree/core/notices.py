"""Notices: messages that accompany a result. docs/notices.md describes each code."""

from dataclasses import dataclass

NOTICE_CODES = frozenset(
    # any mode
    {"low-confidence", "no-reflection", "too-small", "no-backbone", "gpu-full", "own-output"}
    # flash
    | {"no-flash", "weak-flash", "poor-match", "swapped", "exposure-estimated"}
    # burst
    | {"no-motion", "no-detail", "one-frame", "exposure-bracket", "layers-alike", "still-unmatched"}
    | {"blurred", "unaligned", "other-reference", "thinned", "flash-mode"}
    # output
    | {"gain-map-dropped", "highlights-clipped"}
    # batch
    | {"edited-result", "unused-file", "skipped-set"}
)
"""Every code that a notice can have. Scripts match on them, so they are never renamed."""


@dataclass(frozen=True)
class Notice:
    """`code` is stable; the text is not. A `warning` means that the result may disappoint."""

    code: str
    message: str
    advice: str = ""
    warning: bool = False


TOO_SMALL = Notice(
    "too-small",
    "The picture is too small to work on, so it is unchanged.",
    "Give the full-size original.",
    warning=True,
)
GPU_FULL = Notice("gpu-full", "The GPU ran out of memory, so the CPU did the work.")
