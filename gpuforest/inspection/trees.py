"""One tree in words, and the rules that one row followed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuforest.engine.backends import host
from gpuforest.engine.description import Description
from gpuforest.engine.matrices import n_rows, some_rows
from gpuforest.inspection import names
from gpuforest.inspection.dense import dense_columns
from gpuforest.inspection.docstrings import documented
from gpuforest.inspection.models import Model, describe
from gpuforest.model import categories, node_statistics

_MAX_LISTED = 3  # classes or outputs, in the description of a node


class NodeSummary(NamedTuple):
    number: int
    depth: int
    left: int  # its left child, which the right one follows; 0 at a leaf
    feature: int  # that its parent splits on
    n_samples: int
    impurity: float
    rule: str  # what its rows have in common, beyond what its parent's have
    counts: str
    prediction: list[str]  # a part for each of the largest classes, or the first outputs


class TreeReader:
    """Puts the nodes of one of a model's trees into words."""

    def __init__(self, model: Description, tree: int, name_of: Callable[[int], Any]) -> None:
        self.model, self.name_of, self.tree = model, name_of, model.forest.tree(tree)
        self.parent, self.depth = self.tree.parent, self.tree.depth
        self.column = tree % model.combination.trees_per_round  # that a booster's tree adds to

    def down_to(self, max_depth: int | None) -> list[NodeSummary]:
        """Each node before those under it, and the left branch first."""
        if max_depth is not None and max_depth < 0:
            raise ValueError(f"max_depth must be at least 0, or None, not {max_depth}.")
        nodes = np.flatnonzero(self.depth <= (np.inf if max_depth is None else max_depth))
        places = node_statistics.depth_first_places(self.tree.trees)
        return self._read(nodes[places[nodes].argsort()])

    def path_to(self, leaf: int) -> list[NodeSummary]:
        """The nodes from the root down to a leaf."""
        nodes = [leaf]
        while nodes[-1]:
            nodes.append(self.parent[nodes[-1]])
        return self._read(np.array(nodes[::-1]))

    def _read(self, nodes: np.ndarray) -> list[NodeSummary]:
        """Put nodes into words. The first of them is the root."""
        tree, criterion = self.tree, self.model.criterion.replace("_", " ")
        features = tree.feature[self.parent[nodes]].tolist()
        sizes, impurities = tree.n_samples[nodes].tolist(), tree.impurity[nodes].tolist()
        fields = (
            *(own.tolist() for own in (nodes, self.depth[nodes], tree.child[nodes])),
            *(features, sizes, impurities),
            ["all rows", *self._rules(nodes[1:], features[1:])],
            [f"n={n:,}, {criterion} {i:.3g}" for n, i in zip(sizes, impurities, strict=True)],
            self._predictions(nodes),
        )
        return list(map(NodeSummary._make, zip(*fields, strict=True)))

    def _rules(self, nodes: np.ndarray, features: list[int]) -> list[str]:
        # The k-th split has the children 2k + 1 and 2k + 2.
        parents, splits, are_left = self.parent[nodes], (nodes - 1) // 2, nodes % 2 == 1
        take_nan = self.tree.missing_left[parents] == are_left
        columns = splits, self.tree.threshold[parents], are_left, take_nan
        return list(map(self._rule, features, *(own.tolist() for own in columns)))

    def _rule(
        self, feature: int, split: int, threshold: float, is_left: bool, takes_nan: bool
    ) -> str:
        if feature in self.model.categories:
            known, left = self.model.categories[feature], self.tree.trees.left_categories[split]
            own = known[categories.go_left(left, len(known)) == is_left]
            condition = f"in {{{', '.join(sorted(map(str, own)))}}}" if len(own) else ""
        elif threshold == np.inf:
            condition = "is a number" if is_left else ""
        else:
            condition = f"{'<=' if is_left else '>'} {threshold:.7g}"
        if not condition:
            return f"{self.name_of(feature)} is NaN"
        return f"{self.name_of(feature)} {condition}{' or NaN' * takes_nan}"

    def _predictions(self, nodes: np.ndarray) -> list[list[str]]:
        values, classes = self.tree.node_values().tocsr(), self.model.classes
        start, columns, data = values.indptr.tolist(), values.indices, values.data
        if classes is None:
            parts = [[f"value {value:.4g}" for value in own] for own in values[nodes].toarray()]
        elif not self.model.has_class_shares:  # a booster of two classes scores only the second
            name = classes[-self.tree.n_columns :][self.column]
            parts = [[f"{step:+.4g} for {name}"] for step in values[nodes].sum(axis=1)]
        else:
            order = np.lexsort((-data, np.repeat(np.arange(len(start) - 1), np.diff(start))))
            shares, labels = data[order].tolist(), classes[columns[order]].tolist()
            parts = [
                [
                    f"{shares[at]:.0%} {labels[at]}"
                    for at in range(start[node], start[node + 1])[: _MAX_LISTED + 1]
                ]
                for node in nodes.tolist()
            ]
        for own in parts:
            if len(own) > _MAX_LISTED:
                own[_MAX_LISTED - 1 :] = [f"{own[_MAX_LISTED - 1]}, ..."]
        return parts


@documented
def export_text(
    model: Model, tree: int = 0, *, max_depth: int | None = 10, feature_names: Any = None
) -> str:
    """Write out one tree, a node to a line.

    Parameters
    ----------
    {model} {tree}
    max_depth
        How many splits deep to go, or None for all. A branch that is cut off ends in [+].
    {feature_names}

    Returns
    -------
    str
        Each line has a node's rule, its training rows, its impurity and its prediction. A row
        counts as often as the tree drew it.

    Examples
    --------
    >>> import gpuforest
    >>> model = gpuforest.DecisionTreeClassifier().fit([[0], [0], [4]], ["B", "B", "T"])
    >>> print(gpuforest.export_text(model, feature_names=["CD3E"]))
    all rows: n=3, gini 0.444; 67% B, 33% T
    |-- CD3E <= 2 or NaN: n=2, gini 0; 100% B
    |-- CD3E > 2: n=1, gini 0; 100% T
    """
    model, lines = describe(model), []
    reader = TreeReader(model, tree, names.feature_namer(model, feature_names))
    for node in reader.down_to(max_depth):
        indent = "|   " * (node.depth - 1) + "|-- " * (node.depth > 0)
        cut = " [+]" if node.depth == max_depth and node.left else ""
        lines.append(f"{indent}{node.rule}: {node.counts}; {', '.join(node.prediction)}{cut}")
    return "\n".join(lines)


@documented
def decision_rules(
    model: Model, X: Any, row: int | str = 0, *, tree: int | None = 0, feature_names: Any = None
) -> pd.DataFrame:
    """List the rules that one row followed on its way down a tree.

    Parameters
    ----------
    {model} {X} {row}
    tree
        The position of a tree among the model's `estimators_`, or None for all of them.
    {feature_names}

    Returns
    -------
    DataFrame
        Indexed by the tree and the depth. Each line has the `rule`, its `feature` and the row's
        `value` there. Of the `node` that the rule led to, it has the number of training rows, `n`,
        and the `prediction`.

    Examples
    --------
    >>> import gpuforest
    >>> model = gpuforest.DecisionTreeClassifier().fit([[0], [0], [4]], ["B", "B", "T"])
    >>> rules = gpuforest.decision_rules(model, [[3]], feature_names=["CD3E"])
    >>> rules[["rule", "value", "prediction"]].values.tolist()
    [['CD3E > 2', 3.0, '100% T']]
    """
    model = describe(model)
    name_of, matrix = names.feature_namer(model, feature_names), model.matrix(X)
    position = names.position(row, names.rows(n_rows(matrix), X))
    one = some_rows(matrix, position, position + 1)
    (leaves,) = model.leaves(one)
    values = dense_columns(one, np.arange(one.n_features), host(1))[:, 0]

    lines = []
    for number in range(model.forest.n_trees) if tree is None else [tree]:
        for node in TreeReader(model, number, name_of).path_to(leaves[number])[1:]:
            is_categorical = node.feature in model.categories
            value = X.iat[position, node.feature] if is_categorical else values[node.feature]
            split = node.rule, name_of(node.feature), value
            reached = node.number, node.n_samples, ", ".join(node.prediction)
            lines.append((number, node.depth, *split, *reached))
    columns = ["tree", "depth", "rule", "feature", "value", "node", "n", "prediction"]
    return pd.DataFrame(lines, columns=columns).set_index(["tree", "depth"])
