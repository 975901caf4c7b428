import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflectfree.core.notices import Notice
from reflectfree.pipeline.record import Record, serialize_notice

RECORD = Record(
    "done",
    ["a.jpg", "b.jpg"],
    "flash",
    "a.jpg",
    "out.png",
    ["both.png"],
    confidence=0.5,
    warnings=[{"code": "weak-flash", "message": "Weak.", "advice": "Move closer."}],
    diagnostics={"exposure_ratio": 1.5},
    seconds=2.0,
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.just("code"), values),
    max_leaves=4,
)


def test_from_dict_inverts_to_json():
    assert Record.from_dict(json.loads(RECORD.to_json())) == RECORD


def test_from_dict_reads_released_record():
    data = RECORD.to_dict()
    del data["schema_version"], data["preview"]

    assert Record.from_dict(data) == RECORD


def test_from_dict_names_unknown_schema_version():
    with pytest.raises(ValueError, match="schema_version is 99"):
        Record.from_dict(RECORD.to_dict() | {"schema_version": 99})


@given(st.sampled_from(list(RECORD.to_dict())), JSON_VALUES)
def test_from_dict_returns_serializable_record_or_raises_value_error(key, value):
    try:
        record = Record.from_dict(RECORD.to_dict() | {key: value})
    except ValueError:
        return
    assert Record.from_dict(json.loads(record.to_json())) == record


def test_serialize_notice_spells_keywords_as_options():
    notice = Notice("layers-alike", "Unsure.", "Run again with `swap=True`.")

    assert serialize_notice(notice)["advice"] == "Run again with --swap."
