from dataclasses import replace

import numpy as np
import torch

from reflectfree.engines.burst import motion_search
from reflectfree.engines.burst.layer_motion import FrameSet
from reflectfree.engines.burst.motion_refinement import refine_layer_motions
from reflectfree.engines.burst.motion_search import MIN_TWO_LAYER_COVERAGE, search_layer_motions
from reflectfree.engines.burst.residuals import detect_moving_highlights
from reflectfree.ops.filters import rgb_to_grayscale
from reflectfree.ops.warp import warp_image
from reflectfree.registration.plane_sweep import estimate_global_shifts
from tests.support.separations import make_uniform_shifts


def test_detect_moving_highlights_reveals_lamp_path_despite_misalignment(scene):
    path = torch.tensor([[-40, 2], [-19, 0], [0, 0], [23, -1], [41, -3]])
    frames = torch.cat([rgb_to_grayscale(scene.transmission).roll(x, 3) for x in (-1, 1, 0, 1, -1)])
    for frame, (x, y) in zip(frames, path.tolist(), strict=True):
        for row, column in ((50, 90), (140, 200), (220, 130)):
            frame[:, row + y : row + y + 4, column + x : column + x + 6] += 0.4
    actual = estimate_global_shifts(detect_moving_highlights(frames, torch.ones_like(frames)), 2)
    assert (actual - path).abs().max() < 0.5


def test_search_layer_motions_rejects_path_that_misaligns_stripes(scene, monkeypatch):
    stripes = 1 + 0.3 * (0.7 * (torch.arange(384) + torch.arange(288)[:, None])).sin()
    disparity = 1.5 * torch.linspace(0, 12, 384).sin().expand(1, 1, 288, 384)
    steps = torch.tensor([[-1.4, 0], [-0.7, 0], [0, 0], [0.7, 0], [1.4, 0]])[..., None, None]
    frames = warp_image(
        (rgb_to_grayscale(scene.transmission) * stripes).repeat(5, 1, 1, 1), steps * disparity
    )
    frame_set = FrameSet(frames, np.tile(np.eye(3), (5, 1, 1)), 2)

    def iter_perpendicular_models(_, tracked):
        return [replace(tracked, direction=tracked.direction.flip(1))]

    monkeypatch.setattr(motion_search, "_iter_candidate_models", iter_perpendicular_models)
    assert search_layer_motions(frame_set).two_layer_coverage < MIN_TWO_LAYER_COVERAGE


def test_refine_layer_motions_recovers_reflection_shifts(scene):
    shifts = make_uniform_shifts(scene.transmission)
    frames = rgb_to_grayscale(scene.transmission + warp_image(scene.reflection, shifts, "bicubic"))
    frame_set = FrameSet(frames, np.tile(np.eye(3), (5, 1, 1)), 2)
    initial_motions = search_layer_motions(frame_set).get_layer_motions(swap=False)
    motions = refine_layer_motions(frame_set, *initial_motions)
    assert motions[0].flow.norm(dim=1).median() < 0.1
    assert (frame_set.align_to_layers(*motions).shifts - shifts).norm(dim=1).median() < 0.3
