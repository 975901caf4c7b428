"""Training tasks of the burst networks."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from reflectfree.engines.burst.inference import analyze_reference
from reflectfree.models.aggregation import SupportFrames
from reflectfree.models.burst import BurstDetailNet, BurstNet
from reflectfree.models.device import make_autocast
from reflectfree.models.vgg import Vgg
from reflectfree.ops.encoding import linear_to_sqrt
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.training.burst_samples import make_burst_detail_sample, make_burst_sample
from reflectfree.training.contextual import ContextualLoss
from reflectfree.training.losses import (
    compute_damage,
    compute_log_mse_loss,
    compute_pixel_gradient_loss,
    compute_quality_loss,
)
from reflectfree.training.replay_buffer import Batch, SampleSource
from reflectfree.training.task import StepFunction, StepOutput, TaskContext, TrainingTask

WINDOW_SIZE = 1600


class BurstBatch(NamedTuple):
    """The tensors of `make_burst_sample`, then the outputs of the frozen networks."""

    reference: Tensor
    reflection: Tensor
    solver_features: Tensor
    layer_aligned: Tensor
    flow_aligned: Tensor
    frame_features: Tensor
    layer_statistics: Tensor
    assignment_label: Tensor
    transmission: Tensor
    suppressed: Tensor
    tokens: Tensor


def make_burst_task(context: TaskContext) -> TrainingTask:
    """Train aggregation, guided removal and layer assignment, on the frozen suppression network."""
    network, (count, size) = BurstNet(), context.get_batch_shape(4, 160)
    source = SampleSource(partial(make_burst_sample, size=size), 1, 14, WINDOW_SIZE, True)
    vgg_path, model_store = context.config.vgg_path, context.model_store
    contextual_loss = ContextualLoss(Vgg(vgg_path, model_store.device)) if vgg_path else None

    def append_appearance(batch: Batch) -> Batch:
        *batch, tokens = context.append_tokens(batch)
        return [*batch, analyze_reference(batch[0], tokens, model_store).suppressed, tokens]

    def make_step_function(dataset: TrainingDataset) -> StepFunction:
        buffer = context.make_buffer(source, dataset, append_appearance)

        def run_step(step: int) -> StepOutput:
            batch = _permute_colors(BurstBatch(*buffer.sample_batch(step, count)))
            frames = SupportFrames(batch.layer_aligned, batch.flow_aligned, batch.frame_features)
            reference, suppressed, tokens = batch.reference, batch.suppressed, batch.tokens
            with make_autocast(tokens.device):
                aggregate, prediction = network(*batch[:3], frames, suppressed, tokens)
                log_odds = network.assignment(reference, suppressed, batch.layer_statistics, tokens)
            encoded, target = linear_to_sqrt(reference), linear_to_sqrt(batch.transmission)
            output, label = prediction.transmission, batch.assignment_label
            loss = (
                compute_log_mse_loss(output, target, floor=8e-5)
                + 20 * compute_pixel_gradient_loss(output, target)
                + 20 * compute_pixel_gradient_loss(aggregate, target)
                + 25 * compute_damage(output, encoded, target).clamp_min(0).mean()
                + 2 * F.binary_cross_entropy_with_logits(log_odds, label.flatten())
                + compute_quality_loss(prediction, encoded, target)
            )
            if contextual_loss:
                loss = loss + contextual_loss(output, target)
            return StepOutput(loss, encoded, output, target)

        return run_step

    return TrainingTask(network, make_step_function)


def make_burst_detail_task(context: TaskContext) -> TrainingTask:
    """Train one pyramid level, on the frozen whole-image network's estimate at half size."""
    network, (count, size) = BurstDetailNet(), context.get_batch_shape(4, 256)
    directories = context.model_store.weights_directories
    make_sample = partial(make_burst_detail_sample, size=size, weights_directories=directories)
    source = SampleSource(make_sample, 1, 30, WINDOW_SIZE // 2, requires_cpu=True)

    def make_step_function(dataset: TrainingDataset) -> StepFunction:
        buffer = context.make_buffer(source, dataset, list)

        def run_step(step: int) -> StepOutput:
            *inputs, transmission = buffer.sample_batch(step, count)
            with make_autocast(transmission.device):
                output = network(*inputs)
            encoded, target = linear_to_sqrt(inputs[0]), linear_to_sqrt(transmission)
            loss = compute_log_mse_loss(output, target, 16, floor=8e-5)
            loss = loss + 25 * compute_damage(output, encoded, target).clamp_min(0).mean()
            return StepOutput(loss, encoded, output, target)

        return run_step

    return TrainingTask(network, make_step_function)


def _permute_colors(batch: BurstBatch) -> BurstBatch:
    """Reorder the RGB channels in half of the batches, so that reused samples are not memorized."""
    if torch.rand(()) < 0.5:
        return batch
    order = torch.randperm(3).tolist()
    rgb_names = (
        "reference",
        "reflection",
        "layer_aligned",
        "flow_aligned",
        "transmission",
        "suppressed",
    )
    images = {name: getattr(batch, name)[..., order, :, :] for name in rgb_names}
    return batch._replace(layer_statistics=batch.layer_statistics[:, :, [*order, 3]], **images)
