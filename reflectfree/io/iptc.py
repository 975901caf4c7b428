"""Parsing and serializing IPTC IIM, and mapping its application record to and from XMP."""

import struct
from collections.abc import Iterator

from reflectfree.io.xmp import XmpProperties, get_property_values, make_property

PHOTOSHOP_SIGNATURE = b"Photoshop 3.0\0"
_IPTC_RESOURCE_HEADER = b"8BIM\x04\x04"
_TAG_MARKER = 0x1C
_APPLICATION_RECORD = 2
_TEXT_DATASETS = range(3, 200)  # the others are binary: version, preview, private data
_SOFTWARE_DATASETS = (65, 70, 125, 130, 131)  # they describe the program and the stored pixels
_MAX_DATASET_BYTES = 2**15 - 1
_XMP_NAMES = {
    5: "dc:title",
    10: "photoshop:Urgency",
    15: "photoshop:Category",
    20: "photoshop:SupplementalCategories",
    25: "dc:subject",
    40: "photoshop:Instructions",
    80: "dc:creator",
    85: "photoshop:AuthorsPosition",
    90: "photoshop:City",
    92: "Iptc4xmpCore:Location",
    95: "photoshop:State",
    100: "Iptc4xmpCore:CountryCode",
    101: "photoshop:Country",
    103: "photoshop:TransmissionReference",
    105: "photoshop:Headline",
    110: "photoshop:Credit",
    115: "photoshop:Source",
    116: "dc:rights",
    120: "dc:description",
    122: "photoshop:CaptionWriter",
}
_REPEATABLE_DATASETS = (20, 25, 80)

type IptcDatasets = dict[int, list[str]]


def parse_iptc(data: bytes | None) -> IptcDatasets:
    """Return the text datasets of bare IIM or of Photoshop image resources, up to any damage."""
    data = data or b""
    if not data.startswith(bytes([_TAG_MARKER])):
        data = _find_iptc_resource(data.removeprefix(PHOTOSHOP_SIGNATURE))
    datasets: IptcDatasets = {}
    for record, number, value in _iter_datasets(data):
        is_text = record == _APPLICATION_RECORD and number in _TEXT_DATASETS
        if is_text and number not in _SOFTWARE_DATASETS and (text := decode_text(value)):
            datasets.setdefault(number, []).append(text)
    return datasets


def decode_text(data: bytes) -> str:
    """Decode NUL-terminated text as UTF-8, or else as Windows-1252, which older software wrote."""
    data = data.partition(b"\0")[0]
    try:
        return data.decode().strip()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace").strip()


def iptc_to_xmp(datasets: IptcDatasets) -> XmpProperties:
    return {
        name: make_property(name, datasets[number])
        for number, name in _XMP_NAMES.items()
        if number in datasets
    }


def update_iptc_from_xmp(datasets: IptcDatasets, properties: XmpProperties) -> IptcDatasets:
    """Return `datasets` with the values of the equivalent `properties`, so that the two agree."""
    updated = dict(datasets)
    for number, name in _XMP_NAMES.items():
        if name in properties:
            values = get_property_values(properties, name)
            updated[number] = values if number in _REPEATABLE_DATASETS else values[:1]
    return updated


def serialize_iptc(datasets: IptcDatasets) -> bytes:
    """Return bare IIM that declares UTF-8."""
    fields = [(1, 0, b"\0\4"), (1, 90, b"\x1b%G"), (_APPLICATION_RECORD, 0, b"\0\4")]
    for number, values in sorted(datasets.items()):
        for value in values:
            truncated = value.encode()[:_MAX_DATASET_BYTES].decode(errors="ignore")
            fields.append((_APPLICATION_RECORD, number, truncated.encode()))
    return b"".join(
        struct.pack(">BBBH", _TAG_MARKER, record, number, len(value)) + value
        for record, number, value in fields
    )


def wrap_in_photoshop_resource(iim: bytes) -> bytes:
    """Return `iim` as an unnamed Photoshop image resource, the form that JPEG and PNG embed."""
    return _IPTC_RESOURCE_HEADER + struct.pack(">HI", 0, len(iim)) + iim + bytes(len(iim) % 2)


def _iter_datasets(iim: bytes) -> Iterator[tuple[int, int, bytes]]:
    position = 0
    while position + 5 <= len(iim) and iim[position] == _TAG_MARKER:
        _, record, number, length = struct.unpack_from(">BBBH", iim, position)
        position += 5
        if length > _MAX_DATASET_BYTES:  # the low bits give the size of a longer length field
            field_size = length & _MAX_DATASET_BYTES
            length = int.from_bytes(iim[position : position + field_size])
            position += field_size
        if position + length <= len(iim):
            yield record, number, iim[position : position + length]
        position += length


def _find_iptc_resource(resources: bytes) -> bytes:
    position = 0
    while position + 12 <= len(resources):
        size_position = position + 6 + (resources[position + 6] + 2) // 2 * 2  # after the name
        size = int.from_bytes(resources[size_position : size_position + 4])
        if resources.startswith(_IPTC_RESOURCE_HEADER, position):
            return resources[size_position + 4 : size_position + 4 + size]
        position = size_position + 4 + size + size % 2
    return b""
