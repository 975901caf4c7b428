"""Geometric and photometric registration of a video clip to a still that was taken during it."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch

from reflectfree.registration.homography import OrbFeatures, estimate_homography

_MIN_COVERAGE = 0.5  # the fraction of the still that a clip frame must show
_MIN_CORRELATION = 0.9
_QUANTILES = np.linspace(0.002, 0.998, 64)
_LOCAL_GAIN_CELLS = 24  # along the longer side
_BLUR_SIGMAS = (0.01, 0.5, 0.7, 1.0, 1.4)
_MAX_SAMPLE_COUNT = 100_000


def match_clip_to_still(
    still: np.ndarray, frames: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], int] | None:
    """Resample `frames` to the framing, colors and sharpness that the still has.

    One transform, estimated on the frame nearest in time to the still, is applied to all frames,
    which preserves their relative motion.

    Args:
        still: (H, W, 3) uint8 or uint16 code values.
        frames: (h, w, 3) uint8 or uint16 code values in the same orientation.

    Returns:
        Images with the shape and dtype of `still`, and the index of the one that the still has
        replaced; or None if no frame matches the still.
    """
    target = _normalize_pixels(still)
    features = _detect_features(target)
    homographies = [_register_frame(features, target, _normalize_pixels(frame)) for frame in frames]
    correlations = [
        -1 if homography is None else _compute_correlation(target, frame, homography)
        for frame, homography in zip(frames, homographies, strict=True)
    ]
    nearest = int(np.argmax(correlations))
    if (common := homographies[nearest]) is None or correlations[nearest] < _MIN_CORRELATION:
        return None
    aligned, is_valid = _warp_image(_normalize_pixels(frames[nearest]), common, target.shape)
    transfer_colors = _fit_color_transfer(aligned, target, is_valid)
    aligned = transfer_colors(aligned)
    local_gain = _compute_local_gain(aligned, target, is_valid)
    target = _match_sharpness(target, aligned * local_gain, is_valid)
    images = []
    for index, (frame, homography) in enumerate(zip(frames, homographies, strict=True)):
        image, is_valid = _warp_image(_normalize_pixels(frame), common, target.shape)
        to_still = np.eye(3) if homography is None else np.linalg.inv(homography) @ common
        image = transfer_colors(image) * _warp_image(local_gain, to_still, target.shape)[0]
        # Outside the clip, the still follows the dominant motion and so shows no second layer.
        image[~is_valid] = _warp_image(target, to_still, target.shape)[0][~is_valid]
        image = (target if index == nearest else image).clip(0, 1)
        images.append(np.rint(image * np.iinfo(still.dtype).max).astype(still.dtype))
    return images, nearest


def _normalize_pixels(pixels: np.ndarray) -> np.ndarray:
    return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)


def _detect_features(image: np.ndarray) -> OrbFeatures:
    """`image` is (H, W, 3) display-encoded in [0, 1]; its square approximates linear RGB."""
    return OrbFeatures.detect(torch.from_numpy(image * image).permute(2, 0, 1)[None])


def _register_frame(
    features: OrbFeatures, target: np.ndarray, frame: np.ndarray
) -> np.ndarray | None:
    """Return the (3, 3) homography from the pixels of `target` to those of `frame`."""
    scale = max(frame.shape[:2]) / max(target.shape[:2])
    shift_y, shift_x = (
        np.array(frame.shape[:2]) - 1 - scale * np.subtract(target.shape[:2], 1)
    ) / 2
    centering = np.array([[scale, 0, shift_x], [0, scale, shift_y], [0, 0, 1]])
    centered, _ = _warp_image(frame, centering, target.shape)
    homography = estimate_homography(features, _detect_features(centered))
    return None if homography is None else centering @ homography


def _warp_image(
    image: np.ndarray, homography: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return `image` sampled at `homography` of each pixel in `shape`, and an (H, W) valid mask."""
    size, inverse = (shape[1], shape[0]), cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(
        image, homography, size, flags=cv2.INTER_CUBIC | inverse, borderMode=cv2.BORDER_REPLICATE
    )
    ones = np.ones(image.shape[:2], np.uint8)
    return warped, cv2.warpPerspective(ones, homography, size, flags=inverse) > 0


def _compute_correlation(target: np.ndarray, frame: np.ndarray, homography: np.ndarray) -> float:
    """Return the correlation of the green channels where they overlap, or -1 for little overlap."""
    green, is_valid = _warp_image(frame[..., 1].astype(np.float32), homography, target.shape)
    if is_valid.mean() < _MIN_COVERAGE or np.ptp(green[is_valid]) == 0:
        return -1
    return float(np.corrcoef(green[is_valid], target[..., 1][is_valid])[0, 1])


def _fit_color_transfer(
    source: np.ndarray, target: np.ndarray, is_valid: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit per-channel curves (histogram matching), then an affine map for the primaries."""
    step = max(1, is_valid.size // _MAX_SAMPLE_COUNT)
    source_samples, target_samples = (
        cv2.GaussianBlur(image, (0, 0), 2)[is_valid][::step] for image in (source, target)
    )
    inputs, outputs = (np.quantile(x, _QUANTILES, axis=0) for x in (source_samples, target_samples))

    def apply_curves(image: np.ndarray) -> np.ndarray:
        channels = [
            np.interp(
                image[..., channel], [0, *inputs[:, channel], 1], [0, *outputs[:, channel], 1]
            )
            for channel in range(3)
        ]
        return np.stack(channels, -1, dtype=np.float32)

    mapped = apply_curves(source_samples).astype(np.float64)
    design = np.column_stack([mapped, np.ones(len(mapped))])
    # Ridge regression toward the identity, because the channels of a gray scene are collinear.
    normal_matrix = design.T @ design / len(design) + 1e-5 * np.eye(4)
    correction = np.linalg.solve(normal_matrix, design.T @ (target_samples - mapped) / len(design))
    return lambda image: cv2.transform(apply_curves(image), np.eye(3, 4) + correction.T)


def _compute_local_gain(source: np.ndarray, target: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return the smooth (H, W, 3) ratio target / source, which models local tone mapping."""
    height, width = is_valid.shape
    scale = _LOCAL_GAIN_CELLS / max(height, width)
    grid_size = max(1, round(width * scale)), max(1, round(height * scale))
    source_means, target_means = (
        cv2.resize(image * is_valid[..., None], grid_size, interpolation=cv2.INTER_AREA)
        for image in (source, target)
    )
    gains = cv2.GaussianBlur((target_means + 0.01) / (source_means.clip(0) + 0.01), (0, 0), 0.7)
    return cv2.resize(gains, (width, height), interpolation=cv2.INTER_CUBIC)


def _match_sharpness(still: np.ndarray, frame: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Blur `still` to resemble `frame`: detail that only one frame has looks like a reflection."""
    candidates = (cv2.GaussianBlur(still, (0, 0), sigma) for sigma in _BLUR_SIGMAS)
    mask = is_valid.astype(np.uint8)
    return min(candidates, key=lambda blurred: cv2.norm(blurred, frame, cv2.NORM_L1, mask))
