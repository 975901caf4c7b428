"""Input files and queries that the batch tests share."""

from pathlib import Path

import av
import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from tests.support.fixtures import make_test_image

RESULT_NAMES = ["IMG_1_reflectfree.png", "IMG_5_reflectfree.png", "IMG_8_reflectfree.png"]
ALL_DONE = ["done", "done", "done", "lone"]
ALL_SKIPPED = ["lone", "skipped", "skipped", "skipped"]


def list_results(directory="out"):
    return sorted(str(path.relative_to(directory)) for path in Path(directory).rglob("IMG*"))


def read_files(directory, pattern="*_reflectfree*.*"):
    return {path: path.read_bytes() for path in Path(directory).rglob(pattern)}


def get_statuses_by_name(outcome):
    """Return each record's status by the base name of its first input."""
    return {Path(record["inputs"][0]).name: record["status"] for record in outcome.records}


def retouch_image(path, *, keep_exif=True):
    """Paint over a corner, as an editor would, and return the new bytes."""
    with Image.open(path) as image:
        pixels, exif = np.array(image), image.getexif()
    pixels[:8, :8] = 255
    Image.fromarray(pixels).save(path, **({"exif": exif} if keep_exif else {}))
    return Path(path).read_bytes()


def write_exposed_image(path, *, stops, iso=100, shift=0):
    """Write a photo that is `stops` brighter than at 1/100 s and ISO 100."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.clip(make_test_image(1, shift=shift) * 2 ** (stops / 2.2), 0, 255)
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {
            ExifTags.Base.ExposureTime: IFDRational(1, round(iso / 2**stops)),
            ExifTags.Base.ISOSpeedRatings: iso,
        }
    )
    Image.fromarray(pixels.astype(np.uint8)).save(path, quality=92, exif=exif)


def write_video(path, seed, frame_count=12):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=10, options={"b": "2M"})
        stream.cctx.height, stream.cctx.width = make_test_image(seed).shape[:2]
        for index in range(frame_count):
            frame = av.VideoFrame.from_ndarray(make_test_image(seed, shift=index), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_overrides(text, output_directory="out"):
    Path(output_directory).mkdir(exist_ok=True)
    Path(output_directory, "overrides.toml").write_text(text, encoding="utf-8")
