import pytest
import torch

from reflectfree.errors import InputError
from reflectfree.models.device import move_to_device
from reflectfree.models.flash import FlashNet
from reflectfree.training.checkpoint import load_checkpoint
from reflectfree.training.optimizer import MuonAdamOptimizer
from tests.support.released_weights import (
    make_network_inputs,
    make_released_state,
    read_released_layout,
)


def write_released_checkpoint(path, version=1):
    """Each optimizer moment is a copy of its parameter, so that a wrong index shows."""
    shapes = read_released_layout()["flash"]["shapes"]
    state = {key: x.float() for key, x in make_released_state(shapes).items()}
    kernels = [x for key, x in state.items() if x.ndim > 1 and "heads" not in key]
    others = [x for key, x in state.items() if x.ndim == 1 or "heads" in key]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0)
    for x in others:
        adam.state[x] = {"step": torch.tensor(7.0), "exp_avg": x, "exp_avg_sq": x.square()}
    muon = {
        "state": {
            i: {"momentum_buffer": x.movedim(1, -1).flatten(1)} for i, x in enumerate(kernels)
        },
        "param_groups": [{"lr": 1e-3, "params": list(range(len(kernels)))}],
    }
    contents = {"format": version, "step": 7, "seconds": 3.5, "network": state}
    torch.save(contents | {"optimiser": [muon, adam.state_dict()]}, path)
    return state


def make_network_and_optimizer():
    network = move_to_device(FlashNet(), torch.device("cpu"))
    return network, MuonAdamOptimizer(network)


def test_load_checkpoint_restores_format_1(tmp_path):
    state = write_released_checkpoint(path := tmp_path / "flash.checkpoint")
    network, optimizer = make_network_and_optimizer()
    assert load_checkpoint(path, network, optimizer) == (7, 3.5, None)
    assert all(torch.equal(network.state_dict()[key], state[key]) for key in state)
    moments = [
        (parameter, saved[key])
        for part, key in zip(optimizer.optimizers, ("momentum_buffer", "exp_avg"), strict=True)
        for parameter, saved in part.state.items()
    ]
    assert len(moments) == len(state) and all(torch.equal(*pair) for pair in moments)
    network(*make_network_inputs(3, 3, 1)).prediction.transmission.mean().backward()
    optimizer.step(1e-3)
    assert network.reflection.mask_heads.weight.any()


def test_load_checkpoint_names_unknown_format(tmp_path):
    write_released_checkpoint(path := tmp_path / "flash.checkpoint", 99)
    with pytest.raises(InputError, match="checkpoint format 99 is unknown"):
        load_checkpoint(path, *make_network_and_optimizer())
