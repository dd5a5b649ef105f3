"""Measure a node's rows, and divide them between its children."""

from typing import NamedTuple

from gpuforest_kernels.cpu.jit import inlined, lowest_bit, u
from gpuforest_kernels.cpu.workspace import (
    DRAWS,
    LOW_HALF,
    TARGETS,
    WEIGHT,
    Draft,
    Rows,
    Split,
    Sums,
)
from gpuforest_kernels.rules import scores
from gpuforest_kernels.rules.bins import stored_word
from gpuforest_kernels.rules.primitives import as_float64, div, i64, popcount
from gpuforest_kernels.rules.routing import bin_goes_left
from gpuforest_kernels.tables import Array, Binned, Task


class Channels(NamedTuple):
    """A node's classes or outputs, in sum."""

    number: int
    weight: int  # scaled
    terms: int  # classes only
    span: float  # regression only
    scale: scores.Scale
    impurity: float
    mixed: bool


@inlined
def weight_of(rows: Rows, weights: Array, row: int) -> int:
    """`weights` is empty for plain counts."""
    return rows.draws[row] * (weights[row] if len(weights) else 1)


@inlined
def list_rows(rows: Rows, first: int, stop: int, weights: Array) -> tuple[int, int, int]:
    """Spell out a node's rows. Returns their number, draws and weight."""
    n_rows, draws, weight = 0, 0, 0
    for pair in range(first, stop):
        base, bits = i64(rows.word[u(pair)]) * 64, rows.mask[u(pair)]
        while bits:
            row = u(base + lowest_bit(bits))
            rows.listed[u(n_rows)] = row
            n_rows += 1
            draws += rows.draws[row]
            weight += weight_of(rows, weights, row)
            bits &= bits - u(1)
    return n_rows, draws, weight


@inlined
def measure_classes(
    task: Task,
    rows: Rows,
    n_rows: int,
    labels: Array,
    weights: Array,
    shift: int,
    sums: Sums,
    draft: Draft,
    first_value: int,
) -> Channels:
    """Fill in `sums`, and draft what the node would predict as a leaf."""
    count, present = 0, draft.value_column[first_value:]
    for i in range(n_rows):
        row = rows.listed[u(i)]
        weight = scores.shifted_weight(weight_of(rows, weights, row), shift)
        sums.mass[row] = i64(rows.draws[row]) << 32 | weight
        if not sums.by_label[u(labels[row])]:
            at, count = count, count + 1
            while at and present[at - 1] > labels[row]:
                present[at], at = present[at - 1], at - 1
            present[at] = labels[row]
        sums.by_label[u(labels[row])] += sums.mass[row]
    for channel in range(count):
        label = present[channel]
        sums.total[channel], sums.by_label[label] = sums.by_label[label], channel
    for i in range(n_rows):
        sums.channel[rows.listed[u(i)]] = sums.by_label[u(labels[rows.listed[u(i)]])]
    for channel in range(count):
        sums.by_label[present[channel]], present[channel] = 0, task.columns[present[channel]]

    weight, terms = 0, 0
    for channel in range(count):
        weight += sums.total[channel] & LOW_HALF
        terms += scores.class_term(task.criterion, sums.total[channel] & LOW_HALF)
    for channel in range(count):
        draft.value[first_value + channel] = div(sums.total[channel] & LOW_HALF, weight)
    return Channels(count, weight, terms, 0.0, scores.Scale(1.0, 0), 0.0, count > 1)


@inlined
def measure_targets(
    task: Task,
    rows: Rows,
    n_rows: int,
    weights: Array,
    root: Channels,
    first_target: int,
    l2: float,
    sums: Sums,
    draft: Draft,
    first_value: int,
) -> Channels:
    """As `measure_classes`, for regression. At the root, `root.weight` is 0."""
    total_draws, weight = 0, 0
    for i in range(n_rows):
        row = rows.listed[u(i)]
        sums.amounts[row, DRAWS] = rows.draws[row]
        sums.amounts[row, WEIGHT] = weight_of(rows, weights, row)
        total_draws += rows.draws[row]
        weight += sums.amounts[row, WEIGHT]
    sums.total[DRAWS], sums.total[WEIGHT] = total_draws, weight

    reach, span = 0.0, 0.0
    for output in range(task.n_outputs):
        y = task.targets[first_target + output]
        lowest = highest = y[rows.listed[0]]
        for i in range(n_rows):
            lowest = min(lowest, y[rows.listed[u(i)]])
            highest = max(highest, y[rows.listed[u(i)]])
        sums.origin[1, output] = scores.target_origin(lowest, l2)
        reach = max(reach, scores.target_reach(lowest, highest, sums.origin[1, output]))
        span = max(span, highest - lowest)
        if not root.weight:
            sums.origin[0, output] = sums.origin[1, output]

    own = not root.weight or scores.needs_own_scale(span, weight, root.span, root.weight, l2)
    scale = scores.target_scale(reach, weight) if own else root.scale
    terms, squares = 0.0, 0.0
    for output in range(task.n_outputs):
        y, origin = task.targets[first_target + output], sums.origin[i64(own), output]
        total, total_squared = 0, 0
        for i in range(n_rows):
            row = rows.listed[u(i)]
            scaled, squared = scores.scaled_target(y[row], origin, scale, sums.amounts[row, WEIGHT])
            sums.amounts[row, u(TARGETS + output)] = scaled
            total += scaled
            total_squared += squared
        sums.total[TARGETS + output] = total
        terms += scores.target_term(total)
        squares += as_float64(total_squared)
        draft.value_column[first_value + output] = task.columns[output]
        draft.value[first_value + output] = scores.mean_target(total, weight, origin, scale)
    impurity = scores.target_impurity(squares, terms, weight, scale, task.n_outputs)
    return Channels(task.n_outputs, weight, 0, span, scale, impurity, span > 0)


@inlined
def partition(
    binned: Binned, split: Split, left_categories: Array, rows: Rows, first: int, stop: int
) -> tuple[bool, int, int]:
    """Replace the top set of the stack by its larger child, and put the smaller one above it.

        before   first [ 1011 | 0110 | 1100 ] stop           left = 1001 | 0110 | 1100
        after    first [ 1001 | 0110 | 1100 ] middle [ 0010 ] top

    Returns whether the smaller child is the left one, `middle` and `top`.
    """
    feature = split.feature

    def goes_left(code: int) -> bool:
        categorical = split.threshold != split.threshold
        return bin_goes_left(
            code, split.last_left, categorical, split.missing_left, left_categories, 0
        )

    default_left = goes_left(i64(binned.bins.default[feature]))
    balance = 0
    for pair in range(first, stop):
        word, mask = rows.word[u(pair)], rows.mask[u(pair)]
        stored, codes = stored_word(binned, feature, i64(word))
        left = mask & ~stored if default_left else u(0)
        bits = mask & stored
        while bits:
            below = (bits - u(1)) & ~bits
            code = i64(binned.stored[u(codes + popcount(stored & below))])
            left |= (below + u(1)) * u(goes_left(code))
            bits &= bits - u(1)
        rows.left[u(pair - first)] = left
        balance += 2 * popcount(left) - popcount(mask)

    middle, spare = first, stop
    for pair in range(first, stop):
        word, mask, left = rows.word[u(pair)], rows.mask[u(pair)], rows.left[u(pair - first)]
        smaller = left if balance < 0 else mask ^ left
        rows.word[u(middle)], rows.mask[u(middle)] = word, mask ^ smaller
        rows.word[u(spare)], rows.mask[u(spare)] = word, smaller
        middle += mask != smaller
        spare += smaller != 0
    for i in range(spare - stop):
        rows.word[u(middle + i)] = rows.word[u(stop + i)]
        rows.mask[u(middle + i)] = rows.mask[u(stop + i)]
    return balance < 0, middle, middle + spare - stop
