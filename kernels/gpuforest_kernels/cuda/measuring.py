"""Kernels that draw a batch's rows, and sum up each node of a level."""

from gpuforest_kernels.cuda import level
from gpuforest_kernels.cuda.jit import cuda, device_function, kernel
from gpuforest_kernels.cuda.level import DRAWS, TARGETS, WEIGHT, Frontier, Queues, Sums
from gpuforest_kernels.cuda.warps import add_to, in_order, raise_to, thread_number
from gpuforest_kernels.host import Grown
from gpuforest_kernels.rules import random, scores
from gpuforest_kernels.rules.bins import first_at_least
from gpuforest_kernels.rules.primitives import as_float64, float64_of_bits, i64, quotient, mul
from gpuforest_kernels.tables import SQUARED_ERROR, Array, Batch, Sampling, Task


@kernel
def draw_rows(sampling: Sampling, seeds: Array, draws: Array) -> None:
    """A thread owns one draw of one tree, and counts it in draws[tree, row]."""
    n_strata = len(sampling.row_start) - 1
    tree = quotient(thread_number(), sampling.draw_start[n_strata])
    number = thread_number() - tree * sampling.draw_start[n_strata]
    if tree < len(seeds):
        stratum = first_at_least(sampling.draw_start, i64(0), n_strata, number + 1) - 1
        first, number = sampling.row_start[stratum], number - sampling.draw_start[stratum]
        size = sampling.row_start[stratum + 1] - first
        row = random.drawn_row(seeds[tree], first, size, number, sampling.replace)
        cuda.atomic.add(draws, (tree, row), 1)


@kernel
def plant_roots(seeds: Array, draws: Array, slots_before: Array, front: Frontier) -> None:
    """A thread owns one row of one tree, and gives it a slot if it was drawn."""
    n_rows, i = draws.shape[1], thread_number()
    tree = quotient(i, n_rows)
    row = i - tree * n_rows
    if tree >= len(seeds):
        return
    if draws[tree, row]:
        slot = slots_before[i]
        front.node[slot], front.row[slot], front.draws[slot] = tree, row, draws[tree, row]
    if row == 0:
        front.tree[tree], front.key[tree] = tree, random.random_bits(seeds[tree], random.ROOT)
        front.start[tree + 1] = slots_before[i + n_rows]


@device_function
def _own_slot(front: Frontier) -> tuple[int, bool]:
    """Threads past the end stay in their warp's sums, as copies of the last slot that add 0."""
    return min(thread_number(), len(front.row) - 1), thread_number() < len(front.row)


@device_function
def _slot_weight(task: Task, batch: Batch, front: Frontier, slot: int) -> int:
    tree = front.tree[front.node[slot]]
    return task.weights[batch.weighting[tree], front.row[slot]] * front.draws[slot]


@kernel
def weigh_slots(task: Task, batch: Batch, front: Frontier, sums: Sums, starts_run: Array) -> None:
    """A thread owns a slot, and adds it to its node's draws, weight and range of targets."""
    slot, real = _own_slot(front)
    node, row = i64(front.node[slot]), front.row[slot]
    add_to(sums.draws, node, i64(front.draws[slot]) * real)
    add_to(sums.weight, node, _slot_weight(task, batch, front, slot) * real)
    for output in range(task.n_outputs if task.criterion == SQUARED_ERROR else 0):
        target = task.targets[batch.target[front.tree[node]] + output, row]
        raise_to(sums.extremes, 2 * (node * task.n_outputs + output), in_order(-target))
        raise_to(sums.extremes, 2 * (node * task.n_outputs + output) + 1, in_order(target))
    if real:
        first = slot == front.start[node]
        starts_run[slot] = first or task.labels[row] != task.labels[front.row[slot - 1]]


@kernel
def scale_slots(task: Task, batch: Batch, front: Frontier, sums: Sums) -> None:
    """A thread owns a slot, scales it by its node, and adds it to its channels."""
    slot, real = _own_slot(front)
    node, run = i64(front.node[slot]), sums.runs_before[slot + 1] - 1
    shift = scores.weight_shift(task.criterion, sums.weight[node])
    weight = scores.scaled_weight(_slot_weight(task, batch, front, slot), shift) * real
    add_to(sums.scaled, node, weight)
    if real:
        sums.amounts[DRAWS, slot], sums.amounts[WEIGHT, slot] = front.draws[slot], weight
        if run == sums.runs_before[slot]:
            sums.run_start[run] = slot
        if slot == len(front.row) - 1:
            sums.run_start[run + 1] = slot + 1
    if task.criterion != SQUARED_ERROR:
        add_to(sums.totals, run, weight)
        return

    tree = front.tree[node]
    unit = level.target_unit(task, sums, node, batch.l2[tree])
    for output in range(task.n_outputs):
        target = task.targets[batch.target[tree] + output, front.row[slot]]
        lowest, _ = level.target_range(task, sums, node, output)
        origin = scores.target_origin(lowest, batch.l2[tree])
        scaled, squared = scores.scaled_target(target, origin, unit, weight)
        add_to(sums.totals, node * task.n_outputs + output, scaled)
        add_to(sums.squares, node * task.n_outputs + output, squared)
        if real:
            sums.amounts[TARGETS + output, slot] = scaled


@kernel
def describe_nodes(
    task: Task,
    batch: Batch,
    front: Frontier,
    sums: Sums,
    depth: int,
    most_tiny: int,
    most_middling: int,
    grown: Grown,
    queues: Queues,
) -> None:
    """A thread owns a node, records its sums, and queues it by size if it may be split."""
    number = thread_number()
    if number >= len(front.tree):
        return
    node = level.read_node(task, batch, front, sums, number)
    terms, mixed = level.node_terms(task, sums, node), node.stop_run - node.first_run > 1
    if task.criterion == SQUARED_ERROR:
        squares = 0.0
        for output in range(task.n_outputs):
            squares += as_float64(sums.squares[number * task.n_outputs + output])
            lowest, highest = level.target_range(task, sums, number, output)
            mixed |= highest > lowest
        unit = level.target_unit(task, sums, number, batch.l2[node.tree])
        grown.impurity[number] = scores.target_impurity(
            squares, float64_of_bits(terms), node.limits.weight, unit, task.n_outputs
        )
    else:
        grown.impurity[number] = scores.class_impurity(task.criterion, terms, node.limits.weight)
    grown.draws[number] = node.limits.draws
    grown.weight[number] = mul(sums.weight[number], batch.weight_unit[node.tree])

    queues.size[number] = -1
    if (
        mixed
        and depth < batch.max_depth[node.tree]
        and scores.has_room(node.limits, task.min_split)
    ):
        n_slots = node.stop - node.first
        size = i64(n_slots > most_tiny) + i64(n_slots > most_middling)
        place = cuda.atomic.add(queues.length, size, 1)
        queues.nodes[size, place], queues.size[number], queues.place[number] = number, size, place
