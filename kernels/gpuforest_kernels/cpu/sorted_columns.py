"""List a binned matrix's rows in order of their bins, as boosting many targets reads them."""

from itertools import pairwise

import numpy as np

from gpuforest_kernels.cpu.jit import kernel, u
from gpuforest_kernels.cpu.layouts import ForEach, stored_rows
from gpuforest_kernels.host import starts
from gpuforest_kernels.tables import N_BINS, SPARE_ROWS, Array, Binned, SortedColumns

_TASK_VALUES = 1 << 18


def sorted_columns(binned: Binned, n_rows: int, min_rows: int, for_each: ForEach) -> SortedColumns:
    """A bin of fewer than `min_rows` takes in the next one of its side, if there is one."""
    rows = np.zeros(len(binned.stored) + SPARE_ROWS, np.uint32)
    stops = np.zeros(binned.bins.start[-1], np.int64)
    n_bins = np.zeros(2 * len(binned.location), np.int64)

    def sort(features: tuple[int, int]) -> None:
        scratch = np.empty(n_rows, np.uint32), np.empty(N_BINS, np.int64)
        _sort_features(binned, *features, min_rows, *scratch, rows, stops, n_bins)

    edges = np.searchsorted(binned.start, np.arange(0, len(binned.stored), _TASK_VALUES)).tolist()
    for_each(sort, pairwise([*edges, len(binned.location)]))
    return SortedColumns(rows, np.append(0, stops[stops > 0]), starts(np, n_bins))


@kernel
def _sort_features(
    binned: Binned,
    first: int,
    stop: int,
    min_rows: int,
    listed: Array,
    cursor: Array,
    rows: Array,
    stops: Array,
    n_bins: Array,
) -> None:
    """A counting sort of each feature. `listed` and `cursor` are scratch space.

    `stops` receives where its bins end, from its place in `binned.bins` on, and `n_bins` how many
    each side has.
    """
    for feature in range(first, stop):
        at, default = binned.start[feature], binned.bins.default[feature]
        stored, place = binned.stored[at : binned.start[feature + 1]], binned.bins.start[feature]
        for number in range(N_BINS):
            cursor[number] = 0
        for number in stored:
            cursor[number] += 1
        for side in range(2):
            n_joined = 0
            for rank in range(default if side else N_BINS - 1 - default):
                number = rank if side else N_BINS - 1 - rank
                size, cursor[number] = cursor[number], at
                at += size
                if size:
                    is_joined = 0 < n_joined < min_rows
                    n_joined = n_joined * is_joined + size
                    stops[place - is_joined] = at
                    place += not is_joined
                    n_bins[2 * feature + side] += not is_joined
        stored_rows(binned, feature, 0, len(listed), listed)
        for i in range(len(stored)):
            rows[u(cursor[stored[u(i)]])] = listed[u(i)]
            cursor[stored[u(i)]] += 1
