import struct
import subprocess
import sys
import zlib
from datetime import datetime

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from reflectfree.core.metadata import Exposure
from reflectfree.errors import InputError
from reflectfree.io.read import read_header, read_photo, read_thumbnail
from reflectfree.io.readers.raster import array_to_photo
from reflectfree.isp.icc import get_profile_to_srgb_matrix
from reflectfree.isp.orientation import apply_orientation, undo_orientation
from reflectfree.isp.render import render_transmission
from tests.support.sample_files import (
    compute_mean_error,
    make_camera_exif,
    make_scene,
    render_file,
    write_heif,
    write_sample_image,
)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".heic", ".avif"])
def test_read_photo_returns_pixels_and_exif_for_each_format(tmp_path, suffix):
    write = write_heif if suffix == ".heic" else write_sample_image
    path = write(
        tmp_path / f"Café 1{suffix.upper()}", make_scene(), exif=make_camera_exif(6).tobytes()
    )
    header, photo = read_header(path), read_photo(path)
    assert (header.kind, header.width, header.height) == ("rendered", 48, 72)
    assert (header.camera, header.lens) == ("Maker Model X", "35mm F2")
    assert header.exposure == photo.exposure == Exposure(0.004, 400, 2.8, True)
    assert header.capture_time == datetime(2024, 5, 6, 7, 8, 9, 250000)
    assert compute_mean_error(photo.pixels, make_scene()) < 3
    assert compute_mean_error(read_thumbnail(path), apply_orientation(make_scene(), 6)) < 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_photo_orientation_matches_pillow(tmp_path, orientation):
    path = write_sample_image(tmp_path / "a.png", make_scene(), exif=make_camera_exif(orientation))
    with Image.open(path) as image:
        np.testing.assert_array_equal(render_file(path), ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(undo_orientation(render_file(path), orientation), make_scene())


def test_read_header_accepts_float_exposure_time(tmp_path):
    exif = Image.Exif()
    exif[0x8769] = {33434: 0.004}
    path = write_sample_image(tmp_path / "a.jpg", make_scene(), exif=exif)
    assert read_header(path).exposure == Exposure(seconds=0.004)


def test_read_header_prefers_signature_to_suffix(tmp_path):
    path = write_sample_image(tmp_path / "really a jpeg.dng", make_scene(), format="JPEG")
    assert read_header(path).format == "JPEG"


def test_read_photo_returns_primary_image_of_mpo(tmp_path):
    others = [Image.fromarray(make_scene(24, 36, seed=1))]
    path = write_sample_image(
        tmp_path / "a.jpg", make_scene(), format="MPO", save_all=True, append_images=others
    )
    assert compute_mean_error(render_file(path), make_scene()) < 3


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_read_photo_converts_color_modes_to_rgb(tmp_path, mode, suffix):
    image = Image.fromarray(make_scene()).convert(mode)
    path = tmp_path / ("a.jpg" if (mode, suffix) == ("CMYK", ".png") else f"a{suffix}")
    image.save(path, quality=98) if path.suffix == ".jpg" else image.save(path)
    assert compute_mean_error(render_file(path), np.array(image.convert("RGB"))) < 1


@pytest.mark.parametrize(
    "options",
    [{"compression": "lzw"}, {"tile": (16, 16)}, {"byteorder": ">"}, {"bigtiff": True}, {}],
)
def test_read_photo_preserves_16_bit_tiff_samples(tmp_path, options):
    image = np.random.default_rng(0).integers(0, 65536, (20, 30, 3), np.uint16)
    stored = image if options else np.moveaxis(image, 2, 0)
    layout = options or {"planarconfig": "separate"}
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **layout)
    np.testing.assert_array_equal(render_file(tmp_path / "a.tif", depth=16), image)


def test_read_photo_follows_tiff_extra_samples_tag(tmp_path):
    path, stored = tmp_path / "a.tif", np.full((4, 4, 4), [40, 50, 60, 127], np.uint8)
    tifffile.imwrite(path, stored, photometric="rgb", extrasamples=["unspecified"])
    assert read_photo(path).alpha is None
    tifffile.imwrite(path, stored, photometric="rgb", extrasamples=["assocalpha"])
    assert render_file(path)[0, 0].tolist() == [80, 100, 120]


def test_to_linear_rgb_applies_icc_transfer_function(tmp_path):
    linear = imagecodecs.cms_profile("linearrgb")
    path = write_sample_image(tmp_path / "a.png", make_scene(), icc_profile=linear)
    np.testing.assert_allclose(read_photo(path).to_linear_rgb(), make_scene() / 255, atol=0.001)


@pytest.mark.parametrize("profile", [b"nonsense", bytes(16) + b"RGB " + bytes(200)])
def test_read_photo_ignores_invalid_icc_profile(tmp_path, profile):
    photo = read_photo(write_sample_image(tmp_path / "a.jpg", make_scene(), icc_profile=profile))
    assert photo.profile is None


def test_read_photo_assigns_adobe_rgb_from_exif(tmp_path):
    exif = Image.Exif()
    exif[0x8769] = {40961: 0xFFFF, 0xA005: {1: "R03"}}
    path = write_sample_image(tmp_path / "_DSC1.jpg", make_scene(), exif=exif)
    assert read_header(path).color_space == "Adobe RGB (1998)"
    assert get_profile_to_srgb_matrix(read_photo(path).profile)[0, 0] == pytest.approx(
        1.4, abs=0.01
    )


def test_read_photo_tone_maps_pq_heif(tmp_path):
    gray = np.full((32, 32, 3), round(0.38 * 65535), np.uint16)  # 18 % grey in PQ
    tags = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": 9}
    path = write_heif(tmp_path / "a.hif", gray, save_nclx_profile=True, **tags)
    assert read_header(path).color_space == "BT.2020 PQ"
    photo = read_photo(path)
    assert photo.to_linear_rgb().mean() == pytest.approx(26 / 203, rel=0.05)
    assert get_profile_to_srgb_matrix(photo.profile)[0, 0] == pytest.approx(1.66, abs=0.01)


@pytest.mark.parametrize("array", [make_scene(), make_scene() * np.uint16(257), make_scene() / 255])
def test_array_to_photo_accepts_each_dtype(array):
    np.testing.assert_array_equal(
        render_transmission(array_to_photo(array, "a"), None), make_scene()
    )


@pytest.mark.parametrize(
    "array",
    [
        np.zeros(5),
        np.zeros((3, 8, 8)),
        np.zeros((0, 4, 3)),
        make_scene() * 1.0,
        make_scene().astype(int),
    ],
)
def test_array_to_photo_rejects_invalid_array(array):
    with pytest.raises(InputError, match=r"^frame 1: "):
        array_to_photo(array, "frame 1")


def test_read_photo_imports_no_heavy_library_for_jpeg(tmp_path):
    path = write_sample_image(tmp_path / "a.jpg", make_scene())
    script = (
        "import sys; from reflectfree.io.read import read_photo; read_photo(sys.argv[1]); "
        "print({'torch', 'av', 'rawpy', 'tifffile', 'pillow_heif'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("size", "cause"),
    [((20000, 20000), "limit of 250 megapixels"), ((400000, 60), "aspect ratio limit of 100:1")],
)
def test_read_photo_rejects_oversized_header(tmp_path, size, cause):
    path = write_sample_image(tmp_path / "a.png", make_scene())
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    path.write_bytes(data[:12] + header + zlib.crc32(header).to_bytes(4) + data[33:])
    with pytest.raises(InputError, match=cause):
        read_photo(path)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif"])
@pytest.mark.parametrize(
    ("max_pixels", "shape"), [(10**4, (73, 99)), (2000, (37, 50)), (20, (3, 4))]
)
def test_read_photo_reduces_by_power_of_two(tmp_path, suffix, max_pixels, shape):
    path = write_sample_image(tmp_path / f"a{suffix}", make_scene(73, 99))
    photo = read_photo(path, max_pixels=max_pixels)
    assert photo.shape == shape
    assert photo.pixels.mean() == pytest.approx(make_scene(73, 99).mean(), abs=3)


def test_read_photo_keeps_float_tiff_values_above_one(tmp_path):
    values = np.linspace(-0.1, 8, 300, dtype=np.float32).reshape(10, 10, 3)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb")
    photo = read_photo(tmp_path / "a.tif")
    np.testing.assert_array_equal(photo.float_pixels, values)
    np.testing.assert_allclose(photo.to_linear_rgb(), values.clip(0, 1), atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "photometric", "cause"), [("u1", "cielab", "CIELAB"), ("i2", "rgb", "signed")]
)
def test_read_photo_names_unsupported_tiff_feature(tmp_path, dtype, photometric, cause):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8, 3), dtype), photometric=photometric)
    with pytest.raises(InputError, match=cause):
        read_photo(tmp_path / "a.tif")


def test_read_photo_prefers_pq_nclx_to_icc_profile(tmp_path):
    gray = np.full((32, 32, 3), round(0.38 * 65535), np.uint16)
    cicp = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": 9}
    profile = imagecodecs.cms_profile("displayp3")
    path = write_heif(tmp_path / "a.hif", gray, icc_profile=profile + b"pad", **cicp)
    # libheif writes only one colr box. Replace the pixi box by a second, and keep all offsets.
    pixi_box = b"\0\0\0\x10pixi\0\0\0\0\3\n\n\n"
    nclx_box = b"\0\0\0\x13colrnclx" + struct.pack(">3HB", 9, 16, 9, 128)
    icc_boxes = [
        (len(data) + 12).to_bytes(4) + b"colrprof" + data for data in (profile + b"pad", profile)
    ]
    path.write_bytes(path.read_bytes().replace(*icc_boxes).replace(pixi_box, nclx_box))
    assert read_header(path).color_space == "BT.2020 PQ"
    assert read_photo(path).to_linear_rgb().mean() == pytest.approx(26 / 203, rel=0.05)


@pytest.mark.parametrize("encode", [imagecodecs.avif_encode, imagecodecs.jpegxl_encode])
def test_read_photo_tone_maps_10_bit_pq(tmp_path, encode):
    gray = np.full((32, 32, 3), round(0.38 * 1023), np.uint16)
    (path := tmp_path / "a").write_bytes(encode(gray, bitspersample=10, primaries=9, transfer=16))
    assert read_header(path).color_space == "BT.2020 PQ"
    assert read_photo(path).to_linear_rgb().mean() == pytest.approx(26 / 203, rel=0.05)


@pytest.mark.parametrize("encode", [imagecodecs.avif_encode, imagecodecs.jpegxl_encode])
def test_read_photo_keeps_alpha_of_avif_and_jpeg_xl(tmp_path, encode):
    rgba = np.dstack([make_scene(), make_scene(seed=1)[..., 0]])
    (path := tmp_path / "a").write_bytes(encode(rgba))
    photo = read_photo(path)
    np.testing.assert_array_equal(np.dstack([photo.pixels, photo.alpha]), rgba)
    assert photo.profile is None


@pytest.mark.parametrize("is_compressed", [False, True])
def test_read_header_reads_jpeg_xl_exif_box(tmp_path, is_compressed):
    exif = bytes(4) + make_camera_exif(6).tobytes().removeprefix(b"Exif\0\0")
    box = b"brobExif" + imagecodecs.brotli_encode(exif) if is_compressed else b"Exif" + exif
    data = imagecodecs.jpegxl_encode(make_scene(), usecontainer=True)
    (path := tmp_path / "a.jxl").write_bytes(
        data[:32] + (len(box) + 4).to_bytes(4) + box + data[32:]
    )
    header = read_header(path)
    assert (header.format, header.camera, header.width) == ("JPEG XL", "Maker Model X", 72)
    np.testing.assert_array_equal(render_file(path), make_scene())
