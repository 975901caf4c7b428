import hashlib
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from huggingface_hub import constants as hub_constants
from huggingface_hub import try_to_load_from_cache

from reflectfree.errors import InputError, OutputError
from reflectfree.models import backbone_download
from reflectfree.models.backbone_download import DownloadError, download_backbone, find_backbone
from tests.support.mock_hub import MockHub

CONTENT = random.Random(0).randbytes(1_200_000)
BACKBONE = replace(
    backbone_download.BACKBONE, sha256=hashlib.sha256(CONTENT).hexdigest(), byte_count=len(CONTENT)
)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with MockHub(CONTENT) as server:
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(backbone_download, "BACKBONE", BACKBONE)
        monkeypatch.setattr(hub_constants, "ENDPOINT", server.url)
        monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", False)
        yield server


def list_nonempty_files(directory):
    paths = (path for path in directory.rglob("*") if path.suffix != ".lock")
    return [path for path in paths if path.is_file() and path.stat().st_size]


def test_find_backbone_downloads_pinned_revision_once(hub):
    fractions = []

    path = find_backbone(None, lambda stage, fraction: fractions.append(fraction))

    assert path.read_bytes() == CONTENT
    assert fractions == sorted(fractions) and (fractions[0], fractions[-1]) == (0, 1)
    assert find_backbone() == path
    assert hub.requested_paths == [
        f"/facebook/dinov2-small/resolve/{BACKBONE.revision}/model.safetensors"
    ]


def test_find_backbone_stores_file_where_hub_client_finds_it(hub):
    path = find_backbone()

    assert str(path) == try_to_load_from_cache(
        BACKBONE.repository, BACKBONE.filename, hub_constants.HF_HUB_CACHE, BACKBONE.revision
    )


def test_find_backbone_skips_hashing_verified_file(hub, monkeypatch):
    path = find_backbone()
    find_backbone()
    monkeypatch.delattr(hashlib, "file_digest")

    assert find_backbone() == path


def test_find_backbone_replaces_corrupted_cache_file(hub):
    path = find_backbone()
    find_backbone()
    path.write_bytes(CONTENT[::-1])
    os.utime(path, (1, 1))

    assert find_backbone().read_bytes() == CONTENT


@pytest.mark.parametrize("behavior", ["error", "corrupt", "truncate", "hang", "trickle", "endless"])
def test_find_backbone_returns_none_and_leaves_no_data_on_failure(
    hub, tmp_path, monkeypatch, behavior
):
    monkeypatch.setattr(backbone_download, "CHUNK_TIMEOUT_SECONDS", 0.5)
    hub.behavior = behavior

    assert find_backbone() is None
    assert list_nonempty_files(tmp_path) == []


def test_find_backbone_pauses_downloads_after_slow_failure(hub, monkeypatch):
    monkeypatch.setattr(backbone_download, "SLOW_FAILURE_SECONDS", 0)
    hub.behavior = "error"
    assert find_backbone() is None
    hub.behavior = "serve"

    assert find_backbone() is None
    assert len(hub.requested_paths) == 1
    monkeypatch.setattr(backbone_download, "RETRY_DELAY_SECONDS", 0)
    assert find_backbone().read_bytes() == CONTENT


def test_find_backbone_retries_immediately_after_fast_failure(hub, monkeypatch):
    monkeypatch.setattr(backbone_download, "SLOW_FAILURE_SECONDS", 1000)
    hub.behavior = "error"
    assert find_backbone() is None
    hub.behavior = "serve"

    assert find_backbone().read_bytes() == CONTENT


def test_find_backbone_makes_no_request_when_offline(hub, monkeypatch):
    monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", True)

    assert find_backbone() is None
    assert hub.requested_paths == []


def test_find_backbone_returns_none_when_cache_cannot_be_created(hub, tmp_path):
    (tmp_path / "cache").write_text("a file")

    assert find_backbone() is None


def test_find_backbone_downloads_once_for_concurrent_callers(hub):
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(find_backbone, [None] * 4))

    assert paths == {BACKBONE.cache_path}
    assert len(hub.requested_paths) == 1


def test_find_backbone_rejects_directory_without_expected_file(hub, tmp_path):
    with pytest.raises(InputError, match="no such file"):
        find_backbone(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(CONTENT[::-1])
    with pytest.raises(InputError, match=BACKBONE.sha256):
        find_backbone(tmp_path)
    assert hub.requested_paths == []


def test_download_backbone_copies_from_cache_to_directory(hub, tmp_path):
    find_backbone()

    path = download_backbone(tmp_path / "new/models")

    assert find_backbone(tmp_path / "new/models") == path
    assert path.read_bytes() == CONTENT
    assert len(hub.requested_paths) == 1


def test_download_backbone_keeps_different_file_in_directory(hub, tmp_path):
    (tmp_path / "model.safetensors").write_text("another model")

    with pytest.raises(OutputError, match="exists"):
        download_backbone(tmp_path)
    assert (tmp_path / "model.safetensors").read_text() == "another model"


@pytest.mark.parametrize(("behavior", "cause"), [("error", "503"), ("corrupt", "SHA-256")])
def test_download_backbone_names_cause_of_failure(hub, behavior, cause):
    hub.behavior = behavior

    with pytest.raises(DownloadError, match=cause):
        download_backbone()


def test_find_backbone_reads_hub_environment_without_slow_imports(tmp_path):
    script = (
        "import sys; from reflectfree.models.backbone_download import BACKBONE, find_backbone;"
        "print(find_backbone(), BACKBONE.cache_path, BACKBONE.url, sep='\\n');"
        "print([name for name in ('torch', 'numpy', 'httpx2') if name in sys.modules])"
    )
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {
        "HF_HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
        "HF_ENDPOINT": "http://mirror.invalid",
    }

    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)

    result, cache_path, url, imported = output.splitlines()
    assert (result, imported) == ("None", "[]")
    assert cache_path.startswith(str(tmp_path / "hub"))
    assert url.startswith("http://mirror.invalid/")
