"""Loading a burst: downsample each frame, exclude unusable ones, and equalize the exposures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from reflectfree.core.image import Photo
from reflectfree.core.metadata import Exposure
from reflectfree.core.notices import Notice
from reflectfree.core.progress import ProgressCallback, ignore_progress
from reflectfree.engines.burst.aligned_burst import AlignedBurst
from reflectfree.engines.burst.layer_motion import FrameSet, LayerMotion
from reflectfree.engines.burst.lighting import (
    compute_view_distances,
    detect_exposure_bracket,
    find_differently_lit_frames,
    make_aligned_thumbnails,
)
from reflectfree.engines.preprocessing import (
    check_compatible,
    compute_saturation_mask,
    load_pyramid_level,
    select_pyramid_level,
)
from reflectfree.errors import InputError
from reflectfree.ops.encoding import compute_normalization_gain, linear_to_sqrt
from reflectfree.ops.filters import apply_binomial_blur, apply_pyramid_blur, rgb_to_grayscale
from reflectfree.ops.resample import downsample_2x, resize_bilinear
from reflectfree.ops.tone import get_default_contrast, invert_tone_curve
from reflectfree.registration.homography import OrbFeatures, estimate_homography, rescale_homography

MOTION_PIXELS = 350_000
DETAIL_PIXELS = 3_300_000
DETAIL_FRAME_COUNT = 5  # frames kept at the detail level, whatever the length of the burst
MIN_RELATIVE_SHARPNESS = 0.55  # of the burst's median
MIN_UNALIGNED_SIMILARITY = 0.8

MIX_ADVICE = "give them to flash mode, with the ambient photo first"
ONE_FRAME = Notice(
    "one-frame",
    "Only one frame is usable, so the picture is unchanged.",
    "Shoot the burst again with a faster shutter.",
    warning=True,
)
EXPOSURE_BRACKET = Notice(
    "exposure-bracket",
    "The frames are an exposure bracket, so the picture is unchanged.",
    "Shoot a burst at one exposure, sliding the camera sideways.",
    warning=True,
)


@dataclass(frozen=True)
class LoadedBurst:
    """The usable frames of a burst, at the motion level and at the detail level.

    Attributes:
        reference: The photo whose view the result has.
        reference_index: Its index among the input photos.
        frame_set: K frames at the motion level: linear RGB times `gains`.
        gains: (K, 3, 1, 1) gains from each frame to the reference at the standard exposure.
        detail_frames: Some frames by index in `frame_set`: (1, 3, H, W) float16, without `gains`.
        detail_octaves: Number of octaves from the motion level up to the detail level.
        detail_level: Pyramid level of `detail_frames`.
        notices: One for each excluded frame, and one if the reference was replaced.
        rejection: If set, the reason why the frames must not be separated.
    """

    reference: Photo
    reference_index: int
    frame_set: FrameSet
    gains: Tensor
    detail_frames: dict[int, Tensor]
    detail_octaves: int
    detail_level: int
    notices: tuple[Notice, ...]
    rejection: Notice | None = None

    @property
    def reference_gain(self) -> Tensor:
        """The (3, 1, 1) gain from the reference as loaded to the standard exposure."""
        return self.gains[self.frame_set.reference_index]

    @property
    def motion_scale(self) -> int:
        """Full-size pixels for each pixel of the motion level, along one axis."""
        return 1 << (self.detail_level + self.detail_octaves)

    def iter_detail_levels(
        self, transmission_motion: LayerMotion, reflection_motion: LayerMotion, gain_maps: Tensor
    ) -> Iterator[AlignedBurst]:
        """Yield the aligned detail frames at each level above the motion level, coarsest first.

        They are at the standard exposure. `gain_maps` is `TwoLayerSolution.gains`, (K, 3, h, w).
        """
        for octave_count in range(1, self.detail_octaves + 1):
            yield self._align_detail_frames(
                transmission_motion, reflection_motion, gain_maps * self.gains, octave_count
            )

    def _align_detail_frames(
        self,
        transmission_motion: LayerMotion,
        reflection_motion: LayerMotion,
        gains: Tensor,
        octave_count: int,
    ) -> AlignedBurst:
        """Align one frame at a time, so that no temporary is as large as the result."""
        homographies = rescale_homography(self.frame_set.homographies, octave_count)
        outputs: list[Tensor] = []
        for position, (index, half_frame) in enumerate(self.detail_frames.items()):
            frame = downsample_2x(half_frame.float(), self.detail_octaves - octave_count)
            if index == self.frame_set.reference_index:  # its motions are zero
                zero_shifts = frame.new_zeros(1).expand(1, 2, *frame.shape[2:])
                aligned = AlignedBurst(frame, zero_shifts, torch.ones_like(frame[:, :1]), 0)
            else:
                aligned = FrameSet(frame, homographies[[index]], 0).align_to_layers(
                    transmission_motion.select_frames([index]),
                    reflection_motion.select_frames([index]),
                    octave_count,
                )
            aligned.frames.mul_(resize_bilinear(gains[index, None], frame.shape))
            parts = aligned.frames, aligned.shifts, aligned.valid_mask
            outputs = outputs or [x.new_empty(len(self.detail_frames), *x.shape[1:]) for x in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[position] = part[0]
        frames, shifts, valid_mask = outputs
        reference_index = list(self.detail_frames).index(self.frame_set.reference_index)
        return AlignedBurst(frames, shifts, valid_mask, reference_index)


@dataclass(frozen=True, eq=False)
class _Frame:
    """One photo in linear RGB: `image` at the motion level, `detail_image` in float16 if kept."""

    name: str
    exposure: Exposure
    image: Tensor
    detail_image: Tensor | None

    @cached_property
    def features(self) -> OrbFeatures:
        return OrbFeatures.detect(self.image)

    @cached_property
    def sharpness(self) -> float:
        """RMS gradient over that of a blurred copy, minus 1, along the less sharp axis."""
        gain = compute_normalization_gain(self.image)
        encoded = linear_to_sqrt(rgb_to_grayscale(self.image) * gain)
        images = encoded, apply_pyramid_blur(encoded, 1)
        energies = [(x.diff(dim=axis).square().mean() + 1e-7 for x in images) for axis in (2, 3)]
        return min(float(sharp / blurred) for sharp, blurred in energies) ** 0.5 - 0.99


type _Registration = Callable[[_Frame, _Frame], np.ndarray | None]


def load_and_align_frames(
    photos: Sequence[Photo],
    reference_index: int,
    device: torch.device,
    progress: ProgressCallback = ignore_progress,
    *,
    is_reference_fixed: bool = False,
) -> LoadedBurst:
    """Read each photo once and register it to the reference, which alone is kept at full size.

    Unless `is_reference_fixed`, an unusable reference is replaced by the nearest usable frame.

    Raises:
        InputError: The photos differ in size or kind, show different scenes, or are a mix of
            ambient and flash frames.
    """
    reference = photos[reference_index]
    detail_level = select_pyramid_level(reference, DETAIL_PIXELS)
    detail_octaves = select_pyramid_level(reference, MOTION_PIXELS) - detail_level
    detail_indices = np.linspace(0, len(photos) - 1, DETAIL_FRAME_COUNT).round().astype(int)
    detail_indices[np.abs(detail_indices - reference_index).argmin()] = reference_index

    def load_frame(photo: Photo, keep_detail: bool = True) -> _Frame:
        check_compatible(photo, reference)
        image = load_pyramid_level(photo.copy_white_balance(reference), detail_level, device)
        small = image = invert_tone_curve(image, get_default_contrast(reference))
        if detail_octaves:  # without the blur, aliased texture moves like a second layer
            small = downsample_2x(apply_binomial_blur(downsample_2x(image, detail_octaves - 1)))
        return _Frame(photo.name, photo.exposure, small, image.half() if keep_detail else None)

    frames = []
    for index in range(len(photos)):
        progress("reading", 0.35 * index / len(photos))
        photo = reference if index == reference_index else photos[index]
        frames.append(load_frame(photo, index in detail_indices))

    progress("aligning", 0.35)
    _check_flash_flags(frames)
    register_frame = cache(_register_frame)
    rejection = _assess_lighting(frames, reference_index, register_frame)
    if rejection:
        selected_index, homographies = reference_index, {reference_index: np.eye(3)}
        notices: tuple[Notice, ...] = ()
    else:
        selected_index, homographies, notices = _select_usable_frames(
            frames, reference_index, register_frame, is_reference_fixed=is_reference_fixed
        )
    if selected_index != reference_index:
        reference_index, reference = selected_index, photos[selected_index]
        frames[reference_index] = load_frame(reference)
    if sum(frames[index].detail_image is not None for index in homographies) < 2:
        index = next((x for x in homographies if x != reference_index), reference_index)
        frames[index] = load_frame(photos[index])
    frames = [frames[index] for index in homographies]
    frame_set = FrameSet(
        torch.cat([frame.image for frame in frames]),
        np.stack(list(homographies.values())),
        list(homographies).index(reference_index),
    )
    gains = estimate_exposure_gains(frame_set)
    return LoadedBurst(
        reference,
        reference_index,
        replace(frame_set, frames=frame_set.frames * gains),
        gains,
        {index: x.detail_image for index, x in enumerate(frames) if x.detail_image is not None},
        detail_octaves,
        detail_level,
        notices,
        rejection or (ONE_FRAME if len(frames) < 2 else None),
    )


def estimate_exposure_gains(frame_set: FrameSet) -> Tensor:
    """Return (K, 3, 1, 1) gains that match each frame to the reference at the standard exposure."""
    reference_index = frame_set.reference_index
    frames, valid_mask = frame_set.downsample_2x().warp_to_reference()
    unsaturated_mask = 1 - compute_saturation_mask(frames / 0.9)
    shared_mask = valid_mask * unsaturated_mask * unsaturated_mask[reference_index]
    frame_mean, reference_mean = (
        (x * shared_mask).mean((2, 3), keepdim=True) + 1e-5
        for x in (frames, frames[reference_index])
    )
    standard_gain = compute_normalization_gain(frame_set.frames[reference_index])
    return reference_mean / frame_mean * standard_gain


def _check_flash_flags(frames: list[_Frame]) -> None:
    names = {frame.exposure.flash_fired: frame.name for frame in reversed(frames)}
    if True in names and False in names:
        raise InputError(
            f"{names[True]}: was shot with flash, and {names[False]} without; {MIX_ADVICE}"
        )


def _assess_lighting(
    frames: list[_Frame], reference_index: int, register_frame: _Registration
) -> Notice | None:
    """Return EXPOSURE_BRACKET for a bracket; raise InputError for ambient and flash frames.

    Blurred frames count too, since a bracket's darkest and brightest ones measure as blurred.
    """
    reference = frames[reference_index]
    homographies = {
        frame: homography
        for frame in frames
        if (homography := register_frame(reference, frame)) is not None
    }
    matched = list(homographies)
    if len(matched) < 2:
        return None
    frame_set = FrameSet(
        torch.cat([frame.image for frame in matched]),
        np.stack(list(homographies.values())),
        matched.index(reference),
    )
    thumbnails = make_aligned_thumbnails(frame_set)
    if indices := find_differently_lit_frames(thumbnails, compute_view_distances(frame_set)):
        other = next(frame for index, frame in enumerate(matched) if index not in indices)
        raise InputError(
            f"{matched[indices[0]].name}: is lit differently from {other.name}, as if only one had"
            f" flash; {MIX_ADVICE}"
        )
    is_bracket = detect_exposure_bracket(thumbnails, [frame.exposure for frame in matched])
    return EXPOSURE_BRACKET if is_bracket else None


def _select_usable_frames(
    frames: list[_Frame],
    requested_index: int,
    register_frame: _Registration,
    *,
    is_reference_fixed: bool,
) -> tuple[int, dict[int, np.ndarray], tuple[Notice, ...]]:
    """Return the reference index, each usable frame's homography, and notices for the others."""
    median = np.median([frame.sharpness for frame in frames])
    sharp_indices = [
        index
        for index, frame in enumerate(frames)
        if frame.sharpness >= min(median, MIN_RELATIVE_SHARPNESS * median)
        or (is_reference_fixed and index == requested_index)
    ]
    nearest_indices = sorted(sharp_indices, key=lambda index: abs(index - requested_index))
    candidates = [requested_index] if is_reference_fixed else nearest_indices[:3]
    for reference_index in candidates:
        homographies = {
            index: homography
            for index in sharp_indices
            if (homography := register_frame(frames[reference_index], frames[index])) is not None
        }
        if len(homographies) >= min(2, len(sharp_indices)):
            break
    else:
        # The first candidate was compared with every sharp frame, and matched none.
        first, second = (frames[index].name for index in nearest_indices[:2])
        raise InputError(
            f"{second}: does not show the same scene as {first}; give the frames of one burst"
        )
    notices = [
        Notice("unaligned", f"Left out {frame.name}, which does not match the other frames.")
        if index in sharp_indices
        else Notice("blurred", f"Left out {frame.name}, which is blurred.")
        for index, frame in enumerate(frames)
        if index not in homographies
    ]
    if reference_index != requested_index:
        message = f"The result shows {frames[reference_index].name}, the nearest usable frame."
        notices.append(Notice("other-reference", message))
    return reference_index, homographies, tuple(notices)


def _register_frame(reference: _Frame, moving: _Frame) -> np.ndarray | None:
    """Return the homography, or the identity for similar frames with too few features to match."""
    if moving is reference:
        return np.eye(3)
    homography = estimate_homography(reference.features, moving.features)
    if homography is not None:
        return homography
    a, b = (linear_to_sqrt(apply_pyramid_blur(x.image, 2)) for x in (reference, moving))
    a, b = (x - x.mean((2, 3), keepdim=True) for x in (a, b))
    similarity = 1 - (a - b).square().mean() / (a.square().mean() + b.square().mean() + 1e-4)
    return np.eye(3) if similarity > MIN_UNALIGNED_SIMILARITY else None
