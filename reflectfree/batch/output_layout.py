"""The paths of each set's outputs in a directory that mirrors the input directory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from reflectfree.batch.discovery import STATE_DIRECTORY_NAME, InputFile
from reflectfree.core.options import EncoderOptions
from reflectfree.pipeline.naming import (
    COMPARISON_SUFFIX,
    DEFAULT_EXTENSION,
    REFLECTION_SUFFIX,
    STEPS_SUFFIX,
    get_default_result_path,
)
from reflectfree.pipeline.outputs import OutputPlan


@dataclass(frozen=True)
class BatchOutputOptions:
    """The files to write for each set."""

    extension: str = DEFAULT_EXTENSION
    save_reflection: bool = False
    save_comparison: bool = False
    save_steps: bool = False
    encoder: EncoderOptions = field(default_factory=EncoderOptions)
    force: bool = False

    def __post_init__(self) -> None:
        self.encoder.check_suffix(f".{self.extension}")


class OutputLayout:
    """Maps the `files` of `input_directory` to paths in `output_directory`."""

    def __init__(
        self,
        input_directory: Path,
        output_directory: Path,
        options: BatchOutputOptions,
        files: Sequence[InputFile],
    ) -> None:
        self.input_directory = input_directory
        self.output_directory = output_directory
        self.state_directory = output_directory / STATE_DIRECTORY_NAME
        self.options = options
        self.files = files
        self._stem_counts = Counter(_get_stem(file) for file in files if not file.ignore_reason)

    def get_result_path(self, reference: InputFile, *, is_preview: bool) -> Path:
        """Files with one stem, such as IMG_1.jpg and IMG_1.png, keep their suffixes in the name."""
        name = reference.name
        if self._stem_counts[_get_stem(reference)] > 1:
            name = name.with_name(name.name + name.suffix)
        file_name = get_default_result_path(name, self.options.extension, is_preview)
        return self.output_directory / name.parent / file_name

    def get_relative_name(self, output_path: Path) -> str:
        return output_path.relative_to(self.output_directory).as_posix()

    def make_plan(self, reference: InputFile, *, is_preview: bool) -> OutputPlan:
        """Return every path that the options request, whatever exists there."""
        result_path, options = self.get_result_path(reference, is_preview=is_preview), self.options

        def get_extra_path(is_requested: bool, suffix: str) -> Path | None:
            return result_path.with_name(result_path.stem + suffix) if is_requested else None

        return OutputPlan(
            result_path,
            reflection_path=get_extra_path(options.save_reflection, REFLECTION_SUFFIX),
            comparison_path=get_extra_path(options.save_comparison, COMPARISON_SUFFIX),
            steps_directory=get_extra_path(options.save_steps, STEPS_SUFFIX),
            encoder_options=options.encoder,
            force=options.force,
        )


def _get_stem(file: InputFile) -> str:
    return str(file.name.parent / file.name.stem).casefold()
