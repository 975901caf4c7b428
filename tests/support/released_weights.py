"""Weights in the layout of format 1, with values from a formula in place of training."""

import json
import math
from pathlib import Path

import numpy as np
import torch

LAYOUT_PATH = Path(__file__).with_name("released_weights.json")


def read_released_layout():
    """Return each network's parameter shapes, and the released code's output for them."""
    return json.loads(LAYOUT_PATH.read_text())


def make_released_state(shapes):
    generator = np.random.default_rng(0)
    return {
        key: torch.from_numpy(
            generator.uniform(-1, 1, shape) / math.sqrt(math.prod(shape[1:]) if shape[1:] else 100)
        ).half()
        for key, shape in shapes.items()
    }


def make_network_inputs(*channel_counts):
    generator = np.random.default_rng(1)
    return [
        torch.from_numpy(0.4 * generator.random((1, n, 40, 56), np.float32)) for n in channel_counts
    ]


def sample_output(image):
    return image[0, :, 5::13, 5::19].flatten().tolist()
