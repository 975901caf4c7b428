"""`train`: train a mode's networks on directories of photos."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from reflectfree.cli.options import PATH, add_backbone_option, add_hardware_options, add_json_option
from reflectfree.core.options import Mode
from reflectfree.errors import UsageError
from reflectfree.training.config import DEFAULT_LEARNING_RATE, Schedule, TrainingConfig
lazy from reflectfree.simulation.dataset import DatasetPaths
lazy from reflectfree.training.calibration import ReliabilityBin
lazy from reflectfree.training.trainer import Trainer, ValidationMetrics

NETWORK_NAMES: dict[Mode, tuple[str, ...]] = {
    "flash": ("flash", "flash_detail"),
    "burst": ("burst", "burst_detail"),
    "single": ("single", "single_detail"),
}


def _add_directory_option(flag: str, description: str) -> Callable[[Any], Any]:
    return click.option(flag, type=PATH, metavar="DIR", help=description)


@click.command(short_help="Train a mode's networks.")
@click.argument("mode", type=click.Choice(get_args(Mode)))
@click.option(
    "--photos", type=PATH, required=True, metavar="DIR", help="Photos with no reflection."
)
@_add_directory_option("--pairs", "Scenes with an aligned ambient.* and flash_only.* picture.")
@_add_directory_option("--real-pairs", "Scenes with input.*, through glass, and transmission.*.")
@_add_directory_option("--rgbd", "Scenes with left.* and its disparity.*, for burst mode.")
@_add_directory_option("--sequences", "Scenes with several views and no glass, for burst mode.")
@click.option(
    "-o",
    "--output",
    "output_directory",
    type=PATH,
    required=True,
    metavar="DIR",
    help="For weights and checkpoints.",
)
@click.option("--network", metavar="NAME", help="Train only this one of the mode's networks.")
@click.option("--steps", type=click.IntRange(1), default=5000, show_default=True)
@click.option(
    "--minutes",
    type=click.FloatRange(0, min_open=True),
    default=math.inf,
    help="Finish each network in this time, if its steps would take longer.",
)
@click.option(
    "--rate",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_LEARNING_RATE,
    show_default=True,
    help="The highest learning rate.",
)
@click.option("--batch", type=click.IntRange(1), help="Pictures a step. Default: suits a CPU.")
@click.option(
    "--size",
    type=click.IntRange(64),
    help="Their side in pixels, a multiple of 32. Default: suits a CPU.",
)
@click.option(
    "--workers",
    type=click.IntRange(0),
    default=0,
    help="Processes that simulate and align samples while a GPU trains.",
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True)
@click.option("--from-scratch", is_flag=True, help="Start from random weights, not trained ones.")
@click.option(
    "--calibrate",
    type=click.IntRange(1),
    metavar="N",
    help="Do not train: calibrate the confidence on N simulated validation captures.",
)
@click.option(
    "--contextual",
    type=PATH,
    metavar="FILE",
    help="VGG-16 weights (safetensors). Adds the contextual loss in burst mode.",
)
@add_hardware_options
@add_backbone_option
@add_json_option
def train(
    mode: Mode,
    photos: Path,
    pairs: Path | None,
    real_pairs: Path | None,
    rgbd: Path | None,
    sequences: Path | None,
    output_directory: Path,
    network: str | None,
    steps: int,
    minutes: float,
    rate: float,
    batch: int | None,
    size: int | None,
    workers: int,
    seed: int,
    from_scratch: bool,
    calibrate: int | None,
    contextual: Path | None,
    device: str,
    weights: Path | None,
    backbone: Path | None,
    as_json: bool,
) -> None:
    """Train the networks of MODE, one after the other.

    Run the same command again to resume it. Use the result with --weights DIR.
    """
    if network not in (None, *NETWORK_NAMES[mode]):
        choices = " or ".join(NETWORK_NAMES[mode])
        raise UsageError(f"{network}: not a {mode} network; choose {choices}")
    if contextual and mode != "burst":
        raise UsageError("--contextual is for burst mode; leave it out")
    if size and size % 32:
        raise UsageError(f"--size {size}: choose a multiple of 32")
    config = TrainingConfig(
        DatasetPaths(photos, pairs, real_pairs, rgbd, sequences),
        output_directory,
        Schedule(steps, rate, seed, minutes),
        device=device,
        weights_directory=weights,
        backbone_directory=backbone,
        from_scratch=from_scratch,
        batch_size=batch,
        image_size=size,
        worker_count=workers,
        vgg_path=contextual,
    )
    trainer = Trainer(config)
    if calibrate:
        for row in trainer.calibrate_confidence(mode, calibrate):
            click.echo(_format_reliability(row, as_json=as_json))
        return
    for name in trainer.add_prerequisites([network] if network else NETWORK_NAMES[mode]):
        for metrics in trainer.train_network(name):
            click.echo((_format_json if as_json else _format_text)(name, metrics))


def _format_reliability(row: ReliabilityBin, *, as_json: bool) -> str:
    fields = {
        "low": row.low,
        "high": row.high,
        "results": row.result_count,
        "confidence": round(row.mean_confidence, 3),
        "success": round(row.success_fraction, 3),
    }
    return json.dumps(fields) if as_json else "  ".join(f"{k} {v}" for k, v in fields.items())


def _format_json(name: str, metrics: ValidationMetrics) -> str:
    return json.dumps(
        {
            "network": name,
            "step": metrics.step,
            "seconds": metrics.seconds,
            "loss": metrics.loss,
            "gain": metrics.gain,
            "clean_psnr": metrics.clean_psnr,
        }
    )


def _format_text(name: str, metrics: ValidationMetrics) -> str:
    gain, clean = ("-" if x is None else f"{x:.2f} dB" for x in (metrics.gain, metrics.clean_psnr))
    return (
        f"{name}  step {metrics.step}  {metrics.seconds:.0f} s  loss {metrics.loss:.2f}"
        f"  gain {gain}  clean {clean}"
    )
