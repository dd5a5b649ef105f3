"""Who is timed: each with fully grown trees, sqrt features, and the input form that it likes."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.engine import backends


class Contestant(NamedTuple):
    """`create(regression, trees, threads, seed)` gives a model with `fit` and `predict`."""

    needs: str
    create: Callable[..., Any]
    for_fit: Callable[[Any], Any]
    for_predict: Callable[[Any], Any]
    slow: bool = False  # runs a tenth of the trees


def as_given(X: Any) -> Any:
    return X


def dense(X: Any, order: Any = "C") -> np.ndarray:
    return X.toarray(order=order) if sp.issparse(X) else np.asarray(X, order=order)


by_column = partial(dense, order="F")


def forest(
    module: str, regression: bool, trees: int, threads: int, seed: int, **options: Any
) -> Any:
    kind = getattr(
        import_module(module), f"RandomForest{'Regressor' if regression else 'Classifier'}"
    )
    if module.startswith("cuml"):  # older releases stop at depth 16, and do not take None
        return kind(n_estimators=trees, max_features="sqrt", max_depth=1000, random_state=seed)
    return kind(trees, max_features="sqrt", n_jobs=threads, random_state=seed, **options)


class Ydf:
    def __init__(self, regression: bool, trees: int, threads: int, seed: int) -> None:
        import ydf

        self.regression, self.threads = regression, threads
        self.learner = partial(
            ydf.RandomForestLearner,
            label="y",
            task=ydf.Task.REGRESSION if regression else ydf.Task.CLASSIFICATION,
            num_trees=trees,
            max_depth=-1,
            min_examples=1,
            compute_oob_performances=False,
            winner_take_all=False,
            num_threads=threads,
            random_seed=seed,
        )

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        learner = self.learner(num_candidate_attributes=int(X.shape[1] ** 0.5))
        self.model = learner.train({"x": X, "y": y}, verbose=0)

    def predict(self, X: np.ndarray) -> np.ndarray:
        predict = self.model.predict if self.regression else self.model.predict_class
        return predict({"x": X}, num_threads=self.threads).astype(float)


def boosted(regression: bool, trees: int, threads: int, seed: int, backend: str) -> Any:
    from gpuforest import GradientBoostingClassifier

    return GradientBoostingClassifier(
        trees, max_depth=6, n_jobs=threads, random_state=seed, backend=backend
    )


def xgboost(regression: bool, trees: int, threads: int, seed: int) -> Any:
    from xgboost import XGBClassifier

    return XGBClassifier(
        n_estimators=trees,
        max_depth=6,
        learning_rate=0.1,
        tree_method="hist",
        n_jobs=threads,
        random_state=seed,
    )


def lightgbm(regression: bool, trees: int, threads: int, seed: int) -> Any:
    """With our limits on a leaf, under which it is faster than with its own."""
    from lightgbm import LGBMClassifier

    return LGBMClassifier(
        n_estimators=trees,
        max_depth=6,
        num_leaves=64,
        reg_lambda=1,
        min_child_weight=1,
        min_child_samples=1,
        n_jobs=threads,
        random_state=seed,
        verbose=-1,
    )


def histogram_boosting(regression: bool, trees: int, threads: int, seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(
        max_iter=trees,
        max_depth=6,
        max_leaf_nodes=None,
        l2_regularization=1,
        early_stopping=False,
        random_state=seed,
    )


def _ours(create: Callable[..., Any], names: tuple[str, ...]) -> dict[str, Contestant]:
    return {
        f"gpuforest {name}": Contestant(
            name, partial(create, backend=name), as_given, as_given, name in ("numpy", "cupy")
        )
        for name in names
    }


_SKLEARN, _SKLEARNEX = partial(forest, "sklearn.ensemble"), partial(forest, "sklearnex.ensemble")
FORESTS = {
    **_ours(partial(forest, "gpuforest"), backends.NAMES),
    "scikit-learn dense": Contestant("sklearn", _SKLEARN, dense, dense),
    "scikit-learn by column": Contestant("sklearn", _SKLEARN, by_column, dense),
    "scikit-learn CSR": Contestant("sklearn", _SKLEARN, sp.csr_matrix, sp.csr_matrix, slow=True),
    "sklearnex": Contestant("sklearnex", _SKLEARNEX, dense, dense),
    "YDF": Contestant("ydf", Ydf, by_column, by_column, slow=True),
    "cuML": Contestant("cuml", partial(forest, "cuml.ensemble"), by_column, dense),
}
BOOSTERS = {
    **_ours(boosted, ("cuda", "cpu")),
    "XGBoost CSR": Contestant("xgboost", xgboost, as_given, as_given),
    "XGBoost dense": Contestant("xgboost", xgboost, dense, dense),
    "LightGBM": Contestant("lightgbm", lightgbm, as_given, as_given),
    "scikit-learn histograms": Contestant("sklearn", histogram_boosting, dense, dense),
}


def why_skipped(contestant: Contestant) -> str | None:
    if contestant.needs in backends.NAMES:
        return "no usable GPU" if backends.why_unusable(contestant.needs) else None
    return None if find_spec(contestant.needs) else "not installed"
