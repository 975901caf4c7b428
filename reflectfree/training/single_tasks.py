"""Training tasks of the single-image networks."""

from functools import partial

from reflectfree.models.device import make_autocast
from reflectfree.models.single import SingleDetailNet, SuppressionNet
from reflectfree.ops.encoding import linear_to_sqrt, sqrt_to_linear
from reflectfree.ops.resample import downsample_2x, upsample_2x
from reflectfree.simulation.dataset import TrainingDataset
from reflectfree.simulation.single import simulate_single_pairs
from reflectfree.training.losses import compute_log_mse_loss, compute_quality_loss
from reflectfree.training.replay_buffer import Batch, SampleSource
from reflectfree.training.task import StepFunction, StepOutput, TaskContext, TrainingTask


def make_single_task(context: TaskContext) -> TrainingTask:
    network, (count, size) = SuppressionNet(), context.get_batch_shape(12, 128)

    def make_step_function(dataset: TrainingDataset) -> StepFunction:
        buffer = context.make_buffer(_make_source(count, size), dataset, context.append_tokens)

        def run_step(step: int) -> StepOutput:
            image, transmission, tokens = buffer.sample_batch(step, count)
            if step % 6 == 5:  # a small photo
                image, transmission = downsample_2x(image), downsample_2x(transmission)
            with make_autocast(image.device):
                prediction = network(image, tokens)
            encoded, output, target = (
                linear_to_sqrt(image),
                prediction.transmission,
                linear_to_sqrt(transmission),
            )
            loss = compute_log_mse_loss(output, target, 6, floor=2e-4)
            loss = loss + compute_quality_loss(prediction, encoded, target)
            return StepOutput(loss, encoded, output, target)

        return run_step

    return TrainingTask(network, make_step_function)


def make_single_detail_task(context: TaskContext) -> TrainingTask:
    """Train one pyramid level, on the frozen whole-image network's estimate at half size."""
    network, (count, size) = SingleDetailNet(), context.get_batch_shape(4, 256)

    def append_coarse_reflection(batch: Batch) -> Batch:
        image, tokens = context.append_tokens([downsample_2x(batch[0])])
        prediction = context.model_store.get_model("single", SuppressionNet)(image, tokens)
        return [*batch, image - sqrt_to_linear(prediction.transmission)]

    def make_step_function(dataset: TrainingDataset) -> StepFunction:
        buffer = context.make_buffer(_make_source(count, size), dataset, append_coarse_reflection)

        def run_step(step: int) -> StepOutput:
            image, transmission, reflection = buffer.sample_batch(step, count)
            with make_autocast(image.device):
                output = network(image, upsample_2x(reflection, image))
            target = linear_to_sqrt(transmission)
            return StepOutput(
                compute_log_mse_loss(output, target, 12), linear_to_sqrt(image), output, target
            )

        return run_step

    return TrainingTask(network, make_step_function)


def _make_source(count: int, size: int) -> SampleSource:
    simulate = partial(simulate_single_pairs, count=2 * count, size=size)
    return SampleSource(simulate, 2 * count, reuse_count=3, window_size=32 * count)
