import torch

from reflectfree.models.vgg import Vgg
from reflectfree.training.contextual import ContextualLoss
from tests.support.random_vgg import write_random_vgg


def test_contextual_loss_is_lower_for_shifted_than_for_unrelated_image(tmp_path):
    vgg = Vgg(write_random_vgg(tmp_path / "vgg.safetensors"), torch.device("cpu"))
    compute_loss = ContextualLoss(vgg)
    target, unrelated = torch.rand(2, 1, 3, 96, 96)

    assert compute_loss(target.roll(4, 3), target) < 0.5 * compute_loss(unrelated, target)
