"""Refinement of a reflection by one pyramid level, with a detail network."""

from collections.abc import Callable

from torch import Tensor

from reflectfree.ops.encoding import sqrt_to_linear
from reflectfree.ops.tiling import run_tiled

# A reflection is not negative, so a pixel has at most 4 times the mean of its 2 x 2 block, and
# bilinear upsampling gives the pixel at least 9 / 16 of that mean.
MAX_DETAIL_GAIN = 4 * 16 / 9
MIN_VISIBLE_FRACTION = 0.01


def refine_reflection(
    network: Callable[..., Tensor], image: Tensor, coarse_reflection: Tensor, *cues: Tensor
) -> Tensor:
    """Return the reflection with the detail of `image`. Where there was none, none is added.

    Args:
        network: Maps tiles of the other arguments to the square-root encoded transmission.
        image: (1, 3, H, W) linear RGB at the normalized exposure.
        coarse_reflection: (1, 3, H, W), upsampled from the next coarser level.
        cues: Further (1, C, H, W) inputs of `network`.
    """

    def refine_tile(image: Tensor, reflection: Tensor, *cues: Tensor) -> Tensor:
        if image.is_cpu and _is_invisible(reflection[..., ::2, ::2], image[..., ::2, ::2]):
            return reflection
        refined = image - sqrt_to_linear(network(image, reflection, *cues))
        return refined.minimum(MAX_DETAIL_GAIN * reflection.clamp_min(0))

    return run_tiled(refine_tile, image, coarse_reflection, *cues)


def _is_invisible(reflection: Tensor, image: Tensor) -> bool:
    return bool((reflection < MIN_VISIBLE_FRACTION * (image + 0.01)).all())
