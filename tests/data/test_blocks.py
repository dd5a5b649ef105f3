"""Blocks of rows are put together again."""

import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from gpuforest.data.blocks import stacked


@given(
    st.lists(st.tuples(st.integers(0, 6), st.sampled_from([0, 0.3, 1])), min_size=1, max_size=5),
    st.integers(1, 3),
)
def test_stacking_on_threads_equals_scipys(sizes, n_threads):
    rng = np.random.default_rng(0)
    blocks = [
        sp.csr_array(rng.random((n_rows, 7), np.float32) * (rng.random((n_rows, 7)) < density))
        for n_rows, density in sizes
    ]
    ours, theirs = stacked(blocks, n_threads), sp.vstack(blocks, "csr")
    assert ours.shape == theirs.shape
    for name in "data", "indices", "indptr":
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
