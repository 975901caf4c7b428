"""Parsing, filtering and serializing XMP packets."""

import re
from collections.abc import Iterable
lazy from xml.etree import ElementTree

MAX_XMP_BYTES = 2**25
XMP_SIGNATURE = b"http://ns.adobe.com/xap/1.0/\0"  # of a JPEG segment
EXTENDED_XMP_SIGNATURE = b"http://ns.adobe.com/xmp/extension/\0"
NAMESPACES = {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "xml": "http://www.w3.org/XML/1998/namespace",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpDM": "http://ns.adobe.com/xmp/1.0/DynamicMedia/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
    "xmpRights": "http://ns.adobe.com/xap/1.0/rights/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "exifEX": "http://cipa.jp/exif/1.0/",
    "aux": "http://ns.adobe.com/exif/1.0/aux/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "plus": "http://ns.useplus.org/ldf/xmp/1.0/",
    "cc": "http://creativecommons.org/ns#",
    "mwg-kw": "http://www.metadataworkinggroup.com/schemas/keywords/",
    "acdsee": "http://ns.acdsee.com/iptc/1.0/",
    "darktable": "http://darktable.sf.net/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "MicrosoftPhoto": "http://ns.microsoft.com/photo/1.0/",
    "photomechanic": "http://ns.camerabits.com/photomechanic/1.0/",
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
    "hdrgm": "http://ns.adobe.com/hdr-gain-map/1.0/",
    "HDRGainMap": "http://ns.apple.com/HDRGainMap/1.0/",
    "Container": "http://ns.google.com/photos/1.0/container/",
    "Item": "http://ns.google.com/photos/1.0/container/item/",
}
_PREFIXES = {uri.rstrip("/"): prefix for prefix, uri in NAMESPACES.items()}

# An allowlist, so that develop settings, directories of embedded media, face regions, device
# identifiers and whatever vendors add next stay out of a result.
_DESCRIPTIVE_PROPERTY = re.compile(
    r"""dc:(?!format$).+ | xmpRights:.+ | plus:.+ | cc:.+ | mwg-kw:.+ | GPano:.+
    | Iptc4xmpCore:.+ | Iptc4xmpExt:(?!ImageRegion$|MaxAvail).+
    | xmp:(Rating|RatingPercent|Label|Nickname|Identifier|CreateDate) | xmpDM:(pick|good)
    | photoshop:(AuthorsPosition|CaptionWriter|Category|City|Country|Credit|DateCreated|Headline
        |Instructions|LabelColor|Source|State|SupplementalCategories|TransmissionReference|Urgency)
    | lr:(hierarchicalSubject|weightedFlatSubject) | darktable:colorlabels
    | digiKam:(TagsList|ColorLabel|PickLabel) | photomechanic:(ColorClass|Tagged)
    | acdsee:(author|caption|categories|keywords|notes|rating|tagged)
    | MicrosoftPhoto:(Rating|LastKeywordXMP|LastKeywordIPTC)""",
    re.VERBOSE,
)
_DEVICE_IDENTIFIER = re.compile(r".*SerialNumber|.*:(Camera)?OwnerName")
_ARRAY_TYPES = {
    **dict.fromkeys(["dc:title", "dc:description", "dc:rights"], "rdf:Alt"),
    **dict.fromkeys(["dc:subject", "photoshop:SupplementalCategories"], "rdf:Bag"),
    "dc:creator": "rdf:Seq",
}
_MAX_NESTING_DEPTH = 32
_INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

# Top-level properties by prefixed name, such as "dc:title". Element and attribute names are
# prefixed too, always with the prefixes of NAMESPACES.
type XmpProperties = dict[str, ElementTree.Element]


def find_xmp_packet(data: bytes) -> bytes | None:
    """Return the first uncompressed UTF-8 XMP packet in `data`, a part of any file."""
    start = data.find(b"<x:xmpmeta")
    end = data.find(b"</x:xmpmeta>", start)
    return data[start : end + len(b"</x:xmpmeta>")] if 0 <= start < end else None


def parse_xmp(packet: bytes | None) -> XmpProperties:
    """Return the properties of `packet` that are in NAMESPACES. A malformed packet has none.

    XMP allows no document type declaration. Refusing one rules out entity expansion and external
    entities.
    """
    if not packet or len(packet) > MAX_XMP_BYTES:
        return {}
    text = _decode_packet(packet)
    if "<!DOCTYPE" in text:
        return {}
    try:
        root = ElementTree.fromstring(text[text.find("<") : text.rfind(">") + 1])
    except ElementTree.ParseError:
        return {}
    rdf = next(root.iter(f"{{{NAMESPACES['rdf']}}}RDF"), ())
    properties: XmpProperties = {}
    for description in rdf:
        for attribute, value in description.attrib.items():
            if (name := _get_prefixed_name(attribute)) and not name.startswith(("rdf:", "xml:")):
                properties[name] = ElementTree.Element(name)
                properties[name].text = value
        properties |= {child.tag: child for child in _copy_children(description, depth=0)}
    return properties


def select_descriptive_properties(properties: XmpProperties) -> XmpProperties:
    """Return the ratings, labels, keywords, titles, rights and other IPTC properties."""
    return {
        name: element
        for name, element in properties.items()
        if _DESCRIPTIVE_PROPERTY.fullmatch(name) and not _DEVICE_IDENTIFIER.fullmatch(name)
    }


def get_property_values(properties: XmpProperties, name: str) -> list[str]:
    """Return the text of a simple property, or of an array's items with x-default first."""
    if (element := properties.get(name)) is None:
        return []
    items = sorted(element.iter("rdf:li"), key=lambda item: item.get("xml:lang") != "x-default")
    return [text for item in items or [element] if (text := (item.text or "").strip())]


def get_property_text(properties: XmpProperties, *names: str) -> str | None:
    """Return the first value of the first of `names` that has one."""
    return next((text for name in names for text in get_property_values(properties, name)), None)


def make_property(name: str, values: list[str], array_type: str = "") -> ElementTree.Element:
    """Return a property with `values`, in the array type that its schema or `array_type` gives."""
    element = ElementTree.Element(name)
    values = [_INVALID_XML_CHARACTER.sub("", value) for value in values]
    array_type = array_type or _ARRAY_TYPES.get(name, "")
    if not array_type:
        element.text = values[0]
        return element
    array = ElementTree.SubElement(element, array_type)
    is_localized = array_type == "rdf:Alt"
    for value in values[:1] if is_localized else values:
        attributes = {"xml:lang": "x-default"} if is_localized else {}
        ElementTree.SubElement(array, "rdf:li", attributes).text = value
    return element


def serialize_xmp(
    properties: Iterable[ElementTree.Element], attributes: dict[str, str] | None = None
) -> bytes:
    """Return a UTF-8 packet. `attributes` are simple properties to write in attribute form."""
    description = ElementTree.Element("rdf:Description", {"rdf:about": ""})
    description.extend(properties)
    names = [name for element in description.iter() for name in (element.tag, *element.attrib)]
    prefixes = {name.partition(":")[0] for name in (*names, *(attributes or ()))}
    for prefix in sorted(prefixes - {"rdf", "xml"}):
        description.set(f"xmlns:{prefix}", NAMESPACES[prefix])
    description.attrib.update(attributes or {})
    return (
        '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
        f'<x:xmpmeta xmlns:x="{NAMESPACES["x"]}"><rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}">'
        f"{ElementTree.tostring(description, encoding='unicode')}"
        '</rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
    ).encode()


def _decode_packet(packet: bytes) -> str:
    if packet.startswith((b"\xff\xfe", b"\xfe\xff")):
        encoding = "utf-16"
    else:
        encoding = {b"<\0": "utf-16-le", b"\0<": "utf-16-be"}.get(packet[:2], "utf-8")
    try:
        text = packet.decode(encoding)
    except UnicodeDecodeError:
        text = packet.decode("cp1252", errors="replace")
    return _INVALID_XML_CHARACTER.sub("", text)


def _get_prefixed_name(qualified_name: str) -> str | None:
    """Convert "{uri}name" to "prefix:name". Return None for a namespace outside NAMESPACES."""
    uri, _, local_name = qualified_name.removeprefix("{").rpartition("}")
    prefix = _PREFIXES.get(uri.rstrip("/"))
    return prefix and f"{prefix}:{local_name}"


def _copy_children(parent: ElementTree.Element, depth: int) -> list[ElementTree.Element]:
    """Copy the subtrees of `parent` with prefixed names, and without device identifiers."""

    def get_kept_name(qualified_name: str) -> str | None:
        name = _get_prefixed_name(qualified_name)
        return None if name is None or _DEVICE_IDENTIFIER.fullmatch(name) else name

    copies = []
    for child in parent if depth < _MAX_NESTING_DEPTH else ():
        if name := get_kept_name(child.tag):
            attributes = {get_kept_name(key): value for key, value in child.attrib.items()}
            copy = ElementTree.Element(name, {k: v for k, v in attributes.items() if k})
            copy.extend(_copy_children(child, depth + 1))
            copy.text = None if len(child) else child.text
            copies.append(copy)
    return copies
