"""From a cell's stored values to its molecules, and the sums that are taken over those.

Every rule here takes scalars only, and a range of items as `Processor.for_each` gives it.
"""

import math
from typing import NamedTuple

from gpuforest_kernels.rules.bins import first_at_least
from gpuforest_kernels.rules.elementary import exp, log
from gpuforest_kernels.rules.primitives import (
    as_float32,
    as_float64,
    div,
    i64,
    mul,
    rule,
    u,
    wrapping_mul,
)
from gpuforest_kernels.tables import Array, Matrix

NEGLIGIBLE = 1e-4  # times a cell's mean value. Sharing reads among genes leaves such traces
GENES_PER_ITEM = 1024  # of `add_profiles`
LOG, SQUARE, SHARE, ROOT = range(4)  # the sums of a profile


class Molecules(NamedTuple):
    """Cell c has count[start[c] : stop[c]] of the genes in the same part of `gene`, which rise."""

    start: Array  # int64
    stop: Array  # int64
    gene: Array  # int32
    count: Array  # float32, above 0
    depth: Array  # float64: the cell's molecules, with an estimate for genes that were not measured


class ScaleTables(NamedTuple):
    """How stored values become molecules. The last three have an entry for each scale."""

    gene_of_column: Array  # int32, or -1 for a column that is not read
    measured_share: float  # the part of a cell's molecules that the genes are taken to have
    n_logarithms: Array  # int64: how often log1p was taken
    log_base: Array  # float64: the natural logarithm of its base
    is_root: Array  # bool: whether the square root was taken


@rule
def count_molecules(
    first: int,
    stop: int,
    stored: Matrix,
    scales: Array,
    scale_tables: ScaleTables,
    cells: Molecules,
) -> None:
    """Fill in `cells`, whose `start` is that of `stored`. An item is a cell.

    A cell is scaled so that the lowest tenth of its values reaches up to 1. Counts of UMIs stay as
    they are, since most of them are 1, and a cell that was normalised gets its counts back. So a
    cell's depth, which says how noisy it is, does not depend on its scale.
    """
    for cell in range(first, stop):
        start, end = stored.indptr[cell], stored.indptr[cell + 1]
        _undo_scale(stored.data, start, end, scale_tables, scales[cell], cells.count)
        filled, total = start, 0.0
        for entry in range(start, end):
            gene = scale_tables.gene_of_column[u(stored.indices[u(entry)])]
            value = cells.count[u(entry)]
            if gene >= 0 and value > 0:
                filled = _insert(cells, start, filled, gene, value)
                total += value
        unit = 1.0
        if 0 < total < math.inf:
            floor = div(mul(NEGLIGIBLE, total), filled - start)
            unit = _first_decile(cells.count, start, filled, floor)
        for entry in range(start, filled):
            cells.count[u(entry)] = div(cells.count[u(entry)], unit)
        cells.stop[cell], cells.depth[cell] = (
            filled,
            div(div(total, unit), scale_tables.measured_share),
        )


@rule
def _undo_scale(
    values: Array, start: int, stop: int, scale_tables: ScaleTables, scale: int, counts: Array
) -> None:
    is_root, log_base = scale_tables.is_root[scale], scale_tables.log_base[scale]
    for entry in range(start, stop):
        value = as_float64(values[u(entry)])
        counts[u(entry)] = mul(value, value) if is_root else value
    for _ in range(scale_tables.n_logarithms[scale]):
        for entry in range(start, stop):
            counts[u(entry)] = exp(mul(counts[u(entry)], log_base)) - 1


@rule
def _insert(cells: Molecules, start: int, stop: int, gene: int, count: float) -> int:
    """Add to a cell's sorted list, and return its new end. Only a repeated name is out of order."""
    place = stop
    while place > start and cells.gene[u(place - 1)] >= gene:
        place -= 1
    if place < stop:
        if cells.gene[place] == gene:
            cells.count[place] += count
            return stop
        for later in range(stop, place, -1):
            cells.gene[later], cells.count[later] = cells.gene[later - 1], cells.count[later - 1]
    cells.gene[u(place)], cells.count[u(place)] = gene, count
    return stop + 1


@rule
def _first_decile(values: Array, start: int, stop: int, floor: float) -> float:
    """The first decile of the values from `floor` up, by a quickselect that moves no value."""
    n_negligible = 0
    for entry in range(start, stop):
        n_negligible += values[u(entry)] < floor
    rank = n_negligible + (stop - start - n_negligible) // 10
    low, high, at = 0.0, math.inf, start
    while True:
        at = start + (at - start + (stop - start) * 5 // 8) % (stop - start)  # in case of sorting
        while not low < values[u(at)] < high:
            at = at + 1 if at + 1 < stop else start
        pivot, n_below, n_above = values[u(at)], 0, 0
        for entry in range(start, stop):
            n_below += values[u(entry)] < pivot
            n_above += values[u(entry)] > pivot
        if rank < n_below:
            high = pivot
        elif rank >= stop - start - n_above:
            low = pivot
        else:
            return pivot


@rule
def count_genes(
    first: int, stop: int, cells: Molecules, rows: Array, column_of_gene: Array, lengths: Array
) -> None:
    """Count the values that `pick_genes` will copy. An item is one of the cells in `rows`."""
    for item in range(first, stop):
        length = 0
        for entry in range(cells.start[rows[item]], cells.stop[rows[item]]):
            length += column_of_gene[u(cells.gene[u(entry)])] >= 0
        lengths[item] = length


@rule
def pick_genes(
    first: int, stop: int, cells: Molecules, rows: Array, column_of_gene: Array, picked: Matrix
) -> None:
    """Copy the counts of the genes that have a column. An item is one of the cells in `rows`."""
    for item in range(first, stop):
        entry, place = cells.start[rows[item]], picked.indptr[item]
        while place < picked.indptr[item + 1]:
            column = column_of_gene[u(cells.gene[u(entry)])]
            picked.indices[u(place)], picked.data[u(place)] = column, cells.count[u(entry)]
            entry, place = entry + 1, place + (column >= 0)


@rule
def take_roots(first: int, stop: int, counts: Matrix, total: float) -> None:
    """Scale each row to `total` and take square roots, in place. An item is a row."""
    for row in range(first, stop):
        own = 0.0
        for entry in range(counts.indptr[row], counts.indptr[row + 1]):
            own += counts.data[u(entry)]
        factor = as_float32(div(total, max(own, 1e-9)))
        for entry in range(counts.indptr[row], counts.indptr[row + 1]):
            counts.data[u(entry)] = math.sqrt(counts.data[u(entry)] * factor)


@rule
def add_profiles(
    first: int,
    stop: int,
    cells: Molecules,
    rows: Array,
    group_start: Array,
    total: float,
    sums: Array,
) -> None:
    """Add rows[group_start[g] : group_start[g + 1]] to sums[g], which has four sums for each gene.

    They are of log1p of the counts scaled to `total`, of its square, of the gene's share of the
    cell, and of that share's root. An item is a range of genes in one group, so each sum is taken
    in the order of the cells.
    """
    n_ranges = -(-sums.shape[1] // (4 * GENES_PER_ITEM))
    for item in range(first, stop):
        group, lowest = item // n_ranges, item % n_ranges * GENES_PER_ITEM
        for place in range(group_start[group], group_start[group + 1]):
            cell = rows[place]
            entry = i64(first_at_least(cells.gene, cells.start[cell], cells.stop[cell], lowest))
            while entry < cells.stop[cell] and cells.gene[u(entry)] < lowest + GENES_PER_ITEM:
                share, at = div(cells.count[u(entry)], cells.depth[cell]), 4 * cells.gene[u(entry)]
                value = log(1 + mul(share, total))
                sums[u(group), u(at + LOG)] += value
                sums[u(group), u(at + SQUARE)] += mul(value, value)
                sums[u(group), u(at + SHARE)] += share
                sums[u(group), u(at + ROOT)] += math.sqrt(share)
                entry += 1


@rule
def fingerprint_cells(first: int, stop: int, cells: Molecules, keys: Array, prints: Array) -> None:
    """A hash of each cell's rounded counts, from a random key for each gene. An item is a cell."""
    for cell in range(first, stop):
        total = i64(0)
        for entry in range(cells.start[cell], cells.stop[cell]):
            count = i64(min(cells.count[u(entry)], 1e9) + 1.5)
            total ^= wrapping_mul(keys[u(cells.gene[u(entry)])], count)
        prints[cell] = total
