import torch
from hypothesis import given
from hypothesis import strategies as st

from reflectfree.simulation.degradations import compress_highlights


@given(st.floats(2, 6))
def test_compress_highlights_is_monotonic_bounded_and_linear_in_shadows(exponent):
    linear_rgb = torch.linspace(0, 4, 401, dtype=torch.float64)
    compressed = compress_highlights(linear_rgb, torch.tensor(exponent))
    assert torch.allclose(compressed[:10], linear_rgb[:10], rtol=0.005)
    assert (compressed.diff() > 0).all()
    assert 0.97 < compressed[-1] < 1
