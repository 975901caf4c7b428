"""Small synthetic photos and cards, and a fake engine."""

from datetime import datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from reflectfree.core.notices import Notice
from reflectfree.core.separation import Separation

START_TIME = datetime(2025, 6, 1, 9)
HEIGHT, WIDTH = 120, 160
NO_CUE = Notice("no-cue", "Nothing moved.", "Move sideways next time.", warning=True)


def make_test_image(seed, *, shift=0, with_flash=False):
    """Return (HEIGHT, WIDTH, 3) uint8 random boxes, translated left by `shift` pixels."""
    rng = np.random.default_rng(seed)
    linear_rgb = np.full((HEIGHT, WIDTH + 60, 3), 0.1, np.float32)
    for _ in range(150):
        (top, left), (box_height, box_width) = (
            rng.integers(0, linear_rgb.shape[:2]),
            rng.integers(4, 25, 2),
        )
        linear_rgb[top : top + box_height, left : left + box_width] = rng.uniform(0.02, 0.25, 3)
    linear_rgb = cv2.GaussianBlur(linear_rgb, (0, 0), 0.8)[:, shift : shift + WIDTH]
    if with_flash:
        linear_rgb = linear_rgb * np.linspace(1.2, 3.8, WIDTH)[None, :, None]
    return (linear_rgb ** (1 / 2.2) * 255).round().astype(np.uint8)


def write_test_image(
    path, image, *, time_seconds=None, flash_fired=None, camera="Model 1", orientation=1
):
    """Write `image`. With `time_seconds`, counted from START_TIME, it gets a camera's EXIF."""
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if time_seconds is not None:
        capture_time = START_TIME + timedelta(seconds=time_seconds)
        exif[ExifTags.Base.Make], exif[ExifTags.Base.Model] = "Acme", camera
        exif.get_ifd(ExifTags.IFD.Exif).update(
            {
                ExifTags.Base.DateTimeOriginal: f"{capture_time:%Y:%m:%d %H:%M:%S}",
                ExifTags.Base.SubsecTimeOriginal: f"{capture_time.microsecond // 1000:03}",
                ExifTags.Base.ExposureTime: IFDRational(1, 100),
                ExifTags.Base.Flash: int(bool(flash_fired)),
            }
        )
        exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: (48.0, 51.0, 29.0)})
    Image.fromarray(image).save(path, quality=92, exif=exif)
    return path


class CardBuilder:
    """Writes photos into `directory`. `clock` maps elapsed seconds to the recorded time or None."""

    def __init__(self, directory, clock=lambda seconds: seconds):
        self.directory, self.clock = directory, clock
        self.expected_sets = []  # (mode, sorted file names)
        self.photo_count, self.elapsed_seconds = 0, 0.0

    def add_set(self, mode, shots, *, gap_seconds=120, interval_seconds=0.3):
        """Write `shots`, a list of (image, flash_fired), `gap_seconds` after the previous set."""
        self.elapsed_seconds += gap_seconds
        names = []
        for image, flash_fired in shots:
            self.photo_count += 1
            self.elapsed_seconds += interval_seconds
            names.append(f"IMG_{self.photo_count}.jpg")
            write_test_image(
                self.directory / names[-1],
                image,
                time_seconds=self.clock(self.elapsed_seconds),
                flash_fired=flash_fired,
            )
        self.expected_sets.append((mode, sorted(names)))
        return self

    def add_pair(self, seed, *, flash_first=False, gap_seconds=120):
        shots = [
            (make_test_image(seed), False),
            (make_test_image(seed, shift=1, with_flash=True), True),
        ]
        if flash_first:
            shots.reverse()
        return self.add_set("flash", shots, gap_seconds=gap_seconds, interval_seconds=3)

    def add_burst(self, seed, frame_count=3, *, gap_seconds=120):
        shots = [(make_test_image(seed, shift=3 * index), False) for index in range(frame_count)]
        return self.add_set("burst", shots, gap_seconds=gap_seconds)

    def add_single(self, seed, *, flash_fired=False, gap_seconds=120):
        shots = [(make_test_image(seed, with_flash=flash_fired), flash_fired)]
        return self.add_set(None, shots, gap_seconds=gap_seconds)


def fake_separate(capture, options, progress):
    """Read every frame, as an engine does, and return half of the reference as the reflection."""
    progress("separating", 0.5)
    reference = capture.frames[capture.reference_index]
    other_frames = [frame for frame in capture.frames if frame is not reference]
    if other_frames and all(np.array_equal(x.pixels, reference.pixels) for x in other_frames):
        return Separation(reference, None, capture.reference_index, notices=(NO_CUE,))
    linear_rgb = reference.to_linear_rgb()
    return Separation(
        reference,
        (linear_rgb / 2).astype(np.float16),
        capture.reference_index,
        confidence=0.9,
        diagnostics={"frames": len(capture.frames), "ratio": np.float32("nan")},
        steps={"cue": linear_rgb[::2, ::2], "confidence": linear_rgb[::2, ::2, 0]},
    )


def read_pixels(path: Path | str):
    """Return the stored pixels of an image file as (H, W, 3) uint8."""
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))
