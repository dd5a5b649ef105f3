"""Input that is on the GPU is checked, binned and predicted there, and whole jobs stay there."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import gpuforest as gf
from benchmarks.host_traffic import on_gpu, traffic
from gpuforest.engine.matrices import as_matrix, as_source, is_on_gpu
from gpuforest_kernels.cuda import transfers
from gpuforest_kernels.host import to_host
from tests.backends.cases import counts
from tests.backends.emulated_device import EmulatedDevice, WatchedDevice

pytestmark = pytest.mark.cupy

X, y = counts(200)


def shuffled_within_rows(X):
    order = np.lexsort([np.random.default_rng(0).random(X.nnz), X.tocoo().row])
    return sp.csr_array((X.data[order], X.indices[order], X.indptr), shape=X.shape)


FORMS = {
    "csr": X.astype(np.float32),
    "csc": X.tocsc(),
    "unsorted": shuffled_within_rows(X),
    "dense": X.toarray(),
    "by column": np.asfortranarray(X.toarray() * 9, np.int32),
}


def forest(**options):
    return gf.RandomForestClassifier(5, max_depth=4, random_state=0, **options)


@pytest.mark.parametrize("form", FORMS)
def test_a_matrix_on_the_gpu_is_the_hosts(form):
    given = on_gpu(FORMS[form])
    matrix = as_source(given, backend="cuda")
    assert is_on_gpu(matrix)
    for actual, expected in zip(to_host(matrix), as_matrix(FORMS[form]), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    if form == "unsorted":
        np.testing.assert_array_equal(given.indices.get(), FORMS[form].indices)


@pytest.mark.parametrize("backend", ["auto", "cpu"])
def test_fit_and_prediction_equal_cpus(backend):
    import cupy

    expected = forest(backend="cpu", oob_score=True).fit(X, y)
    model = forest(backend=backend, oob_score=True).fit(on_gpu(X), cupy.asarray(y))
    assert model.backend_ == {"auto": "cuda", "cpu": "cpu"}[backend]
    assert model.forest_ == expected.forest_
    np.testing.assert_array_equal(model.oob_decision_function_, expected.oob_decision_function_)
    np.testing.assert_array_equal(model.predict_proba(on_gpu(X)), expected.predict_proba(X))


def test_boosting_with_early_stopping_and_pruning_equals_cpus():
    options = {"n_iter_no_change": 2, "max_leaf_nodes": 4, "random_state": 0}
    expected = gf.GradientBoostingClassifier(2, backend="cpu", **options).fit(X, y)
    model = gf.GradientBoostingClassifier(2, **options).fit(on_gpu(X), y)
    assert model.forest_ == expected.forest_
    assert model.validation_loss_.tolist() == expected.validation_loss_.tolist()


@pytest.mark.parametrize(
    ("array", "value", "message"),
    [
        ("data", np.inf, "infinity.* row 0"),
        ("indices", 12, "column index is outside"),
        ("indptr", 10**6, "indptr"),
    ],
)
def test_a_fault_is_named(array, value, message):
    given = on_gpu(X)
    getattr(given, array)[1] = value
    with pytest.raises(ValueError, match=message):
        forest(backend="cuda").fit(given, y)


def test_repeated_entries_are_added():
    twice = sp.csr_array(([1.0, 2, 4], [1, 1, 0], [0, 2, 3]), shape=(2, 2))
    assert to_host(as_source(on_gpu(twice), backend="cuda")).data.tolist() == [3, 4]


@pytest.mark.parametrize("in_order", [True, False])
def test_an_anndata_stays_on_the_gpu(in_order):
    anndata = pytest.importorskip("anndata")
    EmulatedDevice()
    X, y = counts(400, 100)
    genes = np.arange(100) if in_order else np.random.default_rng(0).permutation(100)
    cells, query = anndata.AnnData(on_gpu(X)), anndata.AnnData(on_gpu(X[:, genes]))
    cells.var_names, query.var_names = ([f"g{i}" for i in own] for own in (range(100), genes))
    model = forest(backend="cuda")
    with traffic() as moved:
        predicted = model.fit(cells, y).predict(query)
    assert moved.total < X.data.astype("f4").nbytes
    np.testing.assert_array_equal(predicted, forest(backend="cpu").fit(X, y).predict(X))


def test_out_of_bag_scores_upload_neither_the_matrix_nor_the_trees_again():
    EmulatedDevice(free_bytes=900_000)  # so that there are several batches
    model, sent = gf.RandomForestClassifier(12, backend="cuda", random_state=0), []
    for oob_score in False, False, True:
        with traffic() as moved:
            model.set_params(oob_score=oob_score).fit(X, y)
        sent.append(moved.up)
    assert sent[2] - sent[1] < 8 * len(y) < model.forest_.trees.splits.nbytes


def test_inspection_runs_on_the_models_backend_and_equals_cpus(monkeypatch):
    monkeypatch.setattr("gpuforest.inspection.shapley._MAX_STRETCH_COST", 100)
    monkeypatch.setattr("gpuforest.inspection.permutation._MAX_UNITS_PER_BLOCK", 70)
    gpu = EmulatedDevice().gpu
    for model in forest(), gf.RandomForestRegressor(3, max_depth=4, random_state=0):
        on_cpu = model.set_params(backend="cpu").fit(X, y)
        on_cuda = clone(model).fit(X, y).set_params(backend="cuda")
        before = gpu.bytes_up
        tables = [gf.permutation_importance(each, X, y) for each in (on_cpu, on_cuda)]
        assert tables[0].equals(tables[1])
        assert before < (before := gpu.bytes_up)
        found = [gf.contributions(each, X[:150], method="shap") for each in (on_cpu, on_cuda)]
        for expected, actual in zip(*(each.values.values() for each in found), strict=True):
            assert actual.data.tobytes() == expected.data.tobytes()
        assert before < gpu.bytes_up


@pytest.mark.parametrize("size", [129, 320, 1001])
def test_large_arrays_cross_in_pieces(size, monkeypatch):
    monkeypatch.setattr(transfers, "BUFFER_BYTES", 512)
    device, values = WatchedDevice(), np.random.default_rng(0).random((size, 2))[:, ::-1]
    device.n_threads = 3
    on_device = device.upload(values)
    np.testing.assert_array_equal(on_device.get(), values)
    np.testing.assert_array_equal(device.download(on_device.T), values.T)
