"""`Forest`: the flat arrays that every fitted model is made of."""

import operator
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
class Forest(Serializable, tag="Forest"):
    """Trees as flat arrays on the host. Two forests are equal if they agree bit for bit.

    Trees follow one another, and the nodes of each are numbered in level order. Only splits and
    leaves are kept. The properties with an entry for each node, such as `feature` and `impurity`,
    are worked out from those whenever they are read, so read them once and not inside a loop.

    Parameters
    ----------
    trees : Trees
        The packed splits and leaves, as backends take them.
    n_features, n_columns : int
        The widths of the input and of the prediction.
    criterion : int
        What `impurity` measures: `GINI`, `ENTROPY` or `SQUARED_ERROR`.
    original : Forest or None
        Where the leaves of a classifier were given new values, the forest as it was grown.

    Examples
    --------
    A fitted estimator has its trees in `forest_`.

    >>> import gpuforest
    >>> forest = gpuforest.DecisionTreeClassifier().fit([[0], [4], [8]], ["B", "T", "T"]).forest_
    >>> print(forest.feature, forest.threshold, forest.n_samples)
    [ 0 -1 -1] [2. 0. 0.] [3 1 2]
    """

    trees: Trees
    n_features: int
    n_columns: int
    criterion: int
    original: "Forest | None" = None

    @classmethod
    def of(cls, parts: Iterable[Trees], n_features: int, n_columns: int, criterion: int) -> Self:
        """Join groups of trees that were grown alike.

        Parameters
        ----------
        parts
            The groups, each as the `trees` of a forest.
        n_features, n_columns, criterion
            As the attributes.

        Returns
        -------
        Forest
            With all of the trees, in order.

        Examples
        --------
        >>> import gpuforest
        >>> forest = gpuforest.ExtraTreesClassifier(5).fit([[0], [1]], [0, 1]).forest_
        >>> gpuforest.Forest.of([forest.trees] * 2, 1, 2, forest.criterion)
        <Forest of 10 trees, 30 nodes>
        """
        return cls(join(parts), n_features, n_columns, criterion)

    # The shape of the trees

    @property
    def n_trees(self) -> int:
        """The number of trees."""
        return len(self.trees.split_start) - 1

    @property
    def n_nodes(self) -> int:
        """The number of splits and leaves in all trees."""
        return len(self.trees.splits) + len(self.trees.leaf_value)

    @property
    def start(self) -> np.ndarray:
        """Tree t has the nodes start[t] to start[t + 1], its root first."""
        return 2 * self.trees.split_start + np.arange(self.n_trees + 1)

    @property
    def tree_of_node(self) -> np.ndarray:
        """The tree that each node is in."""
        return np.repeat(np.arange(self.n_trees, dtype=np.int32), np.diff(self.start))

    @property
    def tree_of_leaf(self) -> np.ndarray:
        """The tree that each leaf is in, in order of node."""
        return np.repeat(np.arange(self.n_trees), np.diff(self.trees.split_start) + 1)

    @property
    def is_leaf(self) -> np.ndarray:
        """Whether each node is a leaf."""
        return node_statistics.links(self.trees).is_leaf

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
        return node_statistics.links(self.trees).parent

    def by_depth(self) -> Iterator[np.ndarray]:
        """Go through the nodes of all trees, a depth at a time.

        Yields
        ------
        ndarray
            The nodes at depth 0, then those at depth 1, and so on. Siblings are adjacent.

        Examples
        --------
        >>> import gpuforest
        >>> forest = gpuforest.DecisionTreeClassifier().fit([[0], [1], [1]], [0, 0, 1]).forest_
        >>> list(forest.by_depth())
        [array([0]), array([1, 2])]
        """
        nodes, left, is_leaf = self.start[:-1], self.left, self.is_leaf
        while len(nodes):
            yield nodes
            nodes = (left[nodes[~is_leaf[nodes]], None] + [0, 1]).ravel()

    @property
    def depth(self) -> np.ndarray:
        """The number of splits above each node."""
        return node_statistics.depths(self.trees)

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
        spread[node_statistics.links(self.trees).split] = values
        return spread

    # Statistics of the training rows, each counted as often as it was drawn

    @property
    def n_samples(self) -> np.ndarray:
        """The number of training rows in each node."""
        return node_statistics.totals(self.trees, self.trees.n_samples).astype(np.int32)

    @property
    def weight(self) -> np.ndarray:
        """The weight of the training rows in each node."""
        return node_statistics.totals(self.trees, node_statistics.leaf_weights(self.trees))

    @property
    def impurity(self) -> np.ndarray:
        """The impurity of each node's training rows, by `criterion`."""
        if len(self.trees.impurity):
            return self.trees.impurity
        return node_statistics.class_impurity((self.original or self).trees, self.criterion)

    def impurity_decrease(self) -> np.ndarray:
        """Work out by how much each node's split lowers weight times impurity.

        Returns
        -------
        ndarray of shape (n_nodes,)
            It is 0 at a leaf.

        Examples
        --------
        >>> import gpuforest
        >>> forest = gpuforest.DecisionTreeClassifier().fit([[0], [1], [1]], [0, 0, 1]).forest_
        >>> forest.impurity_decrease().round(2)
        array([0.33, 0.  , 0.  ])
        """
        total, decrease = self.weight * self.impurity, np.zeros(self.n_nodes)
        *_, splits, left = node_statistics.links(self.trees)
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

    def node_values(self, cover: np.ndarray | None = None) -> sp.csc_array:
        """Work out the mean of the leaves under each node.

        Parameters
        ----------
        cover
            How much each node counts, such as `n_samples`. By default, its `weight`.

        Returns
        -------
        sparse array of shape (n_nodes, n_columns)
            The class shares or mean targets of each node's training rows.

        Examples
        --------
        >>> import gpuforest
        >>> forest = gpuforest.DecisionTreeClassifier().fit([[0], [1], [1]], [0, 0, 1]).forest_
        >>> forest.node_values().toarray()[0].round(2)
        array([0.67, 0.33])
        """
        share = node_statistics.shares_of_parents(
            self.trees, self.weight if cover is None else cover
        )
        return node_statistics.means(self.leaf_values.tocsc(), self.parent, share)

    def outputs_at(self, nodes: np.ndarray) -> np.ndarray:
        """Look up the values of a regression forest's leaves.

        Parameters
        ----------
        nodes
            The leaves, as (rows, trees), each counted from its tree's root.

        Returns
        -------
        ndarray of shape (rows, trees, outputs)
            What each tree predicts.

        Examples
        --------
        >>> import gpuforest
        >>> model = gpuforest.ExtraTreesRegressor(2).fit([[0], [1]], [3, 7])
        >>> model.forest_.outputs_at(model.apply([[1]]))[:, :, 0]
        array([[7., 7.]])
        """
        return self.trees.value.reshape(-1, self.n_columns)[leaves_of(np, self.trees, nodes)]

    def majority(self) -> np.ndarray:
        """Find each leaf's largest class. A tie goes to the first.

        Returns
        -------
        ndarray
            A column for each leaf, in order of node.

        Examples
        --------
        >>> import gpuforest
        >>> forest = gpuforest.DecisionTreeClassifier().fit([[0], [1], [1]], [0, 0, 1]).forest_
        >>> print(forest.majority())
        [0 0]
        """
        n_values, column, value = node_statistics.values(self.trees)
        first = starts(np, n_values)[:-1]
        largest = np.repeat(np.maximum.reduceat(value, first), n_values)
        return np.minimum.reduceat(np.where(value == largest, column, self.n_columns), first)

    def with_values(self, column: np.ndarray, value: np.ndarray, n_columns: int) -> Self:
        """Give each leaf one new value.

        Parameters
        ----------
        column, value
            Leaf i, in order of node, predicts value[i] in column[i], and nothing else.
        n_columns
            The width of the new prediction.

        Returns
        -------
        Forest
            With the same splits.

        Examples
        --------
        >>> import gpuforest
        >>> forest = gpuforest.DecisionTreeClassifier().fit([[0], [1], [1]], [0, 0, 1]).forest_
        >>> import numpy as np
        >>> forest.with_values(np.array([0, 0]), np.array([3.0, 7.0]), 1).leaf_values.data
        array([3., 7.])
        """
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
        """Make each leaf give its tree's whole vote to its largest class.

        Parameters
        ----------
        tree_weights
            The size of each tree's vote. By default, it is 1.

        Returns
        -------
        Forest
            With the same splits.

        Examples
        --------
        >>> import gpuforest
        >>> forest = gpuforest.DecisionTreeClassifier().fit([[0], [1], [1]], [0, 0, 1]).forest_
        >>> forest.leaf_values.toarray()[2], forest.as_votes().leaf_values.toarray()[2]
        (array([0.5, 0.5]), array([1., 0.]))
        """
        weights = np.ones(self.n_trees) if tree_weights is None else tree_weights
        return self.with_values(self.majority(), weights[self.tree_of_leaf], self.n_columns)

    # Taking apart and putting together

    def tree(self, index: int) -> Self:
        """Take one tree.

        Parameters
        ----------
        index
            Its position. A negative one counts from the end.

        Returns
        -------
        Forest
            Of that tree, sharing this forest's memory.

        Examples
        --------
        >>> import gpuforest
        >>> forest = gpuforest.ExtraTreesClassifier(5).fit([[0], [1]], [0, 1]).forest_
        >>> forest.tree(-1).n_nodes
        3
        """
        if not -self.n_trees <= operator.index(index) < self.n_trees:
            raise IndexError(f"There is no tree {index}: the model has {self.n_trees:,}.")
        return self.select(index % self.n_trees, index % self.n_trees + 1)

    def select(self, first: int, stop: int) -> Self:
        """Take a run of trees.

        Parameters
        ----------
        first, stop
            The position of the first, and that after the last.

        Returns
        -------
        Forest
            Of those trees, sharing this forest's memory.

        Examples
        --------
        >>> import gpuforest
        >>> forest = gpuforest.ExtraTreesClassifier(5).fit([[0], [1]], [0, 1]).forest_
        >>> forest.select(1, 3)
        <Forest of 2 trees, 6 nodes>
        """
        trees = self.trees
        begin, end = trees.split_start.item(first), trees.split_start.item(stop)
        leaves = slice(begin + first, end + stop)
        values = slice(trees.value_start.item(first), trees.value_start.item(stop))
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
        return type(self)(selected, self.n_features, self.n_columns, self.criterion, original)

    def followed_by(self, other: Self) -> Self:
        """Add another forest's trees.

        Parameters
        ----------
        other
            A forest of the same widths. It may differ in its weights and its criterion.

        Returns
        -------
        Forest
            With the trees of both.

        Examples
        --------
        >>> import gpuforest
        >>> forest = gpuforest.ExtraTreesClassifier(5).fit([[0], [1]], [0, 1]).forest_
        >>> forest.followed_by(forest)
        <Forest of 10 trees, 30 nodes>
        """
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

    def _header(self) -> forest_file.ForestHeader:
        return forest_file.ForestHeader(self.n_features, self.n_columns, self.criterion)

    def _state(self) -> State:
        trees = self.trees._replace(impurity=self.impurity) if self.original else self.trees
        return forest_file.state_of(trees, self._header())

    @classmethod
    def _from_state(cls, state: State) -> Self:
        trees, header = forest_file.read_state(state)
        return cls(trees, *header)
