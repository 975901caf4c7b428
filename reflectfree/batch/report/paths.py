"""Paths as the report shows them: never absolute, and safe to paste into a shell."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from reflectfree.utils.text import escape_control_characters

_PARENT_OF_ABSOLUTE_PATH = re.compile(r"(?<![^\s'\"(\[=])(?:/[^/\s](?:(?![:;,] | /)[^/])*)+/")


def quote_shell_word(word: str) -> str:
    """Quote `word` for a POSIX shell. Unprintable characters are written as $'\\ooo' escapes."""
    if escape_control_characters(word) == word:
        return shlex.quote(word)
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\" else f"\\{byte:03o}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(escaped)}'"


class PathFormatter:
    """Expresses paths relative to the output directory.

    Where a relative path would spell out nearly all of the absolute one, a shell variable
    replaces it. `named_roots` maps the variables' names to the paths that they stand for.
    """

    def __init__(self, output_directory: Path, named_roots: Mapping[str, Path]) -> None:
        self._output_directory = output_directory.resolve()
        roots = [*named_roots.items(), ("", output_directory)]
        self._roots = sorted(
            ((name, _make_absolute(root), root.resolve()) for name, root in roots),
            key=lambda root: -len(root[1].parts),
        )
        self._prefixes = _compile_prefix_pattern([root for _, root in roots])

    def format_command(self, arguments: Sequence[str | Path]) -> str:
        """Return a command line to run in the output directory."""
        return " ".join(
            self._format_path(argument)
            if isinstance(argument, Path)
            else quote_shell_word(argument)
            for argument in arguments
        )

    def list_variables(self) -> list[str]:
        """Return the names of the shell variables that `format_command` may use."""
        return [name for name, _, resolved in self._roots if not self._is_nearby(resolved)]

    def remove_directories(self, message: str) -> str:
        """Return `message` with paths made relative to their root, or reduced to a file name."""
        return _PARENT_OF_ABSOLUTE_PATH.sub("", self._prefixes.sub("", message))

    def get_relative_path(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._output_directory)).as_posix()

    def _format_path(self, path: Path) -> str:
        absolute_path = _make_absolute(path)
        for name, root, resolved_root in self._roots:
            if absolute_path.is_relative_to(root):
                remainder = absolute_path.relative_to(root)
                if not self._is_nearby(resolved_root):
                    suffix = f"/{quote_shell_word(remainder.as_posix())}" if remainder.parts else ""
                    return f'"${{{name}:?}}"{suffix}'
                absolute_path = resolved_root / remainder
                break
        relative_path = self.get_relative_path(absolute_path)
        return quote_shell_word(("./" if relative_path.startswith("-") else "") + relative_path)

    def _is_nearby(self, path: Path) -> bool:
        """Return whether `path` is a sibling, or shares two directories, such as /home/NAME."""
        ancestors = [self._output_directory, *self._output_directory.parents]
        common = next((parent for parent in ancestors if path.is_relative_to(parent)), None)
        return common is not None and (
            common == self._output_directory
            or len(common.parts) > 2
            or (len(common.parts) == 2 and len(path.parts) <= 3)
        )


def _make_absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _compile_prefix_pattern(roots: Sequence[Path]) -> re.Pattern[str]:
    """Match any spelling of a root directory, or of a root file's parent, at a word's start."""
    directories = [root.parent if root.is_file() else root for root in roots]
    spellings = {
        f"{spelling}{os.sep}"
        for directory in directories
        for spelling in (directory, _make_absolute(directory), directory.resolve())
    }
    alternatives = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.compile(rf"(?<![\w./-])(?:{alternatives})")
