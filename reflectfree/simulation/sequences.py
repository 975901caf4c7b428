"""Real multi-view sequences with no glass, which supply true parallax and occlusion."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from reflectfree.errors import InputError
from reflectfree.ops.filters import normalize_local_contrast
from reflectfree.ops.resample import downsample_to_max_pixels
from reflectfree.ops.warp import compute_homography_flow, warp_image
from reflectfree.registration.homography import OrbFeatures, estimate_homography
from reflectfree.registration.parallax import fit_parallax_model
from reflectfree.simulation.image_store import decode_training_pixels, read_aligned_images

MAX_SEQUENCE_PIXELS = 400_000


@dataclass(frozen=True)
class MultiViewSequence:
    """Frames that are aligned on the middle one by homographies, so only parallax remains.

    Attributes:
        frames: (K, 3, H, W) linear RGB.
        translations: (K, 2) offsets (x, y) in pixels of a point with a disparity of 1.
        disparity_range: The lowest and the highest disparity in the scene.
    """

    frames: Tensor
    translations: Tensor
    disparity_range: tuple[float, float]

    @classmethod
    def read_files(cls, paths: Sequence[Path]) -> MultiViewSequence:
        pixel_values = torch.from_numpy(np.stack(read_aligned_images(paths))).permute(0, 3, 1, 2)
        frames = decode_training_pixels(pixel_values.contiguous())
        frames, middle = downsample_to_max_pixels(frames, MAX_SEQUENCE_PIXELS), len(paths) // 2
        features = [OrbFeatures.detect(frame) for frame in frames.split(1)]
        found = [estimate_homography(features[middle], other) for other in features]
        homographies = [matrix for matrix in found if matrix is not None]
        if len(homographies) == len(paths) > 1:
            flow = compute_homography_flow(
                frames.new_tensor(np.stack(homographies)), torch.zeros_like(frames[:1, :2])
            )
            frames = warp_image(frames, flow, "bicubic").clamp_min(2e-4)
            if model := fit_parallax_model(normalize_local_contrast(frames), middle):
                return cls(
                    frames, model.direction.mean((2, 3)), (model.min_disparity, model.max_disparity)
                )
        raise InputError(
            f"{paths[0].parent}: the {len(paths)} frames cannot be aligned;"
            " give two or more views of one scene"
        )

    def sample_crop(self, size: int) -> MultiViewSequence:
        """Return a random square part, resized to `size` pixels."""
        height, width = self.frames.shape[2:]
        side = round(min(height, width) * float(torch.empty(()).uniform_(0.55, 0.95)))
        top, left = (int(torch.randint(length - side + 1, ())) for length in (height, width))
        crop = self.frames[..., top : top + side, left : left + side]
        frames = F.interpolate(crop, (size, size), mode="bilinear", antialias=True)
        low, high = (disparity * size / side for disparity in self.disparity_range)
        return MultiViewSequence(frames, self.translations, (low, high))
