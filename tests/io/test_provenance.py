import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from reflectfree.io.provenance import Provenance, read_provenance
from reflectfree.io.read import read_photo
from reflectfree.io.save import save_image, save_result
from tests.support.fuzzing import byte_mutations, fuzz_settings, mutate_bytes
from tests.support.output_files import OUTPUT_SUFFIXES, require_program
from tests.support.sample_files import make_scene, write_sample_image

INPUT_DIGEST = "0123456789abcdef"
LEGACY_DIRECTORY = Path(__file__).parent / "data" / "results_0_1_0"
LEGACY_SUFFIXES = [".png", ".jpg", ".tif", ".dng"]


def write_result(directory, suffix, *, is_legacy=False):
    path = directory / f"result{suffix}"
    if is_legacy:
        shutil.copyfile(LEGACY_DIRECTORY / path.name, path)
    else:
        save_image(path, make_scene(24, 24), input_digest=INPUT_DIGEST)
    return path


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
@pytest.mark.parametrize("input_digest", ["", INPUT_DIGEST, f"{INPUT_DIGEST} preview"])
def test_read_provenance_recognizes_unedited_result(tmp_path, suffix, input_digest):
    save_image(path := tmp_path / f"result{suffix}", make_scene(), input_digest=input_digest)
    assert read_provenance(path) == Provenance(input_digest, is_edited=False)


@pytest.mark.parametrize("suffix", LEGACY_SUFFIXES)
def test_read_provenance_recognizes_unedited_legacy_result(suffix):
    assert read_provenance(LEGACY_DIRECTORY / f"result{suffix}") == Provenance(INPUT_DIGEST, False)


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_read_provenance_detects_retouching_that_keeps_software_tag(tmp_path, suffix, is_legacy):
    path = write_result(tmp_path, suffix, is_legacy=is_legacy)
    with Image.open(path) as image:
        exif, pixels = image.info.get("exif") or {305: image.getexif()[305]}, np.array(image)
    pixels[:4] = 0
    options = {"tiffinfo": exif} if suffix == ".tif" else {"exif": exif, "quality": 95}
    write_sample_image(path, pixels, **options)
    assert read_provenance(path) == Provenance(INPUT_DIGEST, is_edited=True)


@require_program("exiftool")
@pytest.mark.parametrize("is_legacy", [False, True])
def test_read_provenance_detects_added_rating(tmp_path, is_legacy):
    suffixes = LEGACY_SUFFIXES if is_legacy else OUTPUT_SUFFIXES
    paths = [write_result(tmp_path, suffix, is_legacy=is_legacy) for suffix in suffixes]
    subprocess.run(["exiftool", "-q", "-overwrite_original", "-XMP:Rating=5", *paths], check=True)
    assert {read_provenance(path) for path in paths} == {Provenance(INPUT_DIGEST, is_edited=True)}


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".dng"])
@fuzz_settings
@given(offset=st.integers(0, 2**16), bits=st.integers(1, 255))
def test_read_provenance_detects_any_changed_byte(tmp_path, suffix, offset, bits):
    path = write_result(tmp_path, suffix)
    data = bytearray(path.read_bytes())
    offset %= len(data)
    checksum_end = data.find(b"IDAT") - 4  # of a PNG's eXIf chunk; it depends on the digest
    data[offset] ^= bits
    path.write_bytes(data)
    provenance = read_provenance(path)
    assert provenance is None or provenance.is_edited or checksum_end - 4 <= offset < checksum_end


@pytest.mark.parametrize("suffix", LEGACY_SUFFIXES)
@fuzz_settings
@given(mutations=byte_mutations)
def test_read_provenance_reports_damaged_legacy_result_as_edited(tmp_path, suffix, mutations):
    data = mutate_bytes((LEGACY_DIRECTORY / f"result{suffix}").read_bytes(), mutations)
    data = data.replace(b"IEND", b"tEXt").replace(b"\xff\xe0", b"\xff\xe5") + b"trailer"
    (path := tmp_path / f"result{suffix}").write_bytes(data)
    provenance = read_provenance(path)
    assert provenance is None or provenance.is_edited


def test_read_provenance_ignores_mark_quoted_in_description(tmp_path):
    exif = Image.Exif()
    exif[270] = f"reflectfree 0.1.0 (inputs other) (content {'0' * 16})"
    photo = read_photo(write_sample_image(tmp_path / "input.png", make_scene(), exif=exif))
    save_result(tmp_path / "result.png", photo, None, input_digest=INPUT_DIGEST)
    assert read_provenance(tmp_path / "result.png") == Provenance(INPUT_DIGEST, is_edited=False)


def test_read_provenance_returns_none_for_other_files(tmp_path):
    (tmp_path / "empty.png").touch()
    foreign_path = write_sample_image(tmp_path / "foreign.png", make_scene())
    for path in (tmp_path, tmp_path / "missing.png", tmp_path / "empty.png", foreign_path):
        assert read_provenance(path) is None
