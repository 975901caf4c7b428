import torch

from reflectfree.registration.plane_sweep import estimate_global_shifts, run_semi_global_matching


def test_estimate_global_shifts_pads_thin_image_by_its_short_side(monkeypatch):
    sizes, rfft2 = [], torch.fft.rfft2
    monkeypatch.setattr(torch.fft, "rfft2", lambda x, size: sizes.append(size) or rfft2(x, size))
    image = torch.randn(1, 1, 16, 2000)
    shifts = estimate_global_shifts(torch.cat([image.roll(x, 3) for x in (-7, 0, 9)]), 1)
    assert shifts.round().tolist() == [[-7, 0], [0, 0], [9, 0]]
    assert sizes == [(32, 2016)]


def test_run_semi_global_matching_keeps_step_and_rejects_outlier():
    scores = torch.zeros(9, 10, 12)
    scores[2, :, :6], scores[6, :, 6:], scores[5, 4, 2] = 0.8, 0.8, 1.0
    disparity, _ = run_semi_global_matching(scores, torch.arange(9.0))
    assert (disparity[..., :6] == 2).all() and (disparity[..., 6:] == 6).all()
