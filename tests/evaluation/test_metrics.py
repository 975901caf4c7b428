import numpy as np
import pytest
from skimage import metrics

from reflectfree.evaluation.metrics import MAX_PSNR_DB, compute_ncc, compute_psnr, compute_ssim
from tests.support.fixtures import make_test_image

TARGET = (make_test_image(1) / 255).astype(np.float32)
NOISY = TARGET + np.random.default_rng(0).normal(0, 0.05, TARGET.shape).astype(np.float32)


def test_compute_ssim_matches_scikit_image():
    expected = metrics.structural_similarity(
        NOISY,
        TARGET,
        data_range=1,
        channel_axis=2,
        gaussian_weights=True,
        use_sample_covariance=False,
    )

    assert compute_ssim(NOISY, TARGET) == pytest.approx(expected, abs=1e-4)


def test_compute_psnr_matches_scikit_image():
    expected = metrics.peak_signal_noise_ratio(TARGET, NOISY)

    assert compute_psnr(NOISY, TARGET) == pytest.approx(expected)
    assert compute_psnr(TARGET, TARGET) == MAX_PSNR_DB


def test_compute_ncc_ignores_gain_and_offset():
    assert compute_ncc(TARGET / 2 + 0.1, TARGET) == pytest.approx(1)
    assert compute_ncc(TARGET * 0, TARGET) == 0
