import hashlib
import pickle
from importlib.metadata import PackageNotFoundError
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from reflectfree.errors import InputError, UsageError
from reflectfree.evaluation import lpips
from reflectfree.evaluation.lpips import (
    BLOCK_COUNT,
    Lpips,
    load_channel_weights,
    load_published_lpips,
)
from reflectfree.models.vgg import Vgg
from tests.support.random_vgg import CHANNEL_COUNT, write_random_vgg

CPU = torch.device("cpu")


@pytest.fixture
def vgg_path(tmp_path):
    return write_random_vgg(tmp_path / "vgg.safetensors")


@pytest.mark.parametrize("shape", [(48, 64), (5, 9)])
def test_lpips_is_zero_for_equal_images_and_grows_with_distortion(vgg_path, shape):
    compute_lpips = Lpips(Vgg(vgg_path, CPU), [torch.ones(1, CHANNEL_COUNT, 1, 1)] * BLOCK_COUNT)
    target, noise = np.random.default_rng(0).random((2, *shape, 3), np.float32)

    distances = [
        compute_lpips(target + fraction * (noise - target), target) for fraction in (0, 0.1, 0.5)
    ]

    assert 0 == distances[0] < distances[1] < distances[2]


def test_load_published_lpips_names_missing_extra(monkeypatch):
    def find_distribution(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(lpips, "distribution", find_distribution)

    with pytest.raises(UsageError, match=r"reflectfree\[lpips\]"):
        load_published_lpips(CPU)


def test_load_published_lpips_reads_legacy_format_with_pinned_digest(
    vgg_path, tmp_path, monkeypatch
):
    weights = torch.rand(BLOCK_COUNT, 1, CHANNEL_COUNT, 1, 1)
    state = {f"lin{index}.model.1.weight": weights[index] for index in range(BLOCK_COUNT)}
    path = tmp_path / "vgg.pth"
    torch.save(state, path, _use_new_zipfile_serialization=False)
    package = SimpleNamespace(locate_file=lambda name: path)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setattr(lpips, "CHANNEL_WEIGHTS_SHA256", digest)
    monkeypatch.setattr(lpips, "distribution", lambda name: package)
    monkeypatch.setattr(lpips, "hf_hub_download", lambda *arguments: vgg_path)

    assert torch.equal(torch.stack(load_published_lpips(CPU).channel_weights), weights)


def test_load_channel_weights_does_not_unpickle_other_file(tmp_path):
    marker_path = tmp_path / "unpickled"

    class MarkerWriter:
        def __reduce__(self):
            return marker_path.touch, ()

    (tmp_path / "vgg.pth").write_bytes(pickle.dumps(MarkerWriter()))

    with pytest.raises(InputError, match="SHA-256"):
        load_channel_weights(tmp_path / "vgg.pth", CPU)
    assert not marker_path.exists()
