import torch
from safetensors.torch import save_file

from reflectfree.models.vgg import CONVOLUTION_INDICES

CHANNEL_COUNT = 16


def write_random_vgg(path):
    """Write seeded weights with VGG-16's layers but few channels, and return `path`."""
    torch.manual_seed(0)
    tensors = {}
    for index in sum(CONVOLUTION_INDICES, ()):
        shape = CHANNEL_COUNT, CHANNEL_COUNT if index else 3, 3, 3
        tensors[f"features.{index}.weight"] = 0.1 * torch.randn(shape)
        tensors[f"features.{index}.bias"] = torch.zeros(CHANNEL_COUNT)
    save_file(tensors, path)
    return path
