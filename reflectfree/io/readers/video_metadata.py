"""Conversion of a video container's metadata to EXIF tags."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from PIL.ExifTags import GPS, Base

from reflectfree.core.metadata import Exposure, Tag
from reflectfree.io.exif import Exif, build_capture_tags
from reflectfree.io.tiff_ifd import make_ascii_tag, make_rational_tag

_APPLE = "com.apple.quicktime."
# The keys that can hold each value, in order of precedence.
_TEXT_KEYS = {
    Base.Make: (_APPLE + "make", "com.android.manufacturer", "make"),
    Base.Model: (_APPLE + "model", "com.android.model", "model"),
    Base.Artist: (_APPLE + "author", _APPLE + "artist", "artist"),
    Base.Copyright: (_APPLE + "copyright", "copyright"),
}
_LOCAL_TIME_KEYS = (_APPLE + "creationdate", "date")
_UTC_OFFSET_KEYS = ("com.samsung.android.utc_offset", "com.android.utc_offset")
_LOCATION_KEYS = (_APPLE + "location.iso6709", "location")
_MAX_TEXT_LENGTH = 200


def convert_video_metadata(metadata: Mapping[str, str]) -> Exif:
    """Return the camera, author, capture time and location in FFmpeg's `metadata` as EXIF."""
    values = {key.lower(): value[:_MAX_TEXT_LENGTH].strip() for key, value in metadata.items()}
    fields = build_capture_tags(Exposure(), _parse_capture_time(values))
    for code, keys in _TEXT_KEYS.items():
        if text := _get_first_value(values, keys):
            fields[code] = make_ascii_tag(text)
    return Exif(fields, _parse_iso6709(_get_first_value(values, _LOCATION_KEYS)))


def _get_first_value(values: Mapping[str, str], keys: tuple[str, ...]) -> str:
    return next(filter(None, map(values.get, keys)), "")


def _parse_capture_time(values: Mapping[str, str]) -> datetime | None:
    """Return the local time if the file records it or its UTC offset; otherwise UTC."""
    local_time = _get_first_value(values, _LOCAL_TIME_KEYS)
    if ":" in local_time:  # a date alone is less precise than creation_time
        with suppress(ValueError):
            return datetime.fromisoformat(local_time)
    try:
        creation_time = datetime.fromisoformat(values.get("creation_time", ""))
    except ValueError:
        return None
    creation_time = creation_time.replace(tzinfo=creation_time.tzinfo or UTC)
    with suppress(ValueError, OverflowError):
        time_zone = datetime.strptime(_get_first_value(values, _UTC_OFFSET_KEYS), "%z").tzinfo
        return creation_time.astimezone(time_zone)
    return creation_time


def _parse_iso6709(location: str) -> dict[int, Tag]:
    """Convert decimal degrees, such as +48.8577+002.2950/, to GPS tags."""
    match = re.match(r"([+-]\d{1,2}\.\d+)([+-]\d{1,3}\.\d+)", location)
    if match is None:
        return {}
    tags: dict[int, Tag] = {}
    for code, hemispheres, degrees in (
        (GPS.GPSLatitude, "NS", match[1]),
        (GPS.GPSLongitude, "EW", match[2]),
    ):
        minutes, seconds = divmod(abs(float(degrees)) * 3600, 60)
        tags[code - 1] = make_ascii_tag(hemispheres[degrees.startswith("-")])
        tags[code] = make_rational_tag([*divmod(minutes, 60), round(seconds, 3)])
    return tags
