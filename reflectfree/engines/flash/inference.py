"""The flash networks' part: from the ambient and flash-only images to the reflection."""

from functools import partial

from torch import Tensor

from reflectfree.core.progress import ProgressCallback
from reflectfree.engines.confidence import ReflectionEstimate
from reflectfree.engines.detail import refine_reflection
from reflectfree.engines.flash.cue import FlashCue
from reflectfree.engines.multiscale import predict_multiscale
from reflectfree.models.flash import FlashDetailNet, FlashNet
from reflectfree.models.gating import Prediction
from reflectfree.models.model_store import ModelStore
from reflectfree.ops.encoding import compute_normalization_gain
from reflectfree.ops.resample import downsample_2x, upsample_2x

COARSE_WEIGHTS = 0.7, 0.57
MIN_LARGE_LEVEL_PIXELS = 1_500_000


def predict_reflection(
    cue: FlashCue, model_store: ModelStore, progress: ProgressCallback
) -> ReflectionEstimate:
    """Run both stages of `FlashNet` at the working size."""
    gain = compute_normalization_gain(cue.ambient[-1])
    ambient, flash_only = cue.ambient[-1] * gain, cue.flash_only[-1] * gain
    tokens = model_store.compute_tokens(ambient, progress)
    network = model_store.get_model("flash", FlashNet)

    def predict_level(octave: int) -> Prediction:
        inputs = (downsample_2x(x, octave) for x in (ambient, flash_only, cue.invalid_mask[-1]))
        return network(*inputs, tokens).prediction

    prediction = predict_multiscale(predict_level, COARSE_WEIGHTS)
    return ReflectionEstimate.from_prediction(prediction, ambient, tokens)


def refine_coarse_to_fine(reflection: Tensor, cue: FlashCue, model_store: ModelStore) -> Tensor:
    """Refine `ReflectionEstimate.reflection` to the size and exposure of `cue.ambient[0]`."""
    gain = compute_normalization_gain(cue.ambient[-1])
    network = model_store.get_model("flash_detail", FlashDetailNet)
    levels = list(zip(cue.ambient, cue.flash_only, cue.invalid_mask, strict=True))
    for ambient, flash_only, invalid_mask in reversed(levels[:-1]):
        reflection = refine_reflection(
            partial(network, is_large_level=ambient[0, 0].numel() > MIN_LARGE_LEVEL_PIXELS),
            ambient * gain,
            upsample_2x(reflection, ambient),
            flash_only * gain,
            invalid_mask,
        )
    return reflection / gain
