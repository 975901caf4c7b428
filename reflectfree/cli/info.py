"""The `info` command: prints file headers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from reflectfree.cli.options import PATH, add_json_option
from reflectfree.cli.terminal import print_message
from reflectfree.errors import ReflectfreeError
from reflectfree.pipeline.record import SCHEMA_VERSION
from reflectfree.utils.text import escape_control_characters
lazy from reflectfree.core.metadata import Exposure
lazy from reflectfree.io.header import Header
lazy from reflectfree.io.overwrite_policy import PREVIEW_FLAG
lazy from reflectfree.io.read import read_header

MISSING_VALUE = "not recorded"
MAX_FRACTIONAL_SHUTTER_SECONDS = 0.3


@click.command(short_help="Show the camera, size, exposure and colour space of files.")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=PATH)
@add_json_option
def info(paths: Sequence[Path], as_json: bool) -> int:
    """Show what reflectfree reads in each FILE: camera, size, exposure, flash, colour space."""
    exit_code = 0
    for path in paths:
        record: dict[str, Any] = {"schema_version": SCHEMA_VERSION, "path": str(path)}
        try:
            header = read_header(path)
        except ReflectfreeError as error:
            exit_code = 1
            print_message(str(error), label="Error")
            if as_json:
                click.echo(json.dumps(record | {"error": str(error)}))
            continue
        if as_json:
            click.echo(json.dumps(record | _serialize_header(header)))
        else:
            click.echo(_format_header(header))
    return exit_code


def _serialize_header(header: Header) -> dict[str, Any]:
    return {
        "taken": header.capture_time and header.capture_time.isoformat(),
        "kind": header.kind,
        "format": header.format,
        "width": header.width,
        "height": header.height,
        "camera": header.camera,
        "lens": header.lens,
        "colour_space": header.color_space,
        "written_by_us": header.is_reflectfree_output,
        "motion_photo": header.has_motion_clip,
        "preview": _is_preview(header),
        "seconds": header.exposure.seconds,
        "iso": header.exposure.iso,
        "f_number": header.exposure.f_number,
        "flash_fired": header.exposure.flash_fired,
    }


def _format_header(header: Header) -> str:
    capture_time = header.capture_time
    values = {
        "format": f"{header.format} ({header.kind})"
        + ", Motion Photo" * header.has_motion_clip
        + ", written by reflectfree" * header.is_reflectfree_output
        + " as a preview" * _is_preview(header),
        "size": f"{header.width} x {header.height}, {header.width * header.height / 1e6:.1f} MP",
        "camera": header.camera,
        "lens": header.lens,
        "taken": capture_time and capture_time.isoformat(" ", "milliseconds").removesuffix(".000"),
        "exposure": _format_exposure(header.exposure),
        "flash": {True: "fired", False: "did not fire", None: ""}[header.exposure.flash_fired],
        "colour space": header.color_space,
    }
    lines = [f"  {name:<13} {value or MISSING_VALUE}" for name, value in values.items()]
    return "\n".join(escape_control_characters(line) for line in [str(header.path), *lines])


def _format_exposure(exposure: Exposure) -> str:
    parts = []
    if seconds := exposure.seconds:
        is_fractional = seconds < MAX_FRACTIONAL_SHUTTER_SECONDS
        parts.append(f"1/{1 / seconds:.0f} s" if is_fractional else f"{seconds:g} s")
    if exposure.f_number:
        parts.append(f"f/{exposure.f_number:.3g}")
    if exposure.iso:
        parts.append(f"ISO {exposure.iso:.0f}")
    return ", ".join(parts)


def _is_preview(header: Header) -> bool:
    return PREVIEW_FLAG in (header.input_digest or "").split()
