import math

import pytest
import torch
from safetensors.torch import save_file

from reflectfree.errors import InputError
from reflectfree.models.aggregation import SupportFrames
from reflectfree.models.burst import BurstDetailNet, BurstNet
from reflectfree.models.flash import FlashDetailNet, FlashNet
from reflectfree.models.model_store import ModelStore
from reflectfree.models.single import SingleDetailNet, SuppressionNet
from reflectfree.models.weights import load_weights, serialize_weights
from tests.support.released_weights import (
    make_network_inputs,
    make_released_state,
    read_released_layout,
    sample_output,
)

NETWORK_TYPES = {
    "single": SuppressionNet,
    "flash": FlashNet,
    "flash_detail": FlashDetailNet,
    "burst": BurstNet,
    "burst_detail": BurstDetailNet,
}


def run_network(name, network, inputs):
    if name == "burst":
        reference, reflection, features, suppressed, others = inputs
        others = others.unflatten(1, (4, 3))
        frames = SupportFrames(others, others, torch.ones(1, 4, 5, *reference.shape[2:]))
        return network(reference, reflection / 4, features, frames, suppressed, None)[
            1
        ].transmission
    if name == "flash":
        return network(*inputs).prediction.transmission
    if name == "flash_detail":
        return network(*inputs, is_large_level=True)
    return network(*inputs).transmission if name == "single" else network(*inputs)


def write_released_weights(directory, name, version="1"):
    state = make_released_state(read_released_layout()[name]["shapes"])
    save_file(state, directory / f"{name}.safetensors", {"reflectfree_weights": version})
    return state


@pytest.mark.parametrize("name", NETWORK_TYPES)
def test_load_network_gives_released_output_for_format_1(name, tmp_path):
    write_released_weights(tmp_path, name)
    layout = read_released_layout()[name]
    network = ModelStore("cpu", tmp_path).load_network(name, NETWORK_TYPES[name])
    output = run_network(name, network, make_network_inputs(*layout["input_channels"]))
    assert sample_output(output) == pytest.approx(layout["output"], abs=2e-4)


def test_load_weights_names_unknown_format(tmp_path):
    write_released_weights(tmp_path, "single", "99")
    with pytest.raises(InputError, match="weights format 99 is unknown"):
        load_weights(SuppressionNet(), tmp_path / "single.safetensors")


def test_load_weights_refuses_format_2_with_missing_tensors(tmp_path):
    write_released_weights(tmp_path, "single", "2")
    with pytest.raises(InputError, match="not weights for this network"):
        load_weights(SuppressionNet(), tmp_path / "single.safetensors")


def test_load_weights_refuses_nan(tmp_path):
    network = SingleDetailNet()
    network.detail.heads[0].bias.data[0] = math.nan
    (path := tmp_path / "nan.safetensors").write_bytes(serialize_weights(network))
    with pytest.raises(InputError, match="NaN"):
        load_weights(SingleDetailNet(), path)
