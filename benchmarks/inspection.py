"""The figures of docs/inspecting.md. Times are CPU seconds on one thread.

    python -m benchmarks.inspection FILE.h5ad [--only PART]

The file needs obs["cell_type"]. The part "proximity" uses simulated cells instead.
"""

import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anndata
import click
import numpy as np
from sklearn import ensemble, metrics
from sklearn.model_selection import train_test_split

import gpuforest
from benchmarks.atlas import atlas


def forest(X: Any, y: np.ndarray, n_trees: int = 100, seed: int = 0, **parameters: Any) -> Any:
    model = gpuforest.RandomForestClassifier(n_trees, random_state=seed, n_jobs=1, backend="cpu")
    return model.set_params(**parameters).fit(X, y)


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def permutation(X: Any, y: np.ndarray) -> None:
    gpuforest.permutation_importance(forest(X, y, 1), X, y)  # compiles
    model, fit = timed(forest, X, y)
    _, seconds = timed(gpuforest.permutation_importance, model, X, y)
    print(f"{X.shape[1]:,} genes in {seconds:.1f} s: {seconds / fit:.1f} x the fit's {fit:.1f} s")


def impurity(X: Any, y: np.ndarray) -> None:
    ours = gpuforest.impurity_importance(forest(X, y, 500))
    theirs = ensemble.RandomForestClassifier(500, random_state=0).fit(X.toarray(order="F"), y)
    correlation = np.corrcoef(ours, theirs.feature_importances_)[0, 1]
    print(f"500 trees: correlation {correlation:.3f} with scikit-learn's")


def sets(X: Any, y: np.ndarray) -> None:
    found: dict[float, list[tuple[float, float]]] = {0.9: [], 0.95: []}
    for seed in range(10, 15):
        known, new, labels, truth = train_test_split(
            X, y, test_size=0.3, stratify=y, random_state=seed
        )
        calibrated = gpuforest.PredictionSets(forest(known, labels, seed=seed), known, labels)
        for coverage, splits in found.items():
            is_in = calibrated.predict(new, coverage).to_numpy()
            splits.append((is_in[np.arange(len(truth)), truth].mean(), is_in.sum() / len(truth)))
    for coverage, splits in found.items():
        covered, size = np.transpose(splits)
        print(
            f"asked {coverage:.0%}: covered {covered.mean():.1%} ({covered.min():.1%} to "
            f"{covered.max():.1%} in 5 splits), {size.mean():.2f} classes a set"
        )


def mislabels(X: Any, y: np.ndarray) -> None:
    rng, n_classes = np.random.default_rng(1), y.max() + 1
    wrong = rng.random(len(y)) < 0.05
    given = (y + wrong * rng.integers(1, n_classes, len(y))) % n_classes
    score = gpuforest.mislabel_scores(forest(X, given), X, given)["score"]
    print(
        f"5% planted: AUROC {metrics.roc_auc_score(wrong, score):.3f}, "
        f"average precision {metrics.average_precision_score(wrong, score):.3f}"
    )


def export(X: Any, y: np.ndarray) -> None:
    import treelite

    model, rows = forest(X, y), X[:1000].toarray()
    rows[np.random.default_rng(0).random(rows.shape) < 0.02] = np.nan
    expected = model.predict_proba(rows)
    for name, found in [
        ("Treelite", treelite.gtil.predict(model.to_treelite(), rows.astype(float))[:, 0]),
        ("scikit-learn", model.to_sklearn().predict_proba(rows)),
    ]:
        print(f"{name}: largest difference {np.abs(found - expected).max():.1e}")


def shapley(X: Any, y: np.ndarray) -> None:
    """SHAP gets dense rows. The time to export the model and to make its explainer stands apart."""
    import shap

    gpuforest.contributions(forest(X, y, 1), X[:1], method="shap")  # compiles
    booster = gpuforest.GradientBoostingClassifier(10, random_state=0, n_jobs=1, backend="cpu")
    for name, model, sizes in [
        ("full depth", forest(X, y), (1, 100)),
        ("max_depth=8", forest(X, y, max_depth=8), (1, 500)),
        ("10 rounds of boosting", booster.fit(X, y), (1, 500)),
    ]:
        explainer, setup = timed(lambda model: shap.TreeExplainer(model.to_sklearn()), model)
        for n_rows in sizes:
            rows = X[:n_rows]
            predicted = getattr(model, "decision_function", model.predict_proba)(rows)
            ours, seconds = timed(gpuforest.contributions, model, rows, method="shap", verbose=0)
            theirs, peer = timed(explainer.shap_values, rows.toarray(), check_additivity=False)
            difference = max(
                np.abs(values.toarray() - theirs[:, :, column]).max()
                for column, values in enumerate(ours.values.values())
            )
            their_gap = np.abs(theirs.sum(axis=1) + explainer.expected_value - predicted).max()
            print(
                f"{name}, {n_rows} cells: {seconds:.3f} s, adding up to within "
                f"{np.abs(ours.predicted.to_numpy() - predicted).max():.0e}. "
                f"SHAP {shap.__version__}: {peer:.3f} s after {setup:.2f} s, within "
                f"{their_gap:.0e}. Largest difference {difference:.0e}"
            )


def proximity(*_: Any) -> None:
    X, y = atlas(100_000, 2_000, 30)
    model = forest(X, y)
    gpuforest.proximity(model, X[:100], k=15)  # compiles
    for name, out_of_bag in ("all trees", False), ("out of bag", True):
        tracemalloc.start()
        _, seconds = timed(gpuforest.proximity, model, X, y, k=15, out_of_bag=out_of_bag)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"100,000 cells, k=15, {name}: {seconds:.0f} s and at most {peak / 1e9:.2f} GB")


PARTS: dict[str, Callable[[Any, np.ndarray], None]] = {
    part.__name__: part
    for part in (proximity, permutation, impurity, sets, mislabels, export, shapley)
}


@click.command(help=__doc__)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(list(PARTS)))
def main(file: Path, only: tuple[str, ...]) -> None:
    cells = anndata.read_h5ad(file)
    y = np.unique(cells.obs["cell_type"], return_inverse=True)[1]
    for name in only or PARTS:
        print(f"[{name}]", flush=True)
        PARTS[name](cells.X, y)


if __name__ == "__main__":
    main()
