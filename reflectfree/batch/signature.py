"""Digests of everything that a set's result depends on."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from reflectfree._version import __version__
from reflectfree.batch.jobs import Job
from reflectfree.batch.output_layout import BatchOutputOptions
from reflectfree.errors import InputError
from reflectfree.io.metadata import find_sidecar_paths
from reflectfree.models.weights import SHIPPED_WEIGHTS_DIRECTORY
from reflectfree.utils.hashing import compute_file_digest, compute_sampled_digest

SHORT_DIGEST_LENGTH = 16


class DigestCache:
    """SHA-256 digests of files by stamp, so that a rerun does not read unchanged files again.

    A stamp is a hash of a file's size, its modification and change times, and samples of its
    contents. The samples keep the times, which approximate the capture time, from being guessed.
    """

    def __init__(self) -> None:
        self.digests_by_stamp: dict[str, str] = {}

    def get_digest(self, path: Path) -> str:
        return self._look_up(path)[1]

    def export_digests(self, paths: Iterable[Path]) -> dict[str, str]:
        """Return the part of `digests_by_stamp` that describes `paths`."""
        return dict(map(self._look_up, paths))

    def _look_up(self, path: Path) -> tuple[str, str]:
        try:
            status = path.stat()
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}); check it") from error
        stamp = hash_json([compute_sampled_digest([path]), status.st_mtime_ns, status.st_ctime_ns])
        if stamp not in self.digests_by_stamp:
            self.digests_by_stamp[stamp] = compute_file_digest(path)
        return stamp, self.digests_by_stamp[stamp]


def hash_json(value: object) -> str:
    """Return the SHA-256 of the canonical JSON form of `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def compute_weights_digest(*directories: Path | None) -> str:
    """Return a digest of the weight files in `directories`, in which later ones take precedence."""
    paths = {
        path.name: path
        for directory in filter(None, directories)
        for path in directory.glob("*.safetensors")
    }
    return hash_json({name: compute_file_digest(path) for name, path in paths.items()})


def compute_shipped_weights_digest() -> str:
    return compute_weights_digest(SHIPPED_WEIGHTS_DIRECTORY)


def compute_signature(
    job: Job, output_options: BatchOutputOptions, weights_digests: list[str], cache: DigestCache
) -> str:
    """Return a digest that changes if and only if the outputs of `job` may.

    The keys are part of the state format: changing one makes every finished set stale.
    """
    options, encoder = job.options, output_options.encoder
    sidecar_paths = (
        []
        if encoder.strip_metadata
        else [x for path in job.input_paths for x in find_sidecar_paths(path)]
    )
    return hash_json(
        {
            "version": __version__,
            "weights": weights_digests,
            "mode": job.group.mode,
            "inputs": [cache.get_digest(path) for path in job.input_paths],
            "sidecars": [cache.get_digest(path) for path in sidecar_paths],
            "strength": float(options.strength),
            "mask": cache.get_digest(options.mask) if isinstance(options.mask, Path) else None,
            "swap": options.swap,
            "reference": options.reference,
            "depth": encoder.depth,
            "quality": encoder.quality,
            "look": encoder.look,
            "color_space": encoder.color_space,
            "strip_metadata": encoder.strip_metadata,
            "reflection": output_options.save_reflection,
            "comparison": output_options.save_comparison,
            "steps": output_options.save_steps,
        }
    )
