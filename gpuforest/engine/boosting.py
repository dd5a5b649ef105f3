"""Least-squares boosting of many targets on one matrix, of which only importances are kept.

`gpuforest_kernels.rules.many_targets` has the method. Here targets become integers, are split
into batches, and have their trees summed up.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gpuforest.engine import backends, costs
from gpuforest.engine.matrices import Source, density, n_rows
from gpuforest.engine.sampling import RowOrder, tree_seeds
from gpuforest.engine.summaries import Advance, Cluster
from gpuforest.engine.training import training_on
from gpuforest.limits import check_limit
from gpuforest.progress import SharedProgress
from gpuforest_kernels.cpu import CpuBackend
from gpuforest_kernels.cpu.lanes import ROW_LANES
from gpuforest_kernels.cpu.sorted_columns import sorted_columns
from gpuforest_kernels.cpu.threads import Threads
from gpuforest_kernels.host import starts, trees_that_fit
from gpuforest_kernels.rules.many_targets import (
    DEPTH,
    LEFT_OUT_SHARE,
    N_LEAVES,
    NARROW_BITS,
    STEP_BITS,
    wide_bits,
)
from gpuforest_kernels.rules.random import random_bits
from gpuforest_kernels.tables import Backend, Boosted, Residuals, Rounds, SortedColumns

_MAX_FEATURES = 2**23  # so that a bin's number fits in 31 bits
_N_LANES = 32  # a batch is a multiple of this, so that no lane is idle on any backend
_MAX_TARGETS_PER_BATCH = 1024
_MAX_BATCH_BYTES = 1 << 30
_ROW_BYTES = 24  # at most, for a row of a target that is being boosted
_ENTRY_SECONDS = 0.15e-9  # of a CPU thread, for a candidate's row and a target
_TREE_BYTES = 1000  # while its sums are turned into importances
_MIN_ROWS_PER_BIN = 20  # unless a leaf may have fewer
_N_BATCHES_AHEAD = 4  # for each thread
_HEAVY_TAIL = 2**10  # see `residuals_of`


class SparseTarget(NamedTuple):
    """A target that varies, as the rows in which it is not zero and its values there."""

    rows: np.ndarray
    values: np.ndarray
    barred_feature: int  # one that its trees may not use, or -1


class TargetImportances(NamedTuple):
    """What a target's trees show of each feature, in shares of the target's variance."""

    decrease: np.ndarray  # (features): of the squared error, by all splits on a feature
    trend: np.ndarray  # the same, but a split whose higher values predict less counts against
    r2: float  # what the trees explain in the rows that each left out


def rounds_of(
    seed: int,
    original: np.ndarray,
    n_features: int,
    n_rounds: int,
    n_candidates: int,
    min_leaf: int,
    learning_rate: float,
) -> Rounds:
    """The seed, the left-out rows and the candidate features of every round.

    Each depth takes its candidates from one permutation of all features after another, so all
    features are tried equally often. Drawn independently, some would be tried several times as
    often as others, and so have a head start for every target.

    Row r is left out whenever row original[r] is, so that a copy of it cannot flatter R².
    """
    n_permutations = -(-n_rounds * n_candidates // n_features)
    candidates = np.empty((n_rounds, DEPTH, n_candidates), np.int32)
    row_seed, *depth_seeds = tree_seeds(~seed, 0, 1 + DEPTH)
    for depth, key in enumerate(depth_seeds):
        keys = random_bits(key, np.arange(n_permutations * n_features)).reshape(-1, n_features)
        taken = keys.argsort(kind="stable").ravel()[: n_rounds * n_candidates]
        candidates[:, depth] = taken.reshape(n_rounds, n_candidates)
    seeds, row_key = tree_seeds(seed, 0, n_rounds), random_bits(row_seed, original.astype(np.int64))
    return Rounds(seeds, row_key, candidates, int(min_leaf), float(learning_rate))


def columns_of(matrix: Source, max_bins: int, min_leaf: int, n_jobs: int | None) -> SortedColumns:
    """Bin a matrix with no missing values, and sort each column. This is done on the host."""
    check_limit(_MAX_FEATURES, matrix.n_features, "features")
    host, order = backends.host(n_jobs), RowOrder(np.ones(n_rows(matrix), bool))
    with training_on(host, matrix, order, max_bins, n_jobs=n_jobs) as trainer:
        min_rows = min(min_leaf, _MIN_ROWS_PER_BIN)
        return sorted_columns(trainer.binned, n_rows(matrix), min_rows, host.threads.each)


def workload_of(matrix: Source, n_rounds: int, n_candidates: int, n_targets: int) -> costs.Workload:
    """What `boost` would cost, for choosing a backend."""
    n_listed, n_trees = n_rows(matrix) * density(matrix), n_rounds * n_targets
    n_bytes = 4 * n_listed * matrix.n_features + _N_LANES * _ROW_BYTES * n_rows(matrix)
    seconds = n_trees * DEPTH * (n_candidates * n_listed + 2 * n_rows(matrix)) * _ENTRY_SECONDS
    return costs.Workload(int(n_bytes), seconds, n_rounds * -(-n_targets // _MAX_TARGETS_PER_BATCH))


def boost(
    backend: Backend,
    columns: SortedColumns,
    rounds: Rounds,
    targets: Iterator[SparseTarget],
    n_targets: int,
    advance: Advance = int,
) -> Generator[TargetImportances, None, None]:
    """Each target's fit, in order, as soon as it is known. `advance` counts trees."""
    target_bytes = 16 * len(rounds.row_key) + 8 * len(columns.side_start)
    target_bytes += _TREE_BYTES * len(rounds.seed)
    max_groups = max(min(_MAX_BATCH_BYTES // target_bytes, _MAX_TARGETS_PER_BATCH) // _N_LANES, 1)
    with backends.releasing(backend):
        if isinstance(backend, Cluster):
            ranges = backend.ranges(-(-n_targets // _N_LANES), max_groups)
            batches = (list(islice(targets, _N_LANES * (stop - first))) for first, stop in ranges)
            for fits in backend.dispatch(_fit_batch, columns, rounds, batches):
                advance(len(fits) * len(rounds.seed))
                yield from fits
        elif isinstance(backend, CpuBackend):
            yield from _on_threads(backend, columns, rounds, _batches(targets, ROW_LANES), advance)
        else:
            large = _batches(targets, _N_LANES * max_groups)
            yield from _on_device(backend, columns, rounds, large, advance)


def _batches(targets: Iterator[SparseTarget], size: int) -> Iterator[list[SparseTarget]]:
    while batch := list(islice(targets, size)):
        yield batch


def _fit_batch(
    backend: Backend,
    columns: Any,
    rounds: Rounds,
    targets: list[SparseTarget],
    advance: Advance = int,
) -> list[TargetImportances]:
    residuals, squares = residuals_of(targets, len(rounds.row_key))
    boosted = backend.boost(columns, rounds, residuals, advance)
    return importances_of(boosted, squares, columns, rounds)


def _on_threads(
    backend: CpuBackend,
    columns: SortedColumns,
    rounds: Rounds,
    batches: Iterable[list[SparseTarget]],
    advance: Advance,
) -> Iterator[TargetImportances]:
    """Fit each batch on one thread, with as many batches at once as there is memory for."""
    shared = SharedProgress(advance)

    def fit(targets: list[SparseTarget]) -> list[TargetImportances]:
        return _fit_batch(backend, columns, rounds, targets, shared)

    batch_bytes = ROW_LANES * _ROW_BYTES * len(rounds.row_key)
    n_threads = min(trees_that_fit(batch_bytes, backend.free_bytes()), backend.n_threads)
    for fits in backend.threads.map(fit, batches, shared.cancel, n_threads, _N_BATCHES_AHEAD):
        yield from fits


def _on_device(
    backend: Backend,
    columns: SortedColumns,
    rounds: Rounds,
    batches: Iterable[list[SparseTarget]],
    advance: Advance,
) -> Iterator[TargetImportances]:
    """Another thread gets the next batch ready, while this one drives the device."""
    adopted = backend.adopt(columns)
    with closing(Threads(1)) as helper:
        ready = helper.map(lambda batch: residuals_of(batch, len(rounds.row_key)), batches, ahead=1)
        for residuals, squares in ready:
            boosted = backend.boost(adopted, rounds, residuals, advance)
            yield from importances_of(boosted, squares, columns, rounds)


def residuals_of(targets: Sequence[SparseTarget], n_rows: int) -> tuple[Residuals, np.ndarray]:
    """The targets as centred integers, and each one's sum of squares in the units of a value.

    A target's range is divided into 2^18 steps. That is too few if a tenth of its listed values
    are over `_HEAVY_TAIL` times smaller than the range. Such a target takes 64 bits, and is slower.
    """
    rows, listed, barred = zip(*targets, strict=True)
    sizes = np.array([len(own) for own in rows])
    start, values = starts(np, sizes), np.concatenate(listed, dtype=np.float64)
    first, n_zeros = start[:-1], n_rows - sizes
    lowest, highest = np.minimum.reduceat(values, first), np.maximum.reduceat(values, first)
    lowest = np.minimum(lowest, 0, out=lowest, where=n_zeros > 0)
    span = np.maximum(highest, 0, out=highest, where=n_zeros > 0) - lowest
    n_small = np.add.reduceat(np.abs(values) < (span / _HEAVY_TAIL).repeat(sizes), first, dtype=int)
    bits = np.where(10 * n_small >= sizes, wide_bits(n_rows), NARROW_BITS)

    scale = np.ldexp(1 / span, bits - 1)
    whole = ((values - lowest.repeat(sizes)) * scale.repeat(sizes)).astype(np.int64)
    zero = np.where(n_zeros > 0, -lowest * scale, 0).astype(np.int64)
    mean = (np.add.reduceat(whole, first) + n_zeros * zero) // n_rows
    whole, zero = whole - mean.repeat(sizes), zero - mean
    squares = np.add.reduceat(np.square(whole, dtype=float), first) + n_zeros * (1.0 * zero) ** 2

    kind = np.int32 if bits.max() <= NARROW_BITS else np.int64
    listed_values, unlisted, limit = (
        array.astype(kind) for array in (whole, zero, (1 << bits) - 1)
    )
    indices = np.concatenate(rows, dtype=np.int32)
    residuals = Residuals(
        start, indices, listed_values, unlisted, limit, np.array(barred, np.int32)
    )
    return residuals, squares / 4**STEP_BITS


def importances_of(
    boosted: Boosted, squares: np.ndarray, columns: SortedColumns, rounds: Rounds
) -> list[TargetImportances]:
    """Sum up the trees, in an order that does not depend on how many targets there are.

    A step s lowers the squares of n residuals with the total t by s * (2t - ns). R² adds that up
    over the rows that each tree left out.
    """
    (count, left_out_count), (total, left_out_total) = (
        np.split(table.astype(float), [N_LEAVES], axis=1) for table in boosted[1:]
    )
    mean, n_targets = total / np.maximum(count, 1), len(squares)
    step, n_features = rounds.learning_rate * mean, len(columns.side_start) // 2
    falls = (step * (2 * left_out_total - left_out_count * step)).reshape(-1, n_targets)
    r2 = falls.cumsum(axis=0)[-1] / (LEFT_OUT_SHARE * squares)

    trend = np.empty(boosted.side.shape)
    for n_nodes in 2 ** np.arange(DEPTH)[::-1]:  # each parent's sums are those of its children
        kept, moved = np.s_[:, ::2], np.s_[:, 1::2]
        gap, product = mean[moved] - mean[kept], count[moved] * count[kept]
        count, total = count[kept] + count[moved], total[kept] + total[moved]
        mean = total / np.maximum(count, 1)
        trend[:, n_nodes - 1 : 2 * n_nodes - 1] = gap * abs(gap) * product / np.maximum(count, 1)
    trend *= (1 - 2 * (boosted.side & 1)) / squares  # an odd side sets the lower values apart
    pair = (np.maximum(boosted.side >> 1, 0) + n_features * np.arange(n_targets)).ravel()
    sums = (np.bincount(pair, own.ravel(), n_targets * n_features) for own in (abs(trend), trend))
    tables = (table.reshape(n_targets, n_features) for table in sums)
    return list(map(TargetImportances, *tables, r2.tolist()))
