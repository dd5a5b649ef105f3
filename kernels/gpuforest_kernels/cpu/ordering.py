"""Put a candidate's items in order of code.

`items` holds only the rows that have a stored code. The others, most of the node, become pooled
rows whose sums are the node's less the rest. Each function fills `ordered[1:stop]` and returns
`stop`, leaving `ordered[0]` for the caller.
"""

from gpuforest_kernels.cpu.jit import called, inlined, lowest_bit, u
from gpuforest_kernels.cpu.workspace import (
    CELLS,
    DRAWS,
    LOW_HALF,
    TARGETS,
    WEIGHT,
    Candidate,
    Node,
    Sums,
)
from gpuforest_kernels.rules.primitives import div, i64
from gpuforest_kernels.rules.random import random_category_key
from gpuforest_kernels.tables import MISSING, N_BINS, SQUARED_ERROR, Array

_FEW = 10  # items, which are ordered by comparing all with all


@inlined
def _mark(occupied: Array, code: int) -> None:
    occupied[u(code) >> u(6)] |= u(1) << (u(code) & u(63))


@inlined
def add_default_classes(node: Node, sums: Sums, items: Array, n_items: int, code: int) -> int:
    """Append a pooled row for each class that has rows of the default code."""
    pooled = sums.first_pooled + CELLS
    for channel in range(node.n_channels):
        sums.mass[pooled + channel], sums.channel[pooled + channel] = sums.total[channel], channel
    for i in range(n_items):
        row = u(items[u(i)] & LOW_HALF)
        sums.mass[u(pooled + sums.channel[row])] -= sums.mass[row]
    for channel in range(node.n_channels):
        items[n_items] = code << 32 | (pooled + channel)
        n_items += sums.mass[pooled + channel] != 0
    return n_items


@inlined
def order_classified(node: Node, sums: Sums, work: Candidate, n_items: int, n_bins: int) -> int:
    if n_items <= _FEW:
        for i in range(n_items):
            item, place = work.items[u(i)], 1
            for j in range(n_items):
                place += work.items[u(j)] < item
            work.ordered[u(place)] = item
        return n_items + 1
    if n_items > n_bins * node.n_channels and N_BINS * node.n_channels <= CELLS:
        return _pool_by_class(node, sums, work, n_items)
    return _sort_by_counting(work, n_items)


@inlined
def _sort_by_counting(work: Candidate, n_items: int) -> int:
    for i in range(n_items):
        work.tally[u(work.items[u(i)] >> 32)] += 1
        _mark(work.occupied, work.items[u(i)] >> 32)
    stop = 1
    for word in range(len(work.occupied)):
        bits, work.occupied[word] = work.occupied[word], 0
        while bits:
            code = u(word * 64 + lowest_bit(bits))
            stop, work.tally[code] = stop + work.tally[code], stop
            bits &= bits - u(1)
    for i in range(n_items):
        code = u(work.items[u(i)] >> 32)
        work.ordered[u(work.tally[code])] = work.items[u(i)]
        work.tally[code] += 1
    for i in range(n_items):
        work.tally[u(work.items[u(i)] >> 32)] = 0
    return stop


@inlined
def _pool_by_class(node: Node, sums: Sums, work: Candidate, n_items: int) -> int:
    """With many items, add up those of one code and class, and order the sums."""
    for i in range(n_items):
        row, code = u(work.items[u(i)] & LOW_HALF), work.items[u(i)] >> 32
        work.cells[u(code * node.n_channels + sums.channel[row])] += sums.mass[row]
        work.tally[u(code)] = 1
    stop = 1
    for code in range(N_BINS):
        if work.tally[u(code)]:
            work.tally[u(code)] = 0
            for channel in range(node.n_channels):
                cell, pooled = u(code * node.n_channels + channel), sums.first_pooled + stop - 1
                sums.mass[u(pooled)], sums.channel[u(pooled)] = work.cells[cell], channel
                work.ordered[u(stop)] = code << 32 | pooled
                stop += work.cells[cell] != 0
                work.cells[cell] = 0
    return stop


@inlined
def pool_targets(node: Node, sums: Sums, work: Candidate, n_items: int, default: int) -> int:
    """Add up the items of each code, and the default rows unless `default` is -1.

    The pooled rows must be zero before, which `clear_pooled` sees to.
    """
    amounts, pool = sums.amounts, sums.amounts[sums.first_pooled :]
    for i in range(n_items):
        row, code = u(work.items[u(i)] & LOW_HALF), u(work.items[u(i)] >> 32)
        pool[code, DRAWS] += amounts[row, DRAWS]
        pool[code, WEIGHT] += amounts[row, WEIGHT]
        pool[code, TARGETS] += amounts[row, TARGETS]
        _mark(work.occupied, i64(code))
    for column in range(TARGETS + 1, TARGETS + node.n_channels):
        for i in range(n_items):
            row, code = u(work.items[u(i)] & LOW_HALF), u(work.items[u(i)] >> 32)
            pool[code, column] += amounts[row, column]
    if default >= 0:
        _mark(work.occupied, default)

    stop = 1
    for word in range(len(work.occupied)):
        bits, work.occupied[word] = work.occupied[word], 0
        while bits:
            place = word * 64 + lowest_bit(bits)
            work.ordered[u(stop)] = place << 32 | (sums.first_pooled + place)
            stop += 1
            bits &= bits - u(1)
    if default >= 0:
        for column in range(TARGETS + node.n_channels):
            rest = sums.total[column]
            for i in range(1, stop):
                rest -= pool[u(work.ordered[u(i)] >> 32), u(column)]
            pool[default, column] = rest
    return stop


@inlined
def clear_pooled(node: Node, sums: Sums, ordered: Array, stop: int) -> None:
    for column in range(TARGETS + node.n_channels):
        for i in range(1, stop):
            sums.amounts[u(ordered[u(i)] & LOW_HALF), u(column)] = 0


@called
def order_categories(
    criterion: int,
    random_thresholds: int,
    node: Node,
    rank: int,
    sums: Sums,
    work: Candidate,
    n_items: int,
    default: int,
) -> int:
    """Recode the items of a categorical feature by their level's place in the order of cutting.

    Levels go by their mean of the node's largest channel, or at random. Fills `category_place`,
    with -1 for an absent level, and returns the place of the default one.
    """
    regression = criterion == SQUARED_ERROR
    pivot, pivot_total = 0, -(2**62)
    for channel in range(node.n_channels):
        total = sums.total[TARGETS + channel] if regression else sums.total[channel] & LOW_HALF
        if total > pivot_total:
            pivot, pivot_total = channel, total

    weights, pivots, key = work.category_sums[0], work.category_sums[1], work.category_key
    for level in range(N_BINS):
        weights[level] = pivots[level] = 0
    weights[default], pivots[default] = node.limits.weight, pivot_total
    for i in range(n_items):
        row, level = work.items[i] & LOW_HALF, work.items[i] >> 32
        if regression:
            weight, own = sums.amounts[row, WEIGHT], sums.amounts[row, TARGETS + pivot]
        else:
            weight = sums.mass[row] & LOW_HALF
            own = weight * (sums.channel[row] == pivot)
        weights[level] += weight
        weights[default] -= weight
        pivots[level] += own
        pivots[default] -= own

    present, n_present = work.ordered, 0
    for level in range(MISSING):
        work.category_place[level] = -1
        if weights[level]:
            present[n_present], n_present = level, n_present + 1
            mean = div(pivots[level], weights[level])
            key[level] = random_category_key(node.key, rank, level) if random_thresholds else mean
    work.category_place[MISSING] = MISSING
    for i in range(n_present):
        place = 0
        for j in range(n_present):
            earlier, later = key[present[j]], key[present[i]]
            place += earlier < later or (earlier == later and j < i)
        work.category_place[present[i]] = place
    for i in range(n_items):
        work.items[i] = work.category_place[work.items[i] >> 32] << 32 | work.items[i] & LOW_HALF
    return work.category_place[default]
