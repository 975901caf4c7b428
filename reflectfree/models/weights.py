"""Weight files: one float16 safetensors file for each network."""

from collections.abc import Mapping
from pathlib import Path

lazy from safetensors import SafetensorError, safe_open
lazy from safetensors.torch import save
lazy from torch import Tensor, nn

from reflectfree.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the directory inside the package; a checkout has it beside the package.
SHIPPED_WEIGHTS_DIRECTORY = (
    _PACKAGE / "weights" if (_PACKAGE / "weights").is_dir() else _PACKAGE.parent / "weights"
)
FORMAT_KEY = "reflectfree_weights"
WEIGHTS_FORMAT = 2
# Each of these modules is initialized to have no effect, so format 1 is a special case of 2.
MODULES_ADDED_IN_FORMAT_2 = frozenset(
    {
        "assignment",
        "attention",
        "calibration",
        "conditioning",
        "fine",
        "frame_encoder",
        "frame_heads",
        "lateral",
        "mask_heads",
        "quality",
    }
)


def find_weights_path(name: str, *directories: Path | None) -> Path:
    """Return a network's file in the first directory that has one, or else the shipped file."""
    file_name = f"{name}.safetensors"
    candidates = (directory / file_name for directory in directories if directory)
    return next(filter(Path.exists, candidates), SHIPPED_WEIGHTS_DIRECTORY / file_name)


def load_weights(network: nn.Module, path: Path) -> int:
    """Load a weight file into a newly initialized `network`, and return its format version."""
    try:
        with safe_open(path, "pt") as file:
            stored_version = (file.metadata() or {}).get(FORMAT_KEY, "1")
            state = {key: file.get_tensor(key) for key in file.offset_keys()}
        version = check_format_version(path, "weights", stored_version)
        load_versioned_state(network, state, version)
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(
            f"{path}: not weights for this network; use a file written by `reflectfree train`"
        ) from error
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise InputError(f"{path}: the weights contain NaN or infinity; train the network again")
    return version


def check_format_version(path: Path, format_name: str, version: object) -> int:
    """Return `version` as a number, or refuse it by name. Checkpoints share the numbering."""
    for supported in range(1, WEIGHTS_FORMAT + 1):
        if str(version) == str(supported):
            return supported
    raise InputError(
        f"{path}: {format_name} format {version} is unknown; this version of reflectfree reads"
        f" formats 1 to {WEIGHTS_FORMAT}, so upgrade it"
    )


def load_versioned_state(network: nn.Module, state: Mapping[str, Tensor], version: int) -> None:
    """Load `state` strictly; modules that its `version` lacks keep their initialization."""
    defaults = {
        key: value
        for key, value in network.state_dict().items()
        if version == 1 and not MODULES_ADDED_IN_FORMAT_2.isdisjoint(key.split("."))
    }
    network.load_state_dict({**defaults, **state})


def serialize_weights(network: nn.Module) -> bytes:
    tensors = {key: value.cpu().half().contiguous() for key, value in network.state_dict().items()}
    return save(tensors, metadata={FORMAT_KEY: str(WEIGHTS_FORMAT)})
