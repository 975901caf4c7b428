"""The exposure ratio of a flash frame to its ambient frame, from metadata and from pixels.

In linear RGB, `flash = ratio * (ambient + flash_only)`. Since flash-only light is not negative,
the pixels give an upper bound on the ratio. They also measure it at every edge that the flash does
not light: across the edge of a reflection or an ambient shadow, the gradients of the two frames
differ by the ratio alone. Each such edge votes in a histogram of log ratios.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from reflectfree.core.image import Photo
from reflectfree.core.metadata import Exposure
from reflectfree.ops.tone import DEFAULT_CONTRAST, invert_tone_curve

CANDIDATE_CONTRASTS = (0.0, 0.2, 0.4, 0.6)
LOG_RATIOS = np.arange(-6, 6, 0.01)
MIN_INTENSITY = 0.002
MIN_SAMPLE_COUNT = 16
# Standard deviations of the priors; the first three are in natural log units of the ratio.
RECORDED_RATIO_SIGMA, UNKNOWN_RATIO_SIGMA, WHITE_BALANCE_SIGMA = 0.25, 0.6, 0.2
CONTRAST_SIGMA = 0.12


@dataclass(frozen=True)
class PhotometricModel:
    """How the flash frame's values relate to the ambient frame's.

    Attributes:
        ratio: Exposure ratio, flash over ambient, for each of R, G and B.
        contrast: Tone curve to invert in both frames before `ratio` applies.
        source: "metadata" or "pixels".
    """

    ratio: tuple[float, ...]
    contrast: float = 0.0
    source: str = "metadata"


def compute_recorded_ratio(ambient: Exposure, flash: Exposure) -> float | None:
    """Return the ratio of exposures (Lei et al., Eq. 10, with ISO and aperture), if known.

    A setting that neither file records is assumed to be equal.
    """
    if not (ambient.seconds and flash.seconds):
        return None
    ratio = flash.seconds / ambient.seconds
    for ambient_value, flash_value, exponent in (
        (ambient.iso, flash.iso, 1),
        (ambient.f_number, flash.f_number, -2),
    ):
        if ambient_value and flash_value:
            ratio *= (flash_value / ambient_value) ** exponent
        elif ambient_value or flash_value:
            return None
    return ratio


def compute_stored_value_ratio(ambient: Photo, flash: Photo) -> float | None:
    """Return the recorded ratio of the stored values, which a baseline exposure scales down."""
    ratio = compute_recorded_ratio(ambient.exposure, flash.exposure)
    return ratio and ratio * 2 ** (ambient.baseline_exposure - flash.baseline_exposure)


def estimate_exposure_ratio(
    ambient: np.ndarray,
    flash: np.ndarray,
    valid_mask: np.ndarray,
    recorded_ratio: float | None,
    *,
    is_raw: bool,
) -> PhotometricModel:
    """Return the most probable photometric model of two small aligned frames.

    Args:
        ambient: (H, W, 3) float32 from `Photo.to_linear_rgb`.
        flash: The same, aligned to `ambient`.
        valid_mask: (H, W) bool; True where both frames have unsaturated data.
        recorded_ratio: The ratio from metadata, if known.
        is_raw: Raws have no tone curve and one ratio; rendered frames have one for each channel.
    """
    valid_mask = _erode_mask(valid_mask, 5)
    if is_raw:
        return _estimate_raw_ratio(_to_gray(ambient), _to_gray(flash), valid_mask, recorded_ratio)
    candidates = [
        _estimate_channel_ratios(ambient, flash, valid_mask, recorded_ratio, contrast)
        for contrast in CANDIDATE_CONTRASTS
    ]
    return max(candidates, key=lambda candidate: candidate[0])[1]


def compute_flash_variation(
    ambient: np.ndarray, flash: np.ndarray, valid_mask: np.ndarray
) -> float:
    """Return how far two aligned (H, W, 3) frames differ beyond any global tone mapping.

    It is the 95th percentile of the residual in natural log units, near 0 if the flash lit nothing.
    """
    valid_mask = _erode_mask(valid_mask, 7)
    if valid_mask.sum() < MIN_SAMPLE_COUNT:
        return 0.0
    images = (cv2.blur(_to_gray(image), (5, 5)) for image in (ambient, flash))
    x, y = (np.log(image[valid_mask].clip(0) + 0.05 * image.mean() + 1e-4) for image in images)
    basis = np.vander(x - x.mean(), 4)
    return float(np.quantile(np.abs(y - basis @ np.linalg.lstsq(basis, y)[0]), 0.95))


def _estimate_channel_ratios(
    ambient: np.ndarray,
    flash: np.ndarray,
    valid_mask: np.ndarray,
    recorded_ratio: float | None,
    contrast: float,
) -> tuple[float, PhotometricModel]:
    """Return the log posterior and the best model of rendered frames under one tone curve."""
    ambient, flash = invert_tone_curve(ambient, contrast), invert_tone_curve(flash, contrast)
    thresholds = [0.3 * (_to_gray(image) + 1e-6) for image in (ambient, flash)]
    prior_mean = np.log(recorded_ratio or 1)
    prior_sigma = RECORDED_RATIO_SIGMA if recorded_ratio else UNKNOWN_RATIO_SIGMA
    posteriors = []
    for ambient_channel, flash_channel in zip(cv2.split(ambient), cv2.split(flash), strict=True):
        # In a saturated color, the weak channels have been clipped to the gamut.
        is_in_gamut = (ambient_channel > thresholds[0]) & (flash_channel > thresholds[1])
        votes, bound = _collect_ratio_votes(
            ambient_channel, flash_channel, valid_mask & is_in_gamut
        )
        posteriors.append(_compute_log_posterior(votes, bound, prior_mean, prior_sigma))
    shared_log_ratio = LOG_RATIOS[np.argmax(sum(posteriors))]
    coupled = (
        np.array(posteriors) - 0.5 * ((LOG_RATIOS - shared_log_ratio) / WHITE_BALANCE_SIGMA) ** 2
    )
    ratio = tuple(np.exp(LOG_RATIOS[coupled.argmax(1)]).tolist())
    score = coupled.max(1).sum() - 0.5 * ((contrast - DEFAULT_CONTRAST) / CONTRAST_SIGMA) ** 2
    return score, PhotometricModel(ratio, contrast, "pixels")


def _estimate_raw_ratio(
    ambient: np.ndarray, flash: np.ndarray, valid_mask: np.ndarray, recorded_ratio: float | None
) -> PhotometricModel:
    """Keep the recorded ratio unless the (H, W) linear frames clearly contradict it."""
    votes, upper_bound = _collect_ratio_votes(ambient, flash, valid_mask)
    prior_mean, prior_sigma = (
        (np.log(recorded_ratio), 1.0)
        if recorded_ratio
        else (upper_bound - 0.2, UNKNOWN_RATIO_SIGMA)
    )
    best_index = _compute_log_posterior(votes, upper_bound, prior_mean, prior_sigma).argmax()
    if recorded_ratio:
        recorded_votes = votes[np.abs(LOG_RATIOS - prior_mean) < 0.06].max(initial=0)
        # Unlit edges give a narrow peak. Lit edges that only lose contrast give a wide one.
        distance = np.abs(LOG_RATIOS - LOG_RATIOS[best_index])
        flank_votes = votes[np.abs(distance - 0.12) < 0.02].max()
        min_votes = max(4 * recorded_votes + 0.01, 2.5 * flank_votes)
        if prior_mean < upper_bound + 0.1 and votes[best_index] < min_votes:
            return PhotometricModel((recorded_ratio,) * 3)
    return PhotometricModel((float(np.exp(LOG_RATIOS[best_index])),) * 3, source="pixels")


def _collect_ratio_votes(
    ambient: np.ndarray, flash: np.ndarray, valid_mask: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the fraction of (H, W) pixels voting for each of LOG_RATIOS, and the upper bound."""
    ambient, flash = (cv2.GaussianBlur(x, (0, 0), 1) for x in (ambient, flash))
    min_intensity = max(MIN_INTENSITY, 0.2 * np.median(ambient[::3, ::3]))
    is_sample = valid_mask & (ambient > min_intensity) & (flash > MIN_INTENSITY / 4)
    is_sample[::2] = False  # the 7 x 7 windows overlap, so half of the rows suffice
    if is_sample.sum() < MIN_SAMPLE_COUNT:
        return np.zeros_like(LOG_RATIOS), 0.0
    intensity_log_ratio = np.log(flash[is_sample] / ambient[is_sample])

    def average_dot(a: tuple[np.ndarray, ...], b: tuple[np.ndarray, ...]) -> np.ndarray:
        return cv2.blur((a[0] * b[0] + a[1] * b[1]) * valid_mask, (7, 7))[is_sample]

    ambient_gradient, flash_gradient = (
        (cv2.Sobel(x, -1, 1, 0), cv2.Sobel(x, -1, 0, 1)) for x in (ambient, flash)
    )
    ambient_energy = average_dot(ambient_gradient, ambient_gradient) + 1e-12
    flash_energy = average_dot(flash_gradient, flash_gradient) + 1e-12
    gradient_log_ratio = 0.5 * np.log(flash_energy / ambient_energy)
    ncc = average_dot(ambient_gradient, flash_gradient) / np.sqrt(ambient_energy * flash_energy)
    # A lit edge scales like the intensity around it; only an unlit edge scales less.
    unlit_weight = np.interp(
        intensity_log_ratio - gradient_log_ratio, [-0.04, -0.03, 0.03, 0.15], [0, 0.15, 0.15, 1]
    )
    is_edge = ambient_energy > (0.08 * ambient[is_sample]) ** 2
    weights = ncc.clip(0.5) ** 30 * unlit_weight * is_edge
    votes = np.histogram(gradient_log_ratio, len(LOG_RATIOS), (-6.005, 5.995), weights=weights)[0]
    votes = np.convolve(votes, np.exp(-0.5 * (np.arange(-9, 10) / 3) ** 2), "same")
    return votes / len(weights), float(np.quantile(intensity_log_ratio, 0.02))


def _compute_log_posterior(
    votes: np.ndarray, upper_bound: float, prior_mean: float, prior_sigma: float
) -> np.ndarray:
    """Return the unnormalized log posterior of LOG_RATIOS. The prior has a spike at its mean."""
    bound_penalty = ((LOG_RATIOS - upper_bound).clip(0) / 0.05) ** 2
    deviation = LOG_RATIOS - prior_mean
    spike = np.log1p(4 * np.exp(-0.5 * (deviation / 0.08) ** 2))
    return (
        2 * np.log(votes + 0.001) + spike - 0.5 * ((deviation / prior_sigma) ** 2 + bound_penalty)
    )


def _to_gray(image: np.ndarray) -> np.ndarray:
    return cv2.transform(image, np.full((1, 3), 1 / 3))


def _erode_mask(mask: np.ndarray, side: int) -> np.ndarray:
    return cv2.erode(mask.astype(np.uint8), np.ones((side, side), np.uint8)) > 0
