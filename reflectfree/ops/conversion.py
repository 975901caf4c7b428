"""Conversion between tensors and NumPy images."""

import numpy as np
from torch import Tensor


def tensor_to_image(image: Tensor) -> np.ndarray:
    """Return a (1, C, H, W) tensor as an (H, W, C) array in host memory."""
    return image[0].permute(1, 2, 0).contiguous().cpu().numpy()
