import os
import time
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from sklearn.base import clone

import gpuforest
from gpuforest.cli import main
from gpuforest.distributed import _WorkerMatrix, fit, growing_on
from gpuforest.engine import backends
from gpuforest.estimators import averaging

distributed = pytest.importorskip("distributed")

X = sp.csr_array(np.random.default_rng(0).poisson(0.5, (300, 12)).astype(np.float32))
VALUES = X[:, :3].sum(axis=1)
LABELS = np.minimum(VALUES, 2).astype(int)
SAME = {"random_state": 0, "n_jobs": 1}


@pytest.fixture(scope="module")
def cluster_client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2)
    return cluster_client


def executed(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (gpuforest.RandomForestClassifier(30, oob_score=True, **SAME), LABELS),
        (gpuforest.RandomForestClassifier(9, class_weight="balanced_subsample", **SAME), LABELS),
        (gpuforest.ExtraTreesRegressor(9, max_leaf_nodes=9, backend="numpy", **SAME), VALUES),
        (gpuforest.GradientBoostingClassifier(n_estimators=3, **SAME), LABELS),
        (gpuforest.AdaBoostRegressor(n_estimators=3, **SAME), VALUES),
    ],
)
def test_a_cluster_grows_what_one_machine_does(client, model, y):
    weights, before = np.arange(300) % 4, executed(client)
    alone = clone(model).fit(X, y, sample_weight=weights)
    shared = fit(clone(model), X, y, client=client, sample_weight=weights)
    assert executed(client) != before
    assert (shared.backend_, shared.forest_) == ("dask", alone.forest_)
    np.testing.assert_array_equal(shared.predict(X), alone.predict(X))
    if getattr(model, "oob_score", False):
        assert shared.oob_score_ == alone.oob_score_
        np.testing.assert_array_equal(shared.oob_decision_function_, alone.oob_decision_function_)
    assert shared.fit(X, y).backend_ != "dask"


def test_a_cluster_draws_the_same_groups(client):
    model, groups = gpuforest.RandomForestClassifier(30, **SAME), np.arange(300) % 7
    shared = fit(clone(model), X, LABELS, client=client, groups=groups)
    assert shared.forest_ == model.fit(X, LABELS, groups=groups).forest_


def test_the_members_of_a_stack_use_the_cluster(client):
    members = [("trees", gpuforest.RandomForestClassifier(4, **SAME))]
    model = gpuforest.StackingClassifier(members, n_jobs=2)
    shared = fit(clone(model), X, LABELS, client=client)
    assert shared.estimators_[0].backend_ == "dask"
    alone = model.set_params(n_jobs=1).fit(X, LABELS)
    np.testing.assert_array_equal(shared.predict_proba(X), alone.predict_proba(X))


def test_the_matrix_is_sent_once_and_freed(client, monkeypatch):
    sent, scatter = [], client.scatter

    def noted(values, **options):
        sent.append(type(values[0]))
        return scatter(values, **options)

    monkeypatch.setattr(client, "scatter", noted)
    fit(gpuforest.GradientBoostingClassifier(n_estimators=4, **SAME), X, LABELS, client=client)
    assert sent.count(_WorkerMatrix) == 1 and client.amm.running()
    deadline = time.monotonic() + 30
    while client.who_has() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not client.who_has()


def test_an_error_on_a_worker_reaches_the_caller(client):
    if backends.gpu_is_present():
        pytest.skip("the workers have a GPU")
    with pytest.raises(gpuforest.BackendError, match="cannot run here"):
        fit(gpuforest.RandomForestClassifier(4, backend="cuda"), X, LABELS, client=client)
    with pytest.raises(TypeError, match="not NoneType"):
        fit(gpuforest.RandomForestClassifier(4), X, LABELS, client=None)


def test_a_network_from_python_and_from_the_command_line(client, tmp_path):
    pytest.importorskip("anndata")
    table = pd.DataFrame(X.toarray()).add_prefix("gene").add_prefix("cell", axis=0)
    arguments, before = (table, table.columns[:5], None, 5), executed(client)
    for method in "grnboost2", "genie3":
        infer = partial(gpuforest.infer_network, *arguments, method=method, return_scores=True)
        for shared, alone in zip(infer(client=client), infer(n_jobs=1), strict=True):
            assert shared.equals(alone)
    assert executed(client) != before

    table.to_csv(tmp_path / "cells.csv")
    command = ["network", f"{tmp_path}/cells.csv", "--genes-in=columns", "--trees=3", "-o"]
    before, scheduler = executed(client), f"--scheduler={client.scheduler.address}"
    CliRunner().invoke(main, [*command, f"{tmp_path}/shared.tsv", scheduler])
    assert executed(client) != before
    CliRunner().invoke(main, [*command, f"{tmp_path}/alone.tsv"])
    assert (tmp_path / "shared.tsv").read_bytes() == (tmp_path / "alone.tsv").read_bytes()


def test_the_command_train_takes_a_scheduler(client, tmp_path):
    pytest.importorskip("scanpy")
    from tests.cells.simulate import experiment

    experiment().write_h5ad(tmp_path / "cells.h5ad")
    before = executed(client)
    command = f"train {tmp_path}/cells.h5ad -o {tmp_path}/model.gpf --labels type --markers 9"
    result = CliRunner().invoke(main, [*command.split(), "--scheduler", client.scheduler.address])
    assert result.exit_code == 0, result.output
    assert executed(client) != before


@pytest.mark.parametrize("n_killed", [1, 2])
def test_workers_killed_in_mid_fit(client, n_killed, monkeypatch):
    model = gpuforest.RandomForestClassifier(200, oob_score=True, **SAME)
    alone, doomed = clone(model).fit(X, LABELS), list(client.run(os.getpid).values())[:n_killed]
    with_progress = averaging.with_progress

    def killing(parts, n_trees, advance):
        for trees in with_progress(parts, n_trees, advance):
            while doomed:
                psutil.Process(doomed.pop()).kill()
            yield trees

    monkeypatch.setattr(averaging, "with_progress", killing)
    with growing_on(client):
        model.fit(X, LABELS)
    assert not doomed
    assert (model.forest_, model.oob_score_) == (alone.forest_, alone.oob_score_)
