"""Each estimator's held-out accuracy or R^2 beside its counterpart's, at equal settings."""

import argparse
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble, tree
from sklearn.base import clone
from sklearn.model_selection import ShuffleSplit

import gpuforest
from benchmarks import workloads


def pairs(kind: str) -> Iterator[tuple[str, Any, Any]]:
    """(family, ours, the counterpart) for "Classifier" or "Regressor"."""

    def ours(family: str, **options: Any) -> Any:
        return getattr(gpuforest, family + kind)(**options)

    def theirs(family: str, **options: Any) -> Any:
        return getattr(tree if family == "DecisionTree" else ensemble, family + kind)(**options)

    shared = {"max_features": "sqrt" if kind == "Classifier" else 1 / 3, "n_jobs": -1}
    yield "DecisionTree", ours("DecisionTree"), theirs("DecisionTree")
    yield "BaggedTrees", ours("BaggedTrees"), theirs("RandomForest", max_features=None, n_jobs=-1)
    for family in "RandomForest", "ExtraTrees":
        yield family, ours(family, **shared), theirs(family, **shared)
    yield "AdaBoost", ours("AdaBoost"), theirs("AdaBoost")
    if find_spec("xgboost"):
        import xgboost

        settings = {"n_estimators": 100, "max_depth": 3, "learning_rate": 0.1}
        peer = getattr(xgboost, f"XGB{kind}")(tree_method="hist", **settings)
        yield "GradientBoosting", ours("GradientBoosting", **settings), peer
    stacks = [
        make(
            "Stacking", estimators=[(f, make(f, **shared)) for f in ("RandomForest", "ExtraTrees")]
        )
        for make in (ours, theirs)
    ]
    yield "Stacking", stacks[0], stacks[1]


def data_sets(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, int]]:
    """With the number of random 70/30 splits: more for small sets, whose scores are noisy."""
    for name, n_splits in (
        ("iris", 30),
        ("wine", 30),
        ("breast_cancer", 15),
        ("digits", 5),
        ("diabetes", 30),
    ):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name, X, y, n_splits
    X, y = datasets.make_friedman1(3000, noise=1, random_state=0)
    yield "friedman1", X, y, 3
    if (path := folder / "pbmc_kang.h5ad").is_file():
        X, y = workloads.read_h5ad(path, "cell_type")
        X = X[::2][:, workloads.by_variance(X)[:200]].toarray()
        yield "kang types", X, y[::2], 3
        yield "kang gene", X[:, 1:], X[:, 0].astype(np.float64), 3


def mean_score(model: Any, X: np.ndarray, y: np.ndarray, n_splits: int) -> float:
    scores = []
    for seed, (train, test) in enumerate(
        ShuffleSplit(n_splits, test_size=0.3, random_state=0).split(X)
    ):
        seeds = {name: seed for name in model.get_params() if name.endswith("random_state")}
        scores.append(
            clone(model).set_params(**seeds).fit(X[train], y[train]).score(X[test], y[test])
        )
    return float(np.mean(scores))


def mushrooms(path: Path) -> str:
    table = pd.read_csv(path)
    X, y = table.iloc[:, 1:], table.iloc[:, 0]
    train, test = next(ShuffleSplit(1, test_size=0.5, random_state=0).split(X))
    forest = gpuforest.RandomForestClassifier(random_state=0).fit(X.iloc[train], y.iloc[train])
    root = gpuforest.DecisionTreeClassifier(criterion="entropy").fit(X, y).forest_.feature[0]
    accuracy = forest.score(X.iloc[test], y.iloc[test])
    return f"Mushrooms: {accuracy:.2%} of a held-out half; the first split is on {X.columns[root]}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=workloads.DATA, help="has pbmc_kang.h5ad and tables/"
    )
    folder = parser.parse_args().data
    warnings.simplefilter("ignore")
    if (path := folder / "tables" / "mushroom.csv").is_file():
        print(mushrooms(path))
    table: dict[str, dict[str, str]] = {}
    for name, X, y, n_splits in data_sets(folder):
        for family, *models in pairs("Regressor" if y.dtype.kind == "f" else "Classifier"):
            ours, theirs = (mean_score(model, X, y, n_splits) for model in models)
            table.setdefault(family, {})[name] = f"{ours:.3f} ({ours - theirs:+.3f})"
    print("Our mean score (less the counterpart's)", pd.DataFrame(table).to_string(), sep="\n")


if __name__ == "__main__":
    main()
