"""Cut grown trees back.

A node's split depends only on its path from the root, so pruning a full tree gives the very tree
that stopping early would have.
"""

import heapq

import numpy as np
import scipy.sparse as sp

from gpuforest.model.forest import Forest
from gpuforest_kernels.nodes import Nodes, pack
from gpuforest_kernels.tables import LEAF, Trees


def prune(forest: Forest, max_leaves: int | None, ccp_alpha: float) -> tuple[Trees, np.ndarray]:
    """The pruned trees, and the node that takes each old node's rows, counted from its root."""
    splits = _best_first(forest, max_leaves) if max_leaves else ~forest.is_leaf
    if ccp_alpha:
        splits = _cost_complexity(forest, splits, ccp_alpha)
    return _keep_splits(forest, splits)


def _best_first(forest: Forest, max_leaves: int) -> np.ndarray:
    """A mask of the nodes that split, if the leaf that gains most is always split next."""
    decrease, left, is_leaf = forest.impurity_decrease(), forest.left, forest.is_leaf
    chosen = np.zeros(forest.n_nodes, bool)
    for root in forest.start[:-1]:
        waiting = [] if is_leaf[root] else [(0.0, root)]
        for _ in range(max_leaves - 1):
            if not waiting:
                break
            _, node = heapq.heappop(waiting)
            chosen[node] = True
            for child in left[node], left[node] + 1:
                if not is_leaf[child]:
                    heapq.heappush(waiting, (-decrease[child], child))
    return chosen


def _cost_complexity(forest: Forest, splits: np.ndarray, alpha: float) -> np.ndarray:
    """The smallest subtree that minimises weighted impurity plus `alpha` for each leaf."""
    weight, left, splits = forest.weight, forest.left, splits.copy()
    cost = forest.impurity * weight / weight[forest.start[:-1]][forest.tree_of_node] + alpha
    for nodes in reversed(list(forest.by_depth())):
        nodes = nodes[splits[nodes]]
        below = cost[left[nodes]] + cost[left[nodes] + 1]
        splits[nodes] = below < cost[nodes]
        cost[nodes] = np.minimum(below, cost[nodes])
    return splits


def _keep_splits(forest: Forest, splits: np.ndarray) -> tuple[Trees, np.ndarray]:
    """Turn the other splits into leaves, which predict the weighted mean of those below them."""
    # A node's survivor takes its rows: the node itself, or the ancestor that becomes a leaf.
    survivor, left = np.arange(forest.n_nodes), forest.left
    feature, weight, trees = forest.feature, forest.weight, forest.trees
    for nodes in forest.by_depth():
        pruned = nodes[(feature[nodes] != LEAF) & ~(splits[nodes] & (survivor[nodes] == nodes))]
        survivor[left[pruned]] = survivor[left[pruned] + 1] = survivor[pruned]
    kept = np.flatnonzero(survivor == np.arange(forest.n_nodes))
    new_number = np.searchsorted(kept, survivor)

    old = forest.leaf_values.tocoo()
    weighted = old.data * (weight / weight[survivor])[old.row]
    values = sp.csr_array((weighted, (new_number[old.row], old.col)), (len(kept), forest.n_columns))
    pruned_nodes = Nodes(
        tree=forest.tree_of_node[kept],
        feature=np.where(splits[kept], feature[kept], np.int32(LEAF)),
        threshold=forest.threshold[kept],
        missing_left=forest.missing_left[kept],
        left_categories=forest.left_categories[kept],
        n_samples=forest.n_samples[kept],
        weight=weight[kept] if len(trees.weight) else trees.weight,
        impurity=trees.impurity[kept] if len(trees.impurity) else trees.impurity,
        n_values=np.diff(values.indptr),
        value_column=values.indices,
        value=values.data,
    )
    from_root = new_number - new_number[forest.start[:-1]][forest.tree_of_node]
    return pack(np, pruned_nodes, forest.n_trees, forest.criterion), from_root.astype(np.int32)
