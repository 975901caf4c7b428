"""The networks and the backbone on one device, each loaded on first use."""

from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Any

from torch import Tensor, nn

from reflectfree.core.progress import ProgressCallback, ignore_progress
from reflectfree.errors import InputError
from reflectfree.models.backbone import Backbone
from reflectfree.models.backbone_download import find_backbone
from reflectfree.models.device import make_autocast, move_to_device, select_device
from reflectfree.models.weights import find_weights_path, load_weights


class ModelStore:
    """Files in `weights_directories` take precedence over the shipped ones of the same name."""

    def __init__(
        self,
        device: str = "auto",
        *weights_directories: Path | None,
        backbone_directory: Path | None = None,
    ) -> None:
        for directory in weights_directories:
            if directory is not None and not any(directory.glob("*.safetensors")):
                raise InputError(
                    f"{directory}: no weights here;"
                    " give the directory that `reflectfree train` wrote"
                )
        if backbone_directory is not None:
            find_backbone(backbone_directory)  # a wrong directory is refused before any slow work
        self.device = select_device(device)
        self.weights_directories = weights_directories
        self._backbone_directory = backbone_directory
        self._backbone: Backbone | None = None
        self._backbone_lock = Lock()
        self._networks: dict[str, nn.Module] = {}

    def get_model(self, name: str, network_type: type[nn.Module]) -> Callable[..., Any]:
        """Return the named network as a function from float32 tensors to float32 tensors."""
        return make_autocast(self.device)(self.load_network(name, network_type))

    def load_network[Network: nn.Module](self, name: str, network_type: type[Network]) -> Network:
        """Return the named network, frozen, on this store's device."""
        if name not in self._networks:
            loaded = network_type().eval().requires_grad_(False)
            version = load_weights(loaded, find_weights_path(name, *self.weights_directories))
            if hasattr(loaded, "set_format_version"):
                loaded.set_format_version(version)  # type: ignore[operator]
            self._networks[name] = move_to_device(loaded, self.device)
        network = self._networks[name]
        assert isinstance(network, network_type)
        return network

    def compute_tokens(
        self, linear_rgb: Tensor, progress: ProgressCallback = ignore_progress
    ) -> Tensor | None:
        """Return `Backbone.compute_tokens(linear_rgb)`, or None if the backbone is unavailable."""
        with self._backbone_lock:
            if not self._backbone and (path := find_backbone(self._backbone_directory, progress)):
                self._backbone = Backbone(path, self.device)
        return self._backbone.compute_tokens(linear_rgb) if self._backbone else None
