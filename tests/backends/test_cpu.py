"""The cpu backend has several ways to grow a tree, and each gives the one that numpy does."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import gpuforest as gf
from gpuforest.engine import backends
from gpuforest.engine.matrices import as_matrix
from gpuforest.engine.plan import Plan
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds
from gpuforest.engine.training import training_on
from gpuforest.model.forest import Forest
from gpuforest_kernels import timing
from gpuforest_kernels.array import ArrayBackend
from gpuforest_kernels.cpu import gathering, layouts, strategy, subtraction
from gpuforest_kernels.cpu.workspace import Workspace
from tests.backends.cases import CASES, awkward, counts, small_fits, weights

# For `Strategy`: the most rows to read by row, the slots, the shares of a search, and the fewest
# rows to search column-wise. Then the size of a chunk, and whether there is a dense copy.
WAYS = {
    "by feature": (0, 0, 0, 0),
    "by row": (10**9, 0, 0, 0),
    "subtraction": (0, 40, 0, 0),
    "column-wise": (0, 0, 0, 1),
    "a bit of each": (30, 3, 0, 50),
    "chunks": (30, 3, 0, 50, 3),
    "dense": (0, 3, 0, 0, 1, True),
    "shared subtrees": (0, 40, 1, 0),
    "shared searches": (0, 0, 3, 0),
    "shared, with a bit of each": (30, 3, 2, 50),
}


def forced(patch, by_row_rows, n_slots, n_shares, column_wise_rows, chunk_size=1, is_dense=False):
    def choose(sizes, task, batch, *_):
        n_rows, can_subtract = task.labels.shape[1], strategy.can_subtract(sizes, task)
        sharing = (len(batch.seed), 3) if n_shares else (0, 1)
        slots = n_slots * can_subtract, 20 * (n_slots < 9)
        column_wise = column_wise_rows * strategy.can_search_column_wise(sizes, task, batch)
        rows = min(by_row_rows, n_rows)
        return strategy.Strategy(1, *sharing, rows, *slots, column_wise, chunk_size, is_dense)

    def count_shares(sizes, how, params, pair):
        return n_shares if (pair["stop"] - pair["first"]) * 8 > sizes.n_rows else 1

    patch.setattr(strategy, "choose", choose)
    patch.setattr(strategy, "count_shares", count_shares)
    patch.setattr(layouts, "_MIN_BLOCK_VALUES", 1)


def assert_all_ways_equal_numpy(model, X, y, sample_weight, ways=WAYS):
    def grown(backend):
        fitted = clone(model).set_params(random_state=0, backend=backend, n_jobs=2)
        return fitted.fit(X, y, sample_weight).forest_

    expected = grown("numpy")
    for name in ways:
        with pytest.MonkeyPatch.context() as patch:
            forced(patch, *WAYS[name])
            assert grown("cpu") == expected, name


def rare_features(scale):
    rng, shape = np.random.default_rng(0), (500 * scale, 90)
    X = rng.normal(1, 1, shape) * (rng.random(shape) < np.geomspace(2e-4, 0.06, 90))
    X[::97, 20:30] = np.nan
    return gf.RandomForestRegressor(2, max_features=0.3), X, np.nansum(X, axis=1) ** 3, None


def rare_features_of_classes(scale):
    _, X, y, _ = rare_features(scale)
    return gf.RandomForestClassifier(2), sp.csr_array(X), np.digitize(y, [0, 1, 9]), None


def boosted_with_large_leaves(scale):
    X, y = awkward(300 * scale)
    model = gf.GradientBoostingClassifier(3, max_depth=5, min_samples_leaf=9, subsample=0.4)
    return model, X, y > 0, None


def all_features_and_a_heavy_tail(scale):
    X, y = awkward(200 * scale)
    model = gf.BaggedTreesRegressor(3, min_samples_leaf=[1, 4], max_features=[None, 0.5])
    return model, X, np.exp(4 * y), weights(len(y)) ** 0.2


def plain_counts_with_limits(scale):
    X, y = awkward(200 * scale)
    return gf.BaggedTreesRegressor(2, min_samples_leaf=7, min_weight_fraction_leaf=0.01), X, y, None


def many_candidates(scale):
    X, y = counts(60 * scale, 700, 9)
    return gf.BaggedTreesClassifier(1), X, np.roll(y, 1), None


OWN_CASES = [
    rare_features,
    rare_features_of_classes,
    boosted_with_large_leaves,
    all_features_and_a_heavy_tail,
    plain_counts_with_limits,
    many_candidates,
]


@pytest.mark.parametrize("case", [*CASES, *OWN_CASES])
def test_every_way_equals_numpy(case):
    assert_all_ways_equal_numpy(*case(6))


@settings(max_examples=150)
@given(small_fits(), st.sampled_from(list(WAYS)))
def test_any_small_fit_equals_numpy_in_any_way(fit, way):
    assert_all_ways_equal_numpy(*fit, ways=[way])


def test_blocks_of_features_change_nothing(monkeypatch):
    monkeypatch.setattr(layouts, "BLOCK_BINS", 600)
    assert_all_ways_equal_numpy(*boosted_with_large_leaves(3))


def test_more_candidates_than_are_listed_at_once():
    X = sp.random_array((60, gathering.MAX_CANDIDATES + 999), density=0.01, format="csr", rng=0)
    assert_all_ways_equal_numpy(gf.DecisionTreeRegressor(max_depth=3), X, np.arange(60) % 7, None)


@pytest.mark.parametrize("n_threads", [1, 2])
def test_tiny_trees_come_in_chunks_that_end_where_a_setting_changes(n_threads):
    rng = np.random.default_rng(0)
    matrix, labels = as_matrix(sp.csr_array(rng.poisson(0.3, (90, 6)))), rng.integers(3, size=90)
    plan = Plan(
        bags=Bags(tree_seeds(0, 0, 300), np.array([60, 40, 1]), replace=True),
        criterion="gini",
        max_features=np.repeat([2, 5, 2], [100, 1, 199]),
        subsets=[np.arange(60), np.arange(50, 90), np.arange(1)],
        subset=np.arange(300) % 3,
    )

    def parts(backend):
        with training_on(backend, matrix, RowOrder(np.ones(90, bool), labels), 255) as trainer:
            return list(trainer.parts(plan, 3))

    chunks = parts(backends.host(n_threads))
    assert len(chunks) <= 10
    assert Forest.of(chunks, 6, 3, 0) == Forest.of(parts(ArrayBackend(np)), 6, 3, 0)


def test_a_share_that_fails_ends_the_fit(monkeypatch):
    grow = Workspace.grow

    def second_fails(space, growth, part, *others):
        if part.share == 1:
            raise MemoryError("no room for the second")
        return grow(space, growth, part, *others)

    forced(monkeypatch, *WAYS["shared searches"])
    monkeypatch.setattr(Workspace, "grow", second_fails)
    with pytest.raises(MemoryError, match="the second"):
        gf.DecisionTreeClassifier(backend="cpu").fit(*counts(500))


def test_a_shared_tree_keeps_to_its_histograms(monkeypatch):
    made = []
    monkeypatch.setattr(strategy, "max_shared_slots", lambda *_: 3)
    monkeypatch.setattr(
        subtraction.HistogramPool, "take", _noting(subtraction.HistogramPool.take, made)
    )
    assert_all_ways_equal_numpy(*plain_counts_with_limits(6), ways=["shared subtrees"])
    assert 3 <= len({id(histogram) for histogram in made}) <= 3 + 2 * 2  # and each thread's last


def _noting(function, results):
    return lambda *arguments: results.append(function(*arguments)) or results[-1]


def test_threads_share_only_large_trees_that_are_too_few_to_go_round(monkeypatch):
    choose, chosen = strategy.choose, []
    monkeypatch.setattr(strategy, "choose", lambda *a: chosen.append(choose(*a)) or chosen[-1])
    monkeypatch.setattr(backends, "_n_cores", lambda: 2)
    X, y = counts(3000, 100)
    gf.DecisionTreeClassifier(backend="cpu").fit(X, y)
    gf.BaggedTreesClassifier(4, backend="cpu").fit(X, y)
    gf.BaggedTreesClassifier(3, backend="cpu").fit(X, y)
    gf.DecisionTreeClassifier(backend="cpu").fit(X[:20], y[:20])
    assert [how[:3] for how in chosen] == [(0, 1, 2), (2, 0, 1), (2, 1, 2), (0, 0, 1)]


@pytest.mark.parametrize("n_threads", [2, 7])
def test_large_shared_trees_are_those_of_one_thread(monkeypatch, n_threads):
    """With the costs as they are, and threads that really overlap."""
    monkeypatch.setattr(backends, "_n_cores", lambda: n_threads)
    X, y = counts(12_000, 200)
    target = y + np.random.default_rng(0).normal(size=len(y))
    for model, truth in [
        (gf.DecisionTreeClassifier(class_weight="balanced"), y),
        (gf.DecisionTreeRegressor(min_samples_leaf=20), target),
        (gf.GradientBoostingClassifier(3, max_depth=6, subsample=0.8), y % 2),
    ]:
        model.set_params(backend="cpu", random_state=0)
        alone = clone(model).set_params(n_jobs=1).fit(X, truth)
        assert model.fit(X, truth).forest_ == alone.forest_


def test_shallow_trees_with_few_candidates_are_searched_column_wise(monkeypatch):
    choose, chosen = strategy.choose, []
    monkeypatch.setattr(strategy, "choose", lambda *a: chosen.append(choose(*a)) or chosen[-1])
    X, y = counts(500, 100)
    model = gf.GradientBoostingRegressor(12, max_features=0.1, subsample=0.9, random_state=0)
    grown = model.set_params(backend="cpu").fit(X, y).forest_
    assert not chosen[0].column_wise_rows  # one tree would not repay the copy
    assert chosen[-1].column_wise_rows
    assert grown == clone(model).set_params(backend="numpy").fit(X, y).forest_


@settings(max_examples=60)
@given(small_fits(), st.integers(1, 12))
def test_any_small_forest_routes_rows_as_numpy_does(fit, n_trees):
    """With missing values, categories, trees that are one leaf, and lanes to spare."""
    model, X, y, sample_weight = fit
    model.set_params(n_estimators=n_trees, random_state=0).fit(X, y, sample_weight)
    predict = getattr(model, "predict_proba", model.predict)
    model.set_params(backend="numpy")
    leaves, predicted = model.apply(X), predict(X)
    model.set_params(backend="cpu")
    assert np.array_equal(model.apply(X), leaves)
    assert predict(X).tobytes() == predicted.tobytes()


def test_phases_are_timed_only_on_request():
    with timing.phases() as seconds:
        gf.RandomForestClassifier(3, backend="cpu").fit(*counts(500))
    before = dict(seconds)
    gf.RandomForestClassifier(3, backend="cpu").fit(*counts(500))
    assert seconds == before
    assert {"bin", "grow: measure", "grow: gather", "grow: score"} <= seconds.keys()
