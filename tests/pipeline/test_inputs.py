import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reflectfree
from reflectfree.core.options import RemovalOptions
from reflectfree.errors import InputError
from reflectfree.pipeline.inputs import open_capture, subsample_frame_indices
from tests.support.fixtures import make_test_image, write_test_image


@pytest.fixture
def write_photos(tmp_path):
    """Return a function that writes one photo for each letter: F with flash, A without."""

    def write_sequence(flash_pattern):
        return [
            write_test_image(
                tmp_path / f"{index}.jpg",
                make_test_image(1),
                time_seconds=index,
                flash_fired=letter == "F",
            )
            for index, letter in enumerate(flash_pattern)
        ]

    return write_sequence


def get_frame_indices(capture):
    return [int(path.stem) for path in capture.frame_paths]


def get_notice_codes(capture):
    return [notice.code for notice in capture.notices]


@pytest.mark.parametrize(
    ("flash_pattern", "expected_indices", "expected_codes"),
    [
        ("AF", [0, 1], []),
        ("AA", [0, 1], []),  # an off-camera flash is not recorded
        ("FF", [0, 1], []),
        ("FA", [1, 0], ["swapped"]),
        ("FFAF", [2, 0, 1, 3], ["swapped"]),
    ],
)
def test_open_capture_puts_ambient_photo_first_by_flash_flags(
    write_photos, flash_pattern, expected_indices, expected_codes
):
    paths = write_photos(flash_pattern)

    capture = open_capture("flash", paths)

    assert get_frame_indices(capture) == expected_indices
    assert get_notice_codes(capture) == expected_codes
    assert capture.inputs == tuple(paths)


def test_open_capture_refuses_flash_set_with_ambiguous_ambient_photo(write_photos):
    with pytest.raises(InputError, match="one ambient photo first"):
        open_capture("flash", write_photos("FAA"))


def test_open_capture_skips_earlier_result_among_flash_photos(write_photos, engine, tmp_path):
    paths = write_photos("AF")
    result_path = reflectfree.flash(*paths).save(tmp_path / "result.png")

    capture = open_capture("flash", [paths[0], result_path, paths[1]])

    assert (get_frame_indices(capture), get_notice_codes(capture)) == ([0, 1], ["own-output"])


@pytest.mark.parametrize(
    ("flash_pattern", "reference", "expected_indices"),
    [("AAAAF", None, [3, 4]), ("FFAFF", None, [2, 1, 3, 0, 4]), ("AAAAF", 0, [0, 4])],
)
def test_open_capture_sends_mixed_burst_to_flash_mode(
    write_photos, flash_pattern, reference, expected_indices
):
    paths = write_photos(flash_pattern)

    capture = open_capture("burst", paths, RemovalOptions(reference=reference))

    assert (capture.mode, get_frame_indices(capture)) == ("flash", expected_indices)
    assert get_notice_codes(capture) == ["flash-mode"]
    assert capture.inputs == tuple(paths)


def test_open_capture_refuses_flash_reference_in_mixed_burst(write_photos):
    with pytest.raises(InputError, match=r"2\.jpg: the flash fired"):
        open_capture("burst", write_photos("AAF"), RemovalOptions(reference=2))


def test_open_capture_keeps_burst_mode_when_every_flash_fired(write_photos):
    assert open_capture("burst", write_photos("FFF")).mode == "burst"


@given(st.integers(31, 2000), st.data())
def test_subsample_frame_indices_keeps_reference_and_even_spacing(frame_count, data):
    reference_index = data.draw(st.integers(0, frame_count - 1))

    indices = subsample_frame_indices(frame_count, reference_index)

    assert len(set(indices)) == 30
    assert reference_index in indices
    assert set(indices) <= set(range(frame_count))
    assert np.diff(indices).max() <= 2 * frame_count / 29 + 1
    assert subsample_frame_indices(frame_count, frame_count // 2)[15] == frame_count // 2
