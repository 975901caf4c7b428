"""Features of a VGG-16 that was trained on ImageNet. Its weights are not shipped."""

from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from reflectfree.errors import InputError

VGG_REPOSITORY = "timm/vgg16.tv_in1k"
CONVOLUTION_INDICES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
"""For each block, the positions of its convolutions in torchvision's `features` module."""
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Vgg:
    """The frozen convolutional layers of VGG-16."""

    def __init__(self, weights_path: Path, device: torch.device) -> None:
        try:
            tensors = load_file(weights_path)
            self.convolutions = {
                index: [
                    tensors[f"features.{index}.{name}"].float().to(device)
                    for name in ("weight", "bias")
                ]
                for block_indices in CONVOLUTION_INDICES
                for index in block_indices
            }
        except (OSError, SafetensorError, KeyError) as error:
            raise InputError(
                f"{weights_path}: not VGG-16 weights; pass model.safetensors of {VGG_REPOSITORY}"
            ) from error
        statistics = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=device)
        self.mean, self.std = statistics[..., None, None]

    def extract_features(self, images: Tensor) -> Iterator[Tensor]:
        """Yield (N, C, H / 2**k, W / 2**k) features of block k for (N, 3, H, W) sRGB in [0, 1]."""
        features = (images - self.mean) / self.std
        for block_indices in CONVOLUTION_INDICES:
            for index in block_indices:
                weight, bias = self.convolutions[index]
                features = F.conv2d(features, weight, bias, padding=1).relu_()
            yield features
            features = F.max_pool2d(features, 2)
