"""Inputs and external programs for the tests of output files and their metadata."""

import json
import shutil
import subprocess

import pytest

from reflectfree.io.xmp import NAMESPACES

OUTPUT_SUFFIXES = [".png", ".jpg", ".tif", ".dng", ".heic", ".avif"]
_TEST_NAMESPACES = NAMESPACES | {
    "crs": "http://ns.adobe.com/camera-raw-settings/1.0/",
    "GCamera": "http://ns.google.com/photos/1.0/camera/",
}


def require_program(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"requires {program}")


def make_xmp_packet(attributes="", elements=""):
    declarations = " ".join(f'xmlns:{p}="{uri}"' for p, uri in _TEST_NAMESPACES.items())
    return (
        f"<x:xmpmeta {declarations}><rdf:RDF><rdf:Description {attributes}>{elements}"
        "</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def make_xmp_array(name, array_type, *values):
    attribute = ' xml:lang="x-default"' if array_type == "Alt" else ""
    items = "".join(f"<rdf:li{attribute}>{value}</rdf:li>" for value in values)
    return f"<{name}><rdf:{array_type}>{items}</rdf:{array_type}></{name}>"


def read_with_exiftool(*paths):
    """Return a dictionary of numeric tag values and validation warnings for each path."""
    command = ["exiftool", "-q", "-json", "-n", "-validate", "-warning", "-all", *paths]
    return json.loads(subprocess.check_output(command))


def run_darktable(input_path, output_path, *core_arguments, **options):
    """Export with no tone mapping, using the output's directory for the configuration."""
    directory = output_path.parent
    core_options = ["--configdir", directory, "--cachedir", directory, "--library", ":memory:"]
    core_options += ["--conf", "plugins/darkroom/workflow=none", *core_arguments]
    command = ["darktable-cli", input_path, output_path, "--core", *core_options]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options)
