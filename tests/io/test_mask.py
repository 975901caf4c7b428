from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from reflectfree.errors import InputError
from reflectfree.io.mask import Mask, load_mask, read_mask
from reflectfree.io.readers.raster import array_to_photo


def test_read_mask_resizes_upright_mask_to_stored_orientation(tmp_path):
    reference = replace(array_to_photo(np.zeros((48, 72, 3), np.uint8), "a"), orientation=6)
    image = np.zeros((36, 24), np.uint8)
    image[:18] = 255
    Image.fromarray(image).save(tmp_path / "upright.png")
    Image.fromarray(image.T).save(tmp_path / "transposed.png")

    weights = read_mask(tmp_path / "upright.png", reference)

    assert (weights.shape, weights.dtype) == ((48, 72), np.float32)
    assert (weights[:, :34].min(), weights[:, 38:].max()) == (1, 0)
    with pytest.raises(InputError, match="24 but the photo is 48 x 72"):
        read_mask(tmp_path / "transposed.png", reference)


def test_load_mask_treats_files_and_arrays_alike(tmp_path):
    rgba = np.array([[[255] * 4, [255, 255, 255, 0], [51, 51, 51, 255], [255, 255, 255, 102]]])
    Image.fromarray(rgba := rgba.astype(np.uint8)).save(tmp_path / "mask.png")

    for source in (rgba, tmp_path / "mask.png"):
        np.testing.assert_allclose(load_mask(source).weights, [[1, 0, 0.2, 0.4]], atol=1e-6)


@given(st.integers(1000, 20000), st.integers(1000, 20000), st.integers(256, 2048))
def test_validate_size_accepts_any_rounded_reduction(width, height, max_side):
    scale = max_side / max(width, height)
    mask = Mask("mask", np.empty((round(height * scale), round(width * scale)), np.float32))

    mask.validate_size(width, height)
    with pytest.raises(InputError):
        mask.validate_size(width * 5 // 4, height)
