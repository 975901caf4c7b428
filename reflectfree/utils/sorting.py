"""Natural sort order of paths."""

import re
from pathlib import Path


def get_natural_sort_key(path: Path) -> tuple[object, ...]:
    """Return a locale-independent key that sorts by directory, then IMG_9 before IMG_10."""
    tokens = re.split(r"([0-9]+)", path.name.casefold())
    parsed_tokens = [int(token) if index % 2 else token for index, token in enumerate(tokens)]
    return path.parent.parts, parsed_tokens, path.name
