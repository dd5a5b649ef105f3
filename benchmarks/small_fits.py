"""Small fits that between them take each path through the GPU backends."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

import gpuforest
from benchmarks.atlas import atlas
from benchmarks.meters import using
from gpuforest_kernels.tables import Backend


class Fit(NamedTuple):
    """A model and what it is fitted on."""

    model: Any
    X: Any
    y: np.ndarray
    sample_weight: np.ndarray | None = None

    def outcome(self, backend: Backend) -> tuple[Any, bytes, bytes]:
        """The forest that `backend` grows, and the bytes of its leaves and predictions for X."""
        model = clone(self.model).set_params(random_state=0)
        with using(backend):
            model.fit(self.X, self.y, self.sample_weight)
            predicted = getattr(model, "predict_proba", model.predict)(self.X)
            return model.forest_, model.apply(self.X).tobytes(), predicted.tobytes()


def small_fits(n_rows: int) -> Iterator[tuple[str, Fit]]:
    """Each fit with its name, the commonest first.

    Parameters
    ----------
    n_rows
        Of each matrix. The kernels for the largest nodes need many thousands.
    """
    rng = np.random.default_rng(0)
    X, y = atlas(n_rows, 40, 6, density=0.2)
    target, weights = X @ rng.normal(size=40), rng.lognormal(size=n_rows)
    dense = rng.normal(size=(n_rows, 6)) + y[:, None]
    dense[rng.random(dense.shape) < 0.1] = np.nan
    table = pd.DataFrame({"number": dense[:, 0], "category": pd.Categorical(y * 7 % 11)})

    forest, regressor = gpuforest.RandomForestClassifier, gpuforest.RandomForestRegressor
    yield "Gini", Fit(forest(2, oob_score=True), X, y)
    yield "regression", Fit(regressor(2, max_features="sqrt"), X, target)
    yield "boosting", Fit(gpuforest.GradientBoostingClassifier(2), X, y % 3)
    yield "weights", Fit(forest(1), X, y, weights)
    yield "dense with NaN", Fit(forest(1), dense, y)
    yield "entropy", Fit(forest(1, criterion="entropy", min_samples_leaf=2), dense, y, weights)
    yield "two outputs", Fit(regressor(1, max_depth=8), dense, np.c_[target, y])
    yield "random thresholds", Fit(gpuforest.ExtraTreesClassifier(1), X, y)
    yield "categories", Fit(forest(1, max_depth=8), table, (y + (target > 0)) % 3)
