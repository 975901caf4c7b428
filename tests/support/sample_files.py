"""Small, seeded images and files for the reader and writer tests."""

import struct
from pathlib import Path

import av
import cv2
import numpy as np
import pillow_heif
import tifffile
from PIL import Image
from PIL.TiffImagePlugin import IFDRational

from reflectfree.io.read import read_photo
from reflectfree.io.writers.dng import write_mosaic_dng
from reflectfree.isp.color import XYZ_TO_SRGB, srgb_to_linear
from reflectfree.isp.render import render_transmission

NEUTRAL = np.array([0.5, 1.0, 0.7])
SRGB_TO_SENSOR = np.array([[0.7, 0.25, 0.05], [0.1, 0.75, 0.15], [0.05, 0.25, 0.7]])
XYZ_TO_SENSOR = NEUTRAL[:, None] * SRGB_TO_SENSOR @ XYZ_TO_SRGB
BLACK_LEVEL, WHITE_LEVEL = 256, 16000
RGGB = (0, 1, 1, 2)


def make_scene(height=48, width=72, seed=0):
    """Return a smooth random (height, width, 3) uint8 sRGB image."""
    rng = np.random.default_rng(seed)
    coarse = rng.uniform(50, 190, (5, 6, 1)) + rng.uniform(-25, 25, (5, 6, 3))
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC).astype(np.uint8)


def to_linear_rgb(image):
    return srgb_to_linear(image / 255)


def compute_mean_error(first, second):
    """Return the mean absolute difference in code values of two images of equal shape."""
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).mean()


def to_camera_rgb(linear_rgb):
    return (linear_rgb @ SRGB_TO_SENSOR.T * NEUTRAL).clip(0, 1)


def to_mosaic(linear_rgb, pattern=RGGB, saturation_level=WHITE_LEVEL):
    cell = round(len(pattern) ** 0.5)
    rows, columns = np.indices(linear_rgb.shape[:2])
    colors = np.reshape(pattern, (cell, cell))[rows % cell, columns % cell]
    counts = (
        to_camera_rgb(linear_rgb)[rows, columns, colors] * (WHITE_LEVEL - BLACK_LEVEL) + BLACK_LEVEL
    )
    return counts.round().clip(0, saturation_level).astype(np.uint16)


def write_bayer_dng(
    path: Path, linear_rgb, pattern=RGGB, saturation_level=WHITE_LEVEL, **options
) -> Path:
    write_mosaic_dng(
        path,
        to_mosaic(linear_rgb, pattern, saturation_level),
        black=BLACK_LEVEL,
        white=WHITE_LEVEL,
        pattern=pattern,
        neutral=NEUTRAL,
        matrix=np.linalg.inv(SRGB_TO_SENSOR),
        **options,
    )
    return path


def write_tifffile_dng(path: Path, values, *, tags=(), preview=None, **options):
    """Write a DNG with tifffile, so that the reader is tested independently of our writer."""
    camera = [(271, "s", 0, "Test"), (272, "s", 0, "Camera"), (50706, "B", 4, (1, 4, 0, 0))]
    camera += [(50721, "2i", 9, to_rationals(XYZ_TO_SENSOR)), (50778, "H", 1, 21)]
    camera += [(50728, "2I", 3, to_rationals(NEUTRAL))]
    replaced_codes = {tag[0] for tag in tags} | (
        {50728} if any(t[0] == 50729 for t in tags) else set()
    )
    camera = [tag for tag in camera if tag[0] not in replaced_codes]
    with tifffile.TiffWriter(path) as tiff:
        if preview is not None:
            tiff.write(preview, subfiletype=1, subifds=1, extratags=camera, metadata=None)
            camera = []
        options.setdefault("photometric", 34892)
        if values.ndim == 3:
            options["planarconfig"] = "contig"
        tiff.write(values, extratags=[*camera, *tags], metadata=None, **options)
    return path


def to_rationals(numbers):
    return [part for number in np.ravel(numbers) for part in (round(number * 1e4), 10000)]


def make_rational_extratag(code, values):
    return code, "2i", np.size(values), to_rationals(values)


def make_opcode_extratag(list_number, *opcodes, flags=1):
    data = pack_opcode_list(*opcodes, flags=flags)
    return {1: 51008, 2: 51009, 3: 51022}[list_number], 7, len(data), data


def make_bayer_tags(pattern=RGGB):
    levels = [(50714, "H", 1, BLACK_LEVEL), (50717, "H", 1, WHITE_LEVEL)]
    return [(33421, "H", 2, (2, 2)), (33422, "B", 4, pattern), *levels]


def pack_opcode_list(*opcodes, flags=1):
    """Serialize (opcode ID, parameter bytes) pairs as a DNG opcode list."""
    parts = [
        struct.pack(">4I", code, 0x01030000, flags, len(body)) + body for code, body in opcodes
    ]
    return struct.pack(">I", len(parts)) + b"".join(parts)


def make_gain_map_opcode(gains, row, column, shape):
    """Return a GainMap opcode for the Bayer site at (`row`, `column`)."""
    area = struct.pack(">8I", row, column, *shape, 0, 1, 2, 2)
    spacing = [1 / (points - 1) for points in gains.shape]
    grid = struct.pack(">2I4dI", *gains.shape, *spacing, 0, 0, 1)
    return 9, area + grid + gains.astype(">f4").tobytes()


def make_camera_exif(orientation=1):
    exif = Image.Exif()
    exif.update({271: "Maker", 272: "Model X", 274: orientation, 33432: "(c) Someone"})
    exif.get_ifd(0x8769).update(
        {
            33434: IFDRational(1, 250),
            33437: IFDRational(28, 10),
            34855: 400,
            37385: 25,
            42036: "35mm F2",
            37500: b"private",
        }
        | {36867: "2024:05:06 07:08:09", 37521: "25"}
    )
    exif.get_ifd(0x8825).update({1: "N", 2: (48.0, 51.0, 30.0), 3: "E", 4: (2.0, 17.0, 40.0)})
    return exif


def write_sample_image(path: Path, image, **options) -> Path:
    Image.fromarray(image).save(path, **options)
    return path


def write_clip(path, images, rotation=0, codec="libx264", **metadata):
    options = {"movflags": "faststart"} if path.suffix in (".mov", ".mp4") else {}
    with av.open(str(path), "w", options=options) as container:
        container.metadata.update(metadata)
        stream = container.add_stream(codec, rate=30)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.gop_size = 20
        if rotation:
            stream.set_display_rotation(rotation)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return path


def write_heif(path, image, **options):
    mode = "RGB" if image.dtype == np.uint8 else "RGB;16"
    pillow_heif.encode(mode, image.shape[1::-1], image.tobytes(), path, quality=90, **options)
    return path


def render_file(path, **options):
    return render_transmission(read_photo(path), None, **options)


def write_motion_photo(path, still, frames, style="google"):
    """Write a JPEG of `still`, followed by an MP4 of `frames` as Google or Samsung store it."""
    clip = write_clip(path.with_suffix(".mp4"), frames).read_bytes()
    xmp = b""
    if style == "samsung":
        trailer = make_samsung_trailer(b"MotionPhoto_Data", clip)
    else:
        properties = {
            "google": f'g:MotionPhoto="1" g:Length="{len(clip)}"',
            "microvideo": f'g:MicroVideo="1" g:MicroVideoOffset="{len(clip)}"',
            "no-length": 'g:MotionPhoto="1"',
        }[style]
        namespaces = (
            'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
            'xmlns:g="http://ns.google.com/photos/1.0/camera/"'
        )
        xmp = f"<rdf:RDF {namespaces}><rdf:Description {properties}/></rdf:RDF>".encode()
        trailer = clip
    write_sample_image(path, still, quality=95, xmp=xmp, exif=make_camera_exif())
    path.write_bytes(path.read_bytes() + trailer)
    return path


def make_samsung_trailer(name, data):
    entry = struct.pack("<HHI", 0, 0xA30, len(name)) + name + data
    directory = b"SEFH" + struct.pack("<IIHHII", 106, 1, 0, 0xA30, len(entry), len(entry))
    return entry + directory + struct.pack("<I", len(directory)) + b"SEFT"
