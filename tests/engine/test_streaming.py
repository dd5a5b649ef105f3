"""A matrix on disk gives the model that it gives in memory, and is never held whole."""

import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import gpuforest as gf
from gpuforest.data.blocks import Streamed
from tests.backends.cases import awkward

anndata = pytest.importorskip("anndata")
X, TARGET = awkward(300)
Y, WEIGHTS = np.digitize(TARGET, [-1, 1]), np.arange(300) % 3


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 700)
    monkeypatch.setattr("gpuforest.data.blocks._N_BLOCKS_PER_PASS", 2)


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix, np.asarray])
@pytest.mark.parametrize(
    "model",
    [
        gf.RandomForestClassifier(9, oob_score=True, max_bins=20),
        gf.ExtraTreesRegressor(3, aggregation="median", backend="numpy"),
        gf.GradientBoostingClassifier(2),
        gf.AdaBoostClassifier(n_estimators=3),
    ],
)
def test_the_forest_equals_the_one_from_memory(form, model, tmp_path):
    anndata.AnnData(form(X)).write_h5ad(tmp_path / "x.h5ad")
    backed = anndata.read_h5ad(tmp_path / "x.h5ad", backed="r")
    expected = clone(model).set_params(random_state=0).fit(X, Y, WEIGHTS)
    for source in backed, backed.X, anndata.AnnData(form(X))[:]:
        actual = clone(expected).fit(source, Y, WEIGHTS)
        assert actual.forest_ == expected.forest_
        assert getattr(actual, "oob_score_", None) == getattr(expected, "oob_score_", None)
        assert np.array_equal(actual.predict(source), expected.predict(X))


def test_the_values_are_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 200_000)
    cells = sp.random_array((10_000, 1000), density=0.3, format="csr", dtype="f4", rng=0)
    anndata.AnnData(sp.csr_matrix(cells)).write_h5ad(tmp_path / "x.h5ad")
    backed = anndata.read_h5ad(tmp_path / "x.h5ad", backed="r")
    model = gf.RandomForestClassifier(2, max_depth=3, n_jobs=2).fit(X, Y)
    tracemalloc.start()
    model.fit(backed, np.arange(10_000) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * (cells.data.nbytes + cells.indices.nbytes)


def test_faults_on_disk_are_named(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["X"] = X
        file["X"][250, 3] = np.inf
        with pytest.raises(ValueError, match="row 250, column 3"):
            gf.DecisionTreeClassifier().fit(file["X"], Y)

    rng = np.random.default_rng(0)
    changing = Streamed(300, 4, lambda first, stop: rng.integers(2, size=(stop - first, 4)))
    with pytest.raises(ValueError, match="changed while"):
        gf.DecisionTreeClassifier().fit(changing, Y)
