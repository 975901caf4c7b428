import struct

import numpy as np
import pytest
from PIL.ExifTags import Base

from reflectfree.errors import InputError
from reflectfree.io.read import read_photo
from reflectfree.io.tiff_ifd import get_numeric_values
from reflectfree.isp.color import XYZ_TO_SRGB
from reflectfree.isp.dng_opcodes import OpcodeId, parse_opcode_list
from tests.support.sample_files import (
    BLACK_LEVEL,
    NEUTRAL,
    RGGB,
    SRGB_TO_SENSOR,
    WHITE_LEVEL,
    XYZ_TO_SENSOR,
    compute_mean_error,
    make_bayer_tags,
    make_opcode_extratag,
    make_rational_extratag,
    make_scene,
    render_file,
    to_camera_rgb,
    to_linear_rgb,
    to_mosaic,
    write_tifffile_dng,
)

SCENE = make_scene()
LINEAR_RGB = to_linear_rgb(SCENE)
CAMERA_VALUES = (to_camera_rgb(LINEAR_RGB) * 65535).astype(np.uint16)
WARP = (OpcodeId.WARP_RECTILINEAR, struct.pack(">I8d", 1, 1, -0.1, 0, 0, 0, 0, 0.5, 0.5))
VIGNETTE = (OpcodeId.FIX_VIGNETTE_RADIAL, struct.pack(">7d", 1.5, 0, 0, 0, 0, 0.5, 0.5))
# Published Bradford matrices from D65 to illuminant A and to D50.
D65_TO_A = np.array(
    [[1.21646, 0.11099, -0.15493], [0.15333, 0.91523, -0.05600], [-0.02395, 0.03590, 0.31475]]
)
D65_TO_D50 = np.array(
    [[1.04781, 0.02289, -0.05013], [0.02954, 0.99048, -0.01705], [-0.00923, 0.01504, 0.75213]]
)


def write_mosaic(directory, mosaic, *tags, **options):
    mosaic, tags = np.rint(mosaic).astype(np.uint16), [*make_bayer_tags(), *tags]
    return write_tifffile_dng(directory / "a.dng", mosaic, photometric="cfa", tags=tags, **options)


def test_read_photo_uses_tungsten_matrix_under_tungsten(tmp_path):
    tungsten_matrix = np.array([[1, 0.1, 0], [-0.1, 1, 0.1], [0, 0.1, 0.9]]) @ XYZ_TO_SENSOR
    srgb_to_camera = tungsten_matrix @ D65_TO_A @ np.linalg.inv(XYZ_TO_SRGB)
    neutral = srgb_to_camera.sum(axis=1)
    tags = [
        make_rational_extratag(Base.ColorMatrix2, tungsten_matrix),
        (Base.CalibrationIlluminant2, "H", 1, 17),
        make_rational_extratag(Base.AsShotNeutral, neutral / neutral.max()),
    ]
    values = (LINEAR_RGB @ srgb_to_camera.T / neutral.max() * 65535).astype(np.uint16)
    path = write_tifffile_dng(tmp_path / "a.dng", values, tags=tags)
    assert compute_mean_error(render_file(path), SCENE) < 0.3


@pytest.mark.parametrize("has_hue_saturation_map", [False, True])
def test_read_photo_uses_forward_matrix_only_without_hue_map(tmp_path, has_hue_saturation_map):
    tags = [make_rational_extratag(Base.ForwardMatrix1, D65_TO_D50 @ np.linalg.inv(XYZ_TO_SRGB))]
    tags += [(Base.ProfileHueSatMapData1, "f", 3, (0, 1, 1))] * has_hue_saturation_map
    photo = read_photo(write_tifffile_dng(tmp_path / "a.dng", CAMERA_VALUES, tags=tags))
    expected = np.linalg.inv(SRGB_TO_SENSOR) if has_hue_saturation_map else np.eye(3)
    np.testing.assert_allclose(photo.camera_to_srgb_matrix, expected, atol=0.003)
    assert (Base.ProfileHueSatMapData1 in photo.metadata.calibration) == has_hue_saturation_map


def test_read_photo_derives_gains_from_white_xy_and_calibration(tmp_path):
    tags = [
        make_rational_extratag(Base.AsShotWhiteXY, [0.3127, 0.3290]),
        make_rational_extratag(Base.AnalogBalance, [1.5, 1, 1]),
        make_rational_extratag(Base.CameraCalibration1, np.diag([1, 1, 1.2])),
    ]
    photo = read_photo(write_tifffile_dng(tmp_path / "a.dng", CAMERA_VALUES, tags=tags))
    np.testing.assert_allclose(1 / photo.white_balance_gains, NEUTRAL * [1.5, 1, 1.2], atol=0.002)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_read_photo_subtracts_black_level_deltas_in_active_area(tmp_path, compression):
    row_deltas, column_deltas = np.arange(48) % 3 * -40, np.arange(72) % 5 * -20
    mosaic = np.pad(to_mosaic(LINEAR_RGB) + row_deltas[:, None] + column_deltas, [(2, 0), (4, 2)])
    path = write_mosaic(
        tmp_path,
        mosaic,
        make_rational_extratag(Base.BlackLevelDeltaV, row_deltas),
        make_rational_extratag(Base.BlackLevelDeltaH, column_deltas),
        (Base.ActiveArea, "I", 4, (2, 4, 50, 76)),
        compression=compression,
    )
    assert compute_mean_error(render_file(path), SCENE) < 1.5


@pytest.mark.parametrize("list_number", [2, 3])
@pytest.mark.parametrize("max_pixels", [None, 1000])
def test_read_photo_corrects_radial_vignetting(tmp_path, list_number, max_pixels):
    rows, columns = np.indices((48, 72)) + 0.5
    gain = 1 + 1.5 * ((rows - 24) ** 2 + (columns - 36) ** 2) / (24**2 + 36**2)
    mosaic = to_mosaic(LINEAR_RGB / gain[..., None])
    path = write_mosaic(tmp_path, mosaic, make_opcode_extratag(list_number, VIGNETTE))
    linear_rgb = read_photo(path, max_pixels=max_pixels).to_linear_rgb()
    expected = to_linear_rgb(make_scene(*linear_rgb.shape[:2]))
    assert compute_mean_error(linear_rgb, expected) < 0.012


def test_read_photo_applies_polynomial_to_each_mosaic_site(tmp_path):
    normalized = (to_mosaic(LINEAR_RGB) - BLACK_LEVEL) / (WHITE_LEVEL - BLACK_LEVEL)
    normalized[0::2, 1::2] **= 0.5  # only one of the two greens
    square = (OpcodeId.MAP_POLYNOMIAL, struct.pack(">9I3d", 0, 1, 48, 72, 0, 1, 2, 2, 2, 0, 0, 1))
    mosaic = normalized * (WHITE_LEVEL - BLACK_LEVEL) + BLACK_LEVEL
    path = write_mosaic(tmp_path, mosaic, make_opcode_extratag(2, square))
    assert compute_mean_error(render_file(path), SCENE) < 1.5


@pytest.mark.parametrize(
    "opcode",
    [
        (OpcodeId.FIX_BAD_PIXELS_CONSTANT, struct.pack(">2I", 0, 0)),
        (OpcodeId.FIX_BAD_PIXELS_LIST, struct.pack(">9I", 0, 1, 1, 10, 11, 0, 30, 48, 31)),
    ],
)
def test_read_photo_interpolates_bad_pixels(tmp_path, opcode):
    mosaic = to_mosaic(np.full((48, 72, 3), 0.2))
    mosaic[10, 11] = mosaic[:, 30] = 0
    assert np.ptp(render_file(write_mosaic(tmp_path, mosaic, make_opcode_extratag(1, opcode)))) <= 1


def test_read_photo_carries_crop_and_only_unapplied_opcodes(tmp_path):
    crop = [(Base.DefaultCropOrigin, "H", 2, (4, 2)), (Base.DefaultCropSize, "H", 2, (64, 44))]
    opcodes = make_opcode_extratag(3, VIGNETTE, WARP, flags=0)
    tags = read_photo(
        write_mosaic(tmp_path, to_mosaic(LINEAR_RGB), opcodes, *crop)
    ).metadata.raw_image
    [opcode] = parse_opcode_list(tags[Base.OpcodeList3].values)
    assert (opcode.id, opcode.parameters) == WARP
    assert get_numeric_values(tags[Base.DefaultCropSize]) == [64, 44]


def test_read_photo_skips_unknown_opcode_only_if_optional(tmp_path):
    mosaic = to_mosaic(LINEAR_RGB)
    path = write_mosaic(tmp_path, mosaic, make_opcode_extratag(2, (99, b""), flags=1))
    assert compute_mean_error(render_file(path), SCENE) < 1.5
    with pytest.raises(InputError, match="requires opcode 99"):
        read_photo(write_mosaic(tmp_path, mosaic, make_opcode_extratag(2, (99, b""), flags=0)))


@pytest.mark.parametrize("is_mosaic", [False, True])
def test_read_photo_keeps_shadow_precision_of_float_data(tmp_path, is_mosaic):
    values = (to_camera_rgb(LINEAR_RGB) / 2**12).astype(np.float32)
    values[:4, :4] = 1
    options = {"tags": [make_rational_extratag(Base.BaselineExposure, [12])]}
    if is_mosaic:
        rows, columns = np.indices((48, 72))
        values = values[rows, columns, np.reshape(RGGB, (2, 2))[rows % 2, columns % 2]]
        options = {"photometric": "cfa", "tags": options["tags"] + make_bayer_tags()[:2]}
    photo = read_photo(write_tifffile_dng(tmp_path / "a.dng", values, **options))
    linear_rgb = photo.to_linear_rgb()
    assert photo.baseline_exposure == 12
    np.testing.assert_allclose(linear_rgb[1, 1], 1, atol=0.01)
    assert compute_mean_error(linear_rgb[12:] * 2**12, LINEAR_RGB[12:]) < 0.005


def test_read_photo_fits_tone_curve_above_baseline_clipping(tmp_path):
    linear_rgb = to_linear_rgb(make_scene(96, 144)[..., [1, 1, 1]])
    preview = np.rint(255 * (4 * linear_rgb / (1 + 3 * linear_rgb)) ** 0.45).astype(np.uint8)
    values = (to_camera_rgb(linear_rgb) * 65535).astype(np.uint16)
    path = write_tifffile_dng(
        tmp_path / "a.dng",
        values,
        preview=preview,
        tags=[make_rational_extratag(Base.BaselineExposure, [2])],
    )
    assert read_photo(path).baseline_exposure == 2
    assert compute_mean_error(render_file(path), preview) < 2
