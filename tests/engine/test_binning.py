import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor

import gpuforest as gf
from gpuforest.engine.device_input import count_faults
from gpuforest.engine.matrices import as_matrix
from gpuforest_kernels.cpu import CpuBackend
from gpuforest_kernels.rules.bins import bin_at
from gpuforest_kernels.tables import MISSING, Matrix


def binned(matrix, max_bins, position=None):
    backend, n = CpuBackend(2), matrix.n_features
    position = np.arange(len(matrix.indptr) - 1) if position is None else position
    return backend.bin(backend.load(matrix), position, np.full(n, max_bins), np.zeros(n, bool))


def bins_of(x, max_bins):
    result = binned(as_matrix(x[:, None]), max_bins)
    return np.array([bin_at(result, 0, row) for row in range(len(x))]), result


@given(
    st.lists(
        st.one_of(st.integers(-4, 4), st.floats(-9, 9, width=32), st.just(np.nan)),
        min_size=1,
        max_size=60,
    ),
    st.integers(3, 12),
)
def test_bins_are_ordered_tight_and_within_budget(values, max_bins):
    x = np.float32(values)
    numbers, result = bins_of(x, max_bins)
    assert np.array_equal(numbers == MISSING, np.isnan(x))
    groups = [x[numbers == number] for number in np.unique(numbers[numbers != MISSING])]
    distinct = len(np.unique(x[~np.isnan(x)]))
    assert len(groups) == distinct if distinct <= max_bins else len(groups) <= max_bins
    low, high = result.bins.low[: len(groups)], result.bins.high[: len(groups)]
    assert [(g.min(), g.max()) for g in groups] == list(zip(low, high, strict=True))
    assert (high[:-1] < low[1:]).all()
    assert all((g == 0).all() for g in groups if (g == 0).any())


def test_bins_hold_equal_shares_of_the_values_that_are_not_zero():
    numbers, _ = bins_of(np.r_[np.zeros(5000), np.arange(1, 901) ** 3], 10)
    assert np.bincount(numbers).tolist() == [5000] + [100] * 9


def test_a_scaled_gene_is_stored_as_sparsely_as_the_raw_one():
    raw = np.r_[np.zeros(950), np.arange(1, 51)]
    assert len(bins_of((raw - raw.mean()) / raw.std(), 255)[1].stored) == 50


def test_a_gene_in_one_cell_of_a_thousand_can_be_split_on():
    X = np.random.default_rng(0).random((20_000, 2))
    X[20:, 1] = 0
    y = np.arange(20_000) < 20
    assert gf.DecisionTreeClassifier(max_depth=1, max_bins=4).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("sign", [1, -1])
def test_a_rare_class_at_either_end_of_a_feature_is_found(sign):
    X, new = np.random.default_rng(0).normal(size=(2, 100_000, 1))
    model = gf.RandomForestClassifier(20, random_state=0).fit(X, sign * X[:, 0] > 3.1)
    assert model.predict(new[sign * new[:, 0] > 3.1]).mean() >= 0.95


@pytest.mark.parametrize("sigma", [1, 2])
def test_a_heavy_tail_is_fitted_as_well_as_without_bins(sigma):
    X, new = np.random.default_rng(0).lognormal(0, sigma, (2, 100_000, 1))
    ours, exact = (
        kind().fit(X, X[:, 0]).score(new, new[:, 0])
        for kind in (gf.DecisionTreeRegressor, DecisionTreeRegressor)
    )
    assert ours > exact - 0.01


def test_rare_features_cost_memory_by_their_values():
    """A bitmap for each feature would take 940 MB."""
    X = sp.random_array((50_000, 100_000), density=2e-5, format="csr", dtype="f4", rng=0)
    y, model = np.arange(50_000) % 3, gf.RandomForestClassifier(2, max_depth=6, n_jobs=2)
    model.fit(X[:9], y[:9])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


def test_a_feature_gives_the_same_bins_with_or_without_a_bitmap():
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (3000, 40)) * (rng.random((3000, 40)) < np.geomspace(1e-3, 0.05, 40))
    result = binned(as_matrix(X), 255)
    assert (result.location < 0).any()
    assert (result.location >= 0).any()
    for feature, column in enumerate(X.T):
        expected = np.unique(column, return_inverse=True)[1]
        rows = np.r_[np.flatnonzero(column), :64]
        assert [bin_at(result, feature, row) for row in rows] == expected[rows].tolist()


def test_offsets_past_two_to_the_31():
    """The first row's 2^31 values are never touched, so they take no memory."""
    n = 2**31 + 4
    try:
        indices, data = np.zeros(n, np.int32), np.zeros(n, np.float32)
    except MemoryError:
        pytest.skip("no room in the address space")
    indices[-4:], data[-4:] = [0, 1, 0, 1], [1, 2, 3, 4]
    matrix = Matrix(np.array([0, n - 4, n - 2, n]), indices, data, 2)
    assert binned(matrix, 255, np.array([-1, 0, 1])).bins.high[[0, 1, 3, 4]].tolist() == [
        1,
        3,
        2,
        4,
    ]
    tail, backend = matrix._replace(indptr=matrix.indptr[1:]), CpuBackend(1)
    tree = gf.DecisionTreeClassifier().fit([[1, 2], [3, 4]], [0, 1]).forest_
    assert not count_faults(backend, tail).any()
    assert backend.apply(backend.load(tail), tree.trees).tolist() == [[1], [2]]
