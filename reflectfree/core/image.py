"""The image type: stored pixel values, their conversion to linear RGB, and their metadata."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from reflectfree.core.metadata import Exposure, Metadata

STRIP_PIXELS = 2**18
UINT16_MAX = 65535


@dataclass(frozen=True, eq=False)
class Photo:
    """A decoded image in its stored orientation.

    Attributes:
        name: Identifies the image in messages.
        pixels: (H, W, 3) uint8 or uint16. Code values of a rendered image, or linear camera RGB
            of a raw, which saturates at 65535.
        linearization_lut: The linear value in [0, 1] of each code value. None for a raw.
        white_balance_gains: (3,) gains of a raw; the smallest is 1.
        camera_to_srgb_matrix: (3, 3) from white-balanced camera RGB to linear sRGB.
        exposure: The recorded exposure settings.
        orientation: The EXIF orientation, 1 to 8.
        profile: The ICC profile of a rendered image. None means sRGB.
        baseline_exposure: The gain in stops for rendering a raw without `tone_curve`.
        tone_curve: The camera's tone curve, sampled at evenly spaced sRGB values in [0, 1].
            It includes the baseline exposure.
        alpha: (H, W) straight alpha with the dtype of `pixels`. None if the image is opaque.
        is_grayscale: The file has one color channel.
        float_pixels: (H, W, 3) float32 samples of a floating-point file, unclipped and in the
            file's encoding (linear sRGB if `profile` is None; camera RGB with white at 1 for a
            raw). `pixels` is their clipped and quantized form.
        metadata: The tags that are copied into a result.
    """

    name: str
    pixels: np.ndarray
    linearization_lut: np.ndarray | None = None
    white_balance_gains: np.ndarray | None = None
    camera_to_srgb_matrix: np.ndarray | None = None
    exposure: Exposure = field(default_factory=Exposure)
    orientation: int = 1
    profile: bytes | None = field(default=None, repr=False)
    baseline_exposure: float = 0.0
    tone_curve: np.ndarray | None = None
    alpha: np.ndarray | None = None
    is_grayscale: bool = False
    float_pixels: np.ndarray | None = None
    metadata: Metadata = field(default_factory=Metadata, repr=False)

    @property
    def is_raw(self) -> bool:
        return self.linearization_lut is None

    @property
    def shape(self) -> tuple[int, int]:
        """(height, width) in the stored orientation."""
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def bit_depth(self) -> int:
        """The default number of bits per channel of a rendering."""
        return 8 if self.is_raw else 8 * self.pixels.itemsize

    def to_linear_rgb(self, rows: slice = slice(None)) -> np.ndarray:
        """Return `rows` as (rows, W, 3) float32 linear RGB; saturated highlights are (1, 1, 1).

        A raw has sRGB primaries and is not clipped to that gamut, so values can be negative.
        `baseline_exposure` is not applied. A rendered image has the primaries of its profile.
        """
        pixel_values = self.pixels[rows]
        if self.linearization_lut is not None:
            return cv2.LUT(pixel_values, self.linearization_lut.astype(np.float32, copy=False))
        matrix = np.eye(3) if self.camera_to_srgb_matrix is None else self.camera_to_srgb_matrix
        if self.float_pixels is not None and self.float_pixels.shape == self.pixels.shape:
            gains = np.ones(3) if self.white_balance_gains is None else self.white_balance_gains
            balanced = cv2.transform(self.float_pixels[rows], np.diag(gains))
            return cv2.transform(np.minimum(balanced, 1), matrix)
        if self.white_balance_gains is not None:
            # uint16 arithmetic saturates, which keeps clipped highlights neutral.
            pixel_values = cv2.transform(pixel_values, np.diag(self.white_balance_gains))
        return cv2.transform(pixel_values.astype(np.float32), matrix / UINT16_MAX)

    def iter_row_slices(self, multiple: int = 1, pixels: int = STRIP_PIXELS) -> Iterator[slice]:
        """Yield strips of about `pixels` pixels, each a `multiple` of rows, that tile the image."""
        height, width = self.shape
        step = max(1, pixels // (width * multiple)) * multiple
        return (slice(top, min(top + step, height)) for top in range(0, height, step))

    def copy_white_balance(self, other: Photo) -> Photo:
        """Return this raw with the white balance and color matrix of the raw `other`."""
        if not (self.is_raw and other.is_raw):
            return self
        return replace(
            self,
            white_balance_gains=other.white_balance_gains,
            camera_to_srgb_matrix=other.camera_to_srgb_matrix,
        )
