"""Reading any byte sequence returns a photo or raises InputError, with no stderr output."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

import imagecodecs
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from reflectfree.core.metadata import Exposure
from reflectfree.errors import InputError
from reflectfree.io.exif import build_main_ifd, read_exif
from reflectfree.io.metadata import build_metadata
from reflectfree.io.read import read_header, read_photo, read_thumbnail
from reflectfree.io.save import save_result
from reflectfree.io.tiff_ifd import make_ascii_tag, make_rational_tag, serialize_ifd
from tests.support.fuzzing import byte_mutations, fuzz_settings, mutate_bytes
from tests.support.sample_files import (
    make_camera_exif,
    make_scene,
    to_linear_rgb,
    write_bayer_dng,
    write_sample_image,
)

# pytest undoes the filter that keeps Pillow quiet.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL.TiffImagePlugin")

SUFFIXES = [".jpg", ".png", ".webp", ".tif", ".dng", ".avif", ".jxl"]


def write_valid_file(directory, suffix):
    path = directory / f"photo{suffix}"
    if suffix == ".dng":
        return write_bayer_dng(
            path, to_linear_rgb(make_scene(32, 32)), exposure=Exposure(0.01, 100, 4, False)
        )
    if suffix == ".jxl":
        path.write_bytes(imagecodecs.jpegxl_encode(make_scene(32, 32), usecontainer=True))
        return path
    if suffix == ".tif":
        tifffile.imwrite(path, make_scene(32, 32), rowsperstrip=8)
        return path
    return write_sample_image(path, make_scene(32, 32), exif=make_camera_exif())


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("missing.jpg", None, "no such file"),
        ("", None, "is a directory"),
        ("empty.dng", b"", "is empty"),
        ("notes.jpg", b"just some text", "not a picture"),
        ("._photo.nef", b"\0\5\x16\7" + bytes(99), "macOS attribute file"),
        ("notes.nef", b"just some text" * 99, "damaged"),
        ("notes.mov", b"just some text", "damaged"),
        ("start.heic", b"\0\0\0\x18ftypheic\0\0\0\0", "damaged"),
    ],
)
def test_read_reports_cause_for_non_image_file(tmp_path, name, contents, cause):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    for read in (read_header, read_thumbnail, read_photo):
        with pytest.raises(InputError, match=cause) as caught:
            read(tmp_path / name)
        assert str(caught.value).startswith(f"{tmp_path / name}: ")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such names")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_photo_accepts_non_utf8_file_name(tmp_path, suffix):
    path = write_valid_file(tmp_path, suffix).rename(tmp_path / (os.fsdecode(b"caf\xe9") + suffix))
    assert read_photo(path).shape == (32, 32)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_photo_rejects_truncated_file(tmp_path, capfd, suffix):
    path = write_valid_file(tmp_path, suffix)
    data = path.read_bytes()
    for fraction in (0.02, 0.3, 0.6, 0.95):
        path.write_bytes(data[: int(len(data) * fraction)])
        with pytest.raises(InputError, match=r"damaged|not a picture"):
            read_photo(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", SUFFIXES)
@fuzz_settings
@given(mutations=byte_mutations)
def test_read_photo_raises_or_returns_savable_photo_for_mutated_file(
    tmp_path, capfd, suffix, mutations
):
    path = write_valid_file(tmp_path, suffix)
    path.write_bytes(mutate_bytes(path.read_bytes(), mutations))
    with suppress(InputError):
        header = read_header(path)
        if header.width * header.height < 10**6:
            photo = read_photo(path)
            save_result(tmp_path / "out.jpg", photo, None)
            save_result(tmp_path / "out.dng", photo, None)
    assert capfd.readouterr().err == ""


@fuzz_settings
@given(byte_mutations)
def test_read_exif_returns_valid_tags_for_mutated_block(tmp_path, mutations):
    exif = read_exif(mutate_bytes(make_camera_exif().tobytes(), mutations))
    _ = exif.camera, exif.lens, exif.exposure, exif.capture_time, exif.input_digest
    assert 1 <= exif.orientation <= 8
    assert len(serialize_ifd(build_main_ifd(build_metadata(exif, tmp_path / "a.jpg"), ""))) < 65000


@fuzz_settings
@given(st.text(st.characters(categories=["L", "N"]), min_size=1), st.floats(1e-5, 1e5))
def test_read_exif_round_trips_serialized_tags(text, seconds):
    exif = read_exif(
        serialize_ifd({272: make_ascii_tag(text), 34665: {33434: make_rational_tag([seconds])}})
    )
    assert exif.camera == text
    assert exif.exposure.seconds == pytest.approx(seconds, rel=1e-4)


@pytest.mark.parametrize(
    ("error", "cause"),
    [(OSError(errno.EIO, "Input/output error"), "Input/output error"), (MemoryError(), "memory")],
)
def test_read_photo_does_not_blame_file_for_system_error(tmp_path, monkeypatch, error, cause):
    def raise_error(path):
        raise error

    path = write_valid_file(tmp_path, ".jpg")
    monkeypatch.setattr(Path, "read_bytes", raise_error)
    with pytest.raises(InputError, match=cause):
        read_photo(path)
