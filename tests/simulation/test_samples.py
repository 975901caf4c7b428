import pytest
import torch

from reflectfree.ops.resample import downsample_2x
from reflectfree.simulation.burst import simulate_burst
from reflectfree.simulation.camera_path import sample_camera_path
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.simulation.flash import simulate_flash_frames
from reflectfree.simulation.photos import photo_to_tensor
from reflectfree.simulation.sampler import RandomSampler
from reflectfree.simulation.single import simulate_single_pairs
from tests.support.training_data import write_training_data


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return TrainingDataset.read_directories(write_training_data(tmp_path_factory.mktemp("data")))


def test_simulate_flash_frames_reflection_only_adds_light(dataset):
    torch.manual_seed(0)
    frames = simulate_flash_frames(dataset, 8, 64, is_full_resolution=False)
    assert (frames.ambient - frames.transmission).mean((1, 2, 3)).min() > -1e-3


def test_simulate_single_pairs_includes_clean_photos(dataset):
    torch.manual_seed(0)
    image, transmission = simulate_single_pairs(dataset, 32, 64)
    added = (image - transmission).mean((1, 2, 3))
    assert added.min() > -1e-3 and 2 < (added.abs() < 1e-5).sum() < 16


def test_simulate_burst_truth_has_view_of_middle_frame(dataset):
    kinds = set()
    for seed in range(12):
        torch.manual_seed(seed)
        photos, transmission, has_reflection = simulate_burst(dataset, 96)
        reflection = downsample_2x(photo_to_tensor(photos[len(photos) // 2]) - transmission, 2)
        assert reflection.quantile(0.02) > -0.02 and (has_reflection or not reflection.any())
        kinds.add(has_reflection)
    assert kinds == {True, False}


def test_multi_view_sequence_recovers_parallax_of_foreground(dataset):
    (sequence,) = dataset.sequences
    low, high = sequence.disparity_range
    assert abs(float(sequence.translations[0, 0])) * (high - low) == pytest.approx(3, abs=0.5)


def test_sample_camera_path_passes_through_middle_frame():
    for flow in sample_camera_path(RandomSampler(5, 16, torch.device("cpu"))):
        assert not flow[2].any()
        assert flow.square().sum(1).mean() == pytest.approx(1)
