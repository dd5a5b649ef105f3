"""The order in which a node splits the categories of a feature.

Once its categories stand in order, a categorical feature is searched like a number. They are sorted
by the node's *pivot*, its largest class or output: by that class's share of a category's weight,
or by that output's mean. For two classes or one output, the best of all subsets of the categories
lies in that order. Extra trees take a random order.

    category             0     1     2     3
    weight               4     0     5     2
    that of the pivot    3     0     1     1
    key                  .75   .     .2    .5
    place                2     .     0     1       so the splits are 2 | 3 0, and 2 3 | 0
"""

from gpuforest_kernels.rules.primitives import Int, div, float64_key, rule, select
from gpuforest_kernels.rules.random import random_category_key
from gpuforest_kernels.tables import Array

ABSENT = 2**63 - 1  # the key of a category that the node does not hold


@rule
def category_key(
    at_random: bool, node_key: Int, candidate: Int, category: Int, pivot: Int, weight: Int
) -> Int:
    """What a category is sorted by, from its weight in the node and its sum of the pivot."""
    key = random_category_key(node_key, candidate, category) if at_random else div(pivot, weight)
    return select(weight != 0, float64_key(key), ABSENT)


@rule
def category_place(keys: Array, n_categories: int, category: int) -> int:
    """How many categories come before one. Ties go to the lower number. Scalars only."""
    place, own = 0, keys[category]
    for other in range(n_categories):
        place += (keys[other] < own) | ((keys[other] == own) & (other < category))
    return place
