"""The output options of `flash`, `burst` and `single`, and the paths that they select."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click

from reflectfree.cli.options import PATH, CommandOptions
from reflectfree.core.options import OUTPUT_EXTENSIONS
from reflectfree.errors import OutputError, UsageError
from reflectfree.pipeline.naming import (
    COMPARISON_SUFFIX,
    DEFAULT_EXTENSION,
    REFLECTION_SUFFIX,
    STEPS_SUFFIX,
    get_default_result_path,
    is_directory_argument,
)
lazy from reflectfree.pipeline.outputs import OutputPlan

# A str, because Path drops the trailing separator that marks a directory.
FILE_OR_DIRECTORY = click.Path(path_type=str, readable=False)


@dataclass(frozen=True)
class OutputArguments:
    """The output options as typed. `result`, `reflection` and `comparison` may be directories."""

    result: str | None
    extension: str | None
    reflection: str | None
    comparison: str | None
    steps_directory: Path | None


def add_output_arguments[Return](command: Callable[..., Return]) -> Callable[..., Return]:
    """Add the output options to `command`, which receives them as `outputs: OutputArguments`."""

    @click.option(
        "-o",
        "--output",
        type=FILE_OR_DIRECTORY,
        metavar="FILE|DIR/",
        help="The result: .png, .jpg, .tif, .dng, .heic or .avif, or a directory for it. "
        "Default: NAME_reflectfree.png, in the current directory.",
    )
    @click.option(
        "--format",
        "extension",
        type=click.Choice(OUTPUT_EXTENSIONS, case_sensitive=False),
        metavar="EXT",
        help=f"The file type, unless -o names a file. Default: {DEFAULT_EXTENSION}.",
    )
    @click.option(
        "--compare",
        type=FILE_OR_DIRECTORY,
        metavar="FILE|DIR/",
        help="Also write a before/after picture.",
    )
    @click.option(
        "--save-reflection",
        type=FILE_OR_DIRECTORY,
        metavar="FILE|DIR/",
        help="Also write what was removed.",
    )
    @click.option(
        "--save-steps", type=PATH, metavar="DIR", help="Also write pictures of the stages."
    )
    @wraps(command)
    def call_with_outputs(**arguments: Any) -> Return:
        outputs = OutputArguments(
            result=arguments.pop("output"),
            extension=arguments.pop("extension"),
            reflection=arguments.pop("save_reflection"),
            comparison=arguments.pop("compare"),
            steps_directory=arguments.pop("save_steps"),
        )
        return command(outputs=outputs, **arguments)

    return call_with_outputs


class OutputPlanner:
    """Maps a reference to its output paths.

    `photos` lists the references of a command that has one result for each. Then all outputs go
    to directories, none replaces any of the photos, and no two photos share an output.
    """

    def __init__(
        self, arguments: OutputArguments, options: CommandOptions, photos: Sequence[Path] = ()
    ) -> None:
        self._arguments = arguments
        self._options = options
        self._photos = photos
        self._stem_counts = Counter(photo.stem.casefold() for photo in photos)
        self._references_by_name: dict[str, Path] = {}
        self._explicit_paths = {
            argument: Path(argument)
            for argument in (arguments.result, arguments.reflection, arguments.comparison)
            if argument is not None and not self._is_directory(argument)
        }
        self._validate_format()

    def make_plan(self, reference: Path) -> OutputPlan:
        arguments, file_name = self._arguments, self._generate_file_name(reference)
        explicit_paths = set(self._explicit_paths.values())
        result_path = self._resolve_path(arguments.result or "./", file_name)
        assert result_path
        stem, steps_directory = result_path.stem, arguments.steps_directory
        if steps_directory and self._photos:
            steps_directory /= stem + STEPS_SUFFIX
        elif steps_directory:
            explicit_paths.add(steps_directory)
        return OutputPlan(
            result_path=result_path,
            reflection_path=self._resolve_path(arguments.reflection, stem + REFLECTION_SUFFIX),
            comparison_path=self._resolve_path(arguments.comparison, stem + COMPARISON_SUFFIX),
            steps_directory=steps_directory,
            encoder_options=self._options.encoder,
            force=self._options.force,
            protected_paths=self._photos,
            explicit_paths=frozenset(explicit_paths),
        )

    def _generate_file_name(self, reference: Path) -> str:
        """IMG_1.jpg and IMG_1.dng keep their extensions in the names of their results."""
        named_after = reference
        if self._stem_counts[reference.stem.casefold()] > 1:
            named_after = reference.with_name(reference.name + reference.suffix)
        extension = self._arguments.extension or DEFAULT_EXTENSION
        name = get_default_result_path(named_after, extension, self._options.removal.preview).name
        first_reference = self._references_by_name.setdefault(name.casefold(), reference)
        if self._photos and first_reference != reference:
            raise OutputError(
                f"{reference}: its result would replace that of {first_reference}; "
                "run it with another output directory, or use batch"
            )
        return name

    def _resolve_path(self, argument: str | None, generated_name: str) -> Path | None:
        if argument is None:
            return None
        return self._explicit_paths.get(argument, Path(argument) / generated_name)

    def _is_directory(self, argument: str) -> bool:
        if not argument:
            raise UsageError("an output path is empty; give a file or a directory")
        if is_directory_argument(argument):
            return True
        if self._photos and Path(argument).suffix[1:].lower() in OUTPUT_EXTENSIONS:
            raise UsageError(
                f"{argument}: {len(self._photos)} photos cannot share one output file; "
                "give a directory, such as clean/"
            )
        return bool(self._photos)

    def _validate_format(self) -> None:
        extension = self._arguments.extension
        result_path = self._explicit_paths.get(self._arguments.result or "")
        if result_path is None:
            self._options.encoder.check_suffix(f".{extension or DEFAULT_EXTENSION}")
        elif not result_path.suffix:
            raise OutputError(
                f"{result_path}: the name has no extension; "
                "add one such as .png, or end the name with / for a directory"
            )
        elif extension and result_path.suffix[1:].lower() != extension:
            raise UsageError(f"{result_path}: the name contradicts --format {extension}; omit one")
