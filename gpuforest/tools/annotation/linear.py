"""The logistic regression whose probabilities are averaged with a forest's votes."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from gpuforest.model.archive import Serializable, State
from gpuforest.tools.annotation.state import numbers

C = 0.01
PENALTY_CELLS = 6_000  # beyond this the penalty grows with the cells, or wrong labels get fitted
SPREAD_FLOOR = 0.3  # keeps a stray molecule of a rare gene from counting as a huge z-score


@dataclass(frozen=True)
class LinearVoter(Serializable):
    """Class-balanced multinomial logistic regression on centred and scaled genes."""

    centroids: np.ndarray  # (types, genes)
    weights: np.ndarray  # (genes, types) in the units of the values
    intercepts: np.ndarray  # (types,)

    @classmethod
    def fit(cls, values: np.ndarray, codes: np.ndarray) -> Self:
        sizes = np.bincount(codes)
        centroids = np.array([values[codes == code].mean(axis=0) for code in range(len(sizes))])
        centre = centroids.mean(axis=0)
        balance = (1 / sizes / len(sizes)).astype(np.float32)[codes]
        scores = values - centre
        spread = np.sqrt(np.einsum("i,ij,ij->j", balance, scores, scores)) + SPREAD_FLOOR
        scores /= spread
        # Weights stand in for the parameter C, which scikit-learn 1.10 deprecates.
        say = C * min(len(codes), PENALTY_CELLS) * balance
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = LogisticRegression(tol=1e-3).fit(scores, codes, sample_weight=say)
        weights, intercepts = (fitted.coef_ / spread).T, fitted.intercept_
        if len(sizes) == 2:  # scikit-learn keeps only the second class's log odds
            weights, intercepts = weights * [0, 1], intercepts * [0, 1]
        return cls(centroids, weights, intercepts - centre.astype(np.float64) @ weights)

    def predict_proba(self, values: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
        """A gene that is NaN in all cells is unknown.

        It takes the value to be expected from `guess`, a first opinion of the probabilities.
        """
        unknown = np.isnan(values[0])
        odds = (
            values.compress(~unknown, axis=1).astype(np.float64) @ self.weights[~unknown]
            + self.intercepts
        )
        if unknown.any():
            odds += guess @ (self.centroids[:, unknown] @ self.weights[unknown])
        return softmax(odds, axis=1)

    def _state(self) -> State:
        return dict(vars(self))

    @classmethod
    def _from_state(cls, state: State) -> Self:
        n_genes, n_types = state["weights"].shape
        return cls(
            numbers(state["centroids"], n_types, n_genes),
            numbers(state["weights"], n_genes, n_types),
            numbers(state["intercepts"], n_types),
        )
