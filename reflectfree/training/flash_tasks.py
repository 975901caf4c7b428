"""Training tasks of the flash networks."""

from functools import partial

import torch
from torch import Tensor

from reflectfree.engines.flash.alignment import align_pair, compute_flash_only
from reflectfree.models.device import make_autocast
from reflectfree.models.flash import FlashDetailNet, FlashNet
from reflectfree.ops.encoding import linear_to_sqrt, sqrt_to_linear
from reflectfree.ops.resample import downsample_2x, upsample_2x
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.simulation.flash import (
    FlashPairs,
    make_flash_pairs,
    render_handheld_pair,
    simulate_flash_frames,
    subtract_with_simulated_errors,
)
from reflectfree.simulation.sampler import RandomSampler
from reflectfree.training.losses import compute_damage, compute_log_mse_loss, compute_quality_loss
from reflectfree.training.replay_buffer import Batch, SampleSource
from reflectfree.training.task import StepFunction, StepOutput, TaskContext, TrainingTask

ENGINE_ALIGNED_FRACTION = 1 / 8


def make_flash_task(context: TaskContext) -> TrainingTask:
    """Most cues have simulated errors; some come from the engine's aligner and ratio estimate."""
    network, (count, size) = FlashNet(), context.get_batch_shape(12, 128)
    aligned_count = int(count * ENGINE_ALIGNED_FRACTION)
    aligned_source = SampleSource(
        partial(simulate_engine_aligned_pair, size=size), 1, 10, 40 * count, requires_cpu=True
    )
    sources = (
        (_make_source(count, size, is_full_resolution=False), count - aligned_count),
        (aligned_source, aligned_count),
    )

    def make_step_function(dataset: TrainingDataset) -> StepFunction:
        buffers = [
            (context.make_buffer(source, dataset, context.append_tokens), sample_count)
            for source, sample_count in sources
            if sample_count
        ]

        def run_step(step: int) -> StepOutput:
            batches = [buffer.sample_batch(step, sample_count) for buffer, sample_count in buffers]
            *images, tokens = map(torch.cat, zip(*batches, strict=True))
            pairs = FlashPairs(*(map(downsample_2x, images) if step % 6 == 5 else images))
            with make_autocast(tokens.device):
                stages = network(pairs.ambient, pairs.flash_only, pairs.invalid_mask, tokens)
            encoded, target = linear_to_sqrt(pairs.ambient), linear_to_sqrt(pairs.transmission)
            output = stages.prediction.transmission
            loss = (
                0.2 * compute_log_mse_loss(stages.first_transmission, target, floor=1e-4)
                + 0.8 * compute_log_mse_loss(output, target, floor=1e-4)
                + 10 * compute_damage(output, encoded, target).clamp_min(0).mean()
                + 20 * _compute_cue_error(stages.flash_only, pairs)
                + compute_quality_loss(stages.prediction, encoded, target)
            )
            return StepOutput(loss, encoded, output, target)

        return run_step

    return TrainingTask(network, make_step_function)


def make_flash_detail_task(context: TaskContext) -> TrainingTask:
    """Train two pyramid levels, on the frozen whole-image network's estimate at quarter size."""
    network, (count, size) = FlashDetailNet(), context.get_batch_shape(4, 384)

    def append_coarse_reflection(batch: Batch) -> Batch:
        inputs = context.append_tokens([downsample_2x(x, 2) for x in batch[:3]])
        prediction = context.model_store.get_model("flash", FlashNet)(*inputs).prediction
        return [*batch, inputs[0] - sqrt_to_linear(prediction.transmission)]

    def refine_level(pairs: FlashPairs, reflection: Tensor, *, is_large_level: bool) -> StepOutput:
        inputs = pairs.ambient, upsample_2x(reflection, pairs.ambient), *pairs[1:3]
        with make_autocast(reflection.device):
            output = network(*inputs, is_large_level=is_large_level)
        target = linear_to_sqrt(pairs.transmission)
        return StepOutput(
            compute_log_mse_loss(output, target, 12), linear_to_sqrt(inputs[0]), output, target
        )

    def make_step_function(dataset: TrainingDataset) -> StepFunction:
        source = _make_source(count, size, is_full_resolution=True)
        buffer = context.make_buffer(source, dataset, append_coarse_reflection)

        def run_step(step: int) -> StepOutput:
            *images, reflection = buffer.sample_batch(step, count)
            half_size = FlashPairs(*map(downsample_2x, images))
            first = refine_level(half_size, reflection, is_large_level=False)
            reflection = half_size.ambient - sqrt_to_linear(first.output.detach())
            # Half of the rows are enough, and each of the two networks gets its own half.
            top, bottom = (
                refine_level(
                    FlashPairs(*(x.chunk(2, 2)[index] for x in images)),
                    reflection.chunk(2, 2)[index],
                    is_large_level=bool(index),
                )
                for index in range(2)
            )
            return top._replace(loss=(first.loss + top.loss + bottom.loss) / 3)

        return run_step

    return TrainingTask(network, make_step_function)


def simulate_engine_aligned_pair(dataset: TrainingDataset, size: int) -> FlashPairs:
    """Simulate a handheld pair, and compute its cue as the engine does."""
    frames = simulate_flash_frames(dataset, 1, size, is_full_resolution=False)
    sampler, is_raw = RandomSampler(1, size, dataset.device), not frames.contrast
    ambient, flash = render_handheld_pair(frames)
    recorded_ratio = (
        float(frames.exposure_ratio) if sampler.sample_bernoulli(0.9 if is_raw else 0.5) else None
    )
    alignment = align_pair(ambient, flash, recorded_ratio, is_raw=is_raw)
    flow = alignment.motion.compute_flow(ambient)
    return make_flash_pairs(
        frames, *compute_flash_only(ambient, flash, flow, alignment.photometric_model)
    )


def _make_source(count: int, size: int, *, is_full_resolution: bool) -> SampleSource:
    def simulate_pairs(dataset: TrainingDataset) -> FlashPairs:
        return subtract_with_simulated_errors(
            simulate_flash_frames(dataset, 2 * count, size, is_full_resolution=is_full_resolution)
        )

    return SampleSource(simulate_pairs, 2 * count, reuse_count=4, window_size=32 * count)


def _compute_cue_error(flash_only: Tensor, pairs: FlashPairs) -> Tensor:
    """Return the mean error of the corrected cue, as a fraction of the flash frame."""
    error, flash = (
        downsample_2x(x, 2)
        for x in (flash_only - pairs.true_flash_only, pairs.ambient + pairs.true_flash_only)
    )
    valid_mask = downsample_2x(pairs.invalid_mask, 2) == 0
    return ((error / (flash + 0.03)).abs().clamp_max(0.5) * valid_mask).mean()
