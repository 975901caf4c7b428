import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from reflectfree.batch.report.assets import (
    compute_linearization_lut,
    get_layers_path,
    has_set_assets,
    prepare_set_assets,
    write_set_assets,
)
from reflectfree.core.image import Photo
from reflectfree.core.options import RemovalOptions
from reflectfree.isp.render import render_transmission
from reflectfree.pipeline.inputs import open_capture
from reflectfree.pipeline.runner import remove_reflection
from tests.support.fixtures import make_test_image, write_test_image


def read_assets(directory, key):
    return json.loads(get_layers_path(directory, key).read_text().partition("=")[2].rstrip(";\n"))


def decode_data_url(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def test_write_set_assets_stores_upright_full_strength_layers_without_metadata(tmp_path, engine):
    path = write_test_image(
        tmp_path / "photo.jpg", make_test_image(1), time_seconds=0, orientation=6
    )
    mask = np.full((160, 120), 255, np.uint8)
    mask[:40] = 0
    Image.fromarray(mask).save(tmp_path / "mask.png")
    options = RemovalOptions(strength=0.2, mask=tmp_path / "mask.png")
    result = remove_reflection(open_capture("single", [path], options), options)
    full_result = remove_reflection(open_capture("single", [path]), RemovalOptions())

    write_set_assets(tmp_path, "key", result, options)

    assets = read_assets(tmp_path, "key")
    transmission = decode_data_url(assets["layers"]["transmission"])
    assert np.abs(np.asarray(transmission, float) - full_result.transmission).mean() < 3
    assert np.array_equal(decode_data_url(assets["mask"]), mask)
    assert not decode_data_url(assets["layers"]["original"]).getexif()


@pytest.mark.parametrize("look", ["camera", "neutral"])
def test_compute_linearization_lut_predicts_rendering_of_raw_at_half_strength(look):
    rng = np.random.default_rng(0)
    photo = Photo(
        "raw",
        rng.integers(500, 30000, (32, 32, 3), np.uint16),
        baseline_exposure=0.7,
        tone_curve=np.sin(np.linspace(0, np.pi / 2, 256)) ** 1.5,
    )
    reflection = (0.8 * photo.to_linear_rgb()).astype(np.float16)
    original, transmission, expected = (
        render_transmission(photo, reflection * strength, look=look) for strength in (0, 1, 0.5)
    )

    lut = compute_linearization_lut(photo, look)

    predicted = np.interp((lut[original] + lut[transmission]) / 2, lut, np.arange(256))
    assert np.abs(predicted - expected).max() < 1.5


def test_prepare_set_assets_converts_previews_of_first_release(tmp_path):
    assert not prepare_set_assets(tmp_path, "key", 0.5)
    for name in ("before", "after", "reflection"):
        write_test_image(tmp_path / f"key_{name}.jpg", make_test_image(1))
    assert has_set_assets(tmp_path, "key")

    assert prepare_set_assets(tmp_path, "key", 0.5)

    layers = read_assets(tmp_path, "key")["layers"]
    assert (layers["width"], layers["height"], layers["appliedStrength"]) == (160, 120, 0.5)
