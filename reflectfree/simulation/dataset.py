"""The directories of images that training uses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from reflectfree.errors import InputError
from reflectfree.simulation.image_store import VALIDATION_PERIOD, PackedImageStore
from reflectfree.simulation.sequences import MultiViewSequence

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp"}


@dataclass(frozen=True)
class DatasetPaths:
    """Directories of training data; docs/training.md gives each one's layout."""

    photos: Path
    pairs: Path | None = None
    real_pairs: Path | None = None
    rgbd: Path | None = None
    sequences: Path | None = None


@dataclass(frozen=True, eq=False)
class TrainingDataset:
    """Every store but `photos` has six channels: the RGB of two aligned images.

    Attributes:
        photos: Photos with no reflection.
        lit_pairs: Ambient light, then flash-only light.
        real_pairs: A photo through glass, then the same view without it.
        rgbd: A photo, then its disparity.
        sequences: Multi-view sequences. They stay on the CPU.
    """

    photos: PackedImageStore
    lit_pairs: PackedImageStore | None = None
    real_pairs: PackedImageStore | None = None
    rgbd: PackedImageStore | None = None
    sequences: tuple[MultiViewSequence, ...] = ()

    @classmethod
    def read_directories(cls, paths: DatasetPaths) -> TrainingDataset:
        return cls(
            PackedImageStore.read_files([[path] for path in _find_images(paths.photos)]),
            _read_pairs(paths.pairs, "ambient", "flash_only"),
            _read_pairs(paths.real_pairs, "input", "transmission"),
            _read_pairs(paths.rgbd, "left", "disparity"),
            _read_sequences(paths.sequences),
        )

    @property
    def device(self) -> torch.device:
        return self.photos.pixel_values.device

    def to(self, device: torch.device) -> TrainingDataset:
        return self._map_stores(lambda store: store.to(device))

    def select_split(self, *, is_validation: bool) -> TrainingDataset:
        sequences = tuple(
            sequence
            for number, sequence in enumerate(self.sequences, 1)
            if (number % VALIDATION_PERIOD == 0) == is_validation
        )
        split = self._map_stores(lambda store: store.select_split(is_validation=is_validation))
        return replace(split, sequences=sequences)

    def _map_stores(
        self, transform: Callable[[PackedImageStore], PackedImageStore]
    ) -> TrainingDataset:
        lit_pairs, real_pairs, rgbd = (
            store and transform(store) for store in (self.lit_pairs, self.real_pairs, self.rgbd)
        )
        return TrainingDataset(transform(self.photos), lit_pairs, real_pairs, rgbd, self.sequences)


def _find_images(directory: Path) -> list[Path]:
    paths = sorted(directory.rglob("*"))
    images = [x for x in paths if x.suffix.lower() in IMAGE_SUFFIXES and x.name[0] != "."]
    if not images:
        raise InputError(f"{directory}: no pictures here; give a directory of JPEG or PNG photos")
    return images


def _read_pairs(
    directory: Path | None, first_stem: str, second_stem: str
) -> PackedImageStore | None:
    if directory is None:
        return None
    images = {(path.parent, path.stem): path for path in _find_images(directory)}
    pairs = []
    for (parent, stem), path in images.items():
        if stem != first_stem:
            continue
        if (parent, second_stem) not in images:
            raise InputError(f"{path}: no {second_stem}.* beside it; add one or remove the scene")
        pairs.append([path, images[parent, second_stem]])
    if not pairs:
        raise InputError(
            f"{directory}: no pairs here; give scenes with {first_stem}.* and {second_stem}.*"
        )
    return PackedImageStore.read_files(pairs)


def _read_sequences(directory: Path | None) -> tuple[MultiViewSequence, ...]:
    scenes: dict[Path, list[Path]] = {}
    for path in sorted(_find_images(directory), key=_get_frame_order) if directory else []:
        scenes.setdefault(path.parent, []).append(path)
    return tuple(map(MultiViewSequence.read_files, scenes.values()))


def _get_frame_order(path: Path) -> tuple[Path, int, str]:
    """Sort frame_9 before frame_10."""
    return path.parent, len(path.name), path.name
