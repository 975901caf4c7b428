"""List every file of an input directory, with its header or the reason that it is not used."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from reflectfree.batch.overrides import OVERRIDES_FILE_NAME
from reflectfree.errors import InputError, ReflectfreeError, format_for_cli
from reflectfree.io.formats import PHOTO_SUFFIXES, RAW_SUFFIXES, VIDEO_SUFFIXES
from reflectfree.io.header import Header, Kind
from reflectfree.io.read import read_header
from reflectfree.utils.sorting import get_natural_sort_key

STATE_DIRECTORY_NAME = "report_files"
REPORT_FILE_NAME = "report.html"
MAX_DUPLICATE_GAP_SECONDS = 2

_SYSTEM_NAMES = {"@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_SIDECAR_SUFFIXES = {".aae", ".dop", ".lrv", ".pp3", ".thm"}
_RESULT_NAME_PATTERN = re.compile(r"_reflectfree(\b|_)")
_EXPORTED_MASK_PATTERN = re.compile(r"mask_.*_[0-9a-f]{8}( ?\([0-9]+\))?\.png")


@dataclass(frozen=True, eq=False)
class InputFile:
    """A file, or a directory that was not searched.

    Attributes:
        name: `path` relative to the input directory.
        error: Why the file is unreadable.
        ignore_reason: Why the file is not a candidate for any set.
        clip: The video of the Live Photo whose still this is.
    """

    path: Path
    name: Path
    header: Header | None = None
    error: str | None = None
    ignore_reason: str | None = None
    clip: InputFile | None = None

    @property
    def kind(self) -> Kind:
        """The kind in the header or, for an unreadable file, the kind that its suffix implies."""
        if self.header:
            return self.header.kind
        suffix = self.path.suffix.lower()
        if suffix in VIDEO_SUFFIXES:
            return "video"
        return "raw" if suffix in RAW_SUFFIXES else "rendered"

    @property
    def capture_time(self) -> datetime | None:
        capture_time = self.header.capture_time if self.header else None
        return capture_time.replace(tzinfo=None) if capture_time else None

    @property
    def flash_fired(self) -> bool:
        return bool(self.header and self.header.exposure.flash_fired)

    @property
    def has_motion(self) -> bool:
        """Whether the file alone supplies a burst: a video, a Motion Photo or a Live Photo."""
        has_embedded_clip = self.header is not None and self.header.has_motion_clip
        return self.kind == "video" or self.clip is not None or has_embedded_clip


def scan_input_directory(
    input_directory: Path,
    output_directory: Path | None = None,
    mask_paths: frozenset[Path] = frozenset(),
) -> list[InputFile]:
    """Return the files under `input_directory`, in natural order of name.

    Only the batch's own files in `output_directory` are omitted; photos there are inputs like any
    other. The video of a Live Photo is the `clip` of its still. `mask_paths` are not photos.
    """
    if not input_directory.is_dir():
        raise InputError(
            f"{input_directory}: no such directory; pass the directory that has the photos"
        )
    scanner = _DirectoryScanner(input_directory, output_directory, mask_paths)
    files = _attach_live_photo_clips(_mark_duplicates(list(scanner.iter_files())))
    return sorted(files, key=lambda file: get_natural_sort_key(file.name))


class _DirectoryScanner:
    def __init__(
        self, input_directory: Path, output_directory: Path | None, mask_paths: frozenset[Path]
    ) -> None:
        self._input_directory = input_directory
        self._output_directory = output_directory.resolve() if output_directory else None
        self._mask_paths = {path.resolve() for path in mask_paths}

    def iter_files(self) -> Iterator[InputFile]:
        errors: list[OSError] = []
        for parent, directory_names, file_names in os.walk(
            self._input_directory, onerror=errors.append
        ):
            yield from self._iter_directory(Path(parent), directory_names, file_names)
        for error in errors:
            path = Path(error.filename)
            message = f"cannot list this directory ({error.strerror}); check its permissions"
            yield InputFile(
                path, path.relative_to(self._input_directory), error=f"{path}: {message}"
            )

    def _iter_directory(
        self, directory: Path, directory_names: list[str], file_names: list[str]
    ) -> Iterator[InputFile]:
        """Yield the entries of `directory`; remove those not to search from `directory_names`."""
        prefix, real_directory = directory.relative_to(self._input_directory), directory.resolve()
        is_output_root = real_directory == self._output_directory
        is_in_output = self._output_directory in (real_directory, *real_directory.parents)
        has_report = REPORT_FILE_NAME in file_names
        for name in directory_names[:]:
            if is_output_root and name == STATE_DIRECTORY_NAME:
                directory_names.remove(name)
            elif reason := _get_directory_ignore_reason(directory / name, has_report):
                directory_names.remove(name)
                yield InputFile(directory / name, prefix / name, ignore_reason=reason)
        for name in file_names:
            if is_output_root and name in (REPORT_FILE_NAME, OVERRIDES_FILE_NAME):
                continue
            file = InputFile(directory / name, prefix / name)
            is_mask = bool(self._mask_paths) and real_directory / name in self._mask_paths
            if is_mask or (is_output_root and _EXPORTED_MASK_PATTERN.fullmatch(name)):
                yield replace(file, ignore_reason="it is a mask")
                continue
            file = _read_file_header(file)
            if file.header and file.header.is_reflectfree_output:
                if not is_in_output:
                    yield replace(file, ignore_reason="reflectfree wrote it")
            elif is_in_output and not file.ignore_reason and _RESULT_NAME_PATTERN.search(name):
                yield replace(file, ignore_reason="it is named like a result")
            else:
                yield file


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_NAMES


def _get_directory_ignore_reason(directory: Path, has_report: bool) -> str | None:
    if _is_hidden(directory.name):
        return "it is a hidden or system directory"
    if directory.is_symlink():
        return "it is a symbolic link to a directory"
    if has_report and directory.name == STATE_DIRECTORY_NAME:
        return "it holds the report of another batch"
    return None


def _read_file_header(file: InputFile) -> InputFile:
    """Return `file` with its `header`, its `error` or its `ignore_reason`."""
    suffix = file.path.suffix.lower()
    if _is_hidden(file.path.name):
        return replace(file, ignore_reason="it is a hidden file")
    if suffix == ".xmp":
        return replace(file, ignore_reason="it is a sidecar, read only for its photo's metadata")
    if suffix in _SIDECAR_SUFFIXES:
        return replace(file, ignore_reason="it is a sidecar")
    if suffix not in PHOTO_SUFFIXES and suffix not in VIDEO_SUFFIXES:
        return replace(file, ignore_reason="its extension is not a supported photo or video format")
    try:
        return replace(file, header=read_header(file.path))
    except ReflectfreeError as error:
        return replace(file, error=format_for_cli(str(error)))


def _mark_duplicates(files: list[InputFile]) -> list[InputFile]:
    """Set the `ignore_reason` of each rendered photo that the camera also saved as a raw."""
    raws_by_key = defaultdict(list)
    for file in files:
        if file.kind == "raw" and file.header and not file.ignore_reason:
            for key in _get_duplicate_keys(file):
                raws_by_key[key].append(file)

    def mark_duplicate(file: InputFile) -> InputFile:
        if file.kind == "rendered" and not file.ignore_reason:
            for key in _get_duplicate_keys(file):
                for raw in raws_by_key.get(key, ()):
                    if _is_same_exposure(raw, file):
                        return replace(file, ignore_reason=f"{raw.name} is the same photo as a raw")
        return file

    return [mark_duplicate(file) for file in files]


def _get_duplicate_keys(file: InputFile) -> list[tuple[object, ...]]:
    """Return index keys, at least one of which two files of the same exposure have in common."""
    keys: list[tuple[object, ...]] = [_get_stem_key(file)]
    if file.header and file.capture_time:
        seconds = (file.capture_time - datetime.min).total_seconds()
        interval = int(seconds // MAX_DUPLICATE_GAP_SECONDS)
        keys += [(file.name.stem.casefold(), file.header.camera, interval + x) for x in (0, 1)]
    return keys


def _is_same_exposure(raw: InputFile, rendered: InputFile) -> bool:
    if not (raw.capture_time and rendered.capture_time):
        return True
    gap = abs((raw.capture_time - rendered.capture_time).total_seconds())
    return gap <= MAX_DUPLICATE_GAP_SECONDS


def _attach_live_photo_clips(files: list[InputFile]) -> list[InputFile]:
    """Make each video the `clip` of the rendered photo with the same directory and stem."""
    stills = {
        _get_stem_key(file): file
        for file in sorted(files, key=lambda file: file.name, reverse=True)
        if file.kind == "rendered" and file.header and not file.ignore_reason
    }
    replacements: dict[InputFile, InputFile | None] = {}
    for file in sorted(files, key=lambda file: file.name):
        if file.kind != "video" or file.ignore_reason or _get_stem_key(file) not in stills:
            continue
        if file.error:
            cause = file.error.removeprefix(f"{file.path}: ")
            reason = f"it is the video of a Live Photo, and is unreadable ({cause})"
            replacements[file] = replace(file, error=None, ignore_reason=reason)
        else:
            still = stills.pop(_get_stem_key(file))
            replacements |= {still: replace(still, clip=file), file: None}
    return [result for file in files if (result := replacements.get(file, file))]


def _get_stem_key(file: InputFile) -> tuple[Path, str]:
    return file.name.parent, file.name.stem.casefold()
