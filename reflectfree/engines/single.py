"""The single-photo engine. With no physical cue, it removes what looks like a reflection."""

from dataclasses import dataclass

import torch

from reflectfree.core.image import Photo
from reflectfree.core.notices import TOO_SMALL, Notice
from reflectfree.core.progress import ProgressCallback, ignore_progress
from reflectfree.core.separation import Separation
from reflectfree.engines.confidence import ReflectionEstimate
from reflectfree.engines.detail import refine_reflection
from reflectfree.engines.multiscale import predict_multiscale
from reflectfree.engines.preprocessing import (
    MIN_IMAGE_SIDE,
    load_pyramid_level,
    select_detail_level,
    select_pyramid_level,
)
from reflectfree.engines.upsampling import restore_tone_curve, upsample_reflection
from reflectfree.models.model_store import ModelStore
from reflectfree.models.single import SingleDetailNet, SuppressionNet
from reflectfree.ops.encoding import compute_normalization_gain
from reflectfree.ops.pyramid import build_image_pyramid
from reflectfree.ops.resample import downsample_2x, upsample_2x
from reflectfree.ops.tone import get_default_contrast, invert_tone_curve

NO_REFLECTION = Notice(
    "no-reflection",
    "Found nothing that looks like a reflection, so the picture is unchanged.",
    "If there is one, shoot a flash pair or a burst.",
    warning=True,
)


@dataclass(frozen=True)
class SingleConfig:
    """Sizes and decision thresholds of `separate_single`.

    Attributes:
        working_pixels: Maximum pixel count of the level that `SuppressionNet` runs on.
        coarse_weights: See `predict_multiscale`.
        min_presence: Probability of a reflection below which the photo is left unchanged.
    """

    working_pixels: int = 350_000
    coarse_weights: tuple[float, ...] = (0.5,)
    min_presence: float = 0.5


DEFAULT_SINGLE_CONFIG = SingleConfig()


@torch.inference_mode()
def separate_single(
    photo: Photo,
    model_store: ModelStore,
    progress: ProgressCallback = ignore_progress,
    config: SingleConfig = DEFAULT_SINGLE_CONFIG,
) -> Separation:
    """Split one photo into transmission and reflection."""
    if min(photo.shape) < MIN_IMAGE_SIDE:
        return Separation(photo, None, notices=(TOO_SMALL,))
    detail_level = select_detail_level(photo)
    image = load_pyramid_level(photo, detail_level, model_store.device)
    image = invert_tone_curve(image, get_default_contrast(photo))
    gain = compute_normalization_gain(image)
    octave_count = max(0, select_pyramid_level(photo, config.working_pixels) - detail_level)
    *finer_levels, working = build_image_pyramid(image * gain, octave_count)

    tokens = model_store.compute_tokens(working, progress)
    progress("separating", 0.2)
    suppress = model_store.get_model("single", SuppressionNet)
    prediction = predict_multiscale(
        lambda octave: suppress(downsample_2x(working, octave), tokens), config.coarse_weights
    )
    estimate = ReflectionEstimate.from_prediction(prediction, working, tokens)
    if not estimate.is_worth_removing(config.min_presence):
        notices = (*estimate.get_notices(None), NO_REFLECTION)
        return Separation(photo, None, 0, 0.0, notices, estimate.diagnostics)

    progress("enlarging", 0.6)
    reflection = estimate.reflection
    for level in reversed(finer_levels):
        network = model_store.get_model("single_detail", SingleDetailNet)
        reflection = refine_reflection(network, level, upsample_2x(reflection, level))
    reflection, image = restore_tone_curve(reflection / gain, image, photo)
    full_size = upsample_reflection(reflection, image, detail_level, photo)
    notices = estimate.get_notices(estimate.confidence)
    return Separation(photo, full_size, 0, estimate.confidence, notices, estimate.diagnostics)
