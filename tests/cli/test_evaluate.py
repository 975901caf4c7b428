import io

import numpy as np
from PIL import Image, ImageCms

from reflectfree.core.separation import Separation
from reflectfree.isp.icc import get_adobe_rgb_profile
from tests.support.fixtures import make_test_image, write_test_image

SCORE_KEYS = ["input_psnr", "psnr", "gain", "ssim", "ncc"]


def test_evaluate_scores_remaining_cases_after_error(command, tmp_path, engine):
    transmission = ((make_test_image(1) / 255) ** 2.2 / 2) ** (1 / 2.2)
    write_test_image(tmp_path / "a_transmission.png", (transmission * 255).round().astype(np.uint8))
    write_test_image(tmp_path / "b_transmission.png", make_test_image(1)[:50])
    for case_name in "ab":
        write_test_image(tmp_path / f"{case_name}_input.png", make_test_image(1))

    outcome = command("evaluate", ".", "--json")

    scored, failed, mean = outcome.records
    assert (outcome.exit_code, failed["case"], mean["case"], mean["count"]) == (1, "b", None, 1)
    assert scored["gain"] == mean["gain"] > 15
    assert list(scored) == ["schema_version", "case", "mode", *SCORE_KEYS]
    assert list(failed) == ["schema_version", "case", "mode", "error"]
    assert list(mean) == ["schema_version", "case", "mode", "count", *SCORE_KEYS]
    assert "mean of 1" in command("evaluate", ".").stdout
    assert command("evaluate", ".", "--mode", "burst").exit_code == 1


def test_evaluate_compares_images_in_srgb(command, tmp_path, engine):
    srgb_image = Image.fromarray(make_test_image(1))
    profile = get_adobe_rgb_profile()
    adobe_image = ImageCms.profileToProfile(
        srgb_image, ImageCms.createProfile("sRGB"), io.BytesIO(profile)
    )
    srgb_image.save(tmp_path / "transmission.png")
    adobe_image.save(tmp_path / "input.png", icc_profile=profile)

    record, _ = command("evaluate", ".", "--json").records

    assert record["input_psnr"] > 50


def test_evaluate_scores_burst_only_from_middle_frame(command, tmp_path, monkeypatch):
    requested_references = []

    def separate_from_first_frame(capture, options, progress):
        requested_references.append(options.reference)
        return Separation(capture.frames[0], None, reference_index=0)

    monkeypatch.setattr("reflectfree.pipeline.runner.separate_capture", separate_from_first_frame)
    for index in range(3):
        write_test_image(tmp_path / f"frame_{index}.png", make_test_image(1, shift=index))
    write_test_image(tmp_path / "transmission.png", make_test_image(1, shift=1))

    (record,) = command("evaluate", ".", "--json").records

    assert requested_references == [1]
    assert "viewpoint of frame_0.png" in record["error"]
