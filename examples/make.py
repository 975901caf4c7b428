"""Make the simulated examples: python examples/make.py (needs the `dev` extra)."""

from pathlib import Path

import torch
from skimage import data

from reflectfree.simulation.captures import Scene, save_burst, save_flash_pair

examples_directory = Path(__file__).parent
torch.manual_seed(1)
flash_scene = Scene.from_srgb(data.coffee(), data.chelsea(), 0.6)
save_flash_pair(flash_scene, examples_directory / "flash")
burst_scene = Scene.from_srgb(data.chelsea(), data.coffee()[:, ::-1], 0.45)
save_burst(burst_scene, examples_directory / "burst", suffix=".jpg")
