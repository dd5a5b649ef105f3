"""Search the candidates for which a node has at most 32 stored values, without a histogram.

In sparse data that is most of them. A warp lists the rows of 32 candidates, and packs as many lists
as fit into a *tile*, with a lane for each row. Within a list it sorts the rows by falling bin, so
that running sums give the right side of the split under each row:

    candidate      0  0  0 | 2 | 3  3
    bin            9  4  4 | 7 | 5  1      Rows that are not listed are in bin 0, and so go left.
    weight         1  2  1 | 3 | 1  1      If the default bin is another, all rows are listed.
    weight right   1  .  4 | 3 | 1  2
"""

from typing import NamedTuple

from gpuforest_kernels.cuda.columns import (
    BinMatrix,
    Column,
    candidate_column,
    first_stored,
    gathered_bin,
    gathered_row,
    stored_bin,
    stored_rows,
)
from gpuforest_kernels.cuda.frontier import (
    KEY,
    N_SAMPLES,
    N_TOTALS,
    Case,
    Node,
    count_and_weight,
    is_regression,
    limits_of,
    row_of,
    total_of,
    word_and_mask,
)
from gpuforest_kernels.cuda.integers import add32, bits_below, count_bits, top_bit, u32, u64
from gpuforest_kernels.cuda.jit import cuda, device_function
from gpuforest_kernels.cuda.scoring import (
    NO_FLOOR,
    NOT_DRAWN,
    Split,
    add_terms,
    encode_choice,
    estimate,
    floor_under,
    keep_if_better,
    score_inputs,
)
from gpuforest_kernels.cuda.warps import (
    WARP,
    ballot,
    lane_number,
    match_any,
    running_sum,
    running_sum_among,
    shuffle,
    warp_max,
)
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.primitives import i64
from gpuforest_kernels.rules.thresholds import is_drawn_split
from gpuforest_kernels.tables import MISSING, Array

MAX_PAIRS = 2048  # of a node, so that a listed row fits 16 bits
_GROUP_BITS = 2  # at most 2^2 lanes probe one candidate together


class RowLists(NamedTuple):
    """The rows with a stored value of each of 32 candidates, in shared memory."""

    feature: Array  # uint32 (candidates)
    length: Array  # uint32 (candidates)
    rows: Array  # uint16 (candidates, WARP): the node's pair * 32 + the bit
    tile: Array  # uint64 (WARP): for sorting


class LanePlace(NamedTuple):
    """A lane's place in a tile. Spare lanes repeat the tile's first row, and are not `in_use`."""

    in_use: bool
    candidate: int  # of the 32
    position: int  # in that one's list
    length: int
    lanes: int  # that hold the list


@device_function
def search_short_lists(
    case: Case,
    first_usable: bool,
    columns: BinMatrix,
    node: Node,
    lists: RowLists,
    first_candidate: int,
    candidates: int,
    best: Array,
    floor: float,
) -> tuple[float, int]:
    """Search the mask `candidates`. Returns the new floor, and those that need a histogram."""
    _list_rows(case, columns, node, lists, first_candidate, candidates)
    length = lists.length[lane_number()]
    long = ballot(length > WARP)
    length = u32(0) if length > WARP else length
    end = u32(running_sum(length, lane_number(), False))
    done, n_rows = u32(0), shuffle(end, WARP - 1)
    while done < n_rows:
        stop = shuffle(end, top_bit(ballot(end <= u32(done + WARP))))
        place = _place_in_tile(end, length, done, stop)
        floor, missing = _search_tile(
            case, first_usable, columns, node, lists, first_candidate, place, best, floor
        )
        while missing:
            lane = top_bit(missing)
            long = u32(long | 1 << shuffle(place.candidate, lane))
            missing = u32(missing & bits_below(lane))
        done = stop
    return floor, long


@device_function
def _list_rows(
    case: Case,
    columns: BinMatrix,
    node: Node,
    lists: RowLists,
    first_candidate: int,
    candidates: int,
) -> None:
    """List each candidate's rows in any order. Groups of lanes take a candidate each."""
    group_bits = min(top_bit(2 * (node.stop_pair - node.first_pair) - 1), u32(_GROUP_BITS))
    candidate, n_groups = u32(lane_number() >> group_bits), u32(WARP >> group_bits)
    lists.length[lane_number()] = 0
    cuda.syncwarp()  # lanes add to lengths that others have cleared
    while candidates >> candidate:
        if candidates >> candidate & 1:
            feature, number = lists.feature[candidate], add32(first_candidate, candidate)
            column = candidate_column(case, columns, feature, number)
            _list_candidate(case, columns, column, node, lists, candidate, u32(1 << group_bits))
        candidate = add32(candidate, n_groups)
    cuda.syncwarp()  # and go on to read lists that others have filled


@device_function
def _list_candidate(
    case: Case,
    columns: BinMatrix,
    column: Column,
    node: Node,
    lists: RowLists,
    candidate: int,
    group: int,
) -> None:
    """List one candidate's rows, unless they are too many or its feature is categorical."""
    is_long = column.default != 0 and node.stop_pair - node.first_pair > WARP
    if is_long or (case.categorical and columns.binned.bins.categorical[column.feature]):
        cuda.atomic.add(lists.length, candidate, u32(WARP + 1))
        return
    unstored = add32(0xFFFFFFFF, column.default == 0)  # all rows, or none if they are in bin 0
    pair = add32(node.first_pair, lane_number() & (group - 1))
    while pair < node.stop_pair:
        word, mask = word_and_mask(node.pairs, pair)
        rows = u32(mask & (stored_rows(columns.binned, column, word) | unstored))
        if rows:
            at = cuda.atomic.add(lists.length, candidate, count_bits(rows))
            if add32(at, count_bits(rows)) > WARP:
                return
            while rows:
                bit = top_bit(rows)
                lists.rows[candidate, at] = row_of(pair - node.first_pair, bit)
                rows, at = u32(rows & bits_below(bit)), add32(at, 1)
        pair = add32(pair, group)


@device_function
def _place_in_tile(end: int, length: int, start: int, stop: int) -> LanePlace:
    """This lane's place among rows `start` to `stop` of all lists.

    Lane i has the `end` and the `length` of list i.
    """
    in_use = u32(start + lane_number()) < stop
    at, candidate = u32(start + lane_number()) if in_use else start, u32(0)
    for step in range(4, -1, -1):
        if shuffle(end, candidate + (1 << step) - 1) <= at:
            candidate = u32(candidate + (1 << step))
    own_length = shuffle(length, candidate)
    position = u32(at + own_length - shuffle(end, candidate))
    lanes = u32(((1 << own_length) - 1) << (lane_number() - position))
    return LanePlace(in_use, candidate, position, own_length, lanes if in_use else u32(0))


@device_function
def _sorted_row(
    case: Case,
    columns: BinMatrix,
    node: Node,
    lists: RowLists,
    first_candidate: int,
    place: LanePlace,
) -> tuple[int, int, int]:
    """The row, the pair and the bin that a lane has once its list is in order of falling bin."""
    listed = lists.rows[place.candidate, place.position]
    pair, bit = u32(listed >> 5), u32(listed & 31)
    word, _ = word_and_mask(node.pairs, node.first_pair + pair)
    feature, candidate = lists.feature[place.candidate], add32(first_candidate, place.candidate)
    column, row = candidate_column(case, columns, feature, candidate), row_of(word, bit)
    stored, number = stored_rows(columns.binned, column, word), column.default
    if case.gathered:
        number = gathered_bin(columns, column, row) if stored >> bit & 1 else number
        row = gathered_row(columns, row)
    elif stored >> bit & 1:
        number = stored_bin(columns.binned, stored, first_stored(columns.binned, column, word), bit)

    # From the top bit down, narrow the lanes whose bin equals this one's, and collect the higher.
    equal, higher = place.lanes, u32(0)
    for digit in range(7, -1, -1):
        is_set = number & (1 << digit) != 0
        ones = u32(ballot(is_set) & equal)
        higher, equal = (higher, ones) if is_set else (u32(higher | ones), u32(equal ^ ones))
    sorted_position = count_bits(higher | (equal & bits_below(lane_number())))
    cuda.syncwarp()  # no lane still reads the last tile
    packed = u64(row) << u64(32) | u32(pair << 8 | number)
    lists.tile[u32(lane_number() - place.position + sorted_position)] = packed
    cuda.syncwarp()  # each lane reads what another has written
    own = lists.tile[lane_number()]
    return u32(own >> u64(32)), u32(node.first_pair + (u32(own) >> 8)), u32(own & u64(255))


@device_function
def _sides(
    case: Case, node: Node, place: LanePlace, row: int, pair: int, weight: int
) -> tuple[int, int]:
    """Each side's sum, if this lane's row and those before it in its list go right."""
    left, right = 0, 0
    if is_regression(case):
        for output in range(node.stats[N_TOTALS] if case.several_outputs else 1):
            statistic = node.scaled[u32(node.first_output + output), row]
            statistic = running_sum(statistic, place.position, True)
            left, right = add_terms(case, left, right, total_of(node, output), statistic)
        return left, right
    # A row that goes right changes only the terms of its own class.
    run = u32(node.runs_through[pair] - 1)
    total = node.totals[0, run]
    moved = i64(running_sum_among(weight, match_any(run) & place.lanes))
    left, right = add_terms(case, 0, 0, total, moved - weight)
    left, right = add_terms(case, -left, -right, total, moved)
    return running_sum(left, place.position, True), running_sum(right, place.position, True)


@device_function
def _search_tile(
    case: Case,
    first_usable: bool,
    columns: BinMatrix,
    node: Node,
    lists: RowLists,
    first_candidate: int,
    place: LanePlace,
    best: Array,
    floor: float,
) -> tuple[float, int]:
    """Score a tile's splits. Returns the new floor, and the first lane of each list with NaN."""
    row, pair, number = _sorted_row(case, columns, node, lists, first_candidate, place)
    count, own_weight = count_and_weight(case, node, row)
    left, right = _sides(case, node, place, row, pair, own_weight)
    weight = running_sum(own_weight, place.position, case.weighted and is_regression(case))
    n_samples = running_sum(count, place.position, False) if case.weighted else weight

    candidate, start = first_candidate + place.candidate, u32(lane_number() - place.position)
    highest, below = shuffle(number, start), shuffle(number, lane_number() + 1)
    below = below if u32(place.position + 1) < place.length else u32(0)
    is_valid = place.in_use & (number != below) & (highest != MISSING)
    is_valid &= scores.allowed(limits_of(node.stats), n_samples, weight)
    drawn = NOT_DRAWN
    if case.random_thresholds:
        last = u32(start + place.length - 1)
        lowest, n_listed = shuffle(number, last), shuffle(n_samples, last)
        if is_valid:
            bins, feature = columns.binned.bins, lists.feature[place.candidate]
            tops = bins.high[bins.start[feature] :]
            bounds = tops[lowest if n_listed == node.stats[N_SAMPLES] else 0], tops[highest]
            drawn = random.random_threshold(node.stats[KEY], candidate, bounds[0], bounds[1])
            is_valid = is_drawn_split(bins, feature, i64(below), i64(number), drawn)

    inputs, estimated = score_inputs(case, node.stats, candidate, first_usable), NO_FLOOR
    if is_valid:
        estimated = estimate(case, node.stats, inputs, left, right, weight)
    if ballot(is_valid & (estimated >= floor)):
        floor = max(floor, floor_under(warp_max(estimated)))
        if estimated >= floor:
            choice = encode_choice(candidate, False, i64(number), inputs.weight - weight > weight)
            split = Split(estimated, left, right, weight, choice, drawn)
            keep_if_better(case, node.stats, best, floor, split)
    return floor, ballot(place.in_use & (place.position == 0) & (number == MISSING))
