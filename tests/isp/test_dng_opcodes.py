import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflectfree.isp.dng_opcodes import (
    Opcode,
    OpcodeId,
    apply_opcodes,
    parse_opcode_list,
    serialize_opcode_list,
)
from tests.support.fuzzing import byte_mutations, fuzz_settings, mutate_bytes
from tests.support.sample_files import pack_opcode_list

AREA = struct.pack(">8I", 0, 0, 2, 2, 0, 1, 1, 1)
# Each opcode's parameters, and its result on the 2 x 2 image [[0, 1], [2, 3]].
CASES = {
    OpcodeId.MAP_TABLE: (AREA + struct.pack(">I3H", 3, 9, 8, 7), [[9, 8], [7, 7]]),
    OpcodeId.MAP_POLYNOMIAL: (AREA + struct.pack(">I3d", 2, 1, 0, 2), [[1, 3], [9, 19]]),
    OpcodeId.DELTA_PER_ROW: (AREA + struct.pack(">I2f", 2, 10, -3), [[10, 11], [0, 0]]),
    OpcodeId.DELTA_PER_COLUMN: (AREA + struct.pack(">I2f", 2, 10, 20), [[10, 21], [12, 23]]),
    OpcodeId.SCALE_PER_ROW: (AREA + struct.pack(">I2f", 2, 2, 3), [[0, 2], [6, 9]]),
    OpcodeId.SCALE_PER_COLUMN: (AREA + struct.pack(">I2f", 2, 2, 3), [[0, 3], [4, 9]]),
    OpcodeId.GAIN_MAP: (
        AREA + struct.pack(">2I4dI4f", 2, 2, 1, 1, 0, 0, 1, 4, 8, 12, 16),
        [[0, 9], [22, 39]],
    ),
    OpcodeId.FIX_VIGNETTE_RADIAL: (struct.pack(">7d", 4, 0, 0, 0, 0, 0.5, 0.5), [[0, 2], [4, 6]]),
}


@pytest.mark.parametrize("opcode_id", CASES)
def test_apply_opcodes_returns_known_values(opcode_id):
    parameters, expected = CASES[opcode_id]
    image = np.arange(4, dtype=np.uint16).reshape(2, 2, 1)
    apply_opcodes(image, parse_opcode_list(pack_opcode_list((opcode_id, parameters))), unit=1)
    assert image[..., 0].tolist() == expected


@fuzz_settings
@given(st.lists(st.builds(Opcode, *[st.integers(0, 2**32 - 1)] * 3, st.binary()), max_size=5))
def test_parse_opcode_list_inverts_serialization(opcodes):
    assert parse_opcode_list(serialize_opcode_list(opcodes)) == opcodes


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("opcode_id", [*CASES, OpcodeId.FIX_BAD_PIXELS_LIST])
@fuzz_settings
@given(mutations=byte_mutations)
def test_apply_opcodes_raises_or_returns_finite_values_for_mutated_list(opcode_id, mutations):
    bad_pixels = struct.pack(">9I", 0, 1, 1, 1, 1, 0, 0, 1, 1)
    data = pack_opcode_list((opcode_id, CASES[opcode_id][0] if opcode_id in CASES else bad_pixels))
    image = np.full((4, 4, 3), 0.5, np.float32)
    with suppress(ValueError):
        apply_opcodes(image, parse_opcode_list(mutate_bytes(data, mutations)), unit=1)
    assert np.isfinite(image).all()
    assert image.min() >= 0
