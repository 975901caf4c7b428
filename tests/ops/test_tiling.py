from functools import partial

import cv2
import pytest
import torch

from reflectfree.ops.filters import apply_pyramid_blur
from reflectfree.ops.tiling import TILE_SIDES, run_tiled


def test_run_tiled_leaves_no_seams(monkeypatch):
    monkeypatch.setitem(TILE_SIDES, "cpu", 128)
    image, blur = torch.rand(1, 3, 203, 391), partial(apply_pyramid_blur, octave_count=3)
    torch.testing.assert_close(run_tiled(blur, image), blur(image))


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        MemoryError(),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes"),
        RuntimeError("MPS backend out of memory"),
        cv2.error("(-4:Insufficient memory) Failed to allocate 8 bytes"),
    ],
    ids=["cuda", "python", "cpu", "mps", "opencv"],
)
def test_run_tiled_retries_with_smaller_tiles_when_out_of_memory(error):
    def double_small_tile(tile):
        if tile.shape[-1] > 200:
            raise error
        return 2 * tile

    image = torch.rand(1, 3, 40, 600)
    assert torch.equal(run_tiled(double_small_tile, image), 2 * image)


@pytest.mark.parametrize(("error", "call_count"), [(RuntimeError("shape"), 1), (MemoryError(), 3)])
def test_run_tiled_raises_when_retry_cannot_help(error, call_count):
    tiles = []

    def raise_error(tile):
        tiles.append(tile)
        raise error

    with pytest.raises(type(error)):
        run_tiled(raise_error, torch.rand(1, 3, 40, 600))
    assert len(tiles) == call_count
