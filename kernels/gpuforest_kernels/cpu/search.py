"""Find a node's best split, touching only the rows that have a stored value."""

from typing import Any, NamedTuple

from gpuforest_kernels.cpu import bitmaps, column_wise, gathering, rebinning, short_lists
from gpuforest_kernels.cpu.clock import GATHER, HISTOGRAMS, SCORE, lap
from gpuforest_kernels.cpu.gathering import Candidates, Gathering
from gpuforest_kernels.cpu.jit import inlined, u
from gpuforest_kernels.cpu.lanes import store
from gpuforest_kernels.cpu.layouts import ByRow, Columns, min_for_short_list
from gpuforest_kernels.cpu.short_lists import ShortLists
from gpuforest_kernels.cpu.splits import Node, Parameters, Split, candidate_of, no_split
from gpuforest_kernels.rules.primitives import i64
from gpuforest_kernels.tables import Array


class Search(NamedTuple):
    """Scratch space."""

    candidates: Candidates
    gathering: Gathering
    lists: ShortLists
    categories: Any  # `rebinning.Categories`, or None without categorical features
    column_wise: Any  # `column_wise.ColumnWise`, or None for classification
    queues: Array  # int64 (2, candidates): those with short lists, and those for a histogram


@inlined
def search_candidates(
    columns: Columns,
    by_row: ByRow,
    statistics: Any,
    params: Parameters,
    node: Node,
    n_candidates: int,
    space: Search,
    clock: Array,
    best: Split,
) -> Split:
    """The better of `best` and the splits of the candidates that have been listed."""
    candidates, scratch, rows = space.candidates, space.gathering, node.rows
    if n_candidates and candidates.number[0] < params.max_features:
        is_done, best = column_wise.search(
            space.column_wise, columns, statistics, params, node, candidates, n_candidates, best
        )
        if is_done:
            lap(clock, HISTOGRAMS)
            return best
    plan, first = gathering.prepare(columns, by_row, rows, n_candidates, candidates, scratch), 0
    while first < n_candidates and not params.interrupt[0]:
        stop = gathering.gather(columns, by_row, rows, plan, first, candidates, scratch)
        lap(clock, GATHER)
        best = score(columns, statistics, params, node, first, stop, space, best)
        lap(clock, SCORE)
        first = stop
    bitmaps.forget(scratch.query, plan.n_vectors)
    return best


@inlined
def score(
    columns: Columns,
    statistics: Any,
    params: Parameters,
    node: Node,
    first: int,
    stop: int,
    space: Search,
    best: Split,
) -> Split:
    """The better of `best` and the splits of the gathered candidates `first` to `stop`."""
    # Candidates are first sorted into two queues, without a branch: short lists and histograms.
    number, feature, start, items = space.candidates
    short, long, n_short, n_long = space.queues[0], space.queues[1], 0, 0
    compete = number[first] < params.max_features
    longest = statistics.max_short_list(node) * (compete and not params.random_thresholds)
    for i in range(first, stop):
        size = start[u(i + 1)] - start[u(i)]
        min_size = min_for_short_list(columns, feature[u(i)], len(node.rows))
        is_short = (min_size <= size) & (size <= longest)
        short[u(n_short)], long[u(n_long)] = i, i
        n_short, n_long = n_short + is_short, n_long + ((size > 0) & ~is_short)

    for i in long[: n_long * params.random_thresholds]:
        rebinning.prefetch_edges(columns.binned.bins, feature[i], items[start[i] : start[i + 1]])
    for i in long[:n_long]:
        if not compete and 0 <= candidate_of(best) < number[i]:  # see `scores.beats`
            continue
        own, bins = items[start[u(i)] : start[u(i + 1)]], columns.binned.bins
        default = i64(bins.default[u(feature[u(i)])]) if len(own) < len(node.rows) else -1
        default = rebinning.rebin_categories(
            space.categories, statistics, bins, params, node, number[i], feature[i], own, default
        )
        if params.random_thresholds:
            _, above = rebinning.draw_threshold(bins, feature[i], node.key, number[i], own, default)
            default = rebinning.keep_one_split(own, default, above)
        rival = best if compete else no_split()
        found = statistics.search_histogram(node, number[i], own, max(default, 0), rival)
        best = found if found.order >= 0 else best

    size = 0
    for at in range(n_short):
        i = u(short[u(at)])
        size = short_lists.append(space.lists, size, number[i], items, start[i], start[i + u(1)])
        if size >= short_lists.CAPACITY or at == n_short - 1:
            store(space.lists.key, size, 0)  # what the last vector has to spare is no split
            best, size = statistics.search_short_lists(node, space.lists, size, best), 0
    return best
