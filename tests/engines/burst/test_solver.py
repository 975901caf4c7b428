import torch

from reflectfree.engines.burst.aligned_burst import AlignedBurst
from reflectfree.engines.burst.detail_estimation import estimate_reflection_detail
from reflectfree.engines.burst.solver import solve_layers
from reflectfree.ops.filters import apply_pyramid_blur
from reflectfree.ops.warp import warp_image
from tests.support.separations import make_static_burst, make_uniform_shifts


def test_estimate_reflection_detail_finds_detail_without_motion(scene):
    frames = apply_pyramid_blur(scene.transmission, 2).repeat(5, 1, 1, 1)
    wires = torch.zeros_like(frames)
    for index, frame in enumerate(wires):
        frame[..., 14 * index :: 70] = 0.2
    reference_only_detail = estimate_reflection_detail(
        make_static_burst(frames + wires), torch.zeros_like(scene.transmission)
    )[1]
    expected = wires[2, None] - apply_pyramid_blur(wires[2, None], 2)
    # A plain mean of the frames would leave a fifth of this wire, and bring in the other four.
    assert (reference_only_detail - expected).norm() < 0.15 * expected.norm()


def test_solve_layers_recovers_reflection_up_to_constant(scene):
    shifts = make_uniform_shifts(scene.transmission)
    frames = scene.transmission + warp_image(scene.reflection, shifts)
    solution = solve_layers(AlignedBurst(frames, shifts, torch.ones_like(frames[:, :1]), 2))
    error = (solution.reflection - scene.reflection)[..., 32:-32, 32:-32]
    assert error.std((2, 3)).mean() < 0.2 * scene.reflection.std()
    assert solution.mean_explained_fraction > 0.9
