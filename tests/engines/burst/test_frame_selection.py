import os
from pathlib import Path

import pytest
import torch

from reflectfree.core.metadata import Exposure
from reflectfree.engines.burst.frame_selection import load_and_align_frames
from reflectfree.errors import InputError
from reflectfree.io.read import read_photo
from reflectfree.ops.filters import apply_pyramid_blur
from reflectfree.simulation.captures import FLASH_EXPOSURE, Scene
from tests.support.separations import (
    make_jpeg_photo,
    make_raw_photo,
    make_raw_photos,
    make_unrelated_image,
)

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def small_scene(scene):
    return Scene(scene.transmission[..., :192, :256], scene.reflection[..., :192, :256])


@pytest.fixture
def burst_frames(small_scene):
    return list(small_scene.render_burst(5))


def load_burst(photos):
    return load_and_align_frames(photos, len(photos) // 2, CPU)


def scale_frames(frames, stops):
    return [frame * 2**offset for frame, offset in zip(frames, stops, strict=False)]


@pytest.mark.parametrize("make_photo", [make_raw_photo, make_jpeg_photo])
@pytest.mark.parametrize("stops", [(0, -2), (0, -0.7, 0.7), (-2, 0, 2), (-2, -1, 0, 1, 2)])
def test_load_and_align_frames_rejects_bracket_from_pixels(burst_frames, make_photo, stops):
    burst = load_burst([make_photo(frame) for frame in scale_frames(burst_frames, stops)])
    assert (burst.rejection.code, burst.rejection.warning) == ("exposure-bracket", True)
    assert (burst.reference_index, burst.notices) == (len(stops) // 2, ())


def test_load_and_align_frames_rejects_small_step_bracket_from_exif(burst_frames):
    photos = [
        make_raw_photo(frame * 2**stops, Exposure(2**stops / 60))
        for frame, stops in zip(burst_frames, (-1, -2 / 3, -1 / 3, 0, 1 / 3), strict=True)
    ]
    assert load_burst(photos).rejection.code == "exposure-bracket"


@pytest.mark.parametrize("stops", [(-1, -0.75, -0.5, -0.25, 0), (0, 0, 0, 0, -1), (0, -0.4)])
def test_load_and_align_frames_equalizes_auto_exposure_changes(burst_frames, stops):
    burst = load_burst(make_raw_photos(scale_frames(burst_frames, stops)))
    assert burst.rejection is None
    log_gains = burst.gains.mean((1, 2, 3)).log2() + torch.tensor(stops)
    assert log_gains.max() - log_gains.min() < 0.05


def test_load_and_align_frames_accepts_changed_settings_at_constant_brightness(burst_frames):
    photos = [make_raw_photo(x, Exposure(2**index / 500)) for index, x in enumerate(burst_frames)]
    assert load_burst(photos).rejection is None


@pytest.mark.skipif("REFLECTFREE_CAMERA_FILES" not in os.environ, reason="needs real raws")
def test_load_and_align_frames_rejects_real_bracket():
    paths = sorted(Path(os.environ["REFLECTFREE_CAMERA_FILES"]).glob("raw/*[dD]5000*"))
    assert load_burst([read_photo(path) for path in paths]).rejection.code == "exposure-bracket"


def test_load_and_align_frames_refuses_mixed_flash_flags(burst_frames):
    photos = [
        *make_raw_photos(burst_frames[:2]),
        make_raw_photo(burst_frames[2], FLASH_EXPOSURE, "lit"),
    ]
    with pytest.raises(InputError, match=r"^lit: was shot with flash.*flash mode"):
        load_burst(photos)


@pytest.mark.parametrize("flags", [(0, 1), (0, 0, 1), (0, 1, 0, 1, 0), (0, 0, 0, 1, 1)])
def test_load_and_align_frames_refuses_flash_frames_without_exif(small_scene, flags):
    falloff = 0.5 * (1 + 4 * torch.linspace(0, 1, 256) ** 2)
    frames = small_scene.render_burst(len(flags), 0.004)
    photos = [make_jpeg_photo(x * falloff**flag) for x, flag in zip(frames, flags, strict=True)]
    with pytest.raises(InputError, match=r"is lit differently.*flash mode"):
        load_burst(photos)


def test_load_and_align_frames_names_compared_frames_when_scenes_differ():
    frames = [make_unrelated_image(seed) for seed in range(5)]
    frames[1], frames[2] = (apply_pyramid_blur(frame, 2) for frame in frames[1:3])
    with pytest.raises(InputError, match=r"^frame 0: does not show the same scene as frame 3"):
        load_burst(make_raw_photos(frames))
