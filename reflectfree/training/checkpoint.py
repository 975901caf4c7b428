"""Checkpoint files: everything that resuming a run needs."""

from pathlib import Path
from pickle import UnpicklingError
from typing import Any, NamedTuple

import torch
from torch import nn

from reflectfree.errors import InputError
from reflectfree.models.weights import (
    WEIGHTS_FORMAT,
    check_format_version,
    load_versioned_state,
    serialize_weights,
)
from reflectfree.training.optimizer import MuonAdamOptimizer, is_hidden_matrix
from reflectfree.utils.atomic_write import atomic_write


class TrainingState(NamedTuple):
    """`from_scratch` is None if the checkpoint does not record how its run started."""

    step: int
    seconds: float
    from_scratch: bool | None


def save_checkpoint(
    path: Path, network: nn.Module, optimizer: MuonAdamOptimizer, state: TrainingState
) -> None:
    """Write the checkpoint, and the weight file of the same stem."""
    contents = {
        "format": WEIGHTS_FORMAT,
        "step": state.step,
        "seconds": state.seconds,
        "from_scratch": state.from_scratch,
        "network": network.state_dict(),
        "optimiser": [part.state_dict() for part in optimizer.optimizers],
    }
    with atomic_write(path.with_suffix(".safetensors")) as file:
        file.write(serialize_weights(network))
    with atomic_write(path) as file:
        torch.save(contents, file)


def load_checkpoint(path: Path, network: nn.Module, optimizer: MuonAdamOptimizer) -> TrainingState:
    """Restore a newly initialized `network` and its `optimizer`."""
    try:
        contents = torch.load(path, map_location="cpu")
        version = check_format_version(path, "checkpoint", contents["format"])
        load_versioned_state(network, contents["network"], version)
        for is_muon, part, saved in zip(
            (True, False), optimizer.optimizers, contents["optimiser"], strict=True
        ):
            saved_names, names = (
                [name for name, x in tensors.items() if is_hidden_matrix(name, x) == is_muon]
                for tensors in (contents["network"], network.state_dict())
            )
            part.load_state_dict(_reindex_optimizer_state(saved, saved_names, names))
        return TrainingState(contents["step"], contents["seconds"], contents.get("from_scratch"))
    except (OSError, EOFError, LookupError, RuntimeError, UnpicklingError, ValueError) as error:
        raise InputError(
            f"{path}: not a checkpoint of this network; move it away to start a new run"
        ) from error


def _reindex_optimizer_state(
    saved: dict[str, Any], saved_names: list[str], names: list[str]
) -> dict[str, Any]:
    """An optimizer indexes parameters by position, and format 1 has fewer of them."""
    (group,) = saved["param_groups"]
    return {
        "state": {names.index(saved_names[i]): state for i, state in saved["state"].items()},
        "param_groups": [group | {"params": list(range(len(names)))}],
    }
