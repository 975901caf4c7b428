"""The flash engine: extract the flash-only cue, predict the reflection, refine it to full size."""

from collections.abc import Sequence

import torch

from reflectfree.core.image import Photo
from reflectfree.core.notices import TOO_SMALL, Notice
from reflectfree.core.progress import ProgressCallback, ignore_progress
from reflectfree.core.separation import Separation
from reflectfree.engines.flash.config import DEFAULT_FLASH_CONFIG, FlashConfig
from reflectfree.engines.flash.cue import FlashCue, compute_flash_confidence, extract_flash_cue
from reflectfree.engines.flash.inference import (
    predict_reflection,
    refine_coarse_to_fine,
)
from reflectfree.engines.preprocessing import MIN_IMAGE_SIDE, check_compatible, render_step_image
from reflectfree.engines.upsampling import upsample_reflection
from reflectfree.models.model_store import ModelStore
from reflectfree.ops.conversion import tensor_to_image

NO_FLASH = Notice(
    "no-flash",
    "Found no flash light in the flash photo, so the picture is unchanged.",
    "Force the flash on and move closer, or shoot a burst instead.",
    warning=True,
)
WEAK_FLASH = Notice(
    "weak-flash",
    "The flash lit little of the scene, so reflections may remain.",
    "Raise the flash power or move closer; for a distant view, shoot a burst.",
    warning=True,
)
POOR_MATCH = Notice(
    "poor-match",
    "Much of the flash photo does not match the ambient one, so little or nothing was removed.",
    "Hold the camera still between the two; for a view that the flash misses, shoot a burst.",
    warning=True,
)
NO_REFLECTION = Notice(
    "no-reflection",
    "Found no clear reflection, so the picture is unchanged.",
    "If there is a faint one, use more flash, or shoot a burst.",
    warning=True,
)


@torch.inference_mode()
def separate_flash(
    ambient: Photo,
    flashes: Sequence[Photo],
    model_store: ModelStore,
    progress: ProgressCallback = ignore_progress,
    config: FlashConfig = DEFAULT_FLASH_CONFIG,
) -> Separation:
    """Split the ambient photo into transmission and reflection, guided by its flash shots."""
    if min(ambient.shape) < MIN_IMAGE_SIDE:
        check_compatible(flashes[0], ambient)
        return Separation(ambient, None, notices=(TOO_SMALL,))

    progress("aligning", 0.0)
    cue = extract_flash_cue(ambient, flashes, model_store.device, config.working_pixels)
    if not cue.has_flash_light:
        return Separation(ambient, None, 0, 0.0, (NO_FLASH,), cue.diagnostics)
    alignment_confidence = _compute_alignment_confidence(cue, config)
    if alignment_confidence <= 0:
        notices = (*cue.notices, POOR_MATCH)
        return Separation(cue.reference, None, cue.reference_index, 0.0, notices, cue.diagnostics)

    progress("separating", 0.35)
    estimate = predict_reflection(cue, model_store, progress)
    is_removed = estimate.is_worth_removing(config.min_presence)
    full_size, confidence = None, None
    if is_removed:
        progress("enlarging", 0.6)
        confidence = estimate.confidence * alignment_confidence
        reflection = estimate.reflection * alignment_confidence
        reflection = refine_coarse_to_fine(reflection, cue, model_store)
        full_size = upsample_reflection(reflection, cue.ambient[0], cue.detail_level, cue.reference)

    flash_confidence = compute_flash_confidence(
        cue.ambient[-1], cue.flash_only[-1], cue.invalid_mask[-1]
    )
    warnings = {
        POOR_MATCH: alignment_confidence < config.min_alignment_confidence,
        WEAK_FLASH: flash_confidence.mean() < config.min_flash_confidence,
        NO_REFLECTION: not is_removed,
    }
    return Separation(
        cue.reference,
        full_size,
        cue.reference_index,
        confidence or 0.0,
        (
            *cue.notices,
            *(notice for notice, applies in warnings.items() if applies),
            *estimate.get_notices(confidence),
        ),
        cue.diagnostics | estimate.diagnostics,
        {
            "flash_only": render_step_image(cue.preview_flash_only),
            "confidence": tensor_to_image(flash_confidence)[..., 0],
        },
    )


def _compute_alignment_confidence(cue: FlashCue, config: FlashConfig) -> float:
    low, high = config.matching_fraction_ramp
    return min(1, (cue.alignment.matching_fraction - low) / (high - low))
