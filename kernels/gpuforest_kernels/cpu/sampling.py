"""Which rows a tree draws."""

import numpy as np

from gpuforest_kernels.cpu.jit import inlined, kernel, u
from gpuforest_kernels.rules.random import drawn_index
from gpuforest_kernels.tables import Array, Sampling


@kernel
def count_draws(sampling: Sampling, seed: int, counts: Array) -> None:
    """`draw_rows` from the first population, for Python to call."""
    draw_rows(sampling, np.int64(0), seed, counts)


@inlined
def draw_rows(sampling: Sampling, population: int, seed: int, counts: Array) -> None:
    """Count how often a tree draws each row."""
    for row in range(len(counts)):
        counts[u(row)] = 0
    first_stratum, n_runs = sampling.stratum_start[population], len(sampling.row_start) - 1
    for stratum in range(first_stratum, sampling.stratum_start[population + 1]):
        run = stratum % n_runs
        members = sampling.rows[sampling.row_start[run] : sampling.row_start[run + 1]]
        offset = sampling.row_start[run] - sampling.row_start[first_stratum % n_runs]
        first, stop, step = 0, sampling.draw_start[stratum + 1] - sampling.draw_start[stratum], 1
        if not sampling.replace and 2 * stop > len(members):
            # Draws are the start of a permutation, so the rest of it names the fewer rows left out.
            first, stop, step = stop, len(members), -1
            for i in range(len(members)):
                counts[u(members[u(i)])] += 1
        for number in range(first, stop):
            index = drawn_index(seed, offset, len(members), number, sampling.replace)
            counts[u(members[u(index)])] += step
