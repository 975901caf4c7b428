"""Discovery of evaluation cases, whose true transmission is known, by their file names."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from reflectfree.core.options import Mode
from reflectfree.errors import InputError
from reflectfree.io.formats import PHOTO_SUFFIXES
from reflectfree.utils.sorting import get_natural_sort_key

FILE_STEM_PATTERN = re.compile(
    r"(?:(?P<case>.*?)[_-])??(?P<role>ambient_t|transmission|ambient|flash|input|frame[_-]?\d+)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class EvaluationCase:
    name: str
    mode: Mode
    input_paths: list[Path]
    target_path: Path

    @property
    def reference_index(self) -> int:
        """The index of the input that has the target's viewpoint."""
        return len(self.input_paths) // 2 if self.mode == "burst" else 0


def find_cases(directory: Path, mode: Mode | None = None) -> list[EvaluationCase]:
    """Return the cases with a target and inputs for `mode`, by default the best mode of each.

    The files of a case share a directory and the prefix before the role in their names.
    """
    paths_by_case: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(directory.rglob("[!.]*"), key=get_natural_sort_key):
        match = FILE_STEM_PATTERN.fullmatch(path.stem)
        if match and path.suffix.lower() in PHOTO_SUFFIXES:
            role = match["role"].lower().replace("ambient_t", "transmission")
            case_path = path.parent.relative_to(directory) / (match["case"] or "")
            paths_by_case[case_path][role].append(path)
    cases = []
    for case_path, paths_by_role in paths_by_case.items():
        name = case_path.as_posix() if case_path.parts else directory.resolve().name
        if case := _create_case(name, paths_by_role, mode):
            cases.append(case)
    if not cases:
        raise InputError(
            f"{directory}: contains no {mode + ' ' if mode else ''}case with a ground truth; "
            "reflectfree evaluate --help lists the file names"
        )
    return cases


def _create_case(
    name: str, paths_by_role: dict[str, list[Path]], requested_mode: Mode | None
) -> EvaluationCase | None:
    if "transmission" not in paths_by_role:
        return None
    target_path = paths_by_role["transmission"][0]
    # Of a raw and its JPEG, prefer the format of the target, which has the same rendering.
    path_by_role = {
        role: min(paths, key=lambda path: path.suffix.lower() != target_path.suffix.lower())
        for role, paths in paths_by_role.items()
    }
    frame_paths = [path for role, path in path_by_role.items() if role.startswith("frame")]
    pair_paths = [path_by_role[role] for role in ("ambient", "flash") if role in path_by_role]
    single_paths = [path_by_role[role] for role in ("input", "ambient") if role in path_by_role]
    inputs_by_mode: dict[Mode, list[Path]] = {
        "flash": pair_paths if len(pair_paths) == 2 else [],
        "burst": frame_paths if len(frame_paths) > 1 else [],
        "single": (single_paths or frame_paths[len(frame_paths) // 2 :])[:1],
    }
    for mode, input_paths in inputs_by_mode.items():
        if input_paths and requested_mode in (None, mode):
            return EvaluationCase(name, mode, input_paths, target_path)
    return None
