"""Selecting the metadata of an input and of its sidecar that belongs in a result."""

from collections.abc import Container
from contextlib import suppress
from itertools import product
from pathlib import Path

from PIL.ExifTags import Base

from reflectfree.core.metadata import Metadata, Tag
from reflectfree.io.exif import MAX_TAG_BYTES, Exif, xmp_to_exif
from reflectfree.io.gain_map_extraction import find_gain_map
from reflectfree.io.iptc import iptc_to_xmp, parse_iptc, serialize_iptc, update_iptc_from_xmp
from reflectfree.io.readers.jpeg_segments import iter_jpeg_segments
from reflectfree.io.tiff_ifd import ASCII, BYTE_TYPES, is_writable, make_ascii_tag
from reflectfree.io.xmp import (
    EXTENDED_XMP_SIGNATURE,
    MAX_XMP_BYTES,
    XmpProperties,
    get_property_text,
    get_property_values,
    make_property,
    parse_xmp,
    select_descriptive_properties,
    serialize_xmp,
)

_FREE_TEXT_TAGS = {
    Base.ImageDescription: "dc:description",
    Base.Artist: "dc:creator",
    Base.Copyright: "dc:rights",
}
_MAIN_TAGS = {*_FREE_TEXT_TAGS, Base.Make, Base.Model}
# The tags that describe the capture. Those about the stored pixels would be stale, and maker notes,
# serial numbers and the owner's name would identify the photographer.
_EXIF_TAGS = {
    *(Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.OffsetTimeOriginal, Base.OffsetTime),
    *(Base.DateTimeDigitized, Base.SubsecTimeDigitized, Base.OffsetTimeDigitized),
    *(Base.ExposureTime, Base.ShutterSpeedValue, Base.FNumber, Base.ApertureValue),
    *(Base.ISOSpeedRatings, Base.SensitivityType, Base.RecommendedExposureIndex),
    *(Base.StandardOutputSensitivity, Base.ISOSpeed),
    *(Base.ExposureProgram, Base.ExposureMode, Base.ExposureBiasValue, Base.BrightnessValue),
    *(Base.MeteringMode, Base.LightSource, Base.WhiteBalance, Base.Flash, Base.SceneCaptureType),
    *(Base.FocalLength, Base.FocalLengthIn35mmFilm, Base.MaxApertureValue, Base.SubjectDistance),
    *(Base.LensSpecification, Base.LensMake, Base.LensModel, Base.DigitalZoomRatio),
}
_GPS_TAGS = set(range(32))
_WINDOWS_TAGS = {
    Base.XPTitle: "dc:title",
    Base.XPSubject: "dc:description",
    Base.XPKeywords: "dc:subject",
    Base.XPAuthor: "dc:creator",
}
_NAME_TAGS = {  # text that DNG also allows to be stored as bytes
    *(Base.CameraCalibrationSignature, Base.ProfileCalibrationSignature),
    *(Base.AsShotProfileName, Base.ProfileName, Base.ProfileCopyright),
}
_MAX_SHORT_TAG_BYTES = 400  # with MAX_TAG_BYTES for free text, all tags fit in a JPEG segment


def build_metadata(exif: Exif, path: Path) -> Metadata:
    """Return the metadata for the result of the file at `path`, whose own metadata is `exif`.

    A descriptive property comes from the first of these that has it: an XMP sidecar, embedded XMP,
    IPTC IIM, the tags that Windows writes.
    """
    datasets = parse_iptc(exif.iptc)
    embedded = _windows_tags_to_xmp(exif) | iptc_to_xmp(datasets) | parse_xmp(exif.xmp)
    if guid := get_property_text(embedded, "xmpNote:HasExtendedXMP"):
        embedded |= parse_xmp(_read_extended_xmp(path, guid))
    sidecar = _read_sidecars(path)
    properties = select_descriptive_properties(embedded | sidecar)

    exif = exif.with_fallback(xmp_to_exif(sidecar))
    fields = dict(exif.fields)
    if exif.lens:
        fields[Base.LensModel] = make_ascii_tag(exif.lens)
    for code, name in _FREE_TEXT_TAGS.items():
        if values := get_property_values(sidecar, name):
            fields[code] = make_ascii_tag("; ".join(values if code == Base.Artist else values[:1]))
    return Metadata(
        main=_select_tags(fields, _MAIN_TAGS),
        exif=_select_tags(fields, _EXIF_TAGS),
        gps=_select_tags(exif.gps, _GPS_TAGS),
        xmp=serialize_xmp(properties.values()) if properties else None,
        iptc=serialize_iptc(update_iptc_from_xmp(datasets, properties)) if datasets else None,
        load_gain_map=find_gain_map(path, exif),
    )


def strip_metadata(metadata: Metadata) -> Metadata:
    """Return only what determines how the pixels are displayed, without any text."""
    calibration = {
        code: tag
        for code, tag in metadata.calibration.items()
        if tag.field_type != ASCII and code not in _NAME_TAGS
    }
    return Metadata(
        calibration=calibration, raw_image=metadata.raw_image, load_gain_map=metadata.load_gain_map
    )


def _select_tags(tags: dict[int, Tag], codes: Container[int]) -> dict[int, Tag]:
    def is_within_limit(code: int, tag: Tag) -> bool:
        byte_count = len(tag.values) * (1 if tag.field_type in BYTE_TYPES else 8)
        return byte_count <= (MAX_TAG_BYTES if code in _FREE_TEXT_TAGS else _MAX_SHORT_TAG_BYTES)

    return {
        code: tag
        for code, tag in tags.items()
        if code in codes and is_within_limit(code, tag) and is_writable(tag)
    }


def _windows_tags_to_xmp(exif: Exif) -> XmpProperties:
    properties = {}
    for code, name in _WINDOWS_TAGS.items():
        if (tag := exif.fields.get(code)) and isinstance(tag.values, bytes):
            text = tag.values.decode("utf-16-le", errors="ignore").partition("\0")[0]
            parts = text.split(";") if code in (Base.XPKeywords, Base.XPAuthor) else [text]
            if values := [part.strip() for part in parts if part.strip()]:
                properties[name] = make_property(name, values)
    if rating := exif.get_number(Base.Rating):
        properties["xmp:Rating"] = make_property("xmp:Rating", [f"{rating:g}"])
    return properties


def _read_extended_xmp(path: Path, guid: str) -> bytes:
    """Return the packet that a JPEG splits over several segments, each with a size and offset."""
    prefix = EXTENDED_XMP_SIGNATURE + guid.encode()
    parts = {}
    with suppress(EOFError, OSError), path.open("rb") as file:
        for _, payload in iter_jpeg_segments(file) if file.read(2) == b"\xff\xd8" else ():
            if payload.startswith(prefix):
                parts[payload[len(prefix) + 4 : len(prefix) + 8]] = payload[len(prefix) + 8 :]
    return b"".join(parts[offset] for offset in sorted(parts))


def find_sidecar_paths(path: Path) -> list[Path]:
    """Return the XMP sidecars of the file at `path`, oldest first.

    They are NAME.xmp (Adobe, Capture One) and NAME.EXT.xmp (darktable, digiKam).
    """
    modification_times = {}
    for stem, suffix in product((path.stem, path.name), (".xmp", ".XMP")):
        sidecar_path = path.with_name(stem + suffix)
        with suppress(OSError):
            if sidecar_path.is_file() and (stat := sidecar_path.stat()).st_size <= MAX_XMP_BYTES:
                modification_times[sidecar_path] = stat.st_mtime_ns
    return sorted(modification_times, key=modification_times.__getitem__)


def _read_sidecars(path: Path) -> XmpProperties:
    """Merge the sidecars of `path`, but for those that name another extension. The newer wins."""
    merged: XmpProperties = {}
    for sidecar_path in find_sidecar_paths(path):
        try:
            properties = parse_xmp(sidecar_path.read_bytes())
        except OSError:
            continue
        extension = get_property_text(properties, "photoshop:SidecarForExtension")
        if extension is None or f".{extension}".lower() == path.suffix.lower():
            merged |= properties
    return merged
