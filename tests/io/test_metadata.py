import os
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL.ExifTags import IFD, Base

from reflectfree.core.metadata import Tag
from reflectfree.core.options import EncoderOptions
from reflectfree.io.exif import Exif, build_main_ifd, read_exif
from reflectfree.io.iptc import (
    PHOTOSHOP_SIGNATURE,
    parse_iptc,
    serialize_iptc,
    wrap_in_photoshop_resource,
)
from reflectfree.io.metadata import build_metadata
from reflectfree.io.read import read_photo
from reflectfree.io.save import save_result
from reflectfree.io.tiff_ifd import ASCII, BYTE, make_short_tag, serialize_ifd
from reflectfree.io.xmp import get_property_values, parse_xmp
from reflectfree.isp.icc import convert_to_srgb, get_color_space_profile
from reflectfree.isp.orientation import apply_orientation
from tests.support.fuzzing import byte_mutations, fuzz_settings, mutate_bytes
from tests.support.output_files import (
    OUTPUT_SUFFIXES,
    make_xmp_array,
    make_xmp_packet,
    read_with_exiftool,
    require_program,
)
from tests.support.sample_files import (
    compute_mean_error,
    make_camera_exif,
    make_scene,
    render_file,
    write_sample_image,
)

DISPLAY_P3 = get_color_space_profile("p3")
CATALOG_XMP = make_xmp_packet(
    'xmp:Rating="4" xmp:Label="Green" crs:Exposure2012="SECRET" GCamera:MotionPhoto="SECRET" '
    'aux:SerialNumber="SECRET" aux:OwnerName="SECRET" exifEX:LensSerialNumber="SECRET" '
    'tiff:Orientation="6" darktable:history_end="SECRET" photoshop:History="SECRET"',
    make_xmp_array("dc:title", "Alt", "Vitrine é &amp; &lt;b&gt;")
    + make_xmp_array("dc:subject", "Bag", "museum", "東京")
    + make_xmp_array("Container:Directory", "Seq", "SECRET")
    + '<Iptc4xmpCore:CreatorContactInfo Iptc4xmpCore:CiAdrCity="Lyon" aux:SerialNumber="SECRET"/>',
)
LATIN1_IPTC = b"\x1c\2\x19\0\3old\x1c\2\x5a\0\6Z\xfcrich"


@pytest.fixture
def catalogued_path(tmp_path):
    exif = make_camera_exif(6)
    identifiers = (Base.BodySerialNumber, Base.LensSerialNumber, Base.CameraOwnerName)
    exif.get_ifd(IFD.Exif).update(dict.fromkeys(identifiers, "SECRET"))
    payload = PHOTOSHOP_SIGNATURE + wrap_in_photoshop_resource(LATIN1_IPTC)
    options = {"exif": exif, "icc_profile": DISPLAY_P3, "xmp": CATALOG_XMP}
    segment = b"\xff\xed" + (len(payload) + 2).to_bytes(2) + payload
    return write_sample_image(tmp_path / "input.jpg", make_scene(), extra=segment, **options)


def read_property(path, name):
    return get_property_values(parse_xmp(read_photo(path).metadata.xmp), name)


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
def test_save_result_carries_metadata_without_identifiers(tmp_path, catalogued_path, suffix):
    photo, path = read_photo(catalogued_path), tmp_path / f"result{suffix}"
    save_result(path, photo, None)
    result = read_photo(path)
    assert result.profile == (None if suffix == ".dng" else DISPLAY_P3)
    assert (result.metadata.main, result.metadata.exif) == (
        photo.metadata.main,
        photo.metadata.exif,
    )
    assert result.metadata.gps.items() >= photo.metadata.gps.items()
    assert read_property(path, "dc:subject") == ["museum", "東京"]
    assert read_property(path, "photoshop:City") == ["Zürich"]
    assert not any(text in path.read_bytes() for text in (b"SECRET", b"private", b"Orientation"))


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
def test_save_result_strips_all_metadata(tmp_path, catalogued_path, suffix):
    photo, path = read_photo(catalogued_path), tmp_path / f"result{suffix}"
    save_result(path, photo, None, EncoderOptions(strip_metadata=True, quality=100))
    result = read_photo(path)
    assert (result.profile, result.metadata.exif, result.metadata.gps) == (None, {}, {})
    assert (result.metadata.xmp, result.metadata.iptc) == (None, None)
    assert not any(text in path.read_bytes() for text in (b"Maker", b"Someone", b"2024:", b"xmp"))
    expected = apply_orientation(convert_to_srgb(photo.pixels, DISPLAY_P3), 6)
    max_error = 1.5 if suffix == ".heic" else 1  # HEIC subsamples chroma
    assert compute_mean_error(render_file(path, look="neutral"), expected) < max_error


@require_program("exiftool")
def test_exiftool_reads_metadata_of_every_format(tmp_path, catalogued_path):
    paths = [tmp_path / f"result{suffix}" for suffix in OUTPUT_SUFFIXES]
    for path in paths:
        save_result(path, read_photo(catalogued_path), None)
    for path, tags in zip(paths, read_with_exiftool(*paths), strict=True):
        assert (tags["Model"], tags["LensModel"]) == ("Model X", "35mm F2")
        assert (tags["ExposureTime"], tags["Copyright"]) == (0.004, "(c) Someone")
        assert tags["SubSecDateTimeOriginal"] == "2024:05:06 07:08:09.25"
        assert tags["GPSLatitude"] == pytest.approx(48.8583, abs=1e-4)
        assert tags.get("Orientation") == (6 if path.suffix == ".dng" else None)
        assert (tags["Rating"], tags["Label"], tags["Title"]) == (4, "Green", "Vitrine é & <b>")
        assert (tags["Subject"], tags["CreatorCity"]) == (["museum", "東京"], "Lyon")
        assert tags["City"] == "Zürich"
        if path.suffix not in (".heic", ".avif"):
            assert tags["Keywords"] == ["museum", "東京"]
        assert "GPSProcessingMethod" in tags.get("Warning", "GPSProcessingMethod")


@pytest.mark.parametrize("name", ["input.xmp", "input.XMP", "input.jpg.xmp"])
def test_build_metadata_prefers_sidecar(tmp_path, catalogued_path, name):
    rights = make_xmp_array("dc:rights", "Alt", "(c) Agency")
    (tmp_path / name).write_bytes(make_xmp_packet('xmp:Rating="-1"', rights))
    assert read_property(catalogued_path, "xmp:Rating") == ["-1"]
    assert read_property(catalogued_path, "xmp:Label") == ["Green"]
    assert read_photo(catalogued_path).metadata.main[Base.Copyright].values == b"(c) Agency\0"


@pytest.mark.parametrize("newer_name", ["input.xmp", "input.jpg.xmp"])
def test_build_metadata_prefers_newer_sidecar(tmp_path, catalogued_path, newer_name):
    for name in ("input.xmp", "input.jpg.xmp"):
        (tmp_path / name).write_bytes(make_xmp_packet(f'xmp:Label="{name}"'))
        os.utime(tmp_path / name, (0, 2e9 if name == newer_name else 1e9))
    assert read_property(catalogued_path, "xmp:Label") == [newer_name]


@pytest.mark.parametrize(
    "sidecar",
    [b"", b"<x:xmpmeta", make_xmp_packet('xmp:Rating="1" photoshop:SidecarForExtension="NEF"')],
    ids=["empty", "truncated", "other file"],
)
def test_build_metadata_ignores_unusable_sidecar(tmp_path, catalogued_path, sidecar):
    (tmp_path / "input.xmp").write_bytes(sidecar)
    assert read_property(catalogued_path, "xmp:Rating") == ["4"]


def test_build_metadata_converts_windows_tags(tmp_path):
    keywords = Tag(BYTE, "café;glass\0".encode("utf-16-le"))
    exif = Exif({Base.XPKeywords: keywords, Base.Rating: make_short_tag(3)})
    properties = parse_xmp(build_metadata(exif, tmp_path / "input.jpg").xmp)
    assert get_property_values(properties, "dc:subject") == ["café", "glass"]
    assert get_property_values(properties, "xmp:Rating") == ["3"]


def test_build_metadata_fits_exif_in_jpeg_segment(tmp_path):
    for length in (400, 8000, 9000):
        tags = dict.fromkeys(range(2**16), Tag(ASCII, b"x" * length))
        tags |= dict.fromkeys([270, 315, 33432], Tag(ASCII, b"x" * 8000))
        metadata = build_metadata(Exif(tags, tags), tmp_path / "input.jpg")
        assert len(serialize_ifd(build_main_ifd(metadata, "0" * 40))) < 65000


def test_save_result_carries_xmp_larger_than_jpeg_segment(tmp_path, catalogued_path):
    keywords = [f"keyword {index}" for index in range(6000)]
    packet = make_xmp_packet(elements=make_xmp_array("dc:subject", "Bag", *keywords))
    (tmp_path / "input.xmp").write_bytes(packet)
    save_result(tmp_path / "result.jpg", read_photo(catalogued_path), None)
    assert read_property(tmp_path / "result.jpg", "dc:subject") == keywords
    assert read_property(tmp_path / "result.jpg", "xmp:Rating") == ["4"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("entity", ['"expanded"', 'SYSTEM "{uri}"'])
def test_parse_xmp_refuses_document_type_declaration(tmp_path, encoding, entity):
    (path := tmp_path / "entity.txt").write_text("expanded")
    declaration = f"<!DOCTYPE x:xmpmeta [<!ENTITY e {entity.format(uri=path.as_uri())}>]>"
    packet = make_xmp_packet(elements="<xmp:Label>&e;</xmp:Label>").decode()
    assert parse_xmp((declaration + packet).encode(encoding)) == {}
    assert "xmp:Label" in parse_xmp(packet.replace("&e;", "Red").encode(encoding))


def test_build_metadata_limits_xmp_nesting_depth(tmp_path):
    packet = make_xmp_packet('xmp:Rating="2"', "<dc:source>" * 5000 + "</dc:source>" * 5000)
    xmp = build_metadata(Exif(xmp=packet), tmp_path / "input.jpg").xmp
    assert len(xmp) < 2000 and get_property_values(parse_xmp(xmp), "xmp:Rating") == ["2"]


@fuzz_settings
@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_build_metadata_keeps_any_text_in_xmp_and_iptc(tmp_path, text):
    packet = make_xmp_packet(elements=f"<xmp:Label>{escape(text)}</xmp:Label>")
    exif = read_exif(None, xmp=packet, iptc=serialize_iptc({25: [text]}))
    metadata = build_metadata(exif, tmp_path / "input.jpg")
    properties = parse_xmp(metadata.xmp)
    assert get_property_values(properties, "xmp:Label") == [text]
    assert get_property_values(properties, "dc:subject") == [text]
    assert parse_iptc(metadata.iptc) == {25: [text]}


@fuzz_settings
@given(st.lists(st.tuples(st.integers(-800, -1), st.integers(0, 255)), max_size=3), byte_mutations)
def test_build_metadata_gives_well_formed_blocks_for_damaged_ones(
    tmp_path, xmp_mutations, iptc_mutations
):
    iptc = mutate_bytes(wrap_in_photoshop_resource(LATIN1_IPTC), iptc_mutations)
    exif = read_exif(None, xmp=mutate_bytes(CATALOG_XMP, xmp_mutations), iptc=iptc)
    metadata = build_metadata(exif, tmp_path / "input.jpg")
    assert metadata.xmp is None or parse_xmp(metadata.xmp)
    assert metadata.iptc is None or parse_iptc(metadata.iptc)
