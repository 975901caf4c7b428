"""Full-reference metrics. Images are (H, W, 3) float32, sRGB-encoded, in [0, 1]."""

import cv2
import numpy as np

MAX_PSNR_DB = 100.0
SSIM_WINDOW_SIZE = 11
SSIM_WINDOW_SIGMA = 1.5
SSIM_C1 = 0.01**2
SSIM_C2 = 0.03**2


def compute_psnr(image: np.ndarray, target: np.ndarray) -> float:
    """Return the peak signal-to-noise ratio in dB, at most MAX_PSNR_DB."""
    mse = float(np.mean(np.square(image - target), dtype=np.float64))
    return min(MAX_PSNR_DB, -10 * float(np.log10(mse))) if mse else MAX_PSNR_DB


def compute_ssim(image: np.ndarray, target: np.ndarray) -> float:
    """Return the structural similarity (Wang et al. 2004), averaged over pixels and channels."""

    def compute_local_mean(values: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(values, (SSIM_WINDOW_SIZE, SSIM_WINDOW_SIZE), SSIM_WINDOW_SIGMA)

    image_mean, target_mean = compute_local_mean(image), compute_local_mean(target)
    mean_product, mean_square_sum = image_mean * target_mean, image_mean**2 + target_mean**2
    luminance_term = (2 * mean_product + SSIM_C1) / (mean_square_sum + SSIM_C1)
    covariance = compute_local_mean(image * target) - mean_product
    variance_sum = compute_local_mean(image**2 + target**2) - mean_square_sum
    ssim_map = luminance_term * (2 * covariance + SSIM_C2) / (variance_sum + SSIM_C2)
    if min(target.shape[:2]) >= SSIM_WINDOW_SIZE:
        margin = SSIM_WINDOW_SIZE // 2
        ssim_map = ssim_map[margin:-margin, margin:-margin]
    return float(ssim_map.mean(dtype=np.float64))


def compute_ncc(image: np.ndarray, target: np.ndarray) -> float:
    """Return the normalized cross-correlation of all samples, or 0 if an image is constant."""
    if np.ptp(image) == 0 or np.ptp(target) == 0:
        return 0.0
    return float(np.corrcoef(image.ravel(), target.ravel())[0, 1])
