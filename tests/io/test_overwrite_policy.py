import os
import shutil
from pathlib import Path

import pytest

from reflectfree.errors import EditedOutputError, OutputError
from reflectfree.io.overwrite_policy import (
    ExistingOutput,
    OverwritePolicy,
    format_input_mark,
    inspect_output,
)
from reflectfree.io.save import save_image
from tests.support.fixtures import make_test_image, write_test_image

RELEASED_FILES = Path(__file__).parent / "data" / "released_0_1_0"
DIGEST, OTHER_DIGEST = "1" * 32, "2" * 32
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def validate_path(path, input_paths=(), *, digest=DIGEST, is_generated_name=False, **fields):
    policy = OverwritePolicy(input_paths, lambda: digest, **fields)
    policy.validate_path(path, is_generated_name=is_generated_name)


def write_result(path, *, is_preview=False, is_batch=False):
    mark = format_input_mark(DIGEST, is_preview=is_preview, is_batch=is_batch)
    save_image(path, make_test_image(1), input_digest=mark)
    return path


def test_validate_path_accepts_new_name_and_creates_nothing(tmp_path):
    validate_path(tmp_path / "new.png")

    assert not list(tmp_path.iterdir())


@posix_only
def test_validate_path_refuses_input_under_any_name(tmp_path):
    source = write_test_image(tmp_path / "in.png", make_test_image(1))
    (tmp_path / "symlink.png").symlink_to(source)
    (tmp_path / "hardlink.png").hardlink_to(source)

    for path in tmp_path.iterdir():
        with pytest.raises(OutputError, match="one of the inputs"):
            validate_path(path, [source], force=True)


def test_validate_path_requires_force_for_foreign_file(tmp_path):
    (tmp_path / "empty.png").touch()
    write_test_image(tmp_path / "foreign.png", make_test_image(1))

    for path in tmp_path.iterdir():
        with pytest.raises(OutputError, match="did not write it"):
            validate_path(path)
        validate_path(path, force=True)


def test_validate_path_reuses_generated_name_only_for_same_inputs(tmp_path):
    path = write_result(tmp_path / "result.png")

    validate_path(path, is_generated_name=True)
    validate_path(path, digest=OTHER_DIGEST)
    validate_path(path, digest=OTHER_DIGEST, is_generated_name=True, accepted_digests={DIGEST})
    with pytest.raises(OutputError, match="other photos"):
        validate_path(path, digest=OTHER_DIGEST, is_generated_name=True)


def test_validate_path_requires_force_for_edited_result(tmp_path):
    path = write_result(tmp_path / "result.tif")
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)

    with pytest.raises(EditedOutputError):
        validate_path(path)
    validate_path(path, force=True)


def test_validate_path_recognizes_inputs_of_released_result(tmp_path):
    shutil.copytree(RELEASED_FILES, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "ambient_reflectfree.png"
    input_paths = [tmp_path / "flash.png", tmp_path / "ambient.png"]

    validate_path(path, input_paths, is_generated_name=True)
    with pytest.raises(OutputError, match="other photos"):
        validate_path(path, input_paths[:1], is_generated_name=True)


def test_validate_path_lets_preview_replace_only_previews(tmp_path):
    preview_path = write_result(tmp_path / "preview.png", is_preview=True)

    validate_path(preview_path, is_preview=True, is_generated_name=True)
    validate_path(preview_path, is_generated_name=True)
    with pytest.raises(OutputError, match="never replaces"):
        validate_path(write_result(tmp_path / "full.png"), is_preview=True, force=True)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("a.gif", r"\.png"),
        ("missing/a.png", "does not exist"),
        (".", "is a directory"),
        pytest.param("a" * 300 + ".png", "too long", marks=posix_only, id="long"),
    ],
)
def test_validate_path_names_cause_for_unusable_path(tmp_path, name, expected_message):
    with pytest.raises(OutputError, match=expected_message):
        validate_path(tmp_path / name, force=True)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="needs file permissions")
def test_validate_path_refuses_read_only_directory(tmp_path):
    (tmp_path / "locked").mkdir(0o555)

    with pytest.raises(OutputError, match="no permission"):
        validate_path(tmp_path / "locked" / "a.png")


@pytest.mark.parametrize("is_preview", [False, True])
@pytest.mark.parametrize("is_batch", [False, True])
def test_inspect_output_parses_input_mark(tmp_path, is_preview, is_batch):
    path = write_result(tmp_path / "a.jpg", is_preview=is_preview, is_batch=is_batch)

    assert inspect_output(path) == ExistingOutput(DIGEST, is_preview, False, is_batch)
    assert inspect_output(tmp_path / "absent.jpg") is None
