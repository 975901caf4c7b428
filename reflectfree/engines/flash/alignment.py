"""The order of a flash pair, its alignment, and the flash-only image."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reflectfree.engines.flash.exposure_ratio import (
    PhotometricModel,
    compute_flash_variation,
    estimate_exposure_ratio,
)
from reflectfree.engines.preprocessing import compute_saturation_mask
from reflectfree.ops.blocks import average_pool_blocks
from reflectfree.ops.conversion import tensor_to_image
from reflectfree.ops.correlation import compute_block_ncc
from reflectfree.ops.filters import normalize_local_contrast, rgb_to_grayscale
from reflectfree.ops.resample import downsample_2x, downsample_to_max_pixels
from reflectfree.ops.tone import DEFAULT_CONTRAST, invert_tone_curve
from reflectfree.ops.warp import compute_inside_mask, flow_to_coordinates, remap_image
from reflectfree.registration.homography import OrbFeatures, estimate_homography, rescale_homography
from reflectfree.registration.optical_flow import (
    DenseMotion,
    estimate_optical_flow,
    propose_residual_flow,
)

FEATURE_PIXELS = 500_000  # larger images are halved for feature matching
PHOTOMETRY_PIXELS = 100_000
MIN_MATCHING_NCC = 0.25


@dataclass(frozen=True)
class PairAlignment:
    """The geometric and photometric relation of a flash frame to its ambient frame.

    Attributes:
        motion: The transmission's motion from the ambient frame to the flash frame.
        photometric_model: Exposure ratio and tone curve.
        flash_variation: See `compute_flash_variation`.
        matching_fraction: Fraction of the detail that correlates after alignment.
        has_homography: Whether the features matched; if not, the flow started from the identity.
    """

    motion: DenseMotion
    photometric_model: PhotometricModel
    flash_variation: float
    matching_fraction: float
    has_homography: bool


def is_flash_frame_first(
    first: Tensor,
    second: Tensor,
    flash_flags: tuple[bool | None, bool | None],
    recorded_ratio: float | None,
) -> bool:
    """Return whether the first of two (1, 3, H, W) linear frames is known to be the flash frame.

    Brightness counts only with a recorded ratio, second over first: cameras often expose the flash
    frame darker than the ambient one.
    """
    first_fired, second_fired = (bool(flag) for flag in flash_flags)
    if first_fired != second_fired:
        return first_fired
    if not recorded_ratio:
        return False
    first, second = (downsample_2x(rgb_to_grayscale(x), 4).flatten() for x in (first, second))
    gain = (second + 1e-3) / (first + 1e-3) / recorded_ratio
    return bool(gain.median() < 0.9 and gain.quantile(0.85) < 1.05)


def align_pair(
    ambient: Tensor, flash: Tensor, recorded_ratio: float | None, *, is_raw: bool
) -> PairAlignment:
    """Estimate the transmission's motion and the exposure ratio of (1, 3, H, W) linear frames."""
    ambient_gray, flash_gray = rgb_to_grayscale(ambient), rgb_to_grayscale(flash)
    octave_count = int(ambient_gray.numel() > FEATURE_PIXELS)
    homography = estimate_homography(
        *(OrbFeatures.detect(downsample_2x(x, octave_count)) for x in (ambient_gray, flash_gray))
    )
    initial = np.eye(3) if homography is None else rescale_homography(homography, octave_count)
    flow = DenseMotion(initial, ambient.new_zeros(1, 2, 1, 1)).compute_flow(ambient)
    *images, valid_mask = _prepare_photometric_samples(ambient, *_warp_flash(flash, flow))
    # Only the block weights use this ratio, so one channel and a typical tone curve suffice.
    first, second = (invert_tone_curve(x, 0 if is_raw else DEFAULT_CONTRAST) for x in images)
    initial_model = estimate_exposure_ratio(first, second, valid_mask, recorded_ratio, is_raw=True)

    def compute_transmission_weights(reference: Tensor, warped: Tensor) -> Tensor:
        """Favor blocks whose detail is also in the flash-only light, unlike a reflection's."""
        flash_only = (warped - initial_model.ratio[1] * reference).clamp_min(0) + 0.1 * warped
        details = normalize_local_contrast(reference), normalize_local_contrast(flash_only)
        return 0.03 + compute_block_ncc(*details).clamp_min(0) ** 2

    proposal = propose_residual_flow(ambient_gray, flash_gray, initial)
    motion = estimate_optical_flow(
        ambient_gray, flash_gray, initial, compute_transmission_weights, proposal
    )
    warped, inside_mask = _warp_flash(flash, motion.compute_flow(ambient))
    samples = _prepare_photometric_samples(ambient, warped, inside_mask)
    return PairAlignment(
        motion,
        estimate_exposure_ratio(*samples, recorded_ratio, is_raw=is_raw),
        compute_flash_variation(*samples),
        _compute_matching_fraction(ambient_gray, rgb_to_grayscale(warped)),
        homography is not None,
    )


def compute_flash_only(
    ambient: Tensor, flash: Tensor, flow: Tensor, photometric_model: PhotometricModel
) -> tuple[Tensor, Tensor]:
    """Compute the flash-only image, warp(flash) / exposure_ratio - ambient (Lei et al., Eq. 10).

    Args:
        ambient: (1, 3, H, W) linear RGB; 1.0 is saturation.
        flash: (1, 3, H, W) linear RGB with the white balance of `ambient`.
        flow: (1, 2, H, W) offsets (x, y) in pixels from `ambient` to `flash`.
        photometric_model: Per-channel exposure ratio, and the tone curve to invert first.

    Returns:
        flash_only: (1, 3, H, W) at the exposure of `ambient`. Noise can make it negative.
        invalid_mask: (1, 1, H, W); 1 where either image is saturated or `flow` leaves `flash`.
    """
    warped, inside_mask = _warp_flash(flash, flow)
    saturation_mask = compute_saturation_mask(ambient).maximum(compute_saturation_mask(warped))
    ratio, contrast = ambient.new_tensor(photometric_model.ratio), photometric_model.contrast
    flash_only = invert_tone_curve(warped, contrast).div_(ratio.view(3, 1, 1))
    flash_only.sub_(invert_tone_curve(ambient, contrast)).mul_(inside_mask)
    return flash_only, saturation_mask.maximum(1 - inside_mask)


def _warp_flash(flash: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """Return the warped (1, 3, H, W) frame, and the (1, 1, H, W) mask of where it has data."""
    coordinates = flow_to_coordinates(flow)
    return remap_image(flash, coordinates), compute_inside_mask(coordinates)


def _compute_matching_fraction(ambient: Tensor, warped: Tensor) -> float:
    """Return the fraction of the detail of two (1, 1, H, W) frames that correlates at all.

    A textured reflection lowers the correlation everywhere; only misalignment brings it to zero.
    """
    ambient_detail, flash_detail = (
        normalize_local_contrast(downsample_2x(x, 2)) for x in (ambient, warped)
    )
    weight = average_pool_blocks(ambient_detail.square()).square()
    is_matching = compute_block_ncc(ambient_detail, flash_detail) > MIN_MATCHING_NCC
    return float((is_matching * weight).sum() / (weight.sum() + 1e-6))


def _prepare_photometric_samples(
    ambient: Tensor, warped: Tensor, inside_mask: Tensor
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return both aligned frames downsampled to (h, w, 3), and an (h, w) mask of valid pixels."""
    # A downsampled pixel that is nearly white may include saturated ones.
    valid_mask = inside_mask * (1 - compute_saturation_mask(torch.maximum(ambient, warped) / 0.85))
    small_ambient, small_flash, small_mask = (
        tensor_to_image(downsample_to_max_pixels(x, PHOTOMETRY_PIXELS))
        for x in (ambient, warped, valid_mask)
    )
    return small_ambient, small_flash, small_mask[..., 0] > 0.99
