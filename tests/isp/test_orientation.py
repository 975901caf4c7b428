from dataclasses import replace

import numpy as np
import pytest

from reflectfree.io.readers.raster import array_to_photo
from reflectfree.isp.orientation import apply_orientation, match_orientation, undo_orientation
from tests.support.sample_files import make_scene


@pytest.mark.parametrize("shape", [(48, 72), (60, 60)])
@pytest.mark.parametrize("orientations", [(1, 6), (6, 1), (3, 1), (6, 8), (8, 2)])
@pytest.mark.parametrize("matching_orientation", ["stored", "upright"])
def test_match_orientation_aligns_differing_orientation_tags(
    shape, orientations, matching_orientation
):
    image, darker = make_scene(*shape), make_scene(*shape) // 2
    reference = replace(array_to_photo(image, "a"), orientation=orientations[0])
    stored = (
        darker
        if matching_orientation == "stored"
        else undo_orientation(apply_orientation(darker, orientations[0]), orientations[1])
    )
    other = replace(array_to_photo(stored, "b"), orientation=orientations[1])
    np.testing.assert_array_equal(match_orientation(other, reference).pixels, darker)
