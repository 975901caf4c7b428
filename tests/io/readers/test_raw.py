import struct
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import pytest
import rawpy
from PIL.ExifTags import Base

from reflectfree.core.metadata import Exposure, Tag
from reflectfree.errors import InputError
from reflectfree.io.exif import build_capture_tags
from reflectfree.io.read import read_header, read_photo, read_thumbnail
from reflectfree.io.readers.raw_metadata import read_raw_exif
from reflectfree.io.readers.tiff_pages import PHOTOMETRIC_LINEAR_RAW
from reflectfree.io.tiff_ifd import BYTE, make_ascii_tag, make_rational_tag, serialize_ifd
from reflectfree.io.writers.tiff import build_image_tags, write_tiff_container
from reflectfree.isp.color import linear_to_srgb
from reflectfree.isp.orientation import apply_orientation
from reflectfree.isp.render import render_transmission
from tests.support import sample_files as samples
from tests.support.sample_files import (
    compute_mean_error,
    make_scene,
    render_file,
    to_linear_rgb,
    write_bayer_dng,
    write_tifffile_dng,
)

X_TRANS = tuple(map(int, "110112112110201021112110110112021201"))


@pytest.mark.parametrize(
    "pattern", [(0, 1, 1, 2), (2, 1, 1, 0), (1, 0, 2, 1), (1, 2, 0, 1), X_TRANS]
)
def test_read_photo_demosaics_each_cfa_pattern(tmp_path, pattern):
    image = make_scene(600, 612) if pattern == X_TRANS else make_scene(49, 71)
    path = write_bayer_dng(tmp_path / "a.dng", to_linear_rgb(image), pattern)
    assert compute_mean_error(render_file(path), image) < 1.5


@pytest.mark.parametrize("brightness", [0.3, 4])
def test_read_photo_matches_libraw_rendering(tmp_path, brightness):
    texture = np.random.default_rng(0).uniform(0.7, 1.3, (48, 72, 1))
    path = write_bayer_dng(tmp_path / "a.dng", to_linear_rgb(make_scene()) * texture * brightness)
    with rawpy.imread(str(path)) as raw:
        linear = raw.postprocess(
            use_camera_wb=True,
            gamma=(1, 1),
            no_auto_bright=True,
            adjust_maximum_thr=0,
            output_bps=16,
        )
    assert compute_mean_error(render_file(path), linear_to_srgb(linear / 65535) * 255) < 0.35


@pytest.mark.parametrize("saturation_level", [samples.WHITE_LEVEL, 14000])
def test_read_photo_renders_saturation_below_white_level_as_white(tmp_path, saturation_level):
    linear_rgb = to_linear_rgb(make_scene())
    linear_rgb[8:40, 8:40] = 9
    photo = read_photo(
        write_bayer_dng(tmp_path / "a.dng", linear_rgb, saturation_level=saturation_level)
    )
    assert (photo.pixels[14:34, 14:34] == 65535).all()
    assert (render_transmission(photo, None)[14:34, 14:34] == 255).all()


def test_read_photo_preserves_highlights_that_white_balance_clips(tmp_path):
    linear_rgb = np.full((40, 40, 3), [1.9, 0.5, 0.4])
    photo = read_photo(write_bayer_dng(tmp_path / "a.dng", linear_rgb))
    np.testing.assert_allclose(photo.pixels / 65535, samples.to_camera_rgb(linear_rgb), atol=0.002)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_photo_keeps_sensor_orientation(tmp_path, orientation):
    path = write_bayer_dng(tmp_path / "a.dng", to_linear_rgb(make_scene()), orientation=orientation)
    header, expected = read_header(path), apply_orientation(make_scene(), orientation)
    assert read_photo(path).shape == (48, 72)
    assert (header.height, header.width) == expected.shape[:2]
    assert compute_mean_error(render_file(path), expected) < 1.5
    assert compute_mean_error(read_thumbnail(path), expected[::2, ::2]) < 6


def test_read_header_returns_only_recorded_values(tmp_path):
    exposure, taken = Exposure(1 / 60, 200, 4, True), datetime(2024, 1, 2, 3, 4, 5, 60000)
    path = write_bayer_dng(
        tmp_path / "Été 1.DNG", to_linear_rgb(make_scene()), exposure=exposure, taken=taken
    )
    header = read_header(path)
    assert (header.kind, header.format, header.camera) == ("raw", "DNG", "Simulated Bayer")
    assert (header.exposure, header.capture_time, header.is_reflectfree_output) == (
        exposure,
        taken,
        False,
    )
    assert read_photo(write_bayer_dng(path, to_linear_rgb(make_scene()))).exposure == Exposure()


def test_baseline_exposure_affects_rendering_only(tmp_path):
    stop = {Base.BaselineExposure: make_rational_tag([1], signed=True)}
    photo = read_photo(
        write_bayer_dng(tmp_path / "a.dng", to_linear_rgb(make_scene()) / 2, extra=stop)
    )
    assert compute_mean_error(render_transmission(photo, None), make_scene()) < 1.5
    assert photo.to_linear_rgb().mean() == pytest.approx(
        to_linear_rgb(make_scene()).mean() / 2, rel=0.01
    )


def test_read_photo_fits_tone_curve_only_to_matching_preview(tmp_path):
    image = make_scene(96, 144)
    look = (255 * (image / 255) ** 0.6).astype(np.uint8)
    mosaic = samples.to_mosaic(to_linear_rgb(image))
    options = {"photometric": "cfa", "tags": samples.make_bayer_tags()}
    path = write_tifffile_dng(tmp_path / "a.dng", mosaic, preview=look, **options)
    assert compute_mean_error(render_file(path), look) < 2
    assert compute_mean_error(render_file(path, look="neutral"), image) < 1
    write_tifffile_dng(path, mosaic, preview=make_scene(96, 144, seed=5), **options)
    assert compute_mean_error(render_file(path), image) < 1


def test_read_photo_applies_per_channel_gain_maps(tmp_path):
    mosaic = samples.to_mosaic(to_linear_rgb(make_scene())).astype(float) - samples.BLACK_LEVEL
    column_positions, maps = (np.arange(72) + 0.5) / 72, []
    for (row, column), edge in zip(np.ndindex(2, 2), (3, 2, 2, 1.5), strict=True):
        mosaic[row::2, column::2] /= 1 + (edge - 1) * column_positions[column::2]
        maps.append(
            samples.make_gain_map_opcode(np.array([[1, edge], [1, edge]]), row, column, (48, 72))
        )
    opcodes = samples.pack_opcode_list(*maps)
    path = write_tifffile_dng(
        tmp_path / "phone.dng",
        (mosaic + samples.BLACK_LEVEL).round().astype(np.uint16),
        photometric="cfa",
        tags=[*samples.make_bayer_tags(), (51009, 7, len(opcodes), opcodes)],
    )
    assert compute_mean_error(render_file(path), make_scene()) < 1.5


def test_read_photo_deinterleaves_jpeg_xl_mosaic(tmp_path):
    mosaic = samples.to_mosaic(to_linear_rgb(make_scene()))
    planes = np.block([[mosaic[row::2, column::2] for column in (0, 1)] for row in (0, 1)])
    path = write_tifffile_dng(
        tmp_path / "a.dng",
        planes,
        photometric="cfa",
        compression=52546,
        tags=[*samples.make_bayer_tags(), (50975, "H", 1, 2), (52547, "H", 1, 2)],
    )
    assert compute_mean_error(render_file(path), make_scene()) < 1.5


@pytest.mark.parametrize("compression", [None, 52546])
def test_read_photo_decodes_linear_dng(tmp_path, compression):
    values = (samples.to_camera_rgb(to_linear_rgb(make_scene())) * 65535).astype(np.uint16)
    path = write_tifffile_dng(tmp_path / "a.dng", values, compression=compression)
    assert compute_mean_error(render_file(path), make_scene()) < 0.5


def test_read_photo_applies_polynomial_of_jpeg_xl_dng(tmp_path):
    roots = (samples.to_camera_rgb(to_linear_rgb(make_scene())) ** 0.5 * 65535).astype(np.uint16)
    opcodes = samples.pack_opcode_list(
        (8, struct.pack(">9I3d", 0, 0, 48, 72, 0, 3, 1, 1, 2, 0, 0, 1))
    )
    opcode_tags = [(51009, 7, len(opcodes), opcodes)]
    path = write_tifffile_dng(tmp_path / "a.dng", roots, compression=52546, tags=opcode_tags)
    assert compute_mean_error(render_file(path), make_scene()) < 0.5


def test_read_photo_decodes_monochrome_dng(tmp_path):
    gray = make_scene()[..., 1]
    path = tmp_path / "a.dng"
    fields = {Base.Make: make_ascii_tag("Mono"), Base.DNGVersion: Tag(BYTE, bytes([1, 4, 0, 0]))}
    with path.open("wb") as file:
        fields |= build_image_tags(gray.shape, 16, PHOTOMETRIC_LINEAR_RAW)
        write_tiff_container(file, fields, [(to_linear_rgb(gray) * 65535).astype(np.uint16)])
    assert compute_mean_error(render_file(path), np.dstack([gray] * 3)) < 0.5


def test_read_photo_decodes_cmyg_dng(tmp_path):
    filters = np.array([[0.1, 0.8, 0.1], [0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]])
    rows, columns = np.indices((48, 72))
    values = (to_linear_rgb(make_scene()) @ filters.T)[rows, columns, rows % 2 * 2 + columns % 2]
    path = tmp_path / "a.dng"
    samples.write_mosaic_dng(
        path,
        (values * 65535).astype(np.uint16),
        pattern=(1, 3, 4, 5),
        neutral=np.ones(4),
        matrix=np.linalg.pinv(filters),
        extra={Base.CFAPlaneColor: Tag(BYTE, bytes([1, 3, 4, 5]))},
    )
    assert compute_mean_error(render_file(path), make_scene()) < 3


def test_read_raw_exif_finds_cr3_boxes(tmp_path):
    blocks = {
        b"CMT1": {Base.Model: make_ascii_tag("EOS R")},
        b"CMT2": build_capture_tags(Exposure(0.5, 800, 2, True), None),
        b"CMT4": {1: make_ascii_tag("N")},
    }
    boxes = [bytes(4) + name + serialize_ifd(fields) for name, fields in blocks.items()]
    (path := tmp_path / "a.cr3").write_bytes(b"\0\0\0\x18ftypcrx " + b"".join(boxes))
    exif = read_raw_exif(path)
    assert (exif.camera, exif.exposure) == ("EOS R", Exposure(0.5, 800, 2, True))
    assert exif.gps == {1: make_ascii_tag("N")}


def test_read_photo_detects_raw_with_tiff_suffix(tmp_path):
    assert read_photo(write_bayer_dng(tmp_path / "a.tif", to_linear_rgb(make_scene()))).is_raw


@pytest.mark.parametrize("pattern", [samples.RGGB, X_TRANS])
def test_read_photo_returns_half_size_raw_for_max_pixels(tmp_path, pattern):
    path = write_bayer_dng(tmp_path / "a.dng", to_linear_rgb(make_scene(600, 612)), pattern)
    photo = read_photo(path, max_pixels=100_000)
    assert compute_mean_error(render_transmission(photo, None), make_scene(300, 306)) < 1.5


def test_read_photo_demosaics_large_auxiliary_frame_differently(tmp_path, monkeypatch):
    path = write_bayer_dng(tmp_path / "a.dng", to_linear_rgb(make_scene()))
    expected = read_photo(path).pixels
    np.testing.assert_array_equal(read_photo(path, is_auxiliary=True).pixels, expected)
    monkeypatch.setattr("reflectfree.io.readers.raw._MIN_FAST_DEMOSAIC_PIXELS", 1000)
    assert 0 < compute_mean_error(read_photo(path, is_auxiliary=True).pixels, expected) < 100


def test_read_photo_is_thread_safe_without_stderr_output(tmp_path, capfd):
    valid_path = write_bayer_dng(tmp_path / "good.dng", to_linear_rgb(make_scene()))
    (truncated_path := tmp_path / "bad.dng").write_bytes(valid_path.read_bytes()[:-100])
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(render_file, path) for path in [valid_path, truncated_path] * 6]
    assert all(np.array_equal(job.result(), render_file(valid_path)) for job in jobs[::2])
    assert all(isinstance(job.exception(), InputError) for job in jobs[1::2])
    assert capfd.readouterr().err == ""
