"""The darktable example, run by darktable-cli.

darktable-cli exports only to disk, so LUA_DRIVER passes its export on to the storage that the
script registers, as the export module would.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

from reflectfree.io.provenance import read_provenance
from tests.support.output_files import require_program, run_darktable
from tests.support.sample_files import make_scene, write_sample_image

SCRIPT_PATH = Path(__file__).parents[1] / "examples" / "darktable_export.lua"
LUA_DRIVER = """
local darktable = require "darktable"
local finalizers, register_storage = {}, darktable.register_storage
local proxy = setmetatable({}, { __index = darktable })
function proxy.register_storage(name, label, store, finalize, is_supported)
  register_storage(name, label, store, finalize, is_supported)
  finalizers[name] = finalize
end
function proxy.print(message)
  io.stdout:write(message, "\\n")
end
package.loaded.darktable = proxy
require "darktable_export"

darktable.register_event("test", "intermediate-export-image", function(_, image, path)
  finalizers[os.getenv("STORAGE")](nil, { [image] = path })
  for _, imported in ipairs(darktable.database) do
    io.stdout:write("imported ", imported.filename, "\\n")
  end
end)
"""


@pytest.fixture
def run_export(tmp_path):
    """Return a function that exports a photo with shell syntax in its path, and returns stdout."""
    (tmp_path / "lua").mkdir()
    shutil.copy(SCRIPT_PATH, tmp_path / "lua")
    (directory := tmp_path / "Zoë's `card`; 1").mkdir()
    input_path = write_sample_image(directory / "it's.png", make_scene())
    program = str(Path(sys.executable).with_name("reflectfree"))

    def export(storage):
        environment = os.environ | {"REFLECTFREE": program, "STORAGE": storage}
        arguments = ["-d", "lua", "--luacmd", LUA_DRIVER]
        return run_darktable(input_path, tmp_path / "it's.tif", *arguments, env=environment).stdout

    return export


@require_program("darktable-cli")
def test_darktable_export_writes_and_imports_result(tmp_path, run_export):
    stdout = run_export("reflectfree_single")
    assert "reflectfree wrote 1 result(s)" in stdout
    assert "imported it's_reflectfree.tif" in stdout
    (result_path,) = tmp_path.glob("Zo*/it's_reflectfree.tif")
    assert not read_provenance(result_path).is_edited
    assert not (tmp_path / "it's.tif").exists()


@require_program("darktable-cli")
def test_darktable_export_shows_error_for_incomplete_pair(run_export):
    stdout = run_export("reflectfree_flash")
    assert "reflectfree wrote 0 result(s)" in stdout
    assert "FLASH" in stdout
