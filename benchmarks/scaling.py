"""How the cpu backend scales with threads and cells, and what it costs in memory and start-up."""

import argparse
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
from sklearn import ensemble
from sklearn.datasets import make_classification

import gpuforest
from benchmarks.atlas import atlas
from benchmarks.meters import cpu_seconds
from benchmarks.running import in_own_process, resident_bytes, seconds


def forest(trees: int, **options: Any) -> Any:
    return gpuforest.RandomForestClassifier(trees, backend="cpu", random_state=0, **options)


def threads(n_cells: int, trees: int) -> Iterator[str]:
    yield f"A forest: {_by_threads(partial(forest, trees), *atlas(n_cells, 2_000, 30))}"


def one_tree(n_cells: int, trees: int) -> Iterator[str]:
    """Jobs in which threads must share each tree, on a quiet machine and on busy ones."""
    X, y = atlas(n_cells // 2, 2_000, 30)
    dense, label = make_classification(4 * n_cells, 20, n_informative=10, random_state=0)
    boosting = partial(gpuforest.GradientBoostingClassifier, trees // 2, max_depth=6)
    jobs: dict[str, tuple[Any, ...]] = {
        "A tree on cells": (gpuforest.DecisionTreeClassifier, X, y),
        "A tree on dense rows": (gpuforest.DecisionTreeClassifier, dense, label),
        "Boosting one output on cells": (boosting, X, y % 2),
        "Boosting one output on dense rows": (boosting, dense, label),
    }
    for n_busy in 0, 1, 2 * joblib.cpu_count():
        with _busy_processes(n_busy):
            for name, (kind, *data) in jobs.items():
                times = _by_threads(partial(kind, backend="cpu", random_state=0), *data)
                yield f"{name}, beside {n_busy} busy processes: {times}"


@contextmanager
def _busy_processes(count: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(process.kill)
        yield


def _by_threads(create: Callable[..., Any], *data: Any) -> str:
    one, two = np.median([[seconds(create(n_jobs=n).fit, *data) for n in (1, 2)] for _ in "123"], 0)
    return f"one thread {one:.2f} s, two {two:.2f} s: {one / two:.2f} times as fast"


def serial(n_cells: int, trees: int) -> Iterator[str]:
    """The share of each large job that more cores would not shorten."""
    from benchmarks.annotation_scaling import simulated

    data = simulated(2 * n_cells, 2_000, 30)
    data.obs["condition"] = np.random.default_rng(0).choice(["a", "b"], data.n_obs)
    options: dict[str, Any] = {"backend": "cpu", "n_jobs": 2, "verbose": 0}
    jobs: dict[str, Callable[[Any], object]] = {
        "A forest with out-of-bag scores": lambda own: forest(trees, oob_score=True, n_jobs=2).fit(
            own.X, own.obs["type"]
        ),
        "Marker panels": lambda own: gpuforest.marker_panels(own, "type", **options),
        "Responding cell types": lambda own: gpuforest.prioritize_cell_types(
            own, "type", "condition", **options
        ),
    }
    for name, job in jobs.items():
        with warnings.catch_warnings(action="ignore"):
            job(data[data.obs["type"].isin(data.obs["type"].value_counts().index[-2:])].copy())
            with cpu_seconds() as used:
                took = seconds(job, data)
        yield (
            f"{name} on {data.n_obs:,} cells: {took:.1f} s, {used['all']:.1f} s of CPU, "
            f"{used['alone'] / used['all']:.1%} on one thread alone"
        )


def cells(n_cells: int, trees: int) -> Iterator[str]:
    costs = []
    for n in n_cells, 10 * n_cells:
        model = forest(trees)
        took = seconds(model.fit, *atlas(n, 2_000, 30))
        steps = model.forest_.n_samples[~model.forest_.is_leaf].sum(dtype=np.int64)
        costs.append(took / steps * 1e9)
        depth = steps / n / trees
        yield f"{n:,} cells: {took:.1f} s, depth {depth:.1f}, {costs[-1]:.1f} ns a cell and depth"
    yield f"Ten times the cells cost {costs[1] / costs[0]:.2f} times as much a cell and depth"


def _added_memory(file: Path, trees: int) -> tuple[int, int]:
    X, y = joblib.load(file)
    forest(2, oob_score=True).fit(X[:300], y[:300])
    with resident_bytes() as samples:
        model = forest(trees, oob_score=True).fit(X, y)
    kept = sum(array.nbytes for array in (*model.forest_.trees, model.oob_decision_function_))
    return max(samples) - samples[0] - kept, X.data.nbytes + X.indices.nbytes + X.indptr.nbytes


def memory(n_cells: int, trees: int) -> Iterator[str]:
    for n_types in 30, 300:
        with TemporaryDirectory() as folder:
            joblib.dump(atlas(n_cells, 2_000, n_types), file := Path(folder, "cells"))
            added, given = in_own_process(_added_memory, file, trees)
        yield f"{n_types} classes: {added / 1e6:.0f} MB beyond results, {added / given:.2f} x CSR"


def files(n_cells: int, trees: int) -> Iterator[str]:
    X, y = atlas(n_cells // 5, 2_000, 30)
    for kind, target in ("Classifier", y), ("Regressor", np.asarray(X.sum(axis=1)).ravel()):
        ours, theirs = (
            getattr(package, f"RandomForest{kind}")(trees, max_features="sqrt", n_jobs=-1).fit(
                X.toarray(), target
            )
            for package in (gpuforest, ensemble)
        )
        with TemporaryDirectory() as folder:
            ours.save(file := Path(folder, "model.gpf"))
            size, pickled = file.stat().st_size, len(pickle.dumps(theirs))
        yield f"{kind} file: {size / 1e6:.1f} MB, {size / pickled:.3f} of scikit-learn's pickle"


def startup(n_cells: int, trees: int) -> Iterator[str]:
    fit = "from {} import RandomForestClassifier as F; F(10).fit([[0], [1]], [0, 1])"
    with TemporaryDirectory() as cache:

        def run(*arguments: str) -> None:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run(
                [sys.executable, *arguments], env=environment, check=True, capture_output=True
            )

        yield f"First ever fit: {seconds(run, '-c', fit.format('gpuforest')):.1f} s"
        ours, theirs = (
            min(seconds(run, "-c", fit.format(module)) for _ in "123")
            for module in ("gpuforest", "sklearn.ensemble")
        )
        yield f"Import and a tiny fit: {ours:.2f} s, scikit-learn {theirs:.2f} s"
        took = min(seconds(run, "-m", "gpuforest", "--help") for _ in "123")
        yield f"gpuforest --help: {took:.2f} s"


PARTS = {part.__name__: part for part in (threads, one_tree, serial, cells, memory, files, startup)}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--cells", type=int, default=50_000)
    parser.add_argument("--trees", type=int, default=100)
    options = parser.parse_args(arguments)
    forest(1).fit([[0], [1]], [0, 1])
    for name in options.only:
        for line in PARTS[name](options.cells, options.trees):
            print(line, flush=True)


if __name__ == "__main__":
    main()
