import cv2
import numpy as np
import pytest
import torch

from reflectfree.errors import format_for_cli, is_out_of_memory


@pytest.mark.parametrize(
    "allocate",
    [
        pytest.param(lambda: torch.empty(2**60, dtype=torch.uint8), id="torch"),
        pytest.param(lambda: np.empty(2**60, np.uint8), id="numpy"),
        pytest.param(lambda: cv2.repeat(np.zeros((1, 1)), 2**28, 2**28), id="opencv"),
    ],
)
def test_is_out_of_memory_recognizes_real_allocation_failure(allocate):
    with pytest.raises((RuntimeError, MemoryError, cv2.error)) as raised:
        allocate()

    assert is_out_of_memory(raised.value)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError(), True),
        (RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"), True),
        (RuntimeError("The size of tensor a (3) must match the size of tensor b (4)"), False),
        (ValueError("out of memory.jpg"), False),
    ],
)
def test_is_out_of_memory_classifies_error(error, expected):
    assert is_out_of_memory(error) is expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("use `force=True`", "use --force"),
        ('use `device="cpu"` or `color_space="p3"`', "use --device cpu or --color-space p3"),
        ("use `weights=`", "use --weights"),
        ("a=True.jpg: run `reflectfree train`", "a=True.jpg: run `reflectfree train`"),
    ],
)
def test_format_for_cli_rewrites_only_quoted_keywords(message, expected):
    assert format_for_cli(message) == expected
