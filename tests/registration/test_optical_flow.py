import numpy as np
import torch

from reflectfree.ops.filters import rgb_to_grayscale
from reflectfree.ops.resample import resize_bilinear
from reflectfree.ops.warp import warp_image
from reflectfree.registration.optical_flow import estimate_optical_flow

INTERIOR = np.s_[..., 32:-32, 32:-32]


def test_estimate_optical_flow_recovers_smooth_deformation(scene):
    image = rgb_to_grayscale(scene.transmission)
    expected = resize_bilinear(1.5 * torch.randn(1, 2, 3, 3), image.shape)
    reference = warp_image(image, expected, "bicubic")
    actual = estimate_optical_flow(reference, 2 * image, np.eye(3)).compute_flow(reference)
    assert (actual - expected)[INTERIOR].norm(dim=1).mean() < 0.2
