"""Real files, from the directories raw, rendered and truncated in $REFLECTFREE_CAMERA_FILES."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from reflectfree.errors import InputError
from reflectfree.io.read import read_header, read_photo, read_thumbnail, read_video
from reflectfree.isp.render import render_transmission
from reflectfree.isp.resize import resize_to_max_side

CAMERA_FILES_DIRECTORY = os.environ.get("REFLECTFREE_CAMERA_FILES")


def parametrize_files(*directories):
    paths = (
        [path for name in directories for path in Path(CAMERA_FILES_DIRECTORY, name).iterdir()]
        if CAMERA_FILES_DIRECTORY
        else []
    )
    return pytest.mark.parametrize("path", sorted(paths), ids=lambda path: path.name)


@parametrize_files("raw", "rendered")
def test_read_photo_matches_thumbnail_for_camera_file(path, capfd):
    header = read_header(path)
    photo = read_video(path, 30)[0] if header.kind == "video" else read_photo(path)
    image = render_transmission(photo, None)
    assert image.shape == (header.height, header.width, 3)
    rendering, thumbnail = (
        cv2.resize(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), (8, 8), interpolation=cv2.INTER_AREA)
        for small in (resize_to_max_side(image, 256), read_thumbnail(path))
    )
    assert np.abs(rendering.astype(float) - thumbnail).mean() < 10
    assert capfd.readouterr().err == ""


@parametrize_files("truncated")
def test_read_photo_rejects_truncated_raw_without_stderr_output(path, capfd):
    with pytest.raises(InputError, match="damaged"):
        read_photo(path)
    assert capfd.readouterr().err == ""
