import weakref
from functools import partial

import numpy as np
import pytest

from reflectfree.io.readers.raster import array_to_photo
from reflectfree.pipeline.prefetch import MAX_PREFETCH_PIXELS, FramePrefetcher


@pytest.mark.parametrize("prefetch_count", [2, 5])
def test_frame_prefetcher_decodes_each_frame_once_within_pixel_budget(prefetch_count):
    decoded_indices, live_photos = [], weakref.WeakSet()

    def decode_frame(index, *, is_auxiliary):
        assert is_auxiliary == (index != 6)
        decoded_indices.append(index)
        live_photos.add(photo := array_to_photo(np.full((4, 4, 3), index, np.uint8), "frame"))
        return photo

    decoders = [partial(decode_frame, index) for index in range(12)]
    frames = FramePrefetcher(decoders, 6, MAX_PREFETCH_PIXELS // prefetch_count)
    frames.start_prefetch()

    for index in [6, *range(6), *range(7, 12)]:
        assert frames[index].pixels[0, 0, 0] == index
        assert len(live_photos) <= prefetch_count + 2
    assert sorted(decoded_indices) == list(range(12))
    frames.stop_prefetch()
    assert frames[3].pixels[0, 0, 0] == 3
