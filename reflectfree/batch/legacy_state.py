"""The state that version 0.1.0 wrote to report_files/ (format 1), and the marks in its results.

Its digests hash the `repr` of classes that have since been renamed, so their text is spelled out.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reflectfree.batch.discovery import InputFile
from reflectfree.batch.jobs import Job
from reflectfree.batch.output_layout import BatchOutputOptions
from reflectfree.batch.signature import DigestCache
from reflectfree.pipeline.record import Record

SHIPPED_WEIGHTS_DIGEST = "870d5ca80822abcaf9017c42b9a76bf762ae60397816d0a9857fd0d0d086ae71"
"""`compute_shipped_weights_digest()` of version 0.1.0, whose state does not record the weights."""


@dataclass(frozen=True)
class LegacyEntry:
    """One finished set.

    Attributes:
        key: The stem of the entry's file, and the prefix of its preview images.
        record: The outcome, with no paths.
        signatures: Includes `compute_legacy_signature` of the job that made it.
        output_names: The result, then the extra outputs, relative to the output directory.
        outputs_digest: `compute_sampled_digest` of all the outputs.
    """

    key: str
    record: Record
    signatures: list[str]
    output_names: list[str]
    outputs_digest: str

    @classmethod
    def from_dict(cls, key: str, data: Any) -> LegacyEntry:
        """Raise ValueError if `data` is malformed or describes a failed set."""
        match data:
            case {
                "signature": list(signatures),
                "written": [str(), *_] as output_names,
                "contents": str(outputs_digest),
                "record": record,
            } if all(isinstance(name, str) for name in output_names):
                return cls(key, Record.from_dict(record), signatures, output_names, outputs_digest)
        raise ValueError("not a finished set of format 1")


def compute_legacy_signature(
    job: Job, output_options: BatchOutputOptions, cache: DigestCache
) -> str:
    """Return the digest of the options and of every byte of the inputs, as 0.1.0 computed it."""
    options, encoder = job.options, output_options.encoder
    products = (
        f"Products(extension={output_options.extension!r}, "
        f"reflection={output_options.save_reflection}, "
        f"comparison={output_options.save_comparison}, steps={output_options.save_steps}, "
        f"encoding=Encoding(depth={encoder.depth}, quality={encoder.quality}, "
        f"look={encoder.look!r}, strip_metadata={encoder.strip_metadata}))"
    )
    mask_paths = [options.mask] if isinstance(options.mask, Path) else []
    weight_paths = sorted(options.weights.glob("*.safetensors")) if options.weights else []
    masks, weights, inputs = (
        [cache.get_digest(path) for path in paths]
        for paths in (mask_paths, weight_paths, job.input_paths)
    )
    recipe = _hash_text(f"('0.1.0', {products}, {options.strength!r}, {masks}, {weights})")
    return _hash_text(ascii((recipe, inputs)))


def is_legacy_job(job: Job, output_options: BatchOutputOptions) -> bool:
    """Return whether a result of 0.1.0 with the same signature satisfies `job`.

    The signature omits the newer options. With `strip_metadata`, the mark in that result is a
    guessable hash of the capture time, so it is written again.
    """
    options, encoder = job.options, output_options.encoder
    has_new_option = options.swap or options.reference is not None or encoder.color_space
    return not (has_new_option or encoder.strip_metadata)


def compute_legacy_mark(reference: InputFile) -> str:
    """Return the input digest that the `batch` of 0.1.0 stored in the result of `reference`."""
    if reference.header and reference.capture_time:
        name, camera = reference.name.as_posix(), reference.header.camera
        return _hash_text(ascii((name, camera, reference.capture_time.isoformat())))
    return _hash_text(ascii((str(reference.path.resolve()),)))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
