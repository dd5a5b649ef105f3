"""Rows that are copies of each other. A tree that drew one of them has seen them all."""

import numpy as np

from gpuforest.data.copies import MIN_VALUES, originals
from gpuforest.engine import backends
from gpuforest.engine.matrices import Source, is_on_gpu, n_rows, row_blocks
from gpuforest_kernels.rules.matrices import fingerprint_rows
from gpuforest_kernels.tables import Processor

_MIN_FEATURES = 30  # in a narrower table, rows can be alike by chance


def first_copies(matrix: Source, n_jobs: int | None) -> np.ndarray | None:
    """For each row, the first that has the same values. None if no row has a copy."""
    if matrix.n_features < _MIN_FEATURES:
        return None
    on: Processor = backends.host(n_jobs)
    if is_on_gpu(matrix):
        on = backends.processor_of(backends.choose("cuda", n_jobs))
    weights, prints = on.upload(np.random.default_rng(0).random(matrix.n_features)), []
    for _, block in row_blocks(matrix, 2**62, 2**62):
        own, cost = on.xp.empty(n_rows(block)), 1 + len(block.data) // n_rows(block)
        on.for_each(
            fingerprint_rows, len(own), on.upload(block), weights, MIN_VALUES, own, cost=cost
        )
        prints.append(own)
    ordered = on.xp.sort(joined := on.xp.concatenate(prints))
    return originals(on.download(joined)) if (ordered[1:] == ordered[:-1]).any() else None


def shared_by_copies(in_bag: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The bits of `RowOrder.in_bag`, with each row in the bags of all its copies."""
    (later,) = np.nonzero(first != np.arange(len(first)))
    bits = in_bag.copy()
    np.bitwise_or.at(bits, first[later], in_bag[later])
    return bits[first]
