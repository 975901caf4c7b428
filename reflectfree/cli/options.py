"""The options that several commands share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import click

from reflectfree.core.options import (
    BACKBONE_ENVIRONMENT_VARIABLE,
    DEFAULT_QUALITY,
    ColorSpace,
    Device,
    EncoderOptions,
    Look,
    RemovalOptions,
)

# A missing or unreadable file is not a usage error, so click does not check for it.
PATH = click.Path(path_type=Path, readable=False)


def combine_decorators[Function: Callable[..., Any]](
    *decorators: Callable[[Any], Any],
) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


add_hardware_options = combine_decorators(
    click.option(
        "--device",
        type=click.Choice(get_args(Device)),
        default="auto",
        help="Where to compute. The default takes a GPU if there is one.",
    ),
    click.option(
        "--weights",
        type=PATH,
        metavar="DIR",
        help="A directory of weights that replace the shipped ones.",
    ),
)
add_backbone_option = click.option(
    "--backbone",
    type=PATH,
    metavar="DIR",
    envvar=BACKBONE_ENVIRONMENT_VARIABLE,
    help=f"A directory with the backbone's weights. Default: ${BACKBONE_ENVIRONMENT_VARIABLE}, "
    "else the download cache.",
)
add_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, one record a line."
)
add_quiet_option = click.option(
    "-q", "--quiet", is_flag=True, help="Show no progress and no notes."
)
_add_shared_options = combine_decorators(
    click.option(
        "--strength",
        type=click.FloatRange(0, 1),
        default=1.0,
        metavar="0..1",
        help="The fraction of the reflection to remove. Default: all of it.",
    ),
    click.option(
        "--mask",
        type=PATH,
        help="A picture that is white where to remove the reflection, black where to keep it.",
    ),
    click.option(
        "--preview", is_flag=True, help="Work at about 1 megapixel, for a quick first look."
    ),
    click.option(
        "--depth",
        type=click.Choice([8, 16]),
        help="Bits per channel. Default: 16 for TIFF and 16-bit rendered input, else 8.",
    ),
    click.option(
        "--quality",
        type=click.IntRange(1, 100),
        default=DEFAULT_QUALITY,
        metavar="1..100",
        help=f"JPEG, HEIC and AVIF quality. Default: {DEFAULT_QUALITY}.",
    ),
    click.option(
        "--look",
        type=click.Choice(get_args(Look)),
        default="camera",
        help="Render a raw like its embedded preview (the default), or with the plain sRGB curve.",
    ),
    click.option(
        "--color-space",
        type=click.Choice(get_args(ColorSpace), case_sensitive=False),
        help="The result's colour space. Default: sRGB for a raw, else that of the input.",
    ),
    click.option(
        "--strip-metadata", is_flag=True, help="Leave out time, camera, GPS and the like."
    ),
    click.option("--force", is_flag=True, help="Replace any existing file except an input."),
    add_hardware_options,
    add_backbone_option,
    add_json_option,
    add_quiet_option,
)


@dataclass(frozen=True)
class CommandOptions:
    """The options that `flash`, `burst`, `single` and `batch` share."""

    removal: RemovalOptions
    encoder: EncoderOptions
    force: bool = False
    as_json: bool = False
    quiet: bool = False


def add_command_options[Return](command: Callable[..., Return]) -> Callable[..., Return]:
    """Add the shared options to `command`, which receives them as `options: CommandOptions`."""

    @_add_shared_options
    @wraps(command)
    def call_with_options(**arguments: Any) -> Return:
        options = CommandOptions(
            removal=RemovalOptions(
                strength=arguments.pop("strength"),
                mask=arguments.pop("mask"),
                preview=arguments.pop("preview"),
                device=arguments.pop("device"),
                weights=arguments.pop("weights"),
                backbone=arguments.pop("backbone"),
            ),
            encoder=EncoderOptions(
                depth=arguments.pop("depth"),
                quality=arguments.pop("quality"),
                look=arguments.pop("look"),
                color_space=arguments.pop("color_space"),
                strip_metadata=arguments.pop("strip_metadata"),
            ),
            force=arguments.pop("force"),
            as_json=arguments.pop("as_json"),
            quiet=arguments.pop("quiet"),
        )
        return command(options=options, **arguments)

    return call_with_options
