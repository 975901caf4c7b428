import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reflectfree.batch.overrides import Override, read_overrides
from reflectfree.errors import InputError
from tests.batch.helpers import (
    ALL_DONE,
    ALL_SKIPPED,
    RESULT_NAMES,
    get_statuses_by_name,
    list_results,
    write_overrides,
    write_video,
)
from tests.support.fixtures import CardBuilder, fake_separate, read_pixels, write_test_image

ONE_DONE = ["done", "lone", "skipped", "skipped"]
SETTINGS = settings(
    deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def test_read_overrides_parses_every_key_with_bom_and_crlf(tmp_path):
    lines = ['\ufeff["a/b.jpg"]', "strength = 1", "swap = true", "reference = 2", "mask = 'm.png'"]
    text = "\r\n".join([*lines, 'mode = "burst"', "skip = false"])
    (tmp_path / "overrides.toml").write_bytes(text.encode())
    expected = Override(1, True, 2, "m.png", "burst", False)
    assert read_overrides(tmp_path).tables == {"a/b.jpg": expected}


@SETTINGS
@given(st.text(), st.integers(0, 5))
def test_read_overrides_gives_line_of_bad_key_for_any_table_name(tmp_path, name, comment_count):
    header = json.dumps(name + ".jpg", ensure_ascii=False).replace("\x7f", "\\u007f")
    lines = ["[other]", "swap = true", *["# swap = 3"] * comment_count, f"[{header}]", "swap = 3"]
    write_overrides("\n".join(lines), tmp_path)
    with pytest.raises(InputError, match=f"line {len(lines)}: swap is 3"):
        read_overrides(tmp_path)


@SETTINGS
@given(st.lists(st.sampled_from([*"[]{}=.,\"\n'#", "swap", "mode", "mask", "1", "true", "nan"])))
def test_read_overrides_raises_only_input_error(tmp_path, tokens):
    write_overrides('["a"]\n' + "".join(tokens), tmp_path)
    with suppress(InputError):
        assert "a" in read_overrides(tmp_path).tables


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('["IMG_1.jpg"]\nstrenght = 0.5', 'line 2: unknown key "strenght"; use strength'),
        ('["IMG_1.jpg"]\n\nstrength = 50', "line 3: strength is 50; expected a number from 0 to 1"),
        ('["IMG_1.jpg"]\nstrength = nan', "line 2: strength is NaN"),
        ('["IMG_1.jpg"]\nstrength = true', "line 2: strength is true"),
        ('["IMG_1.jpg"]\nskip = "yes"', 'line 2: skip is "yes"'),
        ('["IMG_1.jpg"]\nmode = [\n"flash"]', "line 2: mode is"),
        ('["IMG_1.jpg"]\nskip = True', "line 2: invalid TOML"),
        ('\n"IMG_1.jpg" = {swap = 1}', "line 2: swap is 1"),
        ("\nstrength = 0.5", "line 2: strength is not a table"),
        ("\n[IMG_1.jpg]\nskip = true", "line 2: the table name IMG_1.jpg has a dot"),
        ('\n["IMG_99.jpg"]\nswap = true', 'line 2: "IMG_99.jpg" is not a file'),
        ('["IMG_4.jpg"]\n["IMG_5.jpg"]', 'line 2: "IMG_5.jpg" is in the same set as "IMG_4.jpg"'),
        ('["IMG_1.jpg"]\nswap = true', "line 2: swap is true; it applies to a burst"),
        ('["IMG_3.jpg"]\nstrength = 0.5', "line 2: strength is 0.5; this is not a set; add mode"),
        ('["IMG_3.jpg"]\nmode = "flash"', "line 2: mode is"),
        ('["IMG_3.jpg"]\nmode = "burst"', "line 2: mode is"),
        ('["IMG_5.jpg"]\nreference = 3', "line 2: reference is 3"),
        ('["IMG_5.jpg"]\nreference = "IMG_1.jpg"', "line 2: reference is"),
        ('["IMG_5.jpg"]\nmask = "absent.png"', 'line 2: mask is "absent.png"'),
    ],
)
def test_batch_rejects_bad_override_with_line_before_processing(run_batch, engine, text, expected):
    write_overrides(text)
    outcome = run_batch()
    assert (outcome.exit_code, engine, outcome.stderr.count("\n")) == (1, [], 1)
    assert f"out/overrides.toml, {expected}" in outcome.stderr


def test_batch_processes_only_sets_whose_override_changed(run_batch):
    run_batch()
    result_path = Path("out", RESULT_NAMES[1])
    default_pixels = read_pixels(result_path)
    write_overrides('["IMG_5.jpg"]\nstrength = 0')
    assert run_batch().statuses == ["lone", "skipped", "skipped", "unchanged"]
    assert (read_pixels(result_path) == read_pixels(Path("card/IMG_5.jpg"))).all()
    write_overrides('# comment\n["./IMG_4.jpg"]\nstrength = 0.0\n["IMG_1.jpg"]\nstrength = 1')
    assert run_batch().statuses == ALL_SKIPPED
    write_overrides("")
    assert run_batch().statuses == ONE_DONE
    assert (read_pixels(result_path) == default_pixels).all()


def test_batch_applies_mask_and_detects_its_edit(run_batch):
    run_batch()
    write_overrides('["IMG_1.jpg"]\nmask = "masks/m.png"')
    original = read_pixels(Path("card/IMG_1.jpg"))
    for removed_columns, kept_columns in (np.s_[:70], np.s_[90:]), (np.s_[90:], np.s_[:70]):
        mask = np.zeros_like(original)
        mask[:, removed_columns] = 255
        write_test_image(Path("out/masks/m.png"), mask)
        assert run_batch().statuses == ONE_DONE
        result = read_pixels(Path("out", RESULT_NAMES[0]))
        assert (result[:, kept_columns] == original[:, kept_columns]).all()
        assert (result[:, removed_columns] < original[:, removed_columns]).all()


@pytest.mark.parametrize("reference", ['"IMG_6.jpg"', "2"])
def test_batch_passes_swap_and_reference_to_engine(run_batch, monkeypatch, reference):
    calls = []

    def record_options(capture, options, progress):
        calls.append((capture.reference_path.name, options.swap, options.preview))
        return fake_separate(capture, options, progress)

    run_batch()
    monkeypatch.setattr("reflectfree.pipeline.runner.separate_capture", record_options)
    write_overrides(f'["IMG_5.jpg"]\nswap = true\nreference = {reference}')
    assert run_batch().statuses == ONE_DONE
    assert calls == [("IMG_6.jpg", True, False), ("IMG_6.jpg", False, True)]
    assert "IMG_6_reflectfree.png" in list_results()
    assert run_batch().statuses == ALL_SKIPPED


def test_batch_applies_mode_and_skip(run_batch):
    run_batch()
    tables = {"IMG_1": "skip = true", "IMG_3": 'mode = "single"', "IMG_5": 'mode = "single"'}
    write_overrides("\n".join(f'["{stem}.jpg"]\n{line}' for stem, line in tables.items()))
    outcome = run_batch("--strength", 0.5)
    assert get_statuses_by_name(outcome) == {
        "IMG_1.jpg": "skipped",
        "IMG_3.jpg": "done",
        "IMG_4.jpg": "ignored",
        "IMG_5.jpg": "done",
        "IMG_6.jpg": "ignored",
        "IMG_8.jpg": "done",
    }
    assert "1 skipped by overrides.toml" in outcome.stderr


def test_batch_applies_frame_index_to_video(command, tmp_path, engine):
    write_video(tmp_path / "card/clip.mp4", 1)
    images = []
    for index in (0, 6):
        write_overrides(f'["clip.mp4"]\nreference = {index}')
        assert command("batch", "card", "-o", "out", "--json").statuses == ["done"]
        images.append(read_pixels(Path("out/clip_reflectfree.png")))
    assert not np.array_equal(*images)


def test_batch_accepts_tables_of_earlier_card(run_batch, command):
    write_overrides('["IMG_5.jpg"]\nswap = true')
    assert run_batch().statuses == ALL_DONE
    CardBuilder(Path("second/DCIM")).add_pair(9)
    assert command("batch", "second", "-o", "out", "--json").statuses == ["done"]
