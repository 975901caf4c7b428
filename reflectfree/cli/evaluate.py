"""`evaluate`: metrics for a directory of cases with ground truth."""

import json
from pathlib import Path
from typing import get_args

import click

from reflectfree.cli.options import (
    PATH,
    add_backbone_option,
    add_hardware_options,
    add_json_option,
    add_quiet_option,
)
from reflectfree.cli.terminal import print_message, print_table, show_progress_bar
from reflectfree.core.options import Device, Mode, RemovalOptions
from reflectfree.errors import ReflectfreeError, format_for_cli
lazy from reflectfree.evaluation.dataset import find_cases
lazy from reflectfree.evaluation.lpips import load_published_lpips
lazy from reflectfree.evaluation.scoring import EvaluationRecord, compute_mode_means, score_case
lazy from reflectfree.pipeline.runner import get_model_store

# The heading and the number format of each key of `Scores.to_dict`.
COLUMNS = {
    "input_psnr": ("Input PSNR", ".2f"),
    "psnr": ("PSNR", ".2f"),
    "gain": ("Gain", "+.2f"),
    "ssim": ("SSIM", ".4f"),
    "ncc": ("NCC", ".4f"),
    "lpips": ("LPIPS", ".4f"),
}


@click.command(short_help="Score the results on cases with ground truth.")
@click.argument("directory", type=PATH)
@click.option(
    "--mode",
    type=click.Choice(get_args(Mode)),
    help="Score this mode only. Default: the best that each case has inputs for.",
)
@click.option("--lpips", is_flag=True, help="Add LPIPS. Downloads VGG-16 (530 MB) once.")
@add_hardware_options
@add_backbone_option
@add_json_option
@add_quiet_option
def evaluate(
    directory: Path,
    mode: Mode | None,
    lpips: bool,
    device: Device,
    weights: Path | None,
    backbone: Path | None,
    as_json: bool,
    quiet: bool,
) -> int:
    """Print PSNR, SSIM and NCC for each case under DIRECTORY, and their means.

    A case is a directory, or a prefix such as 001_, with files named:

    \b
      transmission or ambient_T    the ground truth
      ambient and flash            for flash mode
      frame_0, frame_1, ...        for burst mode; the middle one has the truth's viewpoint
      input                        for single mode
    """
    cases = find_cases(directory, mode)
    options = RemovalOptions(device=device, weights=weights, backbone=backbone)
    records = []
    with show_progress_bar(quiet=quiet, time_left=True) as progress:
        model_store = get_model_store(options)
        compute_lpips = load_published_lpips(model_store.device) if lpips else None
        for index, case in enumerate(cases):
            progress(case.name, index / len(cases))
            try:
                scores = score_case(case, options, compute_lpips)
                records.append(EvaluationRecord(case.name, case.mode, scores))
            except ReflectfreeError as error:
                message = format_for_cli(str(error))
                records.append(EvaluationRecord(case.name, case.mode, error=message))
                print_message(message, label="Error")
    records += compute_mode_means(records)
    if as_json:
        click.echo("\n".join(json.dumps(record.to_dict(), allow_nan=False) for record in records))
    else:
        headings = [heading for key, (heading, _) in COLUMNS.items() if lpips or key != "lpips"]
        print_table(["Case", "Mode", *headings], _format_rows(records))
    return int(any(record.error for record in records))


def _format_rows(records: list[EvaluationRecord]) -> list[list[str]]:
    return [
        [
            record.case_name or f"mean of {record.case_count}",
            record.mode,
            *(format(value, COLUMNS[key][1]) for key, value in record.scores.to_dict().items()),
        ]
        for record in records
        if record.scores
    ]
