"""Making untrusted text safe to display."""

import unicodedata

_UNPRINTABLE_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
# Unicode's Bidi_Control property: marks, embeddings, overrides and isolates.
_BIDI_CONTROLS = frozenset(
    "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
)


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, with control characters, bidi controls and surrogates escaped."""
    return "".join(
        ascii(character)[1:-1]
        if character in _BIDI_CONTROLS or unicodedata.category(character) in _UNPRINTABLE_CATEGORIES
        else character
        for character in text
    )
