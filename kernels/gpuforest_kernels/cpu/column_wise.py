"""Search a large regression node by adding all of a candidate's stored values to a histogram.

Picking out the node's own values, as `gathering` does, costs several times as much as adding one.
So where a node has a good share of all rows, the other rows are given sums of zero, and every
stored value is added with no test:

    row                  0    1    2    3    4
    in the node          yes  no   yes  yes  no
    weight, target       1,5  0,0  2,8  1,3  0,0
    the candidate's bin  2    2    .    1    1        bin 1 gets 1,3 and bin 2 gets 1,5

Nearly all the work of a shallow tree, as in boosting, is in such nodes. `subtraction` fills its
largest histograms this way too.
"""

from typing import NamedTuple

from gpuforest_kernels.cpu.gathering import Candidates
from gpuforest_kernels.cpu.jit import inlined, prefetch, u
from gpuforest_kernels.cpu.lanes import LANES, add_pair, add_stored_pair, zeros
from gpuforest_kernels.cpu.layouts import Columns
from gpuforest_kernels.cpu.splits import Node, Parameters, Split
from gpuforest_kernels.cpu.target_histograms import Extra, clear_pairs, fill_default_pair, scan
from gpuforest_kernels.cpu.targets import Targets
from gpuforest_kernels.tables import MISSING, Array


class ColumnWise(NamedTuple):
    entries: Array  # see `layouts.entries_of`
    min_rows: int  # of a node that is searched so
    sums: Array  # int64 (rows * 2): the weight and target of the node's rows. Zero between uses


def allocate(entries: Array, min_rows: int, n_rows: int) -> ColumnWise:
    return ColumnWise(entries, min_rows, zeros(2 * n_rows * (min_rows <= n_rows)))


@inlined
def search(
    space: ColumnWise | None,
    columns: Columns,
    statistics: Targets,
    params: Parameters,
    node: Node,
    candidates: Candidates,
    n_candidates: int,
    best: Split,
) -> tuple[bool, Split]:
    """Whether the node suits this way, and if so the better of `best` and its candidates' splits.

    `space` is None for classification, which then compiles none of this.
    """
    if space is None:
        return False, best
    if len(node.rows) < space.min_rows:
        return False, best
    pairs, start = statistics.pairs, columns.binned.start
    weight, target = node.limits.weight, node.summary.total[0]
    no_extra = Extra(statistics.table, statistics.running, 1, 1)
    take_rows(space, node.rows, node.summary.sums)

    for i in range(n_candidates):
        if params.interrupt[0]:
            break
        feature = candidates.feature[u(i)]
        upcoming = start[u(candidates.feature[u(min(i + 1, n_candidates - 1))])]
        for at in range(upcoming, upcoming + 128, 16):
            prefetch(space.entries, at)
        fill(space, columns, feature, pairs)

        occupied = (2 << columns.top[u(feature)] // LANES) - 1
        default = columns.binned.bins.default[u(feature)]
        if default:
            fill_default_pair(pairs, occupied, default, weight, target)
        best = scan(pairs, no_extra, occupied, node, candidates.number[u(i)], best)
        clear_pairs(pairs, occupied)

    forget_rows(space, node.rows)
    return True, best


@inlined
def take_rows(space: ColumnWise, rows: Array, sums: Array) -> None:
    for row in rows:
        add_pair(space.sums, 2 * row, sums[row, 0], sums[row, 1])


@inlined
def fill(space: ColumnWise, columns: Columns, feature: int, pairs: Array) -> None:
    """Add the rows that were taken to a feature's histogram."""
    start, sums, entries = columns.binned.start, space.sums, space.entries
    at, stop = start[u(feature)], start[u(feature + 1)]
    while at < stop - 3:  # The compiler is told to unroll no loop.
        _add_entry(entries[u(at)], sums, pairs)
        _add_entry(entries[u(at + 1)], sums, pairs)
        _add_entry(entries[u(at + 2)], sums, pairs)
        _add_entry(entries[u(at + 3)], sums, pairs)
        at += 4
    for rest in range(at, stop):
        _add_entry(entries[u(rest)], sums, pairs)


@inlined
def _add_entry(entry: int, sums: Array, pairs: Array) -> None:
    add_stored_pair(pairs, 2 * (entry & MISSING), sums, 2 * (entry >> 8))


@inlined
def forget_rows(space: ColumnWise, rows: Array) -> None:
    for row in rows:
        space.sums[u(2 * row)] = space.sums[u(2 * row + 1)] = 0
