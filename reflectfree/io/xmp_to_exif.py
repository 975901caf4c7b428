"""Converting the camera properties of XMP to EXIF tags, for files that have only the former."""

import re
from datetime import datetime
from fractions import Fraction

from PIL.ExifTags import GPS, Base

from reflectfree.core.metadata import Tag
from reflectfree.io.tiff_ifd import BYTE, make_ascii_tag, make_rational_tag, make_short_tag
from reflectfree.io.xmp import XmpProperties, get_property_text

_TEXT_PROPERTIES = {
    Base.Make: ("tiff:Make",),
    Base.Model: ("tiff:Model",),
    Base.LensMake: ("exifEX:LensMake",),
    Base.LensModel: ("exifEX:LensModel", "aux:Lens"),
}
_RATIONAL_PROPERTIES = {
    Base.ExposureTime: "exif:ExposureTime",
    Base.FNumber: "exif:FNumber",
    Base.ApertureValue: "exif:ApertureValue",
    Base.FocalLength: "exif:FocalLength",
}
_SIGNED_RATIONAL_PROPERTIES = {
    Base.ShutterSpeedValue: "exif:ShutterSpeedValue",
    Base.ExposureBiasValue: "exif:ExposureBiasValue",
}
_SHORT_PROPERTIES = {
    Base.ISOSpeedRatings: ("exifEX:PhotographicSensitivity", "exif:ISOSpeedRatings"),
    Base.FocalLengthIn35mmFilm: ("exif:FocalLengthIn35mmFilm",),
    Base.ExposureProgram: ("exif:ExposureProgram",),
    Base.ExposureMode: ("exif:ExposureMode",),
    Base.MeteringMode: ("exif:MeteringMode",),
}
_COORDINATE_PROPERTIES = {
    "exif:GPSLatitude": (GPS.GPSLatitudeRef, GPS.GPSLatitude),
    "exif:GPSLongitude": (GPS.GPSLongitudeRef, GPS.GPSLongitude),
}
_NUMBER = re.compile(r"[+-]?[0-9]{1,9}(\.[0-9]{1,20}|/[1-9][0-9]{0,9})?")
_COORDINATE = re.compile(r"([0-9]{1,3}),([0-9.]{1,20})(?:,([0-9.]{1,20}))?([NSEW])")


def xmp_to_exif_tags(properties: XmpProperties) -> dict[int, Tag]:
    """Return the camera, lens and exposure tags that `properties` give."""
    tags: dict[int, Tag] = {}
    for code, names in _TEXT_PROPERTIES.items():
        if text := get_property_text(properties, *names):
            tags[code] = make_ascii_tag(text)
    for code, name in (_RATIONAL_PROPERTIES | _SIGNED_RATIONAL_PROPERTIES).items():
        value, signed = get_property_number(properties, name), code in _SIGNED_RATIONAL_PROPERTIES
        if value is not None and (signed or value >= 0):
            tags[code] = make_rational_tag([value], signed=signed)
    for code, names in _SHORT_PROPERTIES.items():
        if (value := get_property_number(properties, *names)) is not None and 0 <= value <= 65535:
            tags[code] = make_short_tag(round(value))
    if (flash := properties.get("exif:Flash")) is not None:
        for element in flash.iter():
            fired = element.text if element.tag == "exif:Fired" else element.get("exif:Fired")
            if fired:
                tags[Base.Flash] = make_short_tag(int(fired.strip().lower() == "true"))
    return tags


def xmp_to_gps_tags(properties: XmpProperties) -> dict[int, Tag]:
    """Return the GPS position that `properties` give, or nothing if it is incomplete."""
    tags: dict[int, Tag] = {}
    for name, (reference_code, code) in _COORDINATE_PROPERTIES.items():
        match = _COORDINATE.fullmatch(get_property_text(properties, name) or "")
        terms = [_parse_number(term) for term in match.groups("0")[:3]] if match else [None]
        if match is None or None in terms:
            return {}
        tags[reference_code] = make_ascii_tag(match[4])
        tags[code] = make_rational_tag(term or 0 for term in terms)
    if (altitude := get_property_number(properties, "exif:GPSAltitude")) is not None:
        is_below_sea_level = get_property_text(properties, "exif:GPSAltitudeRef") == "1"
        tags[GPS.GPSAltitudeRef] = Tag(BYTE, bytes([is_below_sea_level or altitude < 0]))
        tags[GPS.GPSAltitude] = make_rational_tag([abs(altitude)])
    return tags


def get_xmp_capture_time(properties: XmpProperties) -> datetime | None:
    """Return the capture time, aware if it has a UTC offset. A date without a time is ignored."""
    for name in ("exif:DateTimeOriginal", "photoshop:DateCreated", "xmp:CreateDate"):
        # darktable writes the date as EXIF does, with colons.
        text = re.sub(
            r"^([0-9]{4}):([0-9]{2}):", r"\1-\2-", get_property_text(properties, name) or ""
        )
        try:
            if ":" in text:
                return datetime.fromisoformat(text)
        except ValueError:
            continue
    return None


def get_property_number(properties: XmpProperties, *names: str) -> float | None:
    """Return the decimal or rational value of the first of `names` that has a value."""
    return _parse_number(get_property_text(properties, *names) or "")


def _parse_number(text: str) -> float | None:
    return float(Fraction(text)) if _NUMBER.fullmatch(text) else None
