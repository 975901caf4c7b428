import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflectfree.batch.report.paths import PathFormatter, quote_shell_word
from reflectfree.utils.text import escape_control_characters

SPECIAL_WORDS = ["$(echo x)", "`echo x`", "it's", "a\nb", "a\\n\u202e1", "*", "~", "!1", ""]
FILE_NAMES = st.one_of(
    st.sampled_from(SPECIAL_WORDS),
    st.text(st.characters(codec="utf-8", exclude_characters="\0")),
    st.binary().map(lambda data: os.fsdecode(data.replace(b"\0", b""))),
)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(FILE_NAMES, min_size=1))
def test_quote_shell_word_round_trips_through_bash(words):
    quoted_words = " ".join(map(quote_shell_word, words))

    output = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {quoted_words}"])

    assert output.split(b"\0")[:-1] == list(map(os.fsencode, words))
    assert escape_control_characters(quoted_words) == quoted_words


@pytest.mark.parametrize(
    ("card_directory", "expected"),
    [
        ("/users/ann/shoot/card", "../card/a.jpg"),
        ("/users/ann/photos/my card", "'../../photos/my card/a.jpg'"),
        ("/users/ann/shoot", "../a.jpg"),
        ("/users/ann/shoot/out/-card", "./-card/a.jpg"),
        ("/users/bob/card", '"${CARD:?}"/a.jpg'),
        ("/cards/ann/EOS", '"${CARD:?}"/a.jpg'),
    ],
)
def test_format_command_uses_variable_only_for_distant_card(card_directory, expected):
    output_directory = Path("/users/ann/shoot/out")
    formatter = PathFormatter(output_directory, {"CARD": Path(card_directory)})

    command = formatter.format_command([Path(card_directory, "a.jpg"), output_directory / "b.png"])

    assert command == f"{expected} b.png"
    assert formatter.list_variables() == (["CARD"] if "CARD" in expected else [])


def test_format_command_resolves_output_directory_behind_symlink(tmp_path):
    (tmp_path / "disk/deep/out").mkdir(parents=True)
    (tmp_path / "out").symlink_to(tmp_path / "disk/deep/out")
    formatter = PathFormatter(tmp_path / "out", {"CARD": tmp_path / "card"})

    command = formatter.format_command([tmp_path / "card/a.jpg", tmp_path / "out/b.png"])

    assert command == "../../../card/a.jpg b.png"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("/cards/my card/DCIM/a.jpg: damaged", "DCIM/a.jpg: damaged"),
        ("differs from /users/ann/out/b.png", "differs from b.png"),
        ("No such file: '/users/ann/masks/m.png'", "No such file: 'm.png'"),
        ("/users/ann/my masks/m.png: no such file", "m.png: no such file"),
        ("1/160 s at f/4, before/after", "1/160 s at f/4, before/after"),
    ],
)
def test_remove_directories_leaves_no_absolute_path(message, expected):
    formatter = PathFormatter(Path("/users/ann/out"), {"CARD": Path("/cards/my card")})

    assert formatter.remove_directories(message) == expected
