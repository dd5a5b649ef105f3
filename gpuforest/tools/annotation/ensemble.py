"""A forest and a linear model that vote together on one set of genes."""

import copy
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import KFold, cross_val_predict

from gpuforest.budget import slices
from gpuforest.data.blocks import Streamed
from gpuforest.model.archive import Serializable, State, require
from gpuforest.tools.annotation.linear import LinearVoter
from gpuforest.tools.annotation.state import positions


@dataclass(frozen=True)
class Ensemble(Serializable):
    """Class probabilities from the `columns` of a matrix of log-normalised marker genes."""

    columns: np.ndarray
    forest: Any
    linear: LinearVoter | None

    @classmethod
    def fit(
        cls,
        columns: np.ndarray,
        values: sp.csr_array | Streamed,
        codes: np.ndarray,
        sample: np.ndarray,
        sample_values: sp.csr_array,
        forest: Any,
        linear: bool,
    ) -> tuple[Self, np.ndarray]:
        """Fit `forest` on all the cells, and the linear model on the rows in `sample`.

        `values` and `sample_values`, which is those rows in memory, have only the `columns`.
        Also returns the sample's probabilities, in which no tree votes on a cell that it was grown
        on. They are NaN for a cell that every tree drew.
        """
        held_out = _fit_and_hold_out(forest, values, codes)[sample]
        if not linear:
            return cls(columns, forest, None), held_out
        dense = sample_values.toarray()
        voter = LinearVoter.fit(dense, codes[sample])
        blocks = slices(len(dense), dense.shape[1], 1 / 4)
        votes = np.concatenate([voter.predict_proba(dense[rows]) for rows in blocks])
        return cls(columns, forest, voter), (held_out + votes) / 2

    @property
    def n_classes(self) -> int:
        return len(self.forest.classes_)

    @property
    def importances(self) -> np.ndarray:
        """The forest's, or equal ones for a classifier that has none, such as a stack."""
        equal = np.full(len(self.columns), 1 / len(self.columns))
        return getattr(self.forest, "feature_importances_", equal)

    def predict_proba(self, values: np.ndarray, hardware: dict[str, Any]) -> np.ndarray:
        """`values` is dense, with NaN for unknown genes; `hardware` has `backend` and `n_jobs`."""
        values = values.take(self.columns, axis=1)
        settings = {name: value for name, value in hardware.items() if hasattr(self.forest, name)}
        votes = copy.copy(self.forest).set_params(**settings).predict_proba(values)
        if self.linear is None:
            return votes
        return (votes + self.linear.predict_proba(values, votes)) / 2

    def _state(self) -> State:
        return dict(vars(self))

    @classmethod
    def _from_state(cls, state: State) -> Self:
        self = cls(positions(state["columns"]), state["forest"], state["linear"])
        require(hasattr(self.forest, "predict_proba"), "an ensemble has no classifier")
        require(self.forest.n_features_in_ == len(self.columns), "a forest has other genes")
        if self.linear is not None:
            shape = (len(self.columns), self.n_classes)
            require(self.linear.weights.shape == shape, "a linear model has other genes or types")
        return self


def _fit_and_hold_out(
    forest: Any, values: sp.csr_array | Streamed, codes: np.ndarray
) -> np.ndarray:
    """Fit in place. Return out-of-bag votes, or cross-validated ones if trees see every cell."""
    params = forest.get_params()
    subsamples = any(params.get(p) for p in ("bootstrap", "max_samples", "max_samples_per_class"))
    with warnings.catch_warnings():
        # These are about very rare types, which stay out of the thresholds.
        warnings.filterwarnings("ignore", "No row was out of bag|.*[Nn]umber of (unique )?classes")
        if "oob_score" in params and subsamples:
            forest.set_params(oob_score=True).fit(values, codes)
            return vars(forest).pop("oob_decision_function_")  # a model keeps nothing of any cell
        if isinstance(values, Streamed):  # folds are taken by indexing
            values = values.read(0, values.n_rows)
        folds = KFold(min(5, len(codes)), shuffle=True, random_state=0)
        held_out = cross_val_predict(forest, values, codes, cv=folds, method="predict_proba")
        forest.fit(values, codes)
        return held_out
