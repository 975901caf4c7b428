"""Applying the strength and the mask to an estimated reflection."""

from dataclasses import replace

import cv2
import numpy as np

from reflectfree.core.separation import Separation
from reflectfree.io.mask import Mask


def attenuate_reflection(separation: Separation, strength: float, mask: Mask | None) -> Separation:
    """Return `separation` with a copy of its reflection scaled by `strength` and `mask`.

    The reflection is None if both scale it to zero everywhere.
    """
    reflection, reference = separation.reflection, separation.reference
    if reflection is None or (strength == 1 and mask is None):
        return separation
    if strength == 0 or (mask is not None and not mask.weights.any()):
        return replace(separation, reflection=None)
    weights = mask.resize_to(reference) if mask else np.broadcast_to(np.float32(1), reference.shape)
    scaled = np.empty(reflection.shape, np.float16)
    for rows in reference.iter_row_slices():  # OpenCV, because NumPy is slow with float16
        factors = cv2.merge([weights[rows]] * 3)
        cv2.multiply(reflection[rows], factors, scaled[rows], strength, cv2.CV_16F)
    return replace(separation, reflection=scaled)
