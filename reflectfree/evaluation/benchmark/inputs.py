"""Simulated input files for benchmark jobs."""

import shutil
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import count, islice
from pathlib import Path

import av
import numpy as np
import pillow_heif
import torch
from PIL import ExifTags, Image

from reflectfree.evaluation.benchmark.jobs import BenchmarkJob
from reflectfree.simulation.captures import (
    Scene,
    make_dead_leaves_image,
    save_burst,
    save_flash_pair,
)

REFLECTION_STRENGTH = 0.4
HEIC_QUALITY = 60
VIDEO_FRAME_RATE = 30
CARD_SCENE_COUNT = 8
CARD_START_TIME = datetime(2025, 6, 1, 9)
# The (shift in pixels, flash fired) of each photo in a pair, a burst and a lone photo.
CARD_SET_PATTERNS = (
    ((0, False), (1, True)),
    ((0, False), (2, False), (4, False), (6, False), (8, False)),
    ((0, False),),
)
CARD_MAX_SHIFT = 8


def write_capture(job: BenchmarkJob, root_directory: Path) -> list[Path]:
    """Return the input files of one set of `job`, reusing those of an earlier job."""
    if job.input_path:
        return [job.input_path]
    kind = f"burst{job.frame_count}" if job.mode == "burst" else "pair"
    directory = root_directory / f"{kind}_{job.megapixels}_{job.input_format}"
    if not directory.exists():
        _simulate_capture(job, directory)
    paths = sorted(directory.glob(f"*.{job.input_format}"))
    return paths if job.mode in ("flash", "burst") else paths[:1]


def write_repeated_sets(paths: Sequence[Path], set_count: int, card_directory: Path) -> None:
    """Copy the files of one set into `set_count` subdirectories."""
    for index in range(set_count):
        directory = card_directory / f"set_{index}"
        directory.mkdir(parents=True)
        for path in paths:
            shutil.copy(path, directory)


def write_jpeg_card(job: BenchmarkJob, card_directory: Path) -> None:
    """Write `job.count` JPEGs with a camera's EXIF: pairs, bursts and lone photos in turn."""
    card_directory.mkdir(parents=True)
    height, width = _get_image_shape(job)
    scenes = [
        make_dead_leaves_image(height, width + CARD_MAX_SHIFT, seed)
        for seed in range(CARD_SCENE_COUNT)
    ]
    photos = (
        (set_index, shift, has_flash)
        for set_index in count()
        for shift, has_flash in CARD_SET_PATTERNS[set_index % len(CARD_SET_PATTERNS)]
    )
    for file_index, (set_index, shift, has_flash) in enumerate(islice(photos, job.count)):
        image = scenes[set_index % CARD_SCENE_COUNT][:, shift : shift + width]
        capture_time = CARD_START_TIME + timedelta(seconds=120 * set_index + file_index)
        exif = Image.Exif()
        exif[ExifTags.Base.Model] = "Benchmark"
        exif.get_ifd(ExifTags.IFD.Exif).update(
            {
                ExifTags.Base.DateTimeOriginal: f"{capture_time:%Y:%m:%d %H:%M:%S}",
                ExifTags.Base.Flash: int(has_flash),
            }
        )
        exposed_image = Image.fromarray(image if has_flash else image - image // 4)
        exposed_image.save(card_directory / f"IMG_{file_index:04}.jpg", quality=85, exif=exif)


def _get_image_shape(job: BenchmarkJob) -> tuple[int, int]:
    """Return an even (height, width) with an aspect ratio of 4:3."""
    assert job.megapixels
    unit = round((job.megapixels * 1e6 / 48) ** 0.5)
    return 6 * unit, 8 * unit


def _simulate_capture(job: BenchmarkJob, directory: Path) -> None:
    torch.manual_seed(0)
    height, width = _get_image_shape(job)
    scene = Scene.from_srgb(
        make_dead_leaves_image(height, width, seed=0),
        make_dead_leaves_image(height, width, seed=1),
        REFLECTION_STRENGTH,
    )
    suffix = f".{job.input_format}" if job.input_format in ("dng", "jpg") else ".bmp"
    if job.mode == "burst":
        paths = save_burst(scene, directory, job.frame_count, suffix)
    else:
        paths = save_flash_pair(scene, directory, suffix)
    if job.input_format == "heic":
        for path in paths:
            with Image.open(path) as image:
                pillow_heif.from_pillow(image).save(path.with_suffix(".heic"), quality=HEIC_QUALITY)
    elif job.input_format == "mp4":
        _encode_video(paths, directory / "clip.mp4", height, width)


def _encode_video(frame_paths: Sequence[Path], path: Path, height: int, width: int) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", rate=VIDEO_FRAME_RATE, options={"preset": "veryfast"})
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = height, width, "yuv420p"
        for frame_path in frame_paths:
            with Image.open(frame_path) as image:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")))
        container.mux(stream.encode())
