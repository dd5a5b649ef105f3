"""One tree in words, and the rules that one row followed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from gpuforest.engine import prediction
from gpuforest.engine.matrices import n_rows, some_rows
from gpuforest.estimators.base import TreeModel
from gpuforest.estimators.views import Paths
from gpuforest.export.nodes import levels_go_left
from gpuforest.inspection import names

_MOST_LISTED = 3  # classes or outputs, in the description of a node


class Node(NamedTuple):
    number: int
    depth: int
    rule: str  # what its rows have in common, beyond what its parent's have
    counts: str
    prediction: list[str]  # a part for each of the largest classes, or the first outputs


class TreeReader:
    """Puts the nodes of one of a model's trees into words."""

    def __init__(self, model: TreeModel, tree: int, features: pd.Index) -> None:
        self.tree = model.estimators_[tree]
        self.forest, self.features = self.tree.forest_, features
        forest = self.forest
        self.parent, self.child, self.values = (
            forest.parent,
            forest.child,
            forest.node_values().tocsr(),
        )
        self.feature, self.threshold = forest.feature, forest.threshold
        self.missing_left, self.left_categories = forest.missing_left, forest.left_categories
        self.n_samples, self.impurity = forest.n_samples, forest.impurity
        self.outputs, self.classifies = names.outputs(model), is_classifier(self.tree)
        if len(self.outputs) > self.forest.n_columns:  # a booster's steps for one class
            self.outputs = self.outputs[[tree % len(self.outputs)]]

    def nodes(self, max_depth: int | None) -> Iterator[Node]:
        """Each node before those under it, and the left branch first."""
        if max_depth is not None and max_depth < 0:
            raise ValueError(f"max_depth must be at least 0, or None, not {max_depth}.")
        waiting = [(0, 0)]
        while waiting:
            node, depth = waiting.pop()
            yield Node(node, depth, self.rule(node), self.counts(node), self.prediction(node))
            if (left := int(self.child[node])) and (max_depth is None or depth < max_depth):
                waiting += [(left + 1, depth + 1), (left, depth + 1)]

    def rule(self, node: int) -> str:
        if node == 0:
            return "all rows"
        split = self.parent[node]
        is_left, threshold = node == self.child[split], self.threshold[split]
        name, takes_nan = (
            self.features[self.feature[split]],
            self.missing_left[split] == is_left,
        )
        if np.isnan(threshold):
            levels = self.tree.categories_[self.feature[split]]
            own = levels[levels_go_left(self.left_categories[split], len(levels)) == is_left]
            rule = f"{name} in {{{', '.join(sorted(map(str, own)))}}}" if len(own) else ""
        elif np.isinf(threshold):
            rule = f"{name} is a number" if is_left else ""
        else:
            rule = f"{name} {'<=' if is_left else '>'} {threshold:.7g}"
        if not rule:
            return f"{name} is NaN"
        return f"{rule} or NaN" if takes_nan else rule

    def counts(self, node: int) -> str:
        criterion = self.tree.criterion.replace("_", " ")
        return f"n={self.n_samples[node]:,}, {criterion} {self.impurity[node]:.3g}"

    def prediction(self, node: int) -> list[str]:
        values, own = np.zeros(self.values.shape[1]), slice(*self.values.indptr[node : node + 2])
        values[self.values.indices[own]] = self.values.data[own]
        if self.classifies:
            largest = np.argsort(-values, kind="stable")[: np.count_nonzero(values)]
            parts = [f"{values[column]:.0%} {self.outputs[column]}" for column in largest]
        elif self.outputs.name == "class":
            parts = [f"{values[0]:+.4g} for {self.outputs[0]}"]
        else:
            parts = [f"value {value:.4g}" for value in values]
        if len(parts) > _MOST_LISTED:
            parts[_MOST_LISTED - 1] += ", ..."
        return parts[:_MOST_LISTED]


def export_text(
    model: TreeModel, tree: int = 0, *, max_depth: int | None = 10, feature_names: Any = None
) -> str:
    """One tree, a node to a line: its rule, its training rows, its impurity and its prediction.

    A row counts as often as the tree drew it. A branch that `max_depth` cuts off ends in [+].
    """
    features = names.features(model, feature_names)
    reader, lines = TreeReader(model, tree, features), []
    for node in reader.nodes(max_depth):
        indent = "|   " * (node.depth - 1) + "|-- " * (node.depth > 0)
        is_cut = node.depth == max_depth and reader.child[node.number] > 0
        line = f"{indent}{node.rule}: {node.counts}; {', '.join(node.prediction)}"
        lines.append(f"{line} [+]" if is_cut else line)
    return "\n".join(lines)


def decision_rules(
    model: TreeModel, X: Any, row: int | str = 0, *, tree: int | None = 0, feature_names: Any = None
) -> pd.DataFrame:
    """The rules that one row of X, by position or name, followed in one tree or with None all.

    Each line has the `rule`, its `feature` and the row's `value` there, and of the `node` that it
    led to, the training rows `n` and the `prediction`. The index is the tree and the depth.
    """
    features, matrix = names.features(model, feature_names), model._matrix(X)
    first = names.position(row, names.rows(n_rows(matrix), X))
    one = some_rows(matrix, first, first + 1)
    values = np.zeros(len(features), np.float32)
    values[one.indices if len(one.indices) else slice(len(one.data))] = one.data

    lines = []
    for number in range(model.forest_.n_trees) if tree is None else [tree]:
        reader = TreeReader(model, number, features)
        forest = reader.forest
        path = Paths(forest).to(prediction.apply(model._predictor(one), forest, one)).indices
        for depth, node in enumerate(path[1:], 1):
            column = reader.feature[reader.parent[node]]
            value = X.iat[first, column] if column in model.categories_ else values[column]
            split = reader.rule(node), features[column], value
            reached = node, reader.n_samples[node], ", ".join(reader.prediction(node))
            lines.append((number, depth, *split, *reached))
    columns = ["tree", "depth", "rule", "feature", "value", "node", "n", "prediction"]
    return pd.DataFrame(lines, columns=columns).set_index(["tree", "depth"])
