"""Parsing and application of DNG opcode lists (DNG 1.7.1, chapter 7), which LibRaw ignores.

Opcodes that change pixel values are applied. Those that change geometry are not: the caller copies
them into a DNG result.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np


class OpcodeId(IntEnum):
    WARP_RECTILINEAR = 1
    WARP_FISHEYE = 2
    FIX_VIGNETTE_RADIAL = 3
    FIX_BAD_PIXELS_CONSTANT = 4
    FIX_BAD_PIXELS_LIST = 5
    TRIM_BOUNDS = 6
    MAP_TABLE = 7
    MAP_POLYNOMIAL = 8
    GAIN_MAP = 9
    DELTA_PER_ROW = 10
    DELTA_PER_COLUMN = 11
    SCALE_PER_ROW = 12
    SCALE_PER_COLUMN = 13
    WARP_RECTILINEAR_2 = 14


_GEOMETRIC_IDS = (
    OpcodeId.WARP_RECTILINEAR,
    OpcodeId.WARP_FISHEYE,
    OpcodeId.TRIM_BOUNDS,
    OpcodeId.WARP_RECTILINEAR_2,
)
_BAD_PIXEL_IDS = (OpcodeId.FIX_BAD_PIXELS_CONSTANT, OpcodeId.FIX_BAD_PIXELS_LIST)
_OPTIONAL_FLAG = 1
_MAX_OPCODE_COUNT = 256
_MAX_GAIN = 64.0
_MAX_GAIN_MAP_SIDE = 1024
_MAX_POLYNOMIAL_DEGREE = 8
_MAX_BAD_RECTANGLE_COUNT = 4096
_STRIP_ROWS = 64

# Maps (rows, columns, planes) float32 values, and the slice of the area's rows that they are.
_StripTransform = Callable[[np.ndarray, slice], np.ndarray]


class Opcode(NamedTuple):
    id: int
    version: int
    flags: int
    parameters: bytes

    @property
    def is_photometric(self) -> bool:
        """Whether `apply_opcodes` implements it."""
        return self.id in OpcodeId and self.id not in _GEOMETRIC_IDS

    @property
    def is_unsupported(self) -> bool:
        """Whether it is unknown, and the file does not allow a reader to skip it."""
        return self.id not in OpcodeId and not self.flags & _OPTIONAL_FLAG


def parse_opcode_list(data: bytes) -> list[Opcode]:
    """Parse the value of an OpcodeList tag. Raises ValueError if it is truncated."""
    count, position, opcodes = int.from_bytes(data[:4]), 4, []
    if count > _MAX_OPCODE_COUNT:
        raise ValueError(f"{count} opcodes exceed the limit of {_MAX_OPCODE_COUNT}")
    for _ in range(count):
        opcode_id, version, flags, size = _unpack_values(data, ">u4", 4, position).tolist()
        parameters = _unpack_values(data, "u1", size, position + 16).tobytes()
        opcodes.append(Opcode(opcode_id, version, flags, parameters))
        position += 16 + size
    return opcodes


def serialize_opcode_list(opcodes: Sequence[Opcode]) -> bytes:
    """Invert `parse_opcode_list`."""
    return len(opcodes).to_bytes(4) + b"".join(
        struct.pack(">4I", *opcode[:3], len(opcode.parameters)) + opcode.parameters
        for opcode in opcodes
    )


def apply_opcodes(image: np.ndarray, opcodes: Iterable[Opcode], *, unit: float) -> None:
    """Apply the photometric opcodes in place. Raises ValueError for invalid parameters.

    Args:
        image: (H, W, planes) uint16 or float32; a mosaic has one plane.
        opcodes: The opcodes in list order.
        unit: The value in `image` that the opcodes call 1: 65535 for normalized uint16, and 1 for
            floats or the stored values of OpcodeList1.
    """
    for opcode in opcodes:
        if opcode.id in _BAD_PIXEL_IDS:
            _interpolate_bad_pixels(image[..., 0], _get_bad_pixel_mask(image[..., 0], opcode))
        elif opcode.id == OpcodeId.FIX_VIGNETTE_RADIAL:
            _transform_strips(image, _make_vignette_transform(opcode.parameters, image.shape))
        elif opcode.is_photometric:
            _apply_area_opcode(image, opcode, unit)


def _apply_area_opcode(image: np.ndarray, opcode: Opcode, unit: float) -> None:
    """Apply an opcode whose parameters start with a rectangle, a plane range and the pitches."""
    top, left, bottom, right, plane, plane_count, row_pitch, column_pitch = _unpack_values(
        opcode.parameters, ">u4", 8
    ).tolist()
    if top == left == bottom == right == 0:  # an empty rectangle means the whole image
        bottom, right = image.shape[:2]
    rows, columns = slice(top, bottom, row_pitch or 1), slice(left, right, column_pitch or 1)
    area, parameters = image[rows, columns, plane : plane + plane_count], opcode.parameters[32:]
    if area.size == 0:
        return
    if opcode.id == OpcodeId.GAIN_MAP:
        height, width = image.shape[:2]
        y, x = (np.arange(height)[rows] + 0.5) / height, (np.arange(width)[columns] + 0.5) / width
        transform = _make_gain_map_transform(parameters, y, x, area.shape[2])
    elif opcode.id == OpcodeId.MAP_POLYNOMIAL:
        transform = _make_polynomial_transform(parameters, unit)
    elif opcode.id == OpcodeId.MAP_TABLE:
        transform = _make_table_transform(parameters, 1 if image.dtype == np.uint16 else 65535)
    else:
        transform = _make_per_line_transform(opcode.id, parameters, area.shape, unit)
    _transform_strips(area, transform)


def _transform_strips(area: np.ndarray, transform: _StripTransform) -> None:
    is_integer = area.dtype == np.uint16
    for top in range(0, len(area), _STRIP_ROWS):
        rows = slice(top, top + _STRIP_ROWS)
        values = transform(area[rows].astype(np.float32), rows)
        area[rows] = np.rint(values).clip(0, 65535) if is_integer else values.clip(0, 1e9)


def _make_gain_map_transform(
    parameters: bytes, y: np.ndarray, x: np.ndarray, plane_count: int
) -> _StripTransform:
    """`y` and `x` are the centers of the area's rows and columns, in [0, 1] across the image."""
    row_count, column_count = _unpack_values(parameters, ">u4", 2).tolist()
    spacing_y, spacing_x, origin_y, origin_x = _unpack_values(parameters, ">f8", 4, 8, limit=1e3)
    map_plane_count = int(_unpack_values(parameters, ">u4", 1, 40)[0])
    count = row_count * column_count * map_plane_count
    if count == 0 or max(row_count, column_count) > _MAX_GAIN_MAP_SIDE:
        raise ValueError(f"invalid gain map size {column_count} x {row_count}")
    gains = _unpack_values(parameters, ">f4", count, 44, limit=_MAX_GAIN).astype(np.float32)
    gains = gains.reshape(row_count, column_count, -1)
    gains = gains[..., np.arange(plane_count).clip(max=map_plane_count - 1)]
    column_weights = _compute_interpolation_matrix(x, origin_x, spacing_x, column_count)
    row_weights = _compute_interpolation_matrix(y, origin_y, spacing_y, row_count)
    gain_rows = (column_weights @ gains).reshape(row_count, -1)
    return lambda values, rows: values * (row_weights[rows] @ gain_rows).reshape(values.shape)


def _compute_interpolation_matrix(
    coordinates: np.ndarray, origin: float, spacing: float, point_count: int
) -> np.ndarray:
    """Return the (len(coordinates), point_count) weights of linear interpolation on a grid."""
    positions = ((coordinates - origin) / max(spacing, 1e-9)).clip(0, point_count - 1)
    return (1 - np.abs(positions[:, None] - np.arange(point_count))).clip(0).astype(np.float32)


def _make_vignette_transform(parameters: bytes, shape: tuple[int, ...]) -> _StripTransform:
    """gain = 1 + k0 r^2 + ... + k4 r^10, with r = 1 at the corner farthest from the center."""
    *coefficients, center_x, center_y = _unpack_values(parameters, ">f8", 7, limit=1e3).tolist()
    y_squared = (np.arange(shape[0]) + 0.5 - center_y * shape[0]) ** 2
    x_squared = (np.arange(shape[1]) + 0.5 - center_x * shape[1]) ** 2
    max_squared = (max(center_y, 1 - center_y) * shape[0]) ** 2
    max_squared += (max(center_x, 1 - center_x) * shape[1]) ** 2
    polynomial = np.array([*reversed(coefficients), 1], np.float32)

    def apply_gain(values: np.ndarray, rows: slice) -> np.ndarray:
        radius_squared = ((y_squared[rows, None] + x_squared) / max_squared).astype(np.float32)
        return values * np.polyval(polynomial, radius_squared).clip(0, _MAX_GAIN)[..., None]

    return apply_gain


def _make_polynomial_transform(parameters: bytes, unit: float) -> _StripTransform:
    degree = int.from_bytes(parameters[:4])
    if degree > _MAX_POLYNOMIAL_DEGREE:
        raise ValueError(f"polynomial degree {degree} exceeds {_MAX_POLYNOMIAL_DEGREE}")
    polynomial = _unpack_values(parameters, ">f8", degree + 1, 4)[::-1].astype(np.float64)
    return lambda values, _: np.polyval(polynomial, values.astype(np.float64) / unit) * unit


def _make_table_transform(parameters: bytes, scale: int) -> _StripTransform:
    """`scale` converts the image's values to the table's 16-bit indices."""
    table = _unpack_values(parameters, ">u2", max(1, int.from_bytes(parameters[:4])), 4) / scale
    return lambda values, _: table[np.rint(values * scale).clip(0, len(table) - 1).astype(np.intp)]


def _make_per_line_transform(
    opcode_id: int, parameters: bytes, area_shape: tuple[int, ...], unit: float
) -> _StripTransform:
    is_per_row = opcode_id in (OpcodeId.DELTA_PER_ROW, OpcodeId.SCALE_PER_ROW)
    lines = _unpack_values(parameters, ">f4", area_shape[0 if is_per_row else 1], 4)
    operand = np.broadcast_to(lines[:, None, None] if is_per_row else lines[:, None], area_shape)
    if opcode_id in (OpcodeId.DELTA_PER_ROW, OpcodeId.DELTA_PER_COLUMN):
        return lambda values, rows: values + operand[rows] * unit
    return lambda values, rows: values * operand[rows]


def _get_bad_pixel_mask(mosaic: np.ndarray, opcode: Opcode) -> np.ndarray:
    parameters = opcode.parameters
    if opcode.id == OpcodeId.FIX_BAD_PIXELS_CONSTANT:
        return mosaic == _unpack_values(parameters, ">u4", 1)[0]
    _, point_count, rectangle_count = _unpack_values(parameters, ">u4", 3).tolist()
    points = _unpack_values(parameters, ">u4", 2 * point_count, 12).reshape(-1, 2)
    rectangles = _unpack_values(parameters, ">u4", 4 * rectangle_count, 12 + points.nbytes)
    mask = np.zeros(mosaic.shape, bool)
    mask[tuple(points[(points < mosaic.shape).all(axis=1)].T)] = True
    for top, left, bottom, right in rectangles.reshape(-1, 4)[:_MAX_BAD_RECTANGLE_COUNT]:
        mask[top:bottom, left:right] = True
    return mask


def _interpolate_bad_pixels(mosaic: np.ndarray, is_bad: np.ndarray) -> None:
    """Replace each bad pixel of an (H, W) Bayer mosaic by the mean of its site's good neighbors."""
    for row, column in np.ndindex(2, 2):
        site, is_bad_site = mosaic[row::2, column::2], is_bad[row::2, column::2]
        if is_bad_site.any():
            weights = (~is_bad_site).astype(np.float32)
            totals = cv2.blur(site.astype(np.float32) * weights, (3, 3))[is_bad_site]
            site[is_bad_site] = totals / cv2.blur(weights, (3, 3))[is_bad_site].clip(1e-3)


def _unpack_values(
    data: bytes, dtype: str, count: int, offset: int = 0, *, limit: float = 1e6
) -> np.ndarray:
    """Return `count` values. Raise ValueError if `data` is too short or a float exceeds `limit`."""
    values = np.frombuffer(data, dtype, count, offset)
    if values.dtype.kind == "f" and not (np.isfinite(values).all() and (abs(values) < limit).all()):
        raise ValueError(f"an opcode parameter is outside the range of +-{limit:g}")
    return values
