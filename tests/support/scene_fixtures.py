import pytest
import torch
from skimage import data

from reflectfree.models.model_store import ModelStore
from reflectfree.simulation.captures import Scene


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def model_store():
    return ModelStore("cpu")


@pytest.fixture(scope="session")
def scene():
    return Scene.from_srgb(data.astronaut()[:288, 60:444], data.coffee(), 0.45)


@pytest.fixture(scope="session")
def clean_scene(scene):
    return Scene(scene.transmission, torch.zeros_like(scene.transmission))
