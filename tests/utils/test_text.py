from hypothesis import given
from hypothesis import strategies as st

from reflectfree.utils.text import escape_control_characters


@given(st.text(st.characters()))
def test_escape_control_characters_returns_one_printable_line(text):
    line = escape_control_characters(text)

    assert len(line.splitlines()) <= 1
    assert not set(line) & set("\x00\x07\x08\x1b\x9b")
    assert escape_control_characters(line.encode().decode()) == line


def test_escape_control_characters_escapes_bidi_controls_but_not_letters():
    controls = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"

    assert escape_control_characters(controls) == ascii(controls)[1:-1]
    assert escape_control_characters("שלום 写真 é") == "שלום 写真 é"
