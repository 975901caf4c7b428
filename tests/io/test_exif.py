import io
import struct
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL.ExifTags import GPS, IFD, Base

from reflectfree.core.metadata import Exposure, Tag
from reflectfree.io.exif import build_capture_tags, read_exif
from reflectfree.io.tiff_ifd import (
    ASCII,
    UNDEFINED,
    get_numeric_values,
    make_ascii_tag,
    make_long_tag,
    make_rational_tag,
    make_short_tag,
    serialize_ifd,
)
from tests.support.fuzzing import byte_mutations, fuzz_settings, mutate_bytes
from tests.support.output_files import make_xmp_array, make_xmp_packet

NIKON_NOTE = b"Nikon\0\2\x10\0\0" + serialize_ifd({0x84: make_rational_tag([18, 55, 3.5, 5.6])})
NIKON_TAGS = {
    Base.Make: make_ascii_tag("NIKON CORPORATION"),
    IFD.Exif: {Base.MakerNote: Tag(UNDEFINED, NIKON_NOTE)},
}
CAMERA_XMP = make_xmp_packet(
    'tiff:Make="Maker" tiff:Model="Model 1" aux:Lens="35mm F2" exif:ExposureTime="1/200" '
    'exif:FNumber="28/10" exif:DateTimeOriginal="2024-05-06T07:08:09.25+02:00" '
    'exif:GPSLatitude="48,51.5N" exif:GPSLongitude="2,17,40W"',
    make_xmp_array("exif:ISOSpeedRatings", "Seq", 400) + '<exif:Flash exif:Fired="True"/>',
)


def read_exif_tags(tags, **blocks):
    return read_exif(serialize_ifd({IFD.Exif: tags}), **blocks)


@pytest.mark.parametrize(
    "tag", [Tag(129, "José\0".encode()), Tag(ASCII, "José\0junk".encode("latin-1"))]
)
def test_read_exif_decodes_utf8_and_legacy_text(tag):
    exif = read_exif(serialize_ifd({Base.Artist: tag}))
    assert exif.get_text(Base.Artist) == "José"
    assert exif.fields[Base.Artist].field_type == ASCII
    assert b"junk" not in exif.fields[Base.Artist].values


@pytest.mark.parametrize("byte_order", ["<", ">"])
@pytest.mark.parametrize("bigtiff", [False, True])
def test_read_exif_reads_every_tiff_variant(byte_order, bigtiff):
    tags = [(272, "s", 0, "Model 1"), (33434, "2I", 1, (1, 250)), (700, "B", 0, CAMERA_XMP)]
    file = io.BytesIO()
    options = {
        "byteorder": byte_order,
        "bigtiff": bigtiff,
        "extratags": [(c, t, n or len(v), v) for c, t, n, v in tags],
    }
    tifffile.imwrite(file, np.zeros((2, 2), np.uint8), **options)
    exif = read_exif(file)
    assert (exif.get_text(Base.Model), exif.exposure.seconds, exif.xmp) == (
        "Model 1",
        0.004,
        CAMERA_XMP,
    )


@pytest.mark.parametrize(
    "code", [Base.StandardOutputSensitivity, Base.RecommendedExposureIndex, Base.ISOSpeed]
)
def test_exposure_resolves_iso_65535(code):
    tags = {Base.ISOSpeedRatings: make_short_tag(65535), code: make_long_tag(102400)}
    assert read_exif_tags(tags).exposure.iso == 102400


@pytest.mark.parametrize(
    ("time_value", "aperture_value", "expected"),
    [(8, 4, Exposure(1 / 256, f_number=4)), (-1, 0, Exposure(2)), (-(2**30), 2**29, Exposure())],
)
def test_exposure_falls_back_to_apex_values(time_value, aperture_value, expected):
    tags = {
        Base.ShutterSpeedValue: make_rational_tag([time_value], signed=True),
        Base.ApertureValue: make_rational_tag([aperture_value]),
    }
    assert read_exif_tags(tags).exposure == expected


def test_read_exif_falls_back_to_xmp():
    exif = read_exif(None, xmp=CAMERA_XMP.decode())
    assert (exif.camera, exif.lens) == ("Maker Model 1", "35mm F2")
    assert exif.exposure == Exposure(0.005, 400, 2.8, True)
    assert exif.capture_time == datetime(2024, 5, 6, 7, 8, 9, 250000)
    assert exif.utc_offset == timedelta(hours=2)
    assert get_numeric_values(exif.gps[GPS.GPSLatitude]) == [48, 51.5, 0]
    assert exif.gps[GPS.GPSLongitudeRef] == make_ascii_tag("W")


def test_read_exif_does_not_mix_capture_times_of_exif_and_xmp():
    time = datetime(2020, 1, 2, 3, 4, 5)
    exif = read_exif_tags(build_capture_tags(Exposure(0.5), time), xmp=CAMERA_XMP)
    assert (exif.capture_time, exif.utc_offset, exif.exposure.seconds) == (time, None, 0.5)


def test_build_capture_tags_round_trips_high_iso_and_utc_offset():
    offset, exposure = timedelta(hours=-3.5), Exposure(0.25, 204800, 1.4, False)
    time = datetime(2024, 5, 6, 7, 8, 9, 1000)
    exif = read_exif_tags(build_capture_tags(exposure, time.replace(tzinfo=timezone(offset))))
    assert (exif.exposure, exif.capture_time, exif.utc_offset) == (exposure, time, offset)


def test_lens_comes_from_nikon_maker_note():
    assert read_exif(serialize_ifd(NIKON_TAGS)).lens == "18-55mm f/3.5-5.6"


def test_lens_comes_from_nikon_maker_note_in_dng_private_data():
    data = b"Adobe\0MakN" + struct.pack(">I2sI", len(NIKON_NOTE) + 6, b"II", 900) + NIKON_NOTE
    tags = {Base.Make: make_ascii_tag("Nikon"), Base.DNGPrivateData: Tag(1, data)}
    assert read_exif(serialize_ifd(tags)).lens == "18-55mm f/3.5-5.6"


def test_lens_comes_from_canon_maker_note():
    def serialize_with_note(name_offset):
        note = struct.pack("<3H3I", 1, 0x95, ASCII, 11, name_offset, 0) + b"EF50mm f/1\0"
        return serialize_ifd(
            {Base.Make: make_ascii_tag("Canon"), IFD.Exif: {Base.MakerNote: Tag(UNDEFINED, note)}}
        )

    assert (
        read_exif(serialize_with_note(serialize_with_note(0).index(b"EF50"))).lens == "EF50mm f/1"
    )


@fuzz_settings
@given(byte_mutations, st.lists(st.tuples(st.integers(-420, -1), st.sampled_from(b'09-/:.,"T'))))
def test_read_exif_returns_valid_values_for_damaged_blocks(exif_mutations, xmp_mutations):
    exif = read_exif(
        mutate_bytes(serialize_ifd(NIKON_TAGS), exif_mutations),
        xmp=mutate_bytes(CAMERA_XMP, xmp_mutations),
    )
    exposure = exif.exposure
    assert all(v is None or v > 0 for v in (exposure.seconds, exposure.iso, exposure.f_number))
    assert "" not in (exif.camera, exif.lens)
    assert exif.capture_time is None or exif.capture_time.tzinfo is None
    assert abs(exif.utc_offset or timedelta()) < timedelta(days=1)
