import json

import pytest
import torch
from safetensors.torch import load_file

from reflectfree import cli
from reflectfree.cli.train import NETWORK_NAMES
from reflectfree.errors import InputError
from reflectfree.models.model_store import ModelStore
from reflectfree.models.single import SuppressionNet
from reflectfree.training import replay_buffer, trainer
from reflectfree.training.config import Schedule, TrainingConfig
from reflectfree.training.trainer import Trainer
from tests.support.training_data import write_training_data


@pytest.fixture(scope="module")
def dataset_paths(tmp_path_factory):
    return write_training_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def shorten_runs(monkeypatch):
    monkeypatch.setattr(trainer, "VALIDATION_BATCH_COUNT", 1)
    monkeypatch.setattr(replay_buffer, "INITIAL_SAMPLE_COUNT", 1)
    monkeypatch.setattr("reflectfree.models.model_store.find_backbone", lambda *_: None)


def make_trainer(dataset_paths, directory, schedule, batch_size=1, **options):
    return Trainer(
        TrainingConfig(dataset_paths, directory, schedule, "cpu", batch_size=batch_size, **options)
    )


def reject_constant(name):
    raise ValueError(f"{name} is not JSON")


@pytest.mark.parametrize("mode", NETWORK_NAMES)
def test_train_command_trains_each_network_of_mode(mode, dataset_paths, tmp_path, capsys):
    directories = [f"--{k.replace('_', '-')}={v}" for k, v in vars(dataset_paths).items()]
    options = ["--steps=1", "--batch=1", "--size=192", "--json", "--device=cpu"]
    assert cli.run(["train", mode, *directories, "-o", str(tmp_path), *options]) == 0
    lines = capsys.readouterr().out.splitlines()
    records = [json.loads(line, parse_constant=reject_constant) for line in lines]
    assert tuple(record["network"] for record in records) == NETWORK_NAMES[mode]
    assert list(records[0]) == ["network", "step", "seconds", "loss", "gain", "clean_psnr"]
    assert sorted(path.stem for path in tmp_path.glob("*.safetensors")) == list(NETWORK_NAMES[mode])


@pytest.mark.parametrize("name", ["single", "burst"])
def test_train_network_resumes_exactly(name, dataset_paths, tmp_path):
    def start_run(directory_name):
        schedule = Schedule(step_count=2, save_interval=1)
        return make_trainer(dataset_paths, tmp_path / directory_name, schedule).train_network(name)

    list(start_run("whole"))
    assert next(start_run("resumed")).step == 1
    assert [metrics.step for metrics in start_run("resumed")] == [2]
    whole, resumed = (load_file(tmp_path / x / f"{name}.safetensors") for x in ("whole", "resumed"))
    assert all(torch.equal(whole[key], resumed[key]) for key in whole)


def test_train_network_lowers_loss_and_writes_loadable_weights(dataset_paths, tmp_path):
    schedule = Schedule(step_count=24, learning_rate=4e-3, save_interval=2)
    run = make_trainer(dataset_paths, tmp_path, schedule, 2, from_scratch=True)
    first, *_, last = run.train_network("single")
    assert last.loss < first.loss
    image = torch.rand(1, 3, 32, 32)
    own, shipped = (
        ModelStore("cpu", x).get_model("single", SuppressionNet) for x in (tmp_path, None)
    )
    assert not torch.equal(own(image).transmission, shipped(image).transmission)


def test_train_network_refuses_from_scratch_over_fine_tuned_checkpoint(dataset_paths, tmp_path):
    list(make_trainer(dataset_paths, tmp_path, Schedule(1)).train_network("single"))
    run = make_trainer(dataset_paths, tmp_path, Schedule(2), from_scratch=True)
    with pytest.raises(InputError, match="not from scratch"):
        next(run.train_network("single"))


@pytest.mark.parametrize(
    ("from_scratch", "expected"), [(True, ["single", "burst"]), (False, ["burst"])]
)
def test_add_prerequisites_avoids_shipped_weights_from_scratch(
    from_scratch, expected, dataset_paths, tmp_path
):
    run = make_trainer(dataset_paths, tmp_path, Schedule(1), from_scratch=from_scratch)
    assert run.add_prerequisites(["burst"]) == expected


def test_train_command_names_directory_without_photos(tmp_path, capsys):
    assert cli.run(["train", "single", "--photos", str(tmp_path), "-o", str(tmp_path / "o")]) == 1
    assert "no pictures here" in capsys.readouterr().err
