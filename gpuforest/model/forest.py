"""`Forest`: the flat arrays that every fitted model is made of."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from gpuforest.model import forest_file, node_statistics
from gpuforest.model.archive import Serializable, State
from gpuforest_kernels.host import starts
from gpuforest_kernels.nodes import join, leaves_of, pack_values
from gpuforest_kernels.tables import FEATURE, FLAG_BITS, LEAF, MISSING_LEFT, THRESHOLD, Trees


@dataclass(frozen=True, eq=False, repr=False)
class Forest(Serializable):
    """Trees as flat arrays on the host. Two forests are equal if they agree bit for bit.

    Trees follow one another, and the nodes of each are numbered in level order. Only splits and
    leaves are kept. The properties with an entry for each node, such as `feature` and `impurity`,
    are worked out from those whenever they are read, so read them once and not inside a loop.

    Attributes
    ----------
    trees : Trees
        The packed splits and leaves, as backends take them.
    n_features, n_columns : int
        The widths of the input and of the prediction.
    criterion : int
        What `impurity` measures: `GINI`, `ENTROPY` or `SQUARED_ERROR`.
    original : Forest or None
        Where the leaves of a classifier were given new values, the forest as it was grown.
    """

    trees: Trees
    n_features: int
    n_columns: int
    criterion: int
    original: "Forest | None" = None

    @classmethod
    def of(cls, parts: Iterable[Trees], n_features: int, n_columns: int, criterion: int) -> Self:
        """Join groups of trees that were grown alike."""
        return cls(join(parts), n_features, n_columns, criterion)

    # The shape of the trees

    @property
    def n_trees(self) -> int:
        return len(self.trees.split_start) - 1

    @property
    def n_nodes(self) -> int:
        return len(self.trees.splits) + len(self.trees.leaf_value)

    @property
    def start(self) -> np.ndarray:
        """Tree t has the nodes start[t] to start[t + 1], its root first."""
        return 2 * self.trees.split_start + np.arange(self.n_trees + 1)

    @property
    def tree_of_node(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_trees, dtype=np.int32), np.diff(self.start))

    @property
    def tree_of_leaf(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_trees), np.diff(self.trees.split_start) + 1)

    @property
    def is_leaf(self) -> np.ndarray:
        return node_statistics.is_leaf(self.trees)

    @property
    def child(self) -> np.ndarray:
        """The left child, counted from the tree's root. The right one follows it. 0 at a leaf."""
        first = np.repeat(self.trees.split_start[:-1], np.diff(self.trees.split_start))
        return self._at_splits((2 * (np.arange(len(first)) - first) + 1).astype(np.int32))

    @property
    def left(self) -> np.ndarray:
        """Each split's left child, counted from the start of the forest."""
        return np.repeat(self.start[:-1], np.diff(self.start)) + self.child

    @property
    def parent(self) -> np.ndarray:
        """Each node's parent, counted from the start of the forest. A root is its own."""
        return node_statistics.parents(self.trees)

    def by_depth(self) -> Iterator[np.ndarray]:
        """The nodes of all trees at depth 0, then at depth 1, and so on. Siblings are adjacent."""
        nodes, left, is_leaf = self.start[:-1], self.left, self.is_leaf
        while len(nodes):
            yield nodes
            nodes = (left[nodes[~is_leaf[nodes]], None] + [0, 1]).ravel()

    @property
    def depth(self) -> np.ndarray:
        """The number of splits above each node."""
        return node_statistics.depths(self.trees)

    def depth_first_places(self) -> np.ndarray:
        """Each node's place if a node comes before its left branch, and that before its right."""
        return node_statistics.depth_first_places(self.trees)

    # Splits

    @property
    def feature(self) -> np.ndarray:
        """The feature that each node splits on, or -1 at a leaf."""
        return self._at_splits(self.trees.splits[:, FEATURE] >> FLAG_BITS, LEAF)

    @property
    def threshold(self) -> np.ndarray:
        """A row goes left if float32(x) <= threshold. NaN marks a categorical split."""
        return self._at_splits(self.trees.splits[:, THRESHOLD].view(np.float32))

    @property
    def missing_left(self) -> np.ndarray:
        """Whether NaN goes left."""
        return self._at_splits(self.trees.splits[:, FEATURE] & MISSING_LEFT != 0)

    @property
    def left_categories(self) -> np.ndarray:
        """uint64 (nodes, words): category k goes left if bit k % 64 of word k // 64 is set."""
        return self._at_splits(self.trees.left_categories)

    def _at_splits(self, values: np.ndarray, at_leaves: int = 0) -> np.ndarray:
        spread = np.full((self.n_nodes, *values.shape[1:]), at_leaves, values.dtype)
        spread[~self.is_leaf] = values
        return spread

    # Statistics of the training rows, each counted as often as it was drawn

    @property
    def n_samples(self) -> np.ndarray:
        return node_statistics.totals(self.trees, self.trees.n_samples).astype(np.int32)

    @property
    def weight(self) -> np.ndarray:
        return node_statistics.totals(self.trees, node_statistics.leaf_weights(self.trees))

    @property
    def impurity(self) -> np.ndarray:
        if len(self.trees.impurity):
            return self.trees.impurity
        return node_statistics.class_impurity((self.original or self).trees, self.criterion)

    def impurity_decrease(self) -> np.ndarray:
        """By how much each node's split lowers weight times impurity."""
        total, splits = self.weight * self.impurity, np.flatnonzero(~self.is_leaf)
        left, decrease = node_statistics.left_children(self.trees), np.zeros(self.n_nodes)
        decrease[splits] = np.maximum(total[splits] - (total[left] + total[left + 1]), 0)
        return decrease

    # Leaves

    @property
    def leaf_values(self) -> sp.csr_array:
        """(n_nodes, n_columns): a leaf's class shares or mean targets. Empty at a split."""
        n_values, sizes = np.zeros(self.n_nodes, np.int64), node_statistics.values(self.trees)
        n_values[self.is_leaf], column, value = sizes
        shape = self.n_nodes, self.n_columns
        return sp.csr_array((value, column, starts(np, n_values)), shape=shape)

    def shares_of_parents(self, cover: np.ndarray) -> np.ndarray:
        """Each node's share of its parent's `cover`, such as `weight`. It is 1 at a root."""
        return node_statistics.shares_of_parents(self.trees, cover)

    def node_values(self, cover: np.ndarray | None = None) -> sp.csc_array:
        """(n_nodes, n_columns): the mean of the leaves under each node, by `cover` or `weight`."""
        share = self.shares_of_parents(self.weight if cover is None else cover)
        return node_statistics.means(self.leaf_values.tocsc(), self.parent, share)

    def outputs_at(self, nodes: np.ndarray) -> np.ndarray:
        """(rows, trees, outputs) of a regression forest, for the leaves that `apply` gave."""
        return self.trees.value.reshape(-1, self.n_columns)[leaves_of(np, self.trees, nodes)]

    def majority(self) -> np.ndarray:
        """For each leaf, in order of node, its largest class. A tie goes to the first."""
        n_values, column, value = node_statistics.values(self.trees)
        first = starts(np, n_values)[:-1]
        largest = np.repeat(np.maximum.reduceat(value, first), n_values)
        return np.minimum.reduceat(np.where(value == largest, column, self.n_columns), first)

    def with_values(self, column: np.ndarray, value: np.ndarray, n_columns: int) -> Self:
        """This forest with leaf i predicting value[i] in column[i], and nothing else."""
        grown, of_classes = self.trees, not len(self.trees.impurity)
        ones = np.ones(len(value), np.int32)
        packed = pack_values(np, grown.split_start, self.tree_of_leaf, ones, column, value, False)
        names = "leaf_value", "value_start", "value_column", "value"
        return replace(
            self,
            trees=grown._replace(**dict(zip(names, packed, strict=True))),
            n_columns=n_columns,
            original=(self.original or self) if of_classes else None,
        )

    def as_votes(self, tree_weights: np.ndarray | None = None) -> Self:
        """This forest with each leaf giving its tree's whole vote to its largest class."""
        weights = np.ones(self.n_trees) if tree_weights is None else tree_weights
        return self.with_values(self.majority(), weights[self.tree_of_leaf], self.n_columns)

    # Taking apart and putting together

    def select(self, first: int, stop: int) -> Self:
        """Trees first to stop, sharing this forest's memory."""
        trees = self.trees
        begin, end = trees.split_start[first], trees.split_start[stop]
        leaves, values = slice(begin + first, end + stop), slice(*trees.value_start[[first, stop]])
        selected = Trees(
            split_start=trees.split_start[first : stop + 1] - begin,
            splits=trees.splits[begin:end],
            left_categories=trees.left_categories[begin:end],
            leaf_value=trees.leaf_value[leaves],
            value_start=trees.value_start[first : stop + 1] - values.start,
            value_column=trees.value_column[values],
            value=trees.value[values],
            n_samples=trees.n_samples[leaves],
            weight=trees.weight[leaves],
            impurity=trees.impurity[2 * begin + first : 2 * end + stop],
        )
        original = self.original and self.original.select(first, stop)
        return replace(self, trees=selected, original=original)

    def followed_by(self, other: Self) -> Self:
        """Both forests' trees. They may differ in their weights and their criterion."""
        forests, parts = (self, other), [self.trees, other.trees]
        if any(len(part.weight) for part in parts):
            parts = [part._replace(weight=node_statistics.leaf_weights(part)) for part in parts]
        if self.criterion != other.criterion or any(len(part.impurity) for part in parts):
            parts = [p._replace(impurity=f.impurity) for p, f in zip(parts, forests, strict=True)]
        return self.of(parts, self.n_features, self.n_columns, other.criterion)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Forest):
            return NotImplemented
        return self._header() == other._header() and all(
            ours.shape == theirs.shape and ours.tobytes() == theirs.tobytes()
            for ours, theirs in zip(self.trees, other.trees, strict=True)
        )

    def __repr__(self) -> str:
        return f"<Forest of {self.n_trees:,} trees, {self.n_nodes:,} nodes>"

    def _header(self) -> forest_file.Header:
        return forest_file.Header(self.n_features, self.n_columns, self.criterion)

    def _state(self) -> State:
        trees = self.trees._replace(impurity=self.impurity) if self.original else self.trees
        return forest_file.state_of(trees, self._header())

    @classmethod
    def _from_state(cls, state: State) -> Self:
        trees, header = forest_file.read_state(state)
        return cls(trees, *header)

    @classmethod
    def _upgrade(cls, state: State, version: int) -> State:
        return forest_file.from_format_1(state) if version == 1 else state
