"""The result that the API returns: both layers, the notices, and methods that save them."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from reflectfree.core.notices import Notice
from reflectfree.core.options import DEFAULT_QUALITY, ColorSpace, EncoderOptions, Look, Mode
from reflectfree.core.separation import Diagnostics, Separation
from reflectfree.errors import UsageError
from reflectfree.io.overwrite_policy import OverwritePolicy, format_input_mark
from reflectfree.io.save import save_image, save_result
from reflectfree.isp.orientation import orient_upright
from reflectfree.isp.render import render_reflection, render_transmission
from reflectfree.isp.resize import resize_to_max_side
from reflectfree.pipeline.naming import (
    get_default_result_path,
    get_step_path,
    is_directory_argument,
)
from reflectfree.utils.atomic_write import create_directory

PathLike = str | os.PathLike[str]
MAX_COMPARISON_SIDE = 2048


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A separated reference photo. Its images are upright (H, W, 3) RGB arrays.

    Attributes:
        separation: The layers in linear light, in the stored orientation of the reference.
        full_reflection: `separation.reflection` before the strength and the mask were applied.
        reference: The file whose viewpoint the result has, or None for an array.
        inputs: The input files.
        mask: The mask file, if there is one.
        input_digest: The digest of the contents of `inputs`.
        is_preview: The result has reduced resolution.
        is_batch: The result belongs to a run of `batch`, which saved files record.
        seconds: The wall time of decoding and separation.
        output_notices: What the last call of `save` reported, such as a dropped gain map.
    """

    mode: Mode
    separation: Separation
    full_reflection: np.ndarray | None = None
    reference: Path | None = None
    inputs: tuple[Path, ...] = ()
    mask: Path | None = None
    input_digest: str = ""
    is_preview: bool = False
    is_batch: bool = False
    seconds: float = 0.0
    output_notices: list[Notice] = field(default_factory=list)

    def __repr__(self) -> str:
        name = self.separation.reference.name
        kind = "Preview" if self.is_preview else "Result"
        return f"<{kind} of {self.mode} for {name!r}, confidence {self.confidence:.2f}>"

    @cached_property
    def transmission(self) -> np.ndarray:
        """The image without its reflection: uint16 for a 16-bit rendered input, else uint8."""
        return self.render()

    @cached_property
    def reflection(self) -> np.ndarray:
        """The removed layer, as uint8."""
        return render_reflection(self.separation.reference, self.separation.reflection)

    @cached_property
    def original(self) -> np.ndarray:
        """The reference, rendered in the same way as `transmission`."""
        photo = self.separation.reference
        return render_transmission(photo, None, depth=photo.bit_depth)

    @property
    def profile(self) -> bytes | None:
        """The ICC profile of the images. None means sRGB."""
        return self.separation.reference.profile

    @property
    def changed(self) -> bool:
        """False if `transmission` equals `original`."""
        return self.separation.reflection is not None

    @property
    def confidence(self) -> float:
        """The estimated probability that the result is better than the input, and undamaged."""
        return float(self.separation.confidence)

    @property
    def notices(self) -> tuple[Notice, ...]:
        return (*self.separation.notices, *self.output_notices)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        """The notices that say the result may not be the expected one."""
        return tuple(notice for notice in self.notices if notice.warning)

    @property
    def diagnostics(self) -> Diagnostics:
        """The engine's measurements."""
        return self.separation.diagnostics

    @property
    def input_mark(self) -> str:
        """The text that identifies the inputs, and a preview, in a saved file."""
        return format_input_mark(
            self.input_digest, is_preview=self.is_preview, is_batch=self.is_batch
        )

    def render(self, *, depth: int | None = None, look: Look = "camera") -> np.ndarray:
        """Return the transmission with a `depth` of 8 or 16 bits."""
        options, photo = EncoderOptions(depth, look=look), self.separation.reference
        return render_transmission(
            photo, self.separation.reflection, depth=options.depth or photo.bit_depth, look=look
        )

    def previews(self, side: int, *, look: Look = "camera") -> list[np.ndarray]:
        """Return the original, transmission and reflection as uint8, at most `side` px long."""
        if side < 1:
            raise UsageError(f"side is {side}; pass a positive number of pixels")
        look = EncoderOptions(look=look).look
        photo, reflection = self.separation.reference, self.separation.reflection
        stride = max(1, round(max(photo.shape) / (2 * side)))  # render about 4 samples per pixel
        pixels = np.ascontiguousarray(photo.pixels[::stride, ::stride])
        photo = replace(photo, pixels=pixels, alpha=None, float_pixels=None)
        if reflection is not None:
            reflection = np.ascontiguousarray(reflection[::stride, ::stride])
        return [
            resize_to_max_side(render_transmission(photo, None, look=look), side),
            resize_to_max_side(render_transmission(photo, reflection, look=look), side),
            resize_to_max_side(render_reflection(photo, reflection, look=look), side),
        ]

    def save(
        self,
        path: PathLike | None = None,
        *,
        depth: int | None = None,
        quality: int = DEFAULT_QUALITY,
        look: Look = "camera",
        color_space: ColorSpace | None = None,
        strip_metadata: bool = False,
        force: bool = False,
    ) -> Path:
        """Write the transmission in the format of the extension of `path`, and return the path.

        If `path` is None or a directory, the file is named after the reference. An input is never
        replaced; an edited result, or a file that reflectfree did not write, only with `force`.
        """
        options = EncoderOptions(depth, quality, look, strip_metadata, color_space)
        if path is not None and not is_directory_argument(path):
            output_path = self._validate_path(path, force)
        elif self.reference is not None:
            file_name = get_default_result_path(self.reference, is_preview=self.is_preview)
            directory = create_directory(Path(path or ""))
            output_path = self._validate_path(directory / file_name, force, is_generated_name=True)
        else:
            raise UsageError("a result made from arrays has no name; pass a file path to save()")
        options.check_suffix(output_path.suffix)
        photo, reflection = self.separation.reference, self.separation.reflection
        self.output_notices[:] = save_result(
            output_path, photo, reflection, options, input_digest=self.input_mark
        )
        return output_path

    def save_reflection(
        self, path: PathLike, *, look: Look = "camera", force: bool = False
    ) -> Path:
        """Write the removed layer, and return the path."""
        output_path = self._validate_path(path, force)
        image = render_reflection(
            self.separation.reference,
            self.separation.reflection,
            look=EncoderOptions(look=look).look,
        )
        save_image(output_path, image, input_digest=self.input_mark, profile=self.profile)
        return output_path

    def save_comparison(
        self, path: PathLike, *, look: Look = "camera", force: bool = False
    ) -> Path:
        """Write the original and the transmission side by side, each at most 2048 px long."""
        output_path = self._validate_path(path, force)
        before, after, _ = self.previews(MAX_COMPARISON_SIDE, look=look)
        separator = np.full((before.shape[0], max(2, before.shape[1] // 100), 3), 255, np.uint8)
        image = np.hstack([before, separator, after])
        save_image(output_path, image, input_digest=self.input_mark, profile=self.profile)
        return output_path

    def save_steps(self, folder: PathLike, *, force: bool = False) -> list[Path]:
        """Write the engine's intermediate images into the directory `folder`, creating it."""
        directory = create_directory(Path(folder))
        images_by_path = {
            self._validate_path(get_step_path(directory, name), force): image
            for name, image in self.separation.steps.items()
        }
        for output_path, image in images_by_path.items():
            upright_image = orient_upright(_quantize_step_image(image), self.separation.reference)
            save_image(output_path, upright_image, input_digest=self.input_mark)
        return list(images_by_path)

    def _validate_path(
        self, path: PathLike, force: bool, *, is_generated_name: bool = False
    ) -> Path:
        policy = OverwritePolicy(
            input_paths=self.inputs,
            get_input_digest=lambda: self.input_digest,
            protected_paths=[self.mask] if self.mask else [],
            is_preview=self.is_preview,
            force=force,
        )
        policy.validate_path(Path(path), is_generated_name=is_generated_name)
        return Path(path)


def _quantize_step_image(image: np.ndarray) -> np.ndarray:
    """Convert (H, W) or (H, W, 3) floats in [0, 1] to (H, W, 3) uint8."""
    pixel_values = (np.clip(np.nan_to_num(np.atleast_3d(image)), 0, 1) * 255).round()
    return np.broadcast_to(pixel_values.astype(np.uint8), (*image.shape[:2], 3)).copy()
