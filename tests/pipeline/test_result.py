from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import reflectfree
from reflectfree.core.image import Photo
from tests.support.fixtures import HEIGHT, WIDTH, make_test_image, read_pixels, write_test_image

pytestmark = pytest.mark.usefixtures("engine")


def test_result_images_are_upright(tmp_path):
    path = write_test_image(tmp_path / "rotated.jpg", make_test_image(1), orientation=6)

    result = reflectfree.single(path)

    for image in (result.original, result.transmission, result.reflection):
        assert image.shape == (WIDTH, HEIGHT, 3)
    assert [image.shape for image in result.previews(40)] == [(40, 30, 3)] * 3


def test_save_applies_overwrite_policy(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = reflectfree.flash(*pair)
    foreign_path = write_test_image(tmp_path / "foreign.png", make_test_image(5))

    assert result.save() == result.save() == Path("ambient_reflectfree.png")
    np.testing.assert_array_equal(read_pixels(result.save()), result.transmission)
    with pytest.raises(reflectfree.OutputError, match="force=True") as raised:
        result.save(foreign_path)
    assert "--" not in str(raised.value)
    with pytest.raises(reflectfree.OutputError, match="one of the inputs"):
        result.save(pair[1], force=True)
    assert result.save(foreign_path, force=True) == foreign_path


def test_save_generates_name_in_directory(pair, tmp_path):
    path = reflectfree.flash(*pair, preview=True).save(f"{tmp_path}/clean/")

    assert path == tmp_path / "clean" / "ambient_reflectfree_preview.png"
    assert path.is_file()


def test_save_requires_path_for_array_input():
    with pytest.raises(reflectfree.UsageError):
        reflectfree.single(make_test_image(1)).save()


def test_save_reflection_applies_look(tmp_path):
    raw = Photo("raw", np.full((8, 8, 3), 40000, np.uint16))
    raw = replace(raw, tone_curve=np.linspace(0, 0.5, 256))
    separation = reflectfree.Separation(raw, np.full((8, 8, 3), 0.214, np.float16))  # sRGB 0.5
    result = reflectfree.Result("single", separation)

    camera = read_pixels(result.save_reflection(tmp_path / "camera.png"))
    neutral = read_pixels(result.save_reflection(tmp_path / "neutral.png", look="neutral"))

    np.testing.assert_allclose([camera.mean(), neutral.mean()], [64, 128], atol=1)
