"""Test-time ensembling of a whole-image network over pyramid levels."""

from collections.abc import Callable, Sequence

import torch

from reflectfree.models.gating import Prediction
from reflectfree.ops.encoding import TOE
from reflectfree.ops.filters import blend_low_frequencies

MIN_LEVEL_SIDE = 48  # of a coarser level; training shows the networks no less than 64


def predict_multiscale(
    predict_level: Callable[[int], Prediction], coarse_weights: Sequence[float], octave: int = 0
) -> Prediction:
    """Take part of the low frequencies from coarser levels, where the network sees more at once.

    Args:
        predict_level: Runs the network on its inputs, downsampled by so many octaves.
        coarse_weights: For each level, the weight of the coarser levels in its low frequencies.
        octave: The level of the result.
    """
    fine = predict_level(octave)
    if octave == len(coarse_weights) or min(fine.transmission.shape[2:]) < 2 * MIN_LEVEL_SIDE:
        return fine
    coarse, weight = (
        predict_multiscale(predict_level, coarse_weights, octave + 1),
        coarse_weights[octave],
    )
    # In linear light, a lamp that only one level removed would leave a black ring.
    fine_log, coarse_log = (x.transmission.clamp_min(TOE**0.5).log() for x in (fine, coarse))
    return Prediction(
        blend_low_frequencies(fine_log, coarse_log, weight).exp(),
        torch.lerp(fine.presence_logit, coarse.presence_logit, 0.5),
        torch.lerp(fine.success_logit, coarse.success_logit, 0.5),
    )
