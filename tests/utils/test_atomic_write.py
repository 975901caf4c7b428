import errno
import os
import signal
import subprocess
import sys

import pytest

from reflectfree.errors import OutputError
from reflectfree.utils.atomic_write import atomic_write

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")

KILLED_WRITE_SCRIPT = """
import os, signal, sys
from reflectfree.utils.atomic_write import atomic_write
with atomic_write(sys.argv[1]) as file:
    file.write(b"new")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("has_anonymous_files", [True, False])
@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, ""), OutputError)],
)
def test_atomic_write_keeps_old_file_on_error(
    tmp_path, monkeypatch, has_anonymous_files, error, expected_type
):
    if not has_anonymous_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with atomic_write(path := tmp_path / "a.png") as file:
        file.write(b"old")

    with pytest.raises(expected_type), atomic_write(path) as file:
        file.write(b"new")
        raise error

    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@posix_only
def test_atomic_write_keeps_old_file_when_killed(tmp_path):
    (path := tmp_path / "a.png").write_bytes(b"old")

    process = subprocess.run([sys.executable, "-c", KILLED_WRITE_SCRIPT, path])

    assert process.returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"
    assert all(other.name.startswith(".") for other in tmp_path.iterdir() if other != path)


@posix_only
def test_atomic_write_preserves_symlink_and_permissions(tmp_path):
    (target := tmp_path / "private.png").touch(0o600)
    (link := tmp_path / "link.png").symlink_to(target)

    with atomic_write(link) as file:
        file.write(b"new")

    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)
