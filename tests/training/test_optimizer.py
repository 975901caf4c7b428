"""The optimizer against torch's own Muon, which differs only in precision."""

import copy

import torch

from reflectfree.training.optimizer import MuonAdamOptimizer


def test_muon_step_matches_torch_and_loads_its_state():
    torch.manual_seed(0)
    layer = torch.nn.Linear(12, 20)
    reference_weight = layer.weight.detach().clone()
    reference_optimizer = torch.optim.Muon(
        [reference_weight], lr=0.01, weight_decay=0.05, ns_steps=4, adjust_lr_fn="match_rms_adamw"
    )
    reference_weight.grad = 0.01 * torch.randn_like(reference_weight)
    reference_optimizer.step()
    layer.weight.data.copy_(reference_weight)
    start, optimizer = reference_weight.clone(), MuonAdamOptimizer(layer)
    optimizer.optimizers[0].load_state_dict(copy.deepcopy(reference_optimizer.state_dict()))

    for _ in range(3):
        reference_weight.grad = 0.01 * torch.randn_like(reference_weight)
        layer.weight.grad = reference_weight.grad.clone()
        reference_optimizer.step()
        optimizer.step(0.01)

    assert (layer.weight - reference_weight).norm() < 0.05 * (reference_weight - start).norm()
