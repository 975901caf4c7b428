"""The input of the two-layer solver."""

from dataclasses import dataclass

from torch import Tensor

from reflectfree.ops.resample import downsample_2x


@dataclass(frozen=True)
class AlignedBurst:
    """Frames aligned on the transmission T, so that frame_k(x) = T(x) + R(x + shift_k(x)).

    Attributes:
        frames: (K, C, H, W) linear values at the standard exposure.
        shifts: (K, 2, H, W) flow of the reflection R in pixels; zero for the reference.
        valid_mask: (K, 1, H, W); 1 where a frame has data.
        reference_index: Index of the reference along K.
    """

    frames: Tensor
    shifts: Tensor
    valid_mask: Tensor
    reference_index: int

    @property
    def reference_frame(self) -> Tensor:
        """The (1, C, H, W) reference."""
        return self.frames[self.reference_index, None]

    def downsample_2x(self) -> AlignedBurst:
        return AlignedBurst(
            downsample_2x(self.frames),
            downsample_2x(self.shifts) / 2,
            (downsample_2x(self.valid_mask) > 0.99).float(),
            self.reference_index,
        )
