"""`gpuforest compile` leaves nothing for a job to compile.

Each part runs in a fresh process, which lists the variants of kernels that it asks the cache for.
So the cache may be warm. To mend a failure, add a job to gpuforest/precompile.py.
"""

import inspect
import os
import pkgutil
import subprocess
import sys
from importlib import import_module
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

import gpuforest as gf
import gpuforest_kernels.cpu
import gpuforest_kernels.rules
from benchmarks.atlas import atlas
from gpuforest.cli import main
from gpuforest_kernels.caching import KernelFiles
from tests.backends.cases import CASES, outcome

pytest.importorskip("scanpy")


def command():
    main(["compile", "--backend", "cpu"], standalone_mode=False)


def ordinary_jobs():
    """On other data than the command's: larger, of other types, and on several threads."""
    from tests.cells import simulate

    for case in CASES:
        outcome(*case(10))
    X, y = atlas(6000, 1500, 8)
    wide = X.astype(np.float64)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    for rows in X, wide, X.tocsc()[:, :50], X[:, :50].toarray(order="F").astype(int):
        for name in "RandomForest", "BaggedTrees", "GradientBoosting", "AdaBoost":
            for kind in "Classifier", "Regressor":
                model = getattr(gf, name + kind)(n_estimators=2, max_depth=14, n_jobs=2)
                model.fit(rows, y % 2).predict(rows)
    X, y = X[:500], y[:500]
    stacks = gf.StackingClassifier, gf.StackingRegressor
    for kind, member in zip(
        stacks, [gf.DecisionTreeClassifier, gf.DecisionTreeRegressor], strict=True
    ):
        kind([("tree", member())]).fit(X, y % 2).predict(X)

    weights = np.random.default_rng(0).random(len(y))
    for name, kind in product(["RandomForest", "GradientBoosting"], ["Classifier", "Regressor"]):
        model = getattr(gf, name + kind)(20).fit(X, y, weights)
        if name == "RandomForest":
            gf.permutation_importance(model, X, y, sample_weight=weights)
            gf.proximity(model, X, k=5)
        gf.error_curve(model, X, y, sample_weight=weights, held_out=True)
        gf.contributions(model, X[:9])
        gf.contributions(model, X[:9], method="shap")
        gf.decision_rules(model, X)
        assert model.feature_importances_.any()
    model = gf.RandomForestClassifier(20).fit(X, y)
    gf.proximity(model, X, y, out_of_bag=True)
    gf.mislabel_scores(model, X, y)
    gf.strength_and_correlation(model, X, y)
    gf.PredictionSets(model, X, y).predict(X)
    model.to_sklearn()

    reference, query = simulate.atlas(2, 60), simulate.atlas(2, 30, seed=1)
    reference.obs["donor"] = np.arange(reference.n_obs) % 2
    query.X = np.log1p(query.X.toarray().astype(np.float64))
    model = gf.train(reference, "type", batch_key="donor")
    gf.annotate(query, model)
    model.explain(query, 0)
    model.held_out_proba(reference, "type", batch_key="donor")
    cells = simulate.experiment(100)
    cells.obs["treated"] = np.arange(cells.n_obs) % 2
    gf.marker_panels(cells, "type", n_estimators=30)
    gf.prioritize_cell_types(cells, "type", "treated", n_subsamples=3)
    for method in "grnboost2", "genie3":
        genes = simulate.GENES
        gf.infer_network(cells, genes[:40], genes[40:80], 10, method=method, return_scores=True)


def in_a_fresh_process(function):
    """The names of the files that it asked the cache for, and its standard error."""
    line = [sys.executable, "-m", __name__, function.__name__]
    done = subprocess.run(line, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {name for name in done.stdout.split() if name.endswith(".nbc")}, done.stderr


@pytest.fixture(scope="module")
def compiled():
    files, said = in_a_fresh_process(command)
    assert said == ""
    return files


def test_the_command_does_not_say_that_it_compiles_but_warns_if_that_is_lost(tmp_path):
    """With one small job in the place of all, and files in the place of the cache's folders."""
    script = """
from gpuforest import cli, precompile
from gpuforest.engine.matrices import as_matrix
precompile._JOBS = {"checks": lambda backend: as_matrix([[1.0]])}
cli.main(["compile", "--backend", "cpu"])
"""
    (tmp_path / "file").touch()
    folders = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(tmp_path / "file"))
    line = [sys.executable, "-c", script]
    done = subprocess.run(line, env=os.environ | folders, capture_output=True, text=True)
    assert done.stdout == "cpu: checks\n"
    (said,) = done.stderr.splitlines()
    assert said.startswith("Warning: Compiled kernels cannot be saved")


def test_ordinary_jobs_compile_nothing_afterwards(compiled):
    files, said = in_a_fresh_process(ordinary_jobs)
    assert sorted(files - compiled) == []
    assert len(files) > 50 and "compiling" not in said


def cpu_kernels():
    """The names of all, and of the rules that `Processor.for_each` makes kernels of."""
    for package in gf, gpuforest_kernels.cpu, gpuforest_kernels.rules:
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            for value in vars(import_module(found.name)).values():
                is_rule = package is gpuforest_kernels.rules and is_rule_for_each(value)
                if is_rule or isinstance(value, Dispatcher):
                    yield f"{value.__module__.rpartition('.')[2]}.{value.__name__}"


def is_rule_for_each(value):
    is_public = inspect.isfunction(value) and not value.__name__.startswith("_")
    return is_public and list(inspect.signature(value).parameters)[:2] == ["first", "stop"]


def test_every_cpu_kernel_is_compiled(compiled):
    left_out = set(cpu_kernels()) - {name.rpartition("_")[0] for name in compiled}
    assert left_out == {"routing.add_votes"}  # which only a GPU runs


if __name__ == "__main__":
    load = KernelFiles.load

    def listing(files, key):
        print(files._file_name(key))
        return load(files, key)

    with mock.patch.object(KernelFiles, "load", listing):
        globals()[sys.argv[1]]()
