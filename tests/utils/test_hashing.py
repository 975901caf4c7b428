import pytest

from reflectfree.errors import InputError
from reflectfree.utils.hashing import compute_file_digest, compute_input_digest


def test_compute_file_digest_matches_sha256_test_vector(tmp_path):
    (tmp_path / "a").write_bytes(b"abc")

    assert compute_file_digest(tmp_path / "a").startswith("ba7816bf8f01cfea414140de5dae2223")


def test_compute_input_digest_ignores_names_and_order(tmp_path):
    first, copy, other = paths = [tmp_path / name for name in "abc"]
    for path, contents in zip(paths, (b"1", b"1", b"2"), strict=True):
        path.write_bytes(contents)

    assert compute_input_digest([first, other]) == compute_input_digest([other, copy])
    assert compute_input_digest([first, other]) != compute_input_digest([first])


@pytest.mark.parametrize("offset", [0, 100_000, 2**21 - 1])
def test_compute_input_digest_depends_on_every_byte(tmp_path, offset):
    contents = bytearray(2**21)
    (tmp_path / "a").write_bytes(contents)
    contents[offset] = 1
    (tmp_path / "b").write_bytes(contents)

    assert compute_input_digest([tmp_path / "a"]) != compute_input_digest([tmp_path / "b"])


def test_compute_input_digest_names_missing_file(tmp_path):
    with pytest.raises(InputError, match="absent: cannot be read"):
        compute_input_digest([tmp_path / "absent"])
