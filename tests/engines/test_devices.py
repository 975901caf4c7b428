"""The engines on devices other than the CPU."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from reflectfree.engines.burst.detail_estimation import estimate_reflection_detail
from reflectfree.engines.burst.layer_motion import FrameSet, LayerMotion
from reflectfree.engines.burst.motion_refinement import refine_layer_motions
from reflectfree.engines.burst.pipeline import separate_burst
from reflectfree.engines.burst.solver import solve_layers
from reflectfree.engines.flash.pipeline import separate_flash
from reflectfree.engines.single import separate_single
from reflectfree.models.model_store import ModelStore
from reflectfree.registration.optical_flow import estimate_optical_flow
from reflectfree.simulation.captures import FLASH_EXPOSURE
from tests.support.separations import (
    compute_result_psnr,
    make_raw_photo,
    make_raw_photos,
)

CONSTRUCTOR_NAMES = "arange as_tensor empty eye full linspace ones rand randn tensor zeros"
CONSTRUCTORS = {getattr(torch, name) for name in CONSTRUCTOR_NAMES.split()} | {
    torch.fft.fftfreq,
    torch.fft.rfftfreq,
}


def make_engine_runner(mode, scene):
    if mode == "burst":
        photos = make_raw_photos(scene.render_burst(3))
        return lambda model_store: separate_burst(photos, model_store)
    ambient, flash = scene.render_flash_pair()
    if mode == "flash":
        return lambda model_store: separate_flash(
            make_raw_photo(ambient), [make_raw_photo(flash, FLASH_EXPOSURE)], model_store
        )
    return lambda model_store: separate_single(make_raw_photo(ambient), model_store)


class MissingDeviceRecorder(TorchFunctionMode):
    """Records constructor calls without `device`, which would allocate on the CPU."""

    def __init__(self):
        super().__init__()
        self.function_names = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in CONSTRUCTORS and not kwargs.get("device"):
            self.function_names.append(function.__name__)
        return function(*args, **kwargs)


@pytest.mark.parametrize("mode", ["flash", "burst", "single"])
def test_engine_passes_device_to_every_tensor_constructor(mode, scene, model_store):
    run_engine = make_engine_runner(mode, scene)
    run_engine(model_store)  # loads the networks, which start on the CPU
    with MissingDeviceRecorder() as recorder:
        run_engine(model_store)
        torch.zeros(1)
    assert recorder.function_names == ["zeros"]


def test_solvers_neither_synchronize_nor_mix_devices():
    """Tensors on the meta device have no values, so either would raise."""
    frames, block_flow = (
        torch.empty(3, 3, 64, 96, device="meta"),
        torch.empty(3, 2, 8, 12, device="meta"),
    )
    frame_set = FrameSet(frames, np.stack([np.eye(3)] * 3), 1)
    motion = LayerMotion(block_flow, block_flow, block_flow[:1, :1], block_flow)
    burst = frame_set.align_to_layers(
        *refine_layer_motions(frame_set.to_grayscale(), motion, motion)
    )
    solution = solve_layers(burst, solve_layers(burst.downsample_2x()))
    assert estimate_reflection_detail(burst, solution.reflection)[0].is_meta
    grayscale = frame_set.to_grayscale().frames
    assert estimate_optical_flow(grayscale[:1], grayscale[1:2], np.eye(3)).residual_flow.is_meta


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("mode", ["flash", "burst", "single"])
def test_engine_result_on_cuda_matches_cpu(mode, scene, model_store):
    run_engine = make_engine_runner(mode, scene)
    expected = torch.from_numpy(run_engine(model_store).transmission()).permute(2, 0, 1)[None]
    assert compute_result_psnr(run_engine(ModelStore("cuda")), expected) > 35
