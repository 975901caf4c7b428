"""The stages before the networks: load, order, align, subtract and merge the flash shots."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from reflectfree.core.image import Photo
from reflectfree.core.notices import Notice
from reflectfree.core.separation import Diagnostics
from reflectfree.engines.flash.alignment import (
    PairAlignment,
    align_pair,
    compute_flash_only,
    is_flash_frame_first,
)
from reflectfree.engines.flash.exposure_ratio import compute_stored_value_ratio
from reflectfree.engines.flash.merging import merge_flash_only
from reflectfree.engines.preprocessing import (
    check_compatible,
    load_pyramid_level,
    select_detail_level,
    select_pyramid_level,
)
from reflectfree.errors import InputError
from reflectfree.ops.filters import apply_pyramid_blur, rgb_to_grayscale
from reflectfree.ops.pyramid import build_image_pyramid
from reflectfree.ops.resample import downsample_2x

ALIGNMENT_PIXELS = 800_000
MIN_FLASH_VARIATION = 0.06
MIN_SAME_SCENE_FRACTION = 0.15  # of PairAlignment.matching_fraction, without a homography
MAX_MATCHING_DEFICIT = 0.15  # below the best shot's matching_fraction

SWAPPED = Notice("swapped", "The flash photo was given first, so the two were exchanged.")
EXPOSURE_ESTIMATED = Notice(
    "exposure-estimated",
    "The recorded exposures do not fit the pixels, so the ratio was measured instead.",
)


@dataclass(frozen=True)
class FlashCue:
    """The inputs of the flash networks, as pyramids from the detail level to the working level.

    Attributes:
        reference: The ambient photo.
        reference_index: Its index in `[ambient, *flashes]`.
        detail_level: Pyramid level of element 0 of each list; element -1 is the working level.
        ambient: (1, 3, H, W) linear RGB as loaded; 1.0 is saturation.
        flash_only: (1, 3, H, W) linear RGB at the exposure of `ambient`.
        invalid_mask: (1, 1, H, W) fraction of each pixel whose `flash_only` is unknown.
        alignment: That of the best aligned flash shot.
        flash_count: Number of flash shots in `flash_only`.
    """

    reference: Photo
    reference_index: int
    detail_level: int
    ambient: list[Tensor]
    flash_only: list[Tensor]
    invalid_mask: list[Tensor]
    alignment: PairAlignment
    flash_count: int
    notices: tuple[Notice, ...]

    @property
    def has_flash_light(self) -> bool:
        return self.alignment.flash_variation >= MIN_FLASH_VARIATION

    @property
    def preview_flash_only(self) -> Tensor:
        """The level of `flash_only` that has at most ALIGNMENT_PIXELS."""
        level = select_pyramid_level(self.reference, ALIGNMENT_PIXELS)
        return self.flash_only[min(level - self.detail_level, len(self.flash_only) - 1)]

    @property
    def diagnostics(self) -> Diagnostics:
        model = self.alignment.photometric_model
        return {
            "exposure_ratio": round(model.ratio[1], 4),
            "exposure_source": model.source,
            "flash_variation": round(self.alignment.flash_variation, 3),
            "matching_share": round(self.alignment.matching_fraction, 3),
            "flashes_used": self.flash_count,
        }


@dataclass(frozen=True, eq=False)
class _FlashShot:
    photo: Photo
    alignment: PairAlignment
    flash_only: Tensor
    invalid_mask: Tensor
    is_same_scene: bool


def extract_flash_cue(
    ambient: Photo, flashes: Sequence[Photo], device: torch.device, working_pixels: int = 350_000
) -> FlashCue:
    """Compute the flash-only image of one or more flash shots, in the view of the ambient photo.

    Raises:
        InputError: The photos differ in size or kind, or no flash shot shows the ambient scene.
    """
    detail_level = select_detail_level(ambient)
    alignment_octaves = select_pyramid_level(ambient, ALIGNMENT_PIXELS) - detail_level
    # FlashNet expects the low noise of a downsampled image.
    working_pixels = min(working_pixels, ambient.shape[0] * ambient.shape[1] // 2)
    octave_count = select_pyramid_level(ambient, working_pixels) - detail_level

    def load_image(photo: Photo) -> Tensor:
        check_compatible(photo, ambient)
        return load_pyramid_level(photo.copy_white_balance(ambient), detail_level, device)

    ambient_image, flash_image = load_image(ambient), load_image(flashes[0])
    is_swapped = is_flash_frame_first(
        downsample_2x(ambient_image, alignment_octaves),
        downsample_2x(flash_image, alignment_octaves),
        (ambient.exposure.flash_fired, flashes[0].exposure.flash_fired),
        compute_stored_value_ratio(ambient, flashes[0]),
    )
    if is_swapped:
        ambient, flashes = flashes[0], [ambient, *flashes[1:]]
        ambient_image, flash_image = load_image(ambient), load_image(flashes[0])
    pyramid = build_image_pyramid(ambient_image, octave_count)

    def subtract_ambient(flash: Photo, image: Tensor) -> _FlashShot:
        small = downsample_2x(image, alignment_octaves)
        recorded_ratio = compute_stored_value_ratio(ambient, flash)
        alignment = align_pair(
            pyramid[alignment_octaves], small, recorded_ratio, is_raw=ambient.is_raw
        )
        is_same_scene = (
            alignment.has_homography
            or alignment.matching_fraction >= MIN_SAME_SCENE_FRACTION
            or not (_has_contrast(pyramid[-1]) and _has_contrast(small))
        )
        flow = alignment.motion.compute_flow(ambient_image, alignment_octaves)
        cue = compute_flash_only(ambient_image, image, flow, alignment.photometric_model)
        return _FlashShot(flash, alignment, *cue, is_same_scene)

    shots = [subtract_ambient(flashes[0], flash_image)]
    del flash_image
    shots += [subtract_ambient(flash, load_image(flash)) for flash in flashes[1:]]
    shots, notices = _select_usable_shots(shots, ambient)
    flash_only, invalid_mask = merge_flash_only(
        ambient_image, [x.flash_only for x in shots], [x.invalid_mask for x in shots]
    )
    if ambient.is_raw and any(
        compute_stored_value_ratio(ambient, shot.photo)
        and shot.alignment.photometric_model.source == "pixels"
        for shot in shots
    ):
        notices.append(EXPOSURE_ESTIMATED)
    return FlashCue(
        ambient,
        int(is_swapped),
        detail_level,
        pyramid,
        build_image_pyramid(flash_only, octave_count),
        build_image_pyramid(invalid_mask, octave_count),
        shots[0].alignment,
        len(shots),
        (*([SWAPPED] if is_swapped else []), *notices),
    )


def compute_flash_confidence(
    ambient: Tensor, flash_only: Tensor, invalid_mask: Tensor, *, full_confidence_ratio: float = 0.2
) -> Tensor:
    """Return a (1, 1, H, W) map that is 1 where flash_only / ambient >= full_confidence_ratio."""
    flash_intensity, ambient_intensity = (
        apply_pyramid_blur(rgb_to_grayscale(x), 1) for x in (flash_only, ambient)
    )
    confidence = flash_intensity / (full_confidence_ratio * ambient_intensity + 1e-3)
    return confidence.clamp(0, 1) * (1 - invalid_mask)


def _select_usable_shots(
    shots: list[_FlashShot], ambient: Photo
) -> tuple[list[_FlashShot], list[Notice]]:
    """Return the shots to merge, best aligned first, and a notice for each of the others."""
    matching = [shot for shot in shots if shot.is_same_scene]
    if not matching:
        raise InputError(
            f"{shots[0].photo.name}: does not show the same scene as {ambient.name};"
            " give a pair shot from one spot"
        )
    lit = [x for x in matching if x.alignment.flash_variation >= MIN_FLASH_VARIATION]
    ranked = sorted(lit or matching, key=lambda shot: -shot.alignment.matching_fraction)
    min_fraction = ranked[0].alignment.matching_fraction - MAX_MATCHING_DEFICIT
    usable = [shot for shot in ranked if shot.alignment.matching_fraction >= min_fraction]
    notices = [
        Notice("no-flash", f"Left out {shot.photo.name}, which has no flash light.")
        if shot in matching and shot not in ranked
        else Notice("unaligned", f"Left out {shot.photo.name}, which does not match the others.")
        for shot in shots
        if shot not in usable
    ]
    return usable, notices


def _has_contrast(image: Tensor) -> bool:
    return float(rgb_to_grayscale(image).std() / (image.mean() + 0.01)) > 0.05
