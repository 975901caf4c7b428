"""The files that a command writes for one result: validating their paths, and writing them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from reflectfree.core.options import EncoderOptions
from reflectfree.core.separation import STEP_NAMES
from reflectfree.errors import UsageError
from reflectfree.io.overwrite_policy import OverwritePolicy, validate_directory
from reflectfree.pipeline.inputs import Capture
from reflectfree.pipeline.naming import get_step_path
from reflectfree.pipeline.record import Record, paths_to_strings, serialize_notice, to_json_value
from reflectfree.pipeline.result import Result
from reflectfree.utils.atomic_write import create_directory


@dataclass(frozen=True)
class OutputPlan:
    """The output paths of one result.

    Attributes:
        protected_paths: Files besides the inputs that must never be replaced.
        accepted_digests: Other input digests whose results may be replaced.
        explicit_paths: The outputs that the user named. They may replace the results of other
            inputs, and their directories are not created. All other names count as generated.
    """

    result_path: Path
    reflection_path: Path | None = None
    comparison_path: Path | None = None
    steps_directory: Path | None = None
    encoder_options: EncoderOptions = field(default_factory=EncoderOptions)
    force: bool = False
    protected_paths: Sequence[Path] = ()
    accepted_digests: frozenset[str] = frozenset()
    explicit_paths: frozenset[Path] = frozenset()

    @property
    def image_paths(self) -> list[Path]:
        """The result, the reflection and the comparison, if they are requested."""
        return list(filter(None, [self.result_path, self.reflection_path, self.comparison_path]))

    @property
    def directories(self) -> list[Path]:
        """The directories that are created before writing."""
        parents = [path.parent for path in self.image_paths if path not in self.explicit_paths]
        return [*parents, *filter(None, [self.steps_directory])]


def validate_outputs(
    plan: OutputPlan,
    capture: Capture,
    mask_path: Path | None = None,
    step_names: Iterable[str] | None = None,
) -> None:
    """Raise OutputError or UsageError unless every file of `plan` can be written. Creates nothing.

    `step_names` defaults to the steps that the engine of `capture` can produce.
    """
    step_names = STEP_NAMES[capture.mode] if step_names is None else step_names
    plan.encoder_options.check_suffix(plan.result_path.suffix)
    outputs = [(path, path in plan.explicit_paths) for path in plan.image_paths]
    if directory := plan.steps_directory:
        is_explicit = directory in plan.explicit_paths
        outputs += [(get_step_path(directory, name), is_explicit) for name in step_names]
    _validate_distinct([path for path, _ in outputs], plan.directories)

    policy = OverwritePolicy(
        input_paths=capture.inputs,
        get_input_digest=lambda: capture.input_digest,
        protected_paths=[*plan.protected_paths, *filter(None, [mask_path])],
        accepted_digests=plan.accepted_digests,
        is_preview=capture.is_preview,
        force=plan.force,
    )
    for directory in plan.directories:
        validate_directory(directory)
    for path, is_explicit in outputs:
        parent = path.parent.absolute()
        policy.validate_path(
            path,
            is_generated_name=not is_explicit,
            allow_missing_parent=any(
                directory.absolute().is_relative_to(parent) for directory in plan.directories
            ),
        )


def write_outputs(plan: OutputPlan, result: Result) -> Record:
    """Write every file of `plan`, which `validate_outputs` has accepted."""
    for directory in plan.directories:
        create_directory(directory)
    options = plan.encoder_options
    result.save(
        plan.result_path,
        depth=options.depth,
        quality=options.quality,
        look=options.look,
        color_space=options.color_space,
        strip_metadata=options.strip_metadata,
        force=True,
    )
    extra_paths = []
    if path := plan.reflection_path:
        extra_paths.append(result.save_reflection(path, look=options.look, force=True))
    if path := plan.comparison_path:
        extra_paths.append(result.save_comparison(path, look=options.look, force=True))
    if plan.steps_directory:
        extra_paths += result.save_steps(plan.steps_directory, force=True)
    return Record(
        status="done" if result.changed else "unchanged",
        inputs=paths_to_strings(result.inputs),
        mode=result.mode,
        reference=str(result.reference),
        output=str(plan.result_path),
        extra_outputs=paths_to_strings(extra_paths),
        confidence=to_json_value(result.confidence),
        warnings=[serialize_notice(notice) for notice in result.warnings],
        notices=[serialize_notice(notice) for notice in result.notices if not notice.warning],
        diagnostics={name: to_json_value(value) for name, value in result.diagnostics.items()},
        seconds=result.seconds,
        is_preview=result.is_preview,
    )


def _validate_distinct(paths: Sequence[Path], directories: Sequence[Path]) -> None:
    """Paths are compared without case, because memory cards, macOS and Windows ignore it."""
    used_paths = {os.path.realpath(directory).casefold() for directory in directories}
    for path in paths:
        normalized_path = os.path.realpath(path).casefold()
        if normalized_path in used_paths:
            raise UsageError(f"{path}: two outputs have this path; give each its own")
        used_paths.add(normalized_path)
