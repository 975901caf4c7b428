"""Scores of the results of evaluation cases, and their JSON form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, get_args

import numpy as np

from reflectfree.core.image import UINT16_MAX, Photo
from reflectfree.core.options import Mode, RemovalOptions
from reflectfree.errors import InputError
from reflectfree.evaluation.dataset import EvaluationCase
from reflectfree.evaluation.metrics import compute_ncc, compute_psnr, compute_ssim
from reflectfree.io.read import read_photo
from reflectfree.isp.icc import convert_to_srgb
from reflectfree.isp.render import render_transmission
from reflectfree.pipeline.inputs import open_capture
from reflectfree.pipeline.record import SCHEMA_VERSION
from reflectfree.pipeline.runner import remove_reflection

DistanceFunction = Callable[[np.ndarray, np.ndarray], float]


@dataclass(frozen=True)
class Scores:
    """Metrics of a result against its target. `input_psnr` is that of the unprocessed input."""

    input_psnr: float
    psnr: float
    ssim: float
    ncc: float
    lpips: float | None = None

    def to_dict(self) -> dict[str, float]:
        return {
            "input_psnr": self.input_psnr,
            "psnr": self.psnr,
            "gain": self.psnr - self.input_psnr,
            "ssim": self.ssim,
            "ncc": self.ncc,
        } | ({} if self.lpips is None else {"lpips": self.lpips})


@dataclass(frozen=True)
class EvaluationRecord:
    """The scores or the error of one case, or, if `case_name` is None, a mean of `case_count`."""

    case_name: str | None
    mode: Mode
    scores: Scores | None = None
    error: str | None = None
    case_count: int = 1

    def to_dict(self) -> dict[str, Any]:
        data = {"schema_version": SCHEMA_VERSION, "case": self.case_name, "mode": self.mode}
        if self.case_name is None:
            data["count"] = self.case_count
        return {**data, **(self.scores.to_dict() if self.scores else {"error": self.error})}


def score_case(
    case: EvaluationCase, options: RemovalOptions, compute_lpips: DistanceFunction | None = None
) -> Scores:
    """Process `case` and compare the result with its target, in sRGB and at full size."""
    target = _render_srgb(read_photo(case.target_path))
    if case.mode == "burst":  # no other frame has the target's viewpoint
        options = replace(options, reference=case.reference_index)
    result = remove_reflection(open_capture(case.mode, case.input_paths, options), options)
    expected_reference = case.input_paths[case.reference_index]
    if result.reference != expected_reference:
        raise InputError(
            f"{expected_reference}: the result has the viewpoint of {result.reference} instead, "
            "so it cannot be scored; check the roles in the file names"
        )
    original = _render_srgb(result.separation.reference)
    transmission = _render_srgb(result.separation.reference, result.separation.reflection)
    if target.shape != transmission.shape:
        raise InputError(
            f"{case.target_path}: shape {target.shape[:2]} does not match shape "
            f"{transmission.shape[:2]} of {result.reference}; use the reference's size"
        )
    return Scores(
        input_psnr=compute_psnr(original, target),
        psnr=compute_psnr(transmission, target),
        ssim=compute_ssim(transmission, target),
        ncc=compute_ncc(transmission, target),
        lpips=compute_lpips(transmission, target) if compute_lpips else None,
    )


def compute_mode_means(records: Sequence[EvaluationRecord]) -> list[EvaluationRecord]:
    """Return the mean scores of each mode that has a scored case."""
    means = []
    for mode in get_args(Mode):
        all_scores = [record.scores for record in records if record.scores and record.mode == mode]
        if not all_scores:
            continue
        distances = [scores.lpips for scores in all_scores if scores.lpips is not None]
        mean_scores = Scores(
            input_psnr=fmean(scores.input_psnr for scores in all_scores),
            psnr=fmean(scores.psnr for scores in all_scores),
            ssim=fmean(scores.ssim for scores in all_scores),
            ncc=fmean(scores.ncc for scores in all_scores),
            lpips=fmean(distances) if distances else None,
        )
        means.append(EvaluationRecord(None, mode, mean_scores, case_count=len(all_scores)))
    return means


def _render_srgb(photo: Photo, reflection: np.ndarray | None = None) -> np.ndarray:
    """Return `photo` minus `reflection` as upright (H, W, 3) float32 sRGB in [0, 1]."""
    pixel_values = render_transmission(photo, reflection, depth=16, look="neutral")
    if photo.profile is not None:
        pixel_values = convert_to_srgb(pixel_values, photo.profile)
    return pixel_values.astype(np.float32) / UINT16_MAX
