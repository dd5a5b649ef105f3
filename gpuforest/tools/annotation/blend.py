"""One calibrated probability from those of several members."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from gpuforest.model.archive import Serializable, State, require
from gpuforest.tools.annotation.members import balanced_weights
from gpuforest.tools.annotation.state import numbers

# By member: the weight that it has until held-out cells say otherwise, and what is added to its
# probabilities so that it cannot rule a type out alone.
USUAL_WEIGHT = {"forest": 0.55, "discriminant": 0.45, "logistic": 0.35}
FLOOR = {"forest": 0.01, "discriminant": 5e-4, "logistic": 1e-4}
USUAL_SIZE_WEIGHT = 0.2  # of the logarithm of a type's number of cells
LARGEST_SIZE_WEIGHT = 0.5  # below 1, because a query seldom has the reference's proportions
LEAST_WEIGHT, MOST_WEIGHT = 0.05, 4
PULL = 0.03  # towards the usual weights. A reference is easier than its queries will be


@dataclass(frozen=True)
class Blend(Serializable, tag="Blend"):
    """The softmax of a weighted sum of the members' log probabilities, plus an offset by type.

    That is the `pooling` "log". Models of format 1 have "mean": a mean of the probabilities.
    """

    pooling: str
    weights: np.ndarray  # (members,)
    floors: np.ndarray  # (members,)
    offsets: np.ndarray  # (types,)

    @classmethod
    def fit(
        cls, members: list[str], held_out: np.ndarray, codes: np.ndarray, sizes: np.ndarray
    ) -> Self:
        """Minimise the log loss of cells that no member was trained on, which also calibrates.

        `held_out` has their probabilities, as (members, cells, types), and `codes` their types.
        `sizes` counts the reference's cells of each type.
        """
        floors = np.array([FLOOR[name] for name in members])
        usual = np.array([USUAL_WEIGHT[name] for name in members])
        if 2 * len(np.unique(codes)) < len(sizes):
            # Most types have only two cells. A linear model of those is sure of itself and often
            # wrong, and no held-out cell can show it. The forest's simulated cells vary enough.
            usual[np.array(members) != "forest"] = 0
        usual = np.append(usual * sum(USUAL_WEIGHT.values()) / usual.sum(), USUAL_SIZE_WEIGHT)
        log_sizes = np.log(sizes / sizes.mean())
        terms = np.concatenate(
            [
                np.log(held_out + floors[:, None, None]),
                np.broadcast_to(log_sizes, held_out[:1].shape),
            ]
        )
        # Halfway between counting each cell once, and each type once.
        cell_weights = np.sqrt(balanced_weights(codes))
        cell_weights /= cell_weights.sum() or 1
        cells = np.arange(len(codes))

        def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(np.tensordot(weights, terms, 1), axis=1)
            errors = np.exp(logs)
            errors[cells, codes] -= 1
            loss = PULL * ((weights - usual) ** 2).sum() - cell_weights @ logs[cells, codes]
            gradient = np.tensordot(terms, cell_weights[:, None] * errors, 2)
            return loss, gradient + 2 * PULL * (weights - usual)

        bounds = [(LEAST_WEIGHT, MOST_WEIGHT)] * len(members) + [(0, LARGEST_SIZE_WEIGHT)]
        weights = minimize(loss_and_gradient, usual, jac=True, bounds=bounds).x
        return cls("log", weights[:-1], floors, weights[-1] * log_sizes)

    def predict_proba(self, members: np.ndarray) -> np.ndarray:
        """(cells, types), from the probabilities as (members, cells, types)."""
        if self.pooling == "mean":
            return np.average(members, axis=0, weights=self.weights)
        logs = np.log(members + self.floors[:, None, None])
        return softmax(np.tensordot(self.weights, logs, 1) + self.offsets, axis=1)

    def _state(self) -> State:
        return dict(vars(self))

    @classmethod
    def _from_state(cls, state: State) -> Self:
        self = cls(**state)
        require(self.pooling in ("log", "mean"), "the blend is unknown")
        numbers(self.weights, len(self.weights), least=1e-3)
        numbers(self.floors, len(self.weights), least=1e-9)
        numbers(self.offsets, len(self.offsets))
        return self
