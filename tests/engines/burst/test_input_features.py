from dataclasses import replace

import torch

from reflectfree.engines.burst.input_features import (
    compute_temporal_outlier_features,
)
from tests.support.separations import make_static_burst


def test_temporal_outlier_features_distinguish_reflection_from_occluder(scene):
    frames = (scene.transmission * (0.6 + 0.4 * torch.rand(288, 384))).repeat(5, 1, 1, 1)
    frames[2, :, 40:100, 40:100] += 0.3
    frames[2, :, 160:220, 240:300] = 1 + 0.1 * torch.rand(60, 60)
    excess, similarity, *_ = compute_temporal_outlier_features(make_static_burst(frames))[0]
    assert excess[40:100, 40:100].min() > 0.5 and excess[:30].max() == 0
    assert similarity[70, 70] > 1 and abs(similarity[190, 270]) < 0.3


def test_temporal_outlier_features_match_lamp_only_along_reflection_motion():
    frames, shifts = torch.full((5, 3, 128, 320), 0.05), torch.zeros(5, 2, 128, 320)
    for index, x in enumerate((-80, -40, 0, 40, 80)):
        shifts[index, 0] = -x + 6 * (x != 0)  # a little out
        frames[index, :, 24:32, 160 + x : 168 + x] = 1
        frames[index, :, 96:104, 160 + x // 3 : 168 + x // 3] = 1
    match = compute_temporal_outlier_features(replace(make_static_burst(frames), shifts=shifts))[
        0, 3
    ]
    assert match[28, 164] > 1.2 and match[100, 164] < 0.5
