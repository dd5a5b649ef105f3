"""Turn a `Plan` into the tables that a backend takes."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpuforest.engine.plan import CRITERIA, Plan
from gpuforest.engine.sampling import RowOrder
from gpuforest.limits import MAX_FEATURES, MAX_TREE_VALUES, check_limit
from gpuforest_kernels.host import module_of
from gpuforest_kernels.rules.scores import MAX_L2
from gpuforest_kernels.rules.weights import SIGNIFICANT_BITS, round_weights
from gpuforest_kernels.tables import Array, Batch, Processor, Task


class BinnedLayout(NamedTuple):
    """What a plan must know of a binned matrix."""

    order: RowOrder
    n_features: int
    category_words: int


def tables_of(
    plan: Plan, layout: BinnedLayout, processor: Processor, return_leaves: bool
) -> tuple[Task, Batch]:
    """The plan as tables. Its arrays may be on the processor if no row is reordered."""
    order, rows = layout.order, layout.order.rows
    check_limit(MAX_TREE_VALUES, len(rows) * plan.n_outputs, "rows times outputs")
    sampling = order.sampling(plan.bags, plan.subsets, processor.xp)
    weights, units = np.empty((0, len(rows)), np.int64), np.ones(1)
    if plan.weights is not None:
        max_draws = np.diff(sampling.draw_start[sampling.stratum_start]).max()
        weights, units = integer_weights(processor, order.ordered(plan.weights), max_draws)

    labels, targets = np.empty((0, len(rows)), np.int32), np.empty((0, len(rows)))
    if plan.targets is not None:
        targets = order.ordered(plan.targets) + 0.0  # so that there is only one zero
        targets = module_of(targets).ascontiguousarray(targets)
        columns = np.arange(plan.n_outputs, dtype=np.int32)
    elif plan.labels is not None:
        labels = plan.labels.take(rows, 1).astype(np.int32)
        columns = np.arange(labels.max() + 1, dtype=np.int32)
    else:
        labels, columns = order.labels()[None], order.classes

    task = Task(
        criterion=CRITERIA[plan.criterion],
        random_thresholds=int(plan.random_thresholds),
        labels=labels,
        columns=columns,
        targets=targets,
        n_outputs=int(plan.n_outputs),
        weights=weights,
        sampling=sampling,
        primes=_large_primes(),
        category_words=layout.category_words,
        min_split=int(plan.min_split),
        min_fraction=float(plan.min_fraction),
        min_decrease=float(plan.min_decrease),
        return_leaves=int(return_leaves),
    )
    return task, _batch(plan, layout.n_features, units)


def _batch(plan: Plan, n_features: int, weight_units: np.ndarray) -> Batch:
    def column(values: int | np.ndarray) -> np.ndarray:
        return np.full(len(plan.bags.seeds), values, np.int64)

    barred, subset_size = column(plan.barred_feature), column(plan.features_per_tree)
    n_usable = np.minimum(
        np.where(subset_size, subset_size, n_features), n_features - (barred >= 0)
    )
    units, max_depth = weight_units[column(plan.weighting)], column(plan.max_depth)
    with np.errstate(over="ignore"):
        min_weight, l2 = plan.min_weight / units, np.minimum(plan.l2 / units, MAX_L2)
    return Batch(
        seed=plan.bags.seeds,
        barred_feature=barred,
        n_usable=n_usable,
        max_features=np.minimum(plan.max_features, n_usable),
        max_depth=np.minimum(max_depth, plan.max_leaves - 1) if plan.max_leaves else max_depth,
        min_leaf=column(plan.min_leaf),
        population=column(plan.subset),
        target=column(plan.target),
        weighting=column(plan.weighting),
        weight_unit=units,
        min_weight=min_weight,
        l2=l2,
    )


@cache
def _large_primes(count: int = 1024) -> np.ndarray:
    """The first primes above `MAX_FEATURES`, by a sieve. One number in 16 is prime there."""
    is_prime = np.ones(20 * count, bool)
    for divisor in range(2, int((MAX_FEATURES + len(is_prime)) ** 0.5) + 1):
        is_prime[-MAX_FEATURES % divisor :: divisor] = False
    return MAX_FEATURES + np.flatnonzero(is_prime)[:count]


def integer_weights(processor: Processor, weights: Array, n_draws: int) -> tuple[Array, np.ndarray]:
    """Each row of weights as integers whose sum over `n_draws` stays under 2^62. Zero stays zero.

    Also returns the weight that 1 stands for. Weights count as ratios to the lightest, rounded to
    30 significant bits, so their scale changes nothing and whole ratios are exact.
    """
    xp = processor.xp
    weights = processor.upload(module_of(weights).ascontiguousarray(weights, np.float64))
    lightest, heaviest = processor.download(xp.stack([weights.min(axis=1), weights.max(axis=1)]))
    if not lightest.all():
        lightest = processor.download(xp.where(weights > 0, weights, np.inf).min(axis=1))
    lightest = np.maximum(lightest, heaviest * 2.0**-62)
    room = 61 - int(n_draws).bit_length() - np.frexp(heaviest / lightest)[1]
    scale, integers = (
        np.ldexp(1.0, np.minimum(room, SIGNIFICANT_BITS)),
        xp.empty(weights.shape, "i8"),
    )
    tables = weights, *processor.upload((lightest, scale)), integers
    processor.for_each(round_weights, weights.shape[1], *tables, cost=2 * len(weights), together=64)
    return integers, lightest / scale
