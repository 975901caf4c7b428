"""Where the networks run, at what precision, and with which weights."""

import os
from collections.abc import Callable

import torch
from torch import nn

from reflectfree.errors import UsageError


def select_device(name: str) -> torch.device:
    available: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if name == "auto":
        return torch.device(next(kind for kind, present in available.items() if present()))
    if name not in available:
        raise UsageError(f"{name}: no such device; choose auto, cpu, cuda or mps")
    if not available[name]():
        raise UsageError(f"{name}: this PyTorch finds no such device; use --device cpu")
    return torch.device(name)


def make_autocast(device: torch.device) -> torch.autocast:
    """bfloat16 convolutions where the hardware has instructions for them, otherwise float32."""
    if device.type == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        fast = (
            device.type == "cpu"
            and torch.backends.cpu.get_cpu_capability() == "AVX512"
            and torch.cpu._is_avx512_bf16_supported()
            and os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL") == "ALL"
        )
    return torch.autocast(device.type if fast else "cpu", torch.bfloat16, enabled=fast)


def move_to_device[Network: nn.Module](network: Network, device: torch.device) -> Network:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
