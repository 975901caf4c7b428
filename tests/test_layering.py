"""The package's imports, including `lazy` ones and those inside functions, form layers."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "reflectfree"
# A module imports only from its own layer and from earlier ones.
LAYERS = [
    "_version",
    "errors",
    "core",
    "utils",
    "isp",
    "io",
    "ops",
    "registration",
    "models",
    "engines",
    "pipeline",
    "api",
    "batch",
    "simulation",
    "training",
    "evaluation",
    "cli",
    "__init__",
    "__main__",
]
FIRST_LAYER_WITH_TORCH = "ops"


def get_module_name(path):
    parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def get_layer_index(module_name):
    return LAYERS.index([*module_name.split("."), "__init__"][1])


def find_imported_modules(source, package_name, module_names):
    """Return the names of the modules that `source` imports anywhere."""
    imported_names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported_names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parent_name = resolve_name("." * node.level + (node.module or ""), package_name)
            names = (f"{parent_name}.{alias.name}" for alias in node.names)
            imported_names |= {name if name in module_names else parent_name for name in names}
    return imported_names


@pytest.fixture(scope="module")
def imports_by_module():
    paths = {get_module_name(path): path for path in PACKAGE_DIRECTORY.rglob("*.py")}
    return {
        name: find_imported_modules(
            path.read_text("utf-8"), get_module_name(path.with_name("__init__.py")), paths
        )
        for name, path in paths.items()
    }


def test_find_imported_modules_follows_lazy_relative_and_nested_imports():
    source = "lazy from a.b import name\nfrom . import c\ndef function():\n    import a.d"

    assert find_imported_modules(source, "a", {"a.b", "a.c", "a.d"}) == {"a.b", "a.c", "a.d"}


def test_modules_do_not_import_later_layers(imports_by_module):
    violations = [
        f"{name} imports {imported_name}"
        for name, imported_names in imports_by_module.items()
        for imported_name in imported_names & imports_by_module.keys()
        if get_layer_index(imported_name) > get_layer_index(name)
    ]

    assert violations == []


def test_modules_have_no_import_cycle(imports_by_module):
    import_order = TopologicalSorter(imports_by_module).static_order()  # CycleError names a cycle

    assert imports_by_module.keys() <= set(import_order)


def test_file_handling_layers_do_not_import_torch(imports_by_module):
    violations = [
        name
        for name, imported_names in imports_by_module.items()
        if get_layer_index(name) < LAYERS.index(FIRST_LAYER_WITH_TORCH)
        and any(imported_name.split(".")[0] == "torch" for imported_name in imported_names)
    ]

    assert violations == []
