import io
import struct

import pytest
from hypothesis import given

from reflectfree.io.readers.heif_properties import read_primary_item_cicp
from tests.support.fuzzing import byte_mutations, fuzz_settings, mutate_bytes


def make_box(box_type, *parts):
    payload = b"".join(parts)
    return (len(payload) + 8).to_bytes(4) + box_type + payload


def make_meta_box(primary_id):
    """Item 1 has an ICC profile alone, and item 2 also has a PQ nclx box."""
    colors = (
        make_box(b"colr", b"prof"),
        make_box(b"colr", b"nclx", struct.pack(">3HB", 9, 16, 9, 0)),
    )
    associations = make_box(b"ipma", struct.pack(">IIHBBHBBB", 0, 2, 1, 1, 1, 2, 2, 1, 0x82))
    properties = make_box(b"iprp", make_box(b"ipco", *colors), associations)
    return make_box(
        b"meta", bytes(4), make_box(b"pitm", bytes(4), primary_id.to_bytes(2)), properties
    )


@pytest.mark.parametrize(("primary_id", "expected"), [(1, None), (2, (9, 16))])
def test_read_primary_item_cicp_follows_associations(primary_id, expected):
    assert read_primary_item_cicp(io.BytesIO(make_meta_box(primary_id))) == expected


@fuzz_settings
@given(byte_mutations)
def test_read_primary_item_cicp_accepts_mutated_box(mutations):
    cicp = read_primary_item_cicp(io.BytesIO(mutate_bytes(make_meta_box(2), mutations)))
    assert cicp is None or all(0 <= code < 2**16 for code in cicp)
