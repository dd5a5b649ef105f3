"""Time each public call and command at three sizes, beside the obvious peer where there is one.

The cells are simulated with other settings than any workload that the kernels were tuned on. Peers
get a dense copy, made beforehand, and the same threads where they can use any.
"""

import argparse
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import anndata
import joblib
import numpy as np
import pandas as pd
from sklearn import ensemble, inspection, linear_model, neighbors, tree
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import gpuforest as gf
from benchmarks.atlas import atlas
from benchmarks.running import seconds

SIZES = {"small": 150, "usual": 3_000, "tenfold": 30_000}
N_GENES, N_TREES = 500, 20

Call = Callable[[], Any]


class Contest(NamedTuple):
    name: str
    ours: Call
    peer: str = ""
    theirs: Call | None = None


class Inputs:
    """Each model is fitted when a call first needs it, which is never while that is timed."""

    def __init__(self, n_cells: int, threads: int, folder: Path) -> None:
        self.X, self.y = atlas(n_cells, N_GENES, 4, density=0.2, seed=7)
        self.dense, self.threads, self.folder = self.X.toarray(), threads, folder
        self.target = np.sin(self.dense[:, :20].sum(axis=1), dtype=float) + self.y
        obs = pd.DataFrame({"type": self.y.astype(str)}, np.arange(n_cells).astype(str))
        genes = pd.DataFrame(index=[f"gene{number}" for number in range(N_GENES)])
        self.cells = anndata.AnnData(self.X, obs, genes)

    def create(self, kind: Any, **options: Any) -> Any:
        model = kind(**options)
        wanted = {"n_jobs": self.threads, "n_estimators": N_TREES, "random_state": 0}
        usable = wanted.keys() & model.get_params().keys() - options.keys()
        return model.set_params(**{name: wanted[name] for name in usable})

    @cached_property
    def forest(self) -> Any:
        return self.create(gf.RandomForestClassifier).fit(self.X, self.y)

    @cached_property
    def their_forest(self) -> Any:
        return self.create(ensemble.RandomForestClassifier).fit(self.dense, self.y)

    @cached_property
    def regressor(self) -> Any:
        return self.create(gf.RandomForestRegressor).fit(self.X, self.target)

    @cached_property
    def annotator(self) -> Any:
        return gf.train(self.cells, "type", n_jobs=self.threads)

    @cached_property
    def annotated(self) -> Any:
        return gf.annotate(self.cells, self.annotator, copy=True)


def estimators(at: Inputs) -> Iterator[Contest]:
    for role, y in ("Classifier", at.y), ("Regressor", at.target):
        histograms = getattr(ensemble, f"HistGradientBoosting{role}")
        peers = {
            "DecisionTree": getattr(tree, f"DecisionTree{role}"),
            "RandomForest": partial(getattr(ensemble, f"RandomForest{role}"), max_features="sqrt"),
            "ExtraTrees": partial(getattr(ensemble, f"ExtraTrees{role}"), max_features="sqrt"),
            "BaggedTrees": getattr(ensemble, f"Bagging{role}"),
            "AdaBoost": getattr(ensemble, f"AdaBoost{role}"),
            "GradientBoosting": partial(
                histograms, max_iter=N_TREES, max_depth=3, early_stopping=False
            ),
        }
        for family, peer in peers.items():
            options = {"max_features": "sqrt"} if family in ("RandomForest", "ExtraTrees") else {}
            ours, theirs = at.create(getattr(gf, family + role), **options), at.create(peer)
            yield _fitting(family + role, ours, at.X, theirs, at.dense, y)

        linear = linear_model.RidgeClassifier() if role == "Classifier" else linear_model.Ridge()
        stacks = []
        for package in gf, ensemble:
            forest = at.create(getattr(package, f"RandomForest{role}"), max_features="sqrt")
            stacks.append(getattr(package, f"Stacking{role}")([("a", forest), ("b", linear)]))
        yield _fitting(f"Stacking{role}", stacks[0], at.dense, stacks[1], at.dense, y)

    wide = np.random.default_rng(0).random((100, len(at.y) * 10 // 3), np.float32)
    ours, theirs = (at.create(p.RandomForestClassifier, n_estimators=100) for p in (gf, ensemble))
    yield _fitting("100 dense rows, 3.3 features a cell", ours, wide, theirs, wide, at.y[:100])


def _fitting(name: str, ours: Any, X: Any, theirs: Any, dense: Any, y: Any) -> Contest:
    return Contest(
        f"fit: {name}",
        lambda: clone(ours).fit(X, y),
        "scikit-learn",
        lambda: clone(theirs).fit(dense, y),
    )


def forests(at: Inputs) -> Iterator[Contest]:
    one, file = at.dense[:1], at.folder / "forest"
    calls: dict[str, Callable[[Any, Any], Any]] = {
        **{
            name: partial(lambda name, model, X: getattr(model, name)(X), name)
            for name in ("predict", "predict_proba", "apply", "decision_path")
        },
        "predict, one row": lambda model, X: model.predict(one),
        "one row through estimators_": lambda m, X: [each.predict(one) for each in m.estimators_],
        "feature_importances_": lambda model, X: model.feature_importances_,
    }
    for name, call in calls.items():
        theirs = partial(call, at.their_forest, at.dense)
        yield Contest(name, partial(call, at.forest, at.X), "scikit-learn", theirs)

    pickled = at.folder / "pickle"
    at.forest.save(file)
    pickled.write_bytes(pickle.dumps(at.their_forest))
    peer = "scikit-learn's pickle"
    yield Contest(
        "save",
        partial(at.forest.save, file),
        peer,
        lambda: pickled.write_bytes(pickle.dumps(at.their_forest)),
    )
    yield Contest("load", partial(gf.load, file), peer, lambda: pickle.loads(pickled.read_bytes()))
    yield Contest("to_sklearn", at.forest.to_sklearn)
    yield Contest("to_treelite", at.forest.to_treelite)


def inspecting(at: Inputs) -> Iterator[Contest]:
    known = at.forest, at.X, at.y
    yield Contest(
        "permutation_importance",
        partial(gf.permutation_importance, *known),
        "scikit-learn",
        partial(inspection.permutation_importance, at.their_forest, at.dense, at.y, n_repeats=1),
    )
    yield Contest(
        "proximity(k=15)",
        partial(gf.proximity, at.forest, at.X, k=15),
        "scikit-learn's neighbours",
        partial(neighbors.kneighbors_graph, at.dense, 15),
    )
    yield Contest(
        "proximity(k=15), out of bag",
        partial(gf.proximity, *known, k=15, out_of_bag=True),
        "scikit-learn's neighbours",
        partial(neighbors.kneighbors_graph, at.dense, 15),
    )
    yield Contest(
        "export_text",
        partial(gf.export_text, at.forest),
        "scikit-learn",
        partial(tree.export_text, at.their_forest.estimators_[0]),
    )
    for function in gf.error_curve, gf.strength_and_correlation, gf.mislabel_scores:
        yield Contest(function.__name__, partial(function, *known))
    yield Contest("PredictionSets", lambda: gf.PredictionSets(*known).predict(at.X))
    yield Contest("impurity_importance", partial(gf.impurity_importance, at.forest, by_class=True))
    yield Contest("contributions", partial(gf.contributions, at.forest, at.X))
    few = slice(len(at.y) // 15)
    yield Contest(
        "Shapley values, of a cell in 15",
        partial(gf.contributions, at.forest, at.X[few], method="shap"),
        "SHAP",
        partial(_shap_values, at.their_forest, at.dense[few]) if find_spec("shap") else None,
    )
    yield Contest("decision_rules", partial(gf.decision_rules, at.forest, at.X))
    yield Contest("tree_spread", partial(gf.tree_spread, at.regressor, at.X))


def _shap_values(forest: Any, rows: np.ndarray) -> Any:
    import shap

    return shap.TreeExplainer(forest).shap_values(rows, check_additivity=False)


def cells(at: Inputs) -> Iterator[Contest]:
    threads: dict[str, Any] = {"n_jobs": at.threads}
    genes, logistic = at.cells.var_names, linear_model.LogisticRegression()
    yield Contest(
        "train",
        partial(gf.train, at.cells, "type", **threads),
        "logistic regression",
        partial(logistic.fit, at.X, at.y),
    )
    yield Contest("annotate", partial(gf.annotate, at.cells, at.annotator, copy=True, **threads))
    yield Contest("evaluate", partial(gf.evaluate, at.annotated, "type"))
    yield Contest("smooth_labels", partial(gf.smooth_labels, at.annotated, "type"))
    yield Contest("cluster_unassigned", partial(gf.cluster_unassigned, at.annotated))
    yield Contest("markers", at.annotator.markers)
    yield Contest(
        "learning_curve", partial(gf.learning_curve, at.cells, "type", repeats=1, **threads)
    )
    at.cells.obs["arm"] = np.arange(at.cells.n_obs) % 2
    yield Contest(
        "cross_validate", partial(gf.cross_validate, at.cells, "type", batch_key="arm", **threads)
    )
    yield Contest("explain", partial(at.annotator.explain, at.cells, 0))
    yield Contest("marker_panels", partial(gf.marker_panels, at.cells, "type", **threads))
    rank = partial(gf.prioritize_cell_types, subsample_size=5, **threads)
    yield Contest("prioritize_cell_types", partial(rank, at.cells, "type", "arm"))
    regressor = at.create(ensemble.RandomForestRegressor, max_features="sqrt")
    common = np.argsort(-at.X.getnnz(axis=0))[100:103]
    yield Contest(
        "infer_network, 3 targets",
        partial(
            gf.infer_network, at.cells, None, genes[common], N_TREES, method="genie3", **threads
        ),
        "a scikit-learn forest each",
        lambda: [regressor.fit(np.delete(at.dense, i, 1), at.dense[:, i]) for i in common],
    )


def commands(at: Inputs) -> Iterator[Contest]:
    """Each in a new process, so with its imports."""

    def run(line: str) -> None:
        command = [sys.executable, "-m", "gpuforest", *line.split()]
        subprocess.run(command, cwd=at.folder, check=True, capture_output=True)

    at.cells.obs["arm"] = np.arange(at.cells.n_obs) % 2
    at.cells.write_h5ad(file := at.folder / "cells.h5ad")
    at.annotator.save(at.folder / "model.gpf")
    (at.folder / "targets.txt").write_text("\n".join(at.cells.var_names[:3]))
    yield Contest(
        "read_cells", partial(gf.read_cells, file), "anndata", partial(anndata.read_h5ad, file)
    )
    for line in (
        "train cells.h5ad --labels type -o new.gpf --force",
        "predict cells.h5ad --model model.gpf -o labels.csv --force",
        "annotate cells.h5ad --reference cells.h5ad --labels type -o labels.csv --force",
        f"network cells.h5ad --targets targets.txt --trees {N_TREES} -o edges.tsv --force",
        "panels cells.h5ad --groupby type -o panels.csv --force",
        "prioritize cells.h5ad --groupby type --condition arm --subsample-size 5 -o a.csv --force",
        *(("demo", "doctor") if len(at.y) <= SIZES["small"] else ()),
    ):
        yield Contest(f"gpuforest {line.split()[0]}", partial(run, line))


GROUPS = {group.__name__: group for group in (estimators, forests, inspecting, cells, commands)}


def best_seconds(call: Call, is_first: bool) -> float:
    """The best of as many calls as fit in a moment. The first ever, which compiles, is extra."""
    if is_first:
        call()
    times = [seconds(call)]
    while sum(times) < 0.2 and len(times) < 50:
        times.append(seconds(call))
    return min(times)


def measure(options: argparse.Namespace, folder: Path) -> pd.DataFrame:
    rows: dict[tuple[str, str], dict[tuple[str, str], float]] = {}
    last: dict[tuple[str, str], float] = {}
    for size in options.sizes:
        at = Inputs(SIZES[size], options.threads, folder)
        for contest in (each for name in options.only for each in GROUPS[name](at)):
            row = rows.setdefault((contest.name, contest.peer), {})
            for who, call in ("ours", contest.ours), ("peer", contest.theirs):
                before = last.get((contest.name, who))
                if call and (before or 0) * 10 <= options.limit:
                    row[size, who] = last[contest.name, who] = best_seconds(call, before is None)
            row[size, "ratio"] = row.get((size, "peer"), np.nan) / row.get((size, "ours"), np.nan)
    columns = pd.MultiIndex.from_product([options.sizes, ["ours", "peer", "ratio"]])
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows), columns)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.interfaces", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    add("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    add("--threads", type=int, default=joblib.cpu_count())
    add("--limit", type=float, default=60, help="seconds: skip what the last size says is longer")
    options = parser.parse_args(arguments)
    with (
        TemporaryDirectory() as folder,
        threadpool_limits(options.threads),
        warnings.catch_warnings(action="ignore"),
    ):
        table = measure(options, Path(folder))
    sizes = ", ".join(f"{size} is {SIZES[size]:,} cells" for size in options.sizes)
    print(f"Seconds, and the peer's over ours. {sizes} of {N_GENES} genes, with {N_TREES} trees.")
    print(table.to_string(na_rep="", float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
