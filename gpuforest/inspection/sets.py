"""Conformal prediction sets: the classes that cannot be ruled out."""

from typing import Any

import numpy as np
import pandas as pd

from gpuforest.engine.description import Description
from gpuforest.inspection import names
from gpuforest.inspection.cell_types import Annotator, unseen_proba
from gpuforest.inspection.docstrings import documented
from gpuforest.inspection.labelled import LabelledRows, tree_outputs
from gpuforest.inspection.models import require_classifier

_ROUNDING = 1e-12  # between sums of the same votes in different orders


@documented
class PredictionSets:
    """Sets of classes that hold the true one for a chosen share of the rows of every class.

    That holds for new rows from the same population as those that calibrate the sets.

    Parameters
    ----------
    model
        A fitted classifier, or a `CellTypeModel`. That takes an AnnData and the name of a column,
        and is trained again on folds of the cells unless they are `held_out`.
    {X} {y} {sample_weight} {groups} {held_out}

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = gpuforest.RandomForestClassifier(random_state=0).fit(X, y)
    >>> sets = gpuforest.PredictionSets(model, X, y)
    >>> sets.predict(X[:1], coverage=0.95).to_numpy().tolist()
    [[True, False, False]]
    """

    def __init__(
        self,
        model: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        held_out: bool = False,
    ) -> None:
        self.model, self._forest = model, getattr(model, "forest_", None)
        if isinstance(model, Annotator):
            proba, truth = unseen_proba(model, X, y, sample_weight, groups, held_out)
            self._classes = model.classes.rename("class")
            votes = [proba[truth == number, number] for number in range(len(self._classes))]
        else:
            description = require_classifier(model, "PredictionSets")
            self._classes = names.outputs(description)
            sample = LabelledRows.of(description, X, y, sample_weight, groups, held_out)
            unseen = model.predict_proba(X) if held_out else None
            votes = _votes_by_class(description, sample, unseen)
        self._votes = [np.sort(own) for own in votes]

    def thresholds(self, coverage: float = 0.9) -> pd.Series:
        """The least probability at which each class is in a set.

        Parameters
        ----------
        coverage
            The share of each class's rows whose set should hold it.

        Returns
        -------
        Series
            By class. It is 0 for a class with fewer than coverage / (1 - coverage) rows, which is
            then in every set.
        """
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must be between 0 and 1, not {coverage}.")
        ranks = [int((1 - coverage) * (len(own) + 1) + 1e-9) for own in self._votes]
        thresholds = [np.r_[0, own][rank] for own, rank in zip(self._votes, ranks, strict=True)]
        return pd.Series(thresholds, self._classes, name="threshold")

    def predict(self, X: Any, coverage: float = 0.9) -> pd.DataFrame:
        """The set of each row. A row that is like no class has an empty one.

        Parameters
        ----------
        X
            Rows, as the model's `predict_proba` takes them.
        coverage
            The share of each class's rows whose set should hold it.

        Returns
        -------
        DataFrame
            Rows by classes, True where the class is in the set.
        """
        if getattr(self.model, "forest_", None) is not self._forest:
            raise ValueError("The model has been fitted again since these sets were calibrated.")
        thresholds, votes = self.thresholds(coverage), np.asarray(self.model.predict_proba(X))
        is_in = votes >= thresholds.to_numpy() - _ROUNDING
        return pd.DataFrame(is_in, names.rows(len(votes), X), thresholds.index)


def _votes_by_class(model: Description, sample: LabelledRows, proba: Any) -> list[np.ndarray]:
    """For each class, the votes for it in its rows: out of bag, unless their `proba` is given."""
    voting = sample.unseen().mean(axis=1)
    rows = np.flatnonzero(voting)
    if proba is None:
        votes, noise = _out_of_bag_votes(model, sample)[:, rows]
    else:
        votes, noise = proba[rows, sample.truth[rows]], np.zeros(len(rows))
    members = (sample.truth[rows] == number for number in range(len(names.outputs(model))))
    return [_shrunk(votes[own], noise[own], voting[rows[own]]) for own in members]


def _out_of_bag_votes(model: Description, sample: LabelledRows) -> np.ndarray:
    """(2, rows): the vote for the true class, and its variance from leaving out the other trees."""
    result = np.empty((2, len(sample.truth)))
    for rows, values in tree_outputs(model, model.combination.forest, sample.matrix):
        own, unseen = values[np.arange(len(values)), :, sample.truth[rows]], sample.unseen(rows)
        n_trees = np.maximum(unseen.sum(axis=1), 1)
        mean = own.sum(axis=1, where=unseen) / n_trees
        squares = ((own - mean[:, None]) ** 2).sum(axis=1, where=unseen)
        result[:, rows] = (
            mean,
            squares / np.maximum(n_trees - 1, 1) * (1 / n_trees - 1 / sample.n_trees),
        )
    return result


def _shrunk(votes: np.ndarray, noise: np.ndarray, voting: np.ndarray) -> np.ndarray:
    """A class's votes, drawn towards their mean until they vary as the whole forest's would.

    A third of the trees scatter more than all do. Left so, sets would be larger than asked for.
    Even if all of the variance is noise, the share of trees that were `voting` remains of it.
    """
    if not noise.any() or not votes.var():
        return votes
    kept = max(1 - noise.mean() / votes.var(), voting.mean())
    return votes.mean() + (votes - votes.mean()) * np.sqrt(kept)
