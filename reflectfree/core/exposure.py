"""Comparisons of recorded exposure settings."""

import math
from collections.abc import Sequence

from reflectfree.core.metadata import Exposure

MIN_BRACKET_RANGE_STOPS = 0.9  # 1 EV, less the rounding of nominal shutter speeds


def compute_exposure_range(exposures: Sequence[Exposure]) -> float:
    """Return the range of seconds * iso / f_number**2 in stops, or 0 if a time is not recorded.

    ISO and aperture count only if every exposure records them.
    """
    if not exposures or not all(exposure.seconds for exposure in exposures):
        return 0.0
    stops = [0.0] * len(exposures)
    for values, exponent in (
        ([exposure.seconds for exposure in exposures], 1),
        ([exposure.iso for exposure in exposures], 1),
        ([exposure.f_number for exposure in exposures], -2),
    ):
        logarithms = [math.log2(value) for value in values if value and 0 < value < math.inf]
        if len(logarithms) == len(exposures):
            stops = [x + exponent * y for x, y in zip(stops, logarithms, strict=True)]
    return max(stops) - min(stops)


def is_exposure_bracket(exposures: Sequence[Exposure]) -> bool:
    """Return whether frames in the same light were exposed too differently to be a burst."""
    return compute_exposure_range(exposures) >= MIN_BRACKET_RANGE_STOPS
