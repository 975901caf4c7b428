import ast
import re
from pathlib import Path

from reflectfree.core.notices import NOTICE_CODES

REPOSITORY_ROOT = Path(__file__).parents[2]


def find_constructed_codes():
    """Return the code of every `Notice(...)` call in the package; each must be a literal."""
    return {
        ast.literal_eval(node.args[0])
        for path in (REPOSITORY_ROOT / "reflectfree").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Notice"
    }


def test_notice_codes_include_every_constructed_code():
    assert find_constructed_codes() <= NOTICE_CODES


def test_notice_codes_match_documentation():
    page = (REPOSITORY_ROOT / "docs" / "notices.md").read_text(encoding="utf-8")

    documented_codes = re.findall(r"^\| `([a-z-]+)` \| (?:warning|note) \|", page, re.MULTILINE)

    assert sorted(documented_codes) == sorted(NOTICE_CODES)
