"""The burst engine: find both layers' motions, solve for the layers, refine to full size."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from reflectfree.core.image import Photo
from reflectfree.core.notices import TOO_SMALL, Notice
from reflectfree.core.progress import ProgressCallback, ignore_progress
from reflectfree.core.separation import Diagnostics, Separation
from reflectfree.engines.burst.aligned_burst import AlignedBurst
from reflectfree.engines.burst.config import DEFAULT_BURST_CONFIG, BurstConfig
from reflectfree.engines.burst.frame_selection import LoadedBurst, load_and_align_frames
from reflectfree.engines.burst.inference import (
    analyze_reference,
    build_detail_inputs,
    predict_reflection,
    solve_coarse_to_fine,
)
from reflectfree.engines.burst.layer_assignment import LayerPair, assign_layers
from reflectfree.engines.burst.motion_refinement import refine_layer_motions
from reflectfree.engines.burst.motion_search import MIN_TWO_LAYER_COVERAGE, search_layer_motions
from reflectfree.engines.burst.solver import TwoLayerSolution
from reflectfree.engines.detail import refine_reflection
from reflectfree.engines.preprocessing import MIN_IMAGE_SIDE, render_step_image
from reflectfree.engines.upsampling import restore_tone_curve, upsample_reflection
from reflectfree.models.burst import BurstDetailNet
from reflectfree.models.model_store import ModelStore
from reflectfree.ops.conversion import tensor_to_image
from reflectfree.ops.resample import upsample_2x
from reflectfree.ops.warp import compute_rms_length

SWEEP_ADVICE = "Slide the camera a few centimetres sideways and a little up while shooting."
NO_MOTION = Notice(
    "no-motion",
    "The camera did not move between the frames, so the picture is unchanged.",
    SWEEP_ADVICE,
    warning=True,
)
NO_DETAIL = Notice(
    "no-detail",
    "The frames have too little detail to follow, so the picture is unchanged.",
    "Focus on the subject, or shoot a flash pair instead.",
    warning=True,
)
NO_REFLECTION = Notice(
    "no-reflection",
    "Found no reflection that moves against the scene, so the picture is unchanged.",
    SWEEP_ADVICE,
    warning=True,
)
LAYERS_ALIKE = Notice(
    "layers-alike",
    "Either layer could be the subject.",
    "If the wrong one was kept, run again with `swap=True`.",
    warning=True,
)


@torch.inference_mode()
def separate_burst(
    photos: Sequence[Photo],
    model_store: ModelStore,
    progress: ProgressCallback = ignore_progress,
    *,
    reference: int | None = None,
    swap: bool = False,
    config: BurstConfig = DEFAULT_BURST_CONFIG,
) -> Separation:
    """Split a burst's reference frame into transmission and reflection."""
    index = len(photos) // 2 if reference is None else reference
    if min(photos[index].shape) < MIN_IMAGE_SIDE:
        return Separation(photos[index], None, index, notices=(TOO_SMALL,))
    burst = load_and_align_frames(
        photos, index, model_store.device, progress, is_reference_fixed=reference is not None
    )
    diagnostics: Diagnostics = {"frames_used": len(burst.frame_set.frames)}
    if burst.rejection:
        return _make_unchanged_separation(burst, burst.rejection, diagnostics)

    grayscale = burst.frame_set.to_grayscale()
    sweep = search_layer_motions(grayscale)
    if sweep is None:
        return _make_unchanged_separation(burst, NO_DETAIL, diagnostics)
    is_static = grayscale.compute_camera_motion() < config.min_camera_motion
    if is_static and sweep.two_layer_coverage < MIN_TWO_LAYER_COVERAGE:
        return _make_unchanged_separation(burst, NO_MOTION, diagnostics)

    image = burst.frame_set.frames[burst.frame_set.reference_index, None]
    appearance = analyze_reference(image, model_store.compute_tokens(image, progress), model_store)
    progress("following both layers", 0.5)
    layers = assign_layers(burst.frame_set, sweep, appearance, model_store, swap=swap)
    motions = refine_layer_motions(grayscale, layers.transmission_motion, layers.reflection_motion)
    aligned = burst.frame_set.align_to_layers(*motions)

    progress("separating", 0.6)
    levels = solve_coarse_to_fine(aligned)
    solution = levels[0].solution
    aggregate, estimate = predict_reflection(levels, appearance, model_store)
    diagnostics |= {
        "second_layer": round(sweep.two_layer_coverage, 3),
        "subject_odds": round(layers.log_odds, 1),
        "parallax_pixels": round(float(compute_rms_length(aligned.shifts)) * burst.motion_scale, 1),
        "explained": round(solution.mean_explained_fraction, 3),
        **estimate.diagnostics,
    }
    is_ambiguous = layers.log_odds < config.min_assignment_log_odds and not swap
    # With two plausible layers, a low confidence calls for `swap`, not for `no-reflection`.
    has_two_layers = is_ambiguous and estimate.presence >= config.min_presence
    if not (has_two_layers or estimate.is_worth_removing(config.min_presence)):
        burst = replace(burst, notices=(*burst.notices, *estimate.get_notices(None)))
        return _make_unchanged_separation(burst, NO_REFLECTION, diagnostics)

    progress("enlarging", 0.7)
    # The network's confidence assumes the right assignment. With `swap`, the user vouches for it.
    confidence = estimate.confidence * (1 if swap else layers.probability)
    return Separation(
        burst.reference,
        _refine_to_full_size(burst, motions, solution, estimate.reflection, model_store),
        burst.reference_index,
        confidence,
        (
            *burst.notices,
            *([LAYERS_ALIKE] if is_ambiguous else []),
            *estimate.get_notices(confidence),
        ),
        diagnostics,
        _render_steps(burst, aligned, solution, aggregate),
    )


def _make_unchanged_separation(
    burst: LoadedBurst, reason: Notice, diagnostics: Diagnostics
) -> Separation:
    notices = (*burst.notices, reason)
    return Separation(burst.reference, None, burst.reference_index, 0, notices, diagnostics)


def _refine_to_full_size(
    burst: LoadedBurst,
    motions: LayerPair,
    solution: TwoLayerSolution,
    reflection: Tensor,
    model_store: ModelStore,
) -> np.ndarray:
    """Return the (H, W, 3) float16 reflection in the units of the reference photo."""
    image = burst.frame_set.frames[burst.frame_set.reference_index, None]
    for level in burst.iter_detail_levels(*motions, solution.gains):
        image = level.reference_frame
        inputs = build_detail_inputs(level, upsample_2x(reflection, image), solution)
        reflection = refine_reflection(
            model_store.get_model("burst_detail", BurstDetailNet), *inputs
        )
    gain = burst.reference_gain
    reflection, image = restore_tone_curve(reflection / gain, image / gain, burst.reference)
    return upsample_reflection(reflection, image, burst.detail_level, burst.reference)


def _render_steps(
    burst: LoadedBurst, aligned: AlignedBurst, solution: TwoLayerSolution, aggregate: Tensor
) -> dict[str, np.ndarray]:
    transmission = aligned.reference_frame - solution.reflection
    return {
        "aggregate": render_step_image(aggregate / burst.reference_gain),
        "two_layer": render_step_image(transmission / burst.reference_gain),
        "confidence": tensor_to_image(solution.explained_fraction)[..., 0],
    }
