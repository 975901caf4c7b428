"""Reading EXIF, and building the EXIF of a result."""

import io
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import BinaryIO

from PIL.ExifTags import GPS, IFD, Base

from reflectfree.core.metadata import Exposure, Metadata, Tag
from reflectfree.io.iptc import decode_text
from reflectfree.io.maker_notes import read_lens_tags
from reflectfree.io.provenance import format_software_mark, parse_input_digest
from reflectfree.io.tiff_ifd import (
    ASCII,
    BYTE,
    UNDEFINED,
    Ifd,
    IfdEntry,
    IfdReader,
    get_numeric_values,
    make_ascii_tag,
    make_long_tag,
    make_rational_tag,
    make_short_tag,
)
from reflectfree.io.xmp import MAX_XMP_BYTES, XmpProperties, parse_xmp
from reflectfree.io.xmp_to_exif import get_xmp_capture_time, xmp_to_exif_tags, xmp_to_gps_tags

EXIF_SIGNATURE = b"Exif\0\0"
COLOR_SPACE_UNCALIBRATED = 0xFFFF  # the ColorSpace value for anything but sRGB
MAX_TAG_BYTES = 8000
_INTEROPERABILITY_INDEX = 1
_MAX_SHORT_ISO = 65535  # stands for any higher value
_ISO_TAGS = (Base.StandardOutputSensitivity, Base.RecommendedExposureIndex, Base.ISOSpeed)
_MAX_APEX_MAGNITUDE = 24
_TIME_TAGS = (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.OffsetTimeOriginal)


@dataclass(frozen=True)
class Exif:
    """The metadata of an input file.

    Attributes:
        fields: The tags of IFD0 and of the EXIF and interoperability IFDs, by code. Cameras
            disagree on which IFD holds which, and the codes do not collide.
        gps: The tags of the GPS IFD.
        xmp: The embedded XMP packet.
        iptc: The embedded IPTC IIM, bare or in Photoshop image resources.
    """

    fields: dict[int, Tag] = field(default_factory=dict)
    gps: dict[int, Tag] = field(default_factory=dict)
    xmp: bytes | None = field(default=None, repr=False)
    iptc: bytes | None = field(default=None, repr=False)

    def get_text(self, code: int) -> str | None:
        tag = self.fields.get(code)
        return decode_text(tag.values) or None if tag and isinstance(tag.values, bytes) else None

    def get_number(self, code: int) -> float | None:
        return next(filter(math.isfinite, get_numeric_values(self.fields.get(code))), None)

    def with_fallback(self, other: Exif) -> Exif:
        """Return this metadata with its gaps filled from `other`.

        A capture time and a GPS position are each taken from one source, never mixed from two.
        """
        fallback = other.fields
        own_time, other_time = self.capture_time, other.capture_time
        if own_time and other_time and abs(own_time - other_time) >= timedelta(seconds=1):
            fallback = {code: tag for code, tag in fallback.items() if code not in _TIME_TAGS}
        fields = fallback | self.fields
        if other_time and not own_time:  # cameras without a clock write zeros
            fields |= {code: fallback[code] for code in _TIME_TAGS if code in fallback}
        has_position = GPS.GPSLatitude in self.gps or GPS.GPSLatitude not in other.gps
        gps = (self.gps or other.gps) if has_position else other.gps
        return Exif(fields, gps, self.xmp or other.xmp, self.iptc or other.iptc)

    @property
    def orientation(self) -> int:
        value = self.get_number(Base.Orientation) or 1
        return int(value) if 1 <= value <= 8 else 1

    @property
    def is_adobe_rgb(self) -> bool:
        """Cameras that are set to Adobe RGB embed no profile, and set these two tags instead."""
        return (
            self.get_number(Base.ColorSpace) == COLOR_SPACE_UNCALIBRATED
            and self.get_text(_INTEROPERABILITY_INDEX) == "R03"
        )

    @property
    def camera(self) -> str | None:
        make, model = self.get_text(Base.Make), self.get_text(Base.Model)
        if make and model and make.split()[0].lower() not in model.lower():
            return f"{make} {model}"
        return model or make

    @property
    def lens(self) -> str | None:
        """LensModel, or else a name such as "18-55mm f/3.5-5.6" from the lens specification."""
        if model := self.get_text(Base.LensModel):
            return model
        tag = self.fields.get(Base.LensSpecification) or self.fields.get(Base.LensInfo)
        values = get_numeric_values(tag)
        if len(values) < 2 or not values[0] > 0:
            return None
        focal_lengths, f_numbers = (
            "-".join(dict.fromkeys(f"{value:.4g}" for value in pair if value > 0))
            for pair in (values[:2], values[2:4])
        )
        return f"{focal_lengths}mm f/{f_numbers}" if f_numbers else f"{focal_lengths}mm"

    @property
    def exposure(self) -> Exposure:
        """The exposure settings, from the APEX values where the direct ones are missing."""
        seconds = self._get_positive_number(Base.ExposureTime)
        time_value = self.get_number(Base.ShutterSpeedValue)
        if seconds is None and time_value and abs(time_value) < _MAX_APEX_MAGNITUDE:
            seconds = 2.0**-time_value
        f_number = self._get_positive_number(Base.FNumber)
        aperture_value = self._get_positive_number(Base.ApertureValue)  # 0 with a manual lens
        if f_number is None and aperture_value and aperture_value < _MAX_APEX_MAGNITUDE:
            f_number = 2.0 ** (aperture_value / 2)
        iso = self._get_positive_number(Base.ISOSpeedRatings)
        if iso in (None, _MAX_SHORT_ISO):
            iso = next(filter(None, map(self._get_positive_number, _ISO_TAGS)), None)
        flash = self.get_number(Base.Flash)
        return Exposure(seconds, iso, f_number, None if flash is None else bool(int(flash) & 1))

    @property
    def capture_time(self) -> datetime | None:
        """The naive local time of the capture."""
        numbers = re.findall(r"[0-9]+", self.get_text(Base.DateTimeOriginal) or "")
        fraction = re.match(r"[0-9]{1,6}", self.get_text(Base.SubsecTimeOriginal) or "")
        try:
            time = datetime.strptime(" ".join(numbers[:6]), "%Y %m %d %H %M %S")
        except ValueError:
            return None
        return time.replace(microsecond=int(fraction[0].ljust(6, "0")) if fraction else 0)

    @property
    def utc_offset(self) -> timedelta | None:
        """The offset of `capture_time` from UTC."""
        text = self.get_text(Base.OffsetTimeOriginal) or self.get_text(Base.OffsetTime) or ""
        try:
            return datetime.strptime(text, "%z").utcoffset()
        except ValueError:
            return None

    @property
    def input_digest(self) -> str | None:
        """The digest of a result's inputs, which can be empty. None for any other file."""
        return parse_input_digest(self.get_text(Base.Software) or "")

    def _get_positive_number(self, code: int) -> float | None:
        value = self.get_number(code)
        return float(value) if value is not None and value > 0 else None


def read_exif(
    source: BinaryIO | bytes | None, *, xmp: bytes | str | None = None, iptc: bytes | None = None
) -> Exif:
    """Read a TIFF-structured file or an EXIF block as far as it is intact.

    Args:
        source: The file or block. None if the container has no EXIF.
        xmp: The container's XMP packet, which fills the gaps in EXIF.
        iptc: The container's IPTC IIM or Photoshop image resources.
    """
    if isinstance(source, bytes):
        source = io.BytesIO(source.removeprefix(EXIF_SIGNATURE))
    try:
        exif = Exif() if source is None else _read_tiff_structure(IfdReader(source))
    except ValueError:
        exif = Exif()
    packet = xmp.encode(errors="replace") if isinstance(xmp, str) else xmp
    exif = replace(exif, xmp=packet or exif.xmp, iptc=iptc or exif.iptc)
    return exif.with_fallback(xmp_to_exif(parse_xmp(exif.xmp))) if exif.xmp else exif


def xmp_to_exif(properties: XmpProperties) -> Exif:
    """Return the camera, exposure, capture time and position in XMP `properties` as EXIF."""
    time_tags = build_capture_tags(Exposure(), get_xmp_capture_time(properties))
    return Exif(xmp_to_exif_tags(properties) | time_tags, xmp_to_gps_tags(properties))


def build_capture_tags(exposure: Exposure, capture_time: datetime | None) -> dict[int, Tag]:
    """Return the EXIF tags of the known values. An aware `capture_time` includes its offset."""
    tags: dict[int, Tag] = {}
    if exposure.seconds:
        tags[Base.ExposureTime] = make_rational_tag([exposure.seconds])
    if exposure.f_number:
        tags[Base.FNumber] = make_rational_tag([round(exposure.f_number, 2)])
    if exposure.iso:
        tags[Base.ISOSpeedRatings] = make_short_tag(min(round(exposure.iso), _MAX_SHORT_ISO))
        if exposure.iso >= _MAX_SHORT_ISO:
            tags[Base.StandardOutputSensitivity] = make_long_tag(round(exposure.iso))
    if exposure.flash_fired is not None:
        tags[Base.Flash] = make_short_tag(int(exposure.flash_fired))
    if capture_time:
        tags[Base.DateTimeOriginal] = make_ascii_tag(f"{capture_time:%Y:%m:%d %H:%M:%S}")
        if capture_time.microsecond:
            tags[Base.SubsecTimeOriginal] = make_ascii_tag(f"{capture_time:%f}".rstrip("0"))
        if offset := f"{capture_time:%:z}":
            tags[Base.OffsetTimeOriginal] = make_ascii_tag(offset[:6])
    return tags


def build_main_ifd(metadata: Metadata, input_digest: str | None) -> Ifd:
    """Return IFD0 with its EXIF and GPS IFDs. Unless `input_digest` is None, it has our mark."""
    ifd: dict[int, Tag | Ifd] = {**metadata.main}
    if input_digest is not None:
        ifd[Base.Software] = make_ascii_tag(format_software_mark(input_digest))
    if metadata.exif:
        ifd[IFD.Exif] = {Base.ExifVersion: Tag(UNDEFINED, b"0232"), **metadata.exif}
    if metadata.gps:
        ifd[IFD.GPSInfo] = {GPS.GPSVersionID: Tag(BYTE, b"\2\3\0\0"), **metadata.gps}
    return ifd


def _read_tiff_structure(reader: IfdReader) -> Exif:
    entries = reader.read_entries(reader.first_ifd_position)
    gps_entries = reader.read_child_entries(entries.get(IFD.GPSInfo))
    entries |= reader.read_child_entries(entries.get(IFD.Exif))
    entries |= reader.read_child_entries(entries.get(IFD.Interop))
    fields = reader.read_tags(entries, MAX_TAG_BYTES)
    make = (Exif(fields).get_text(Base.Make) or "").encode()
    for note in filter(None, map(entries.get, (Base.MakerNote, Base.DNGPrivateData))):
        with suppress(ValueError):
            fields = read_lens_tags(reader, note, make) | fields

    def read_block(entry: IfdEntry | None) -> bytes | None:
        return entry and reader.read_bytes(entry.position, min(entry.byte_count, MAX_XMP_BYTES))

    return Exif(
        _trim_text_tags(fields),
        _trim_text_tags(reader.read_tags(gps_entries, MAX_TAG_BYTES)),
        read_block(entries.get(Base.XMLPacket)),
        read_block(entries.get(Base.IPTCNAA) or entries.get(Base.ImageResources)),
    )


def _trim_text_tags(tags: dict[int, Tag]) -> dict[int, Tag]:
    """Cut text at its terminator, after which cameras leave stale memory, and drop blank text."""
    trimmed = {}
    for code, tag in tags.items():
        if tag.field_type == ASCII and isinstance(tag.values, bytes):
            part_count = 2 if code == Base.Copyright else 1  # photographer, then editor
            text = b"\0".join(tag.values.split(b"\0")[:part_count]).rstrip(b"\0")
            if not text.strip():
                continue
            tag = Tag(ASCII, text + b"\0")
        trimmed[code] = tag
    return trimmed
