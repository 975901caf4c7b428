"""LPIPS (Zhang et al. 2018), version 0.1 on VGG-16. It needs the `lpips` extra."""

import hashlib
import io
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
lazy from huggingface_hub import hf_hub_download

from reflectfree.errors import InputError, UsageError
from reflectfree.models.vgg import CONVOLUTION_INDICES, VGG_REPOSITORY, Vgg

CHANNEL_WEIGHTS_FILE = "lpips/weights/v0.1/vgg.pth"
CHANNEL_WEIGHTS_SHA256 = "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868"
BLOCK_COUNT = len(CONVOLUTION_INDICES)
MAX_PIXELS = 2_000_000  # bounds memory
MIN_SIDE = 2**BLOCK_COUNT


class Lpips:
    """The distance between normalized VGG features, with (1, C, 1, 1) weights for each block."""

    def __init__(self, vgg: Vgg, channel_weights: list[Tensor]) -> None:
        self.vgg, self.channel_weights = vgg, channel_weights

    @torch.inference_mode()
    def __call__(self, image: np.ndarray, target: np.ndarray) -> float:
        """Return the distance between (H, W, 3) sRGB images in [0, 1]; 0 if they are equal."""
        image_features = self.vgg.extract_features(self._prepare_input(image))
        target_features = self.vgg.extract_features(self._prepare_input(target))
        blocks = zip(image_features, target_features, self.channel_weights, strict=True)
        return sum(
            float(((F.normalize(first) - F.normalize(second)).square_() * weights).sum(1).mean())
            for first, second, weights in blocks
        )

    def _prepare_input(self, image: np.ndarray) -> Tensor:
        """Return an (H, W, 3) array as a (1, 3, h, w) tensor of at most MAX_PIXELS."""
        scale = min(1, (MAX_PIXELS / image[..., 0].size) ** 0.5)
        size = [max(MIN_SIDE, round(side * scale)) for side in image.shape[1::-1]]
        resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        return torch.from_numpy(resized).permute(2, 0, 1)[None].to(self.channel_weights[0].device)


def load_published_lpips(device: torch.device) -> Lpips:
    """Return the metric with its authors' weights, downloading VGG-16 if necessary."""
    try:  # the package is not imported, because that would import torchvision
        weights_path = Path(str(distribution("lpips").locate_file(CHANNEL_WEIGHTS_FILE)))
    except PackageNotFoundError as error:
        raise UsageError("--lpips needs more packages; install reflectfree[lpips]") from error
    channel_weights = load_channel_weights(weights_path, device)
    try:
        vgg_path = Path(hf_hub_download(VGG_REPOSITORY, "model.safetensors"))
    except OSError as error:
        raise InputError(f"{VGG_REPOSITORY}: download failed; check the connection") from error
    return Lpips(Vgg(vgg_path, device), channel_weights)


def load_channel_weights(path: Path, device: torch.device) -> list[Tensor]:
    """Return the (1, C, 1, 1) weights of each block from the published file, and no other.

    The file is a pickle that torch's restricted loader cannot read, so only bytes with the pinned
    digest are unpickled.
    """
    content = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(content).hexdigest() != CHANNEL_WEIGHTS_SHA256:
        raise InputError(
            f"{path}: missing, or its SHA-256 is not {CHANNEL_WEIGHTS_SHA256}; reinstall lpips"
        )
    state = torch.load(io.BytesIO(content), map_location=device, weights_only=False)
    return [state[f"lin{index}.model.1.weight"] for index in range(BLOCK_COUNT)]
