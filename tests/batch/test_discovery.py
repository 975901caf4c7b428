import subprocess
import sys
from pathlib import Path

import numpy as np

from reflectfree.batch.discovery import scan_input_directory
from reflectfree.io.save import save_image
from reflectfree.io.writers.dng import write_mosaic_dng
from tests.batch.helpers import write_video
from tests.support.fixtures import make_test_image, write_test_image


def test_scan_input_directory_gives_reason_for_each_unused_file(tmp_path):
    image = make_test_image(1)
    save_image(tmp_path / "ours.png", image)
    write_mosaic_dng(tmp_path / "A.DNG", image[..., 1] * np.uint16(200))
    for name in ("a.jpg", "live.JPG", ".hidden.jpg", ".trash/b.jpg"):
        write_test_image(tmp_path / name, image)
    for name in ("A.xmp", "A.DNG.pp3", "._A.DNG", "notes.txt", "live.MOV"):
        (tmp_path / name).write_text("not an image")
    (tmp_path / "loop").symlink_to(tmp_path)
    expected_reasons = {
        "._A.DNG": "hidden",
        ".hidden.jpg": "hidden",
        ".trash": "hidden",
        "A.DNG.pp3": "sidecar",
        "A.xmp": "sidecar",
        "a.jpg": "A.DNG is the same photo",
        "live.MOV": "unreadable",
        "loop": "symbolic link",
        "notes.txt": "extension",
        "ours.png": "reflectfree wrote it",
    }

    reasons = {str(file.name): file.ignore_reason for file in scan_input_directory(tmp_path)}

    assert [name for name, reason in reasons.items() if not reason] == ["A.DNG", "live.JPG"]
    for name, expected in expected_reasons.items():
        assert expected in reasons[name]


def test_scan_input_directory_omits_only_batch_files_in_output_directory(tmp_path):
    image = make_test_image(1)
    for name in ("photo.jpg", "report_files/a.jpg", "x_reflectfree-edit.jpg", "my_mask.png"):
        write_test_image(tmp_path / "out" / name, image)
    write_test_image(tmp_path / "out/mask_IMG_1_0123abcd.png", image)
    save_image(tmp_path / "out/x_reflectfree.png", image)
    for name in ("report.html", "overrides.toml"):
        (tmp_path / "out" / name).touch()

    mask_paths = frozenset([tmp_path / "out/my_mask.png"])
    files = scan_input_directory(tmp_path, tmp_path / "out", mask_paths)

    assert {file.name.name: file.ignore_reason for file in files} == {
        "photo.jpg": None,
        "x_reflectfree-edit.jpg": "it is named like a result",
        "my_mask.png": "it is a mask",
        "mask_IMG_1_0123abcd.png": "it is a mask",
    }


def test_scan_input_directory_attaches_clip_only_in_same_directory(tmp_path):
    write_test_image(tmp_path / "IMG_1.jpg", make_test_image(1))
    write_video(tmp_path / "IMG_1.MOV", 1)
    write_video(tmp_path / "other/IMG_1.MOV", 2)

    still, video = scan_input_directory(tmp_path)

    assert (still.clip.name, video.name) == (Path("IMG_1.MOV"), Path("other/IMG_1.MOV"))


def test_batch_does_not_import_torch_for_dry_run_or_finished_card(run_batch, card):
    run_batch()
    script = """
import sys
from reflectfree import cli
sys.exit(cli.run([*sys.argv[1:], "-n"]) or cli.run(sys.argv[1:]) or "torch" in sys.modules)
"""
    arguments = [sys.executable, "-c", script, "batch", card, "-o", card.parent / "out"]
    subprocess.run(arguments, cwd=Path(__file__).parents[2], capture_output=True, check=True)
