"""Hypothesis settings and strategies for fuzzing the file parsers."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

fuzz_settings = settings(
    max_examples=int(os.environ.get("REFLECTFREE_FUZZ_EXAMPLES", "40")),
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
# (offset, byte value) pairs. Headers are at the start of a file, and trailers at its end.
byte_mutations = st.lists(
    st.tuples(st.integers(-100, 700), st.integers(0, 255)), min_size=1, max_size=6
)


def mutate_bytes(data, mutations):
    data = bytearray(data)
    for offset, value in mutations:
        data[offset % len(data)] = value
    return bytes(data)
