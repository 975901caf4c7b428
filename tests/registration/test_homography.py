import numpy as np
import torch

from reflectfree.ops.warp import compute_homography_flow, warp_image
from reflectfree.registration.homography import OrbFeatures, estimate_homography
from tests.support.separations import make_unrelated_image


def make_homography_flow(homography):
    return compute_homography_flow(
        torch.tensor(homography).float()[None], torch.zeros(1, 2, 288, 384)
    )


def test_estimate_homography_recovers_motion_under_other_lighting(scene):
    expected = np.array([[1.01, 0.02, 4], [-0.02, 0.99, -3], [2e-5, 0, 1]])
    moving = warp_image(scene.transmission, make_homography_flow(np.linalg.inv(expected)))
    moving = moving * torch.linspace(0.5, 3, 384)
    actual = estimate_homography(OrbFeatures.detect(scene.transmission), OrbFeatures.detect(moving))
    assert (make_homography_flow(actual) - make_homography_flow(expected)).abs().mean() < 0.5


def test_estimate_homography_returns_none_for_unrelated_or_blank_image(scene):
    reference = OrbFeatures.detect(scene.transmission)
    for image in (make_unrelated_image(1), torch.zeros_like(scene.transmission)):
        assert estimate_homography(reference, OrbFeatures.detect(image)) is None
