from reflectfree.batch.report.overrides_source import read_table_sources, split_tables
from reflectfree.batch.report.paths import PathFormatter


def test_split_tables_attaches_comments_to_following_table():
    text = '# notes\n\n# too dark\n["a/1.jpg"]\nstrength = 0.5  # half\n\n["2.jpg"]\nskip = true\n'

    preamble, first, second = split_tables(text)

    assert preamble.lines == [(None, "# notes"), (None, "")]
    assert (first.name, first.values) == ("a/1.jpg", {"strength": 0.5})
    assert first.lines[:3] == [
        (None, "# too dark"),
        (None, '["a/1.jpg"]'),
        ("strength", "strength = 0.5  # half"),
    ]
    assert (second.name, second.values) == ("2.jpg", {"skip": True})


def test_split_tables_keeps_values_of_inline_tables():
    (table,) = split_tables('"1.jpg" = { strength = 0.5, swap = true }\n')

    assert table.to_dict() == {
        "name": "1.jpg",
        "values": {"strength": 0.5, "swap": True},
        "lines": [],
    }


def test_split_tables_keeps_invalid_document_as_comments():
    (table,) = split_tables('["1.jpg"]\nstrength = \n')

    assert [text for _, text in table.lines] == ['# ["1.jpg"]', "# strength = "]


def test_read_table_sources_makes_mask_path_relative(tmp_path):
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    text = f"[\"1.jpg\"]\r\nmask = '{tmp_path / 'mask.png'}'\r\n"
    (output_directory / "overrides.toml").write_text(text, encoding="utf-8-sig")

    _, table = read_table_sources(output_directory, PathFormatter(output_directory, {}))

    assert table.values == {"mask": "../mask.png"}
    assert table.lines == [(None, '["1.jpg"]')]
