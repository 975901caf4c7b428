"""Running a local image function on overlapping tiles, to bound its memory."""

from collections.abc import Callable, Iterator

from torch import Tensor

from reflectfree.errors import is_out_of_memory

TILE_SIDES = {"cpu": 512, "cuda": 2048, "mps": 1024}
MIN_TILE_SIDE = 128
TILE_ALIGNMENT = 8  # so that all tiles share one pyramid grid


def run_tiled(function: Callable[..., Tensor], *images: Tensor, margin: int = 32) -> Tensor:
    """Return `function(*images)` as (1, 3, H, W), for (1, C, H, W) images.

    The receptive field of `function` must not exceed `margin` pixels. After an allocation failure,
    on any device, the tile side is halved, down to MIN_TILE_SIDE.
    """
    tile_side = TILE_SIDES.get(images[0].device.type, TILE_SIDES["cpu"])
    while True:
        try:
            return _process_tiles(function, images, tile_side, margin)
        except Exception as error:
            if not is_out_of_memory(error) or tile_side <= MIN_TILE_SIDE:
                raise
            tile_side //= 2


def _process_tiles(
    function: Callable[..., Tensor], images: tuple[Tensor, ...], tile_side: int, margin: int
) -> Tensor:
    height, width = images[0].shape[-2:]
    result = images[0].new_empty(1, 3, height, width)
    for rows, outer_rows, inner_rows in _iter_tile_slices(height, tile_side, margin):
        for columns, outer_columns, inner_columns in _iter_tile_slices(width, tile_side, margin):
            tile = function(*(image[..., outer_rows, outer_columns] for image in images))
            result[..., rows, columns] = tile[..., inner_rows, inner_columns]
    return result


def _iter_tile_slices(
    length: int, tile_side: int, margin: int
) -> Iterator[tuple[slice, slice, slice]]:
    """Yield each tile's output range, its input range, and the output range within the input."""
    tile_count = -(-length // tile_side)
    step = -(-length // (TILE_ALIGNMENT * tile_count)) * TILE_ALIGNMENT
    for start in range(0, length, step):
        stop, first = min(start + step, length), max(0, start - margin)
        yield slice(start, stop), slice(first, stop + margin), slice(start - first, stop - first)
