"""The mapping of a DNG's stored values to linear reference values (DNG 1.7.1, chapter 5)."""

from dataclasses import dataclass

import numpy as np

from reflectfree.core.image import UINT16_MAX

_STRIP_ROWS = 64


@dataclass(frozen=True)
class SensorLevels:
    """The linearization tags of a DNG. Optional arrays are empty if the tag is absent.

    Attributes:
        table: (N,) LinearizationTable.
        black: (rows, columns, planes) BlackLevel, repeated from the top left of the active area.
        row_deltas: (H,) BlackLevelDeltaV.
        column_deltas: (W,) BlackLevelDeltaH.
        white: (planes,) or (1,) WhiteLevel.
    """

    table: np.ndarray
    black: np.ndarray
    row_deltas: np.ndarray
    column_deltas: np.ndarray
    white: np.ndarray


def linearize_sensor_values(values: np.ndarray, levels: SensorLevels) -> np.ndarray:
    """Map the (H, W, planes) active area from black..white to uint16 0..65535, or float32 0..1.

    Float input gives float output. Values outside the range are clipped.
    """
    height, width = values.shape[:2]
    is_float = values.dtype.kind == "f"
    # np.resize pads an empty array with zeros.
    row_deltas = np.resize(levels.row_deltas, height).astype(np.float32)[:, None, None]
    black_rows = levels.black[:, np.arange(width) % levels.black.shape[1]].astype(np.float32)
    black_rows += np.resize(levels.column_deltas, width).astype(np.float32)[:, None]
    value_range = (levels.white - black_rows.max(axis=(0, 1)) - row_deltas.max()).astype(np.float32)
    if not (value_range > 0).all():
        raise ValueError(f"WhiteLevel {levels.white} does not exceed the black level")
    # Full rows, because NumPy is slow at broadcasting along a short last axis.
    scale = np.tile(1 / value_range, (width, 1))
    table = levels.table.astype(np.float32)
    result = np.empty(values.shape, np.float32 if is_float else np.uint16)
    for top in range(0, height, _STRIP_ROWS):
        rows = np.arange(top, min(top + _STRIP_ROWS, height))
        stored = values[top : top + _STRIP_ROWS]
        if table.size and not is_float:
            strip = table.take(stored, mode="clip")
        else:
            strip = np.nan_to_num(stored.astype(np.float32)) if is_float else stored
        strip = ((strip - black_rows[rows % len(black_rows)] - row_deltas[rows]) * scale).clip(0, 1)
        result[top : top + _STRIP_ROWS] = strip if is_float else np.rint(strip * UINT16_MAX)
    return result
