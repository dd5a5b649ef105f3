"""Forests that draw whole donors, and what they say of donors who do not differ."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, cross_validate

import gpuforest
from benchmarks.host_traffic import on_gpu
from gpuforest.engine import backends
from gpuforest.engine.sampling import Bags, RowOrder, tree_seeds

QUICK = {"random_state": 0, "n_jobs": 1, "backend": "cpu"}


def study(n_donors=12, effect=0.0, is_paired=False, seed=0):
    """Donors of unequal sizes and classes, who each have genes of their own. G0 and G1 respond."""
    rng = np.random.default_rng(seed)
    donor = rng.permutation(np.repeat(np.arange(n_donors), rng.integers(10, 40, n_donors)))
    y = rng.integers(2, size=len(donor)) if is_paired else (donor % 3 == 0) * 1
    X = rng.normal(size=(len(donor), 30)) + rng.normal(size=(n_donors, 30))[donor]
    X[:, :2] += effect * y[:, None]
    return X.astype(np.float32), y, donor


def forest(n_estimators=100, **options):
    return gpuforest.RandomForestClassifier(n_estimators, **QUICK | options)


def as_cells(X, y, donor):
    anndata = pytest.importorskip("anndata")
    obs = pd.DataFrame({"arm": np.array(["none", "drug"])[y], "donor": [f"Pat{d}" for d in donor]})
    return anndata.AnnData(
        X, obs.rename(index=str), pd.DataFrame(index=[f"G{i}" for i in range(30)])
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(6, 15),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0.3, 0.7, 1.0]),
    st.booleans(),
)
def test_no_row_of_a_group_that_is_out_of_bag_is_drawn(
    n_donors, is_paired, replace, share, by_class
):
    _, y, donor = study(n_donors, is_paired=is_paired)
    order = RowOrder(np.arange(len(y)) % 7 > 0, y, donor)
    sizes = np.bincount(y[order.rows]) if by_class else np.array([len(order.rows)])
    bags = [Bags(tree_seeds(0, 0, 20), (share * sizes).astype(np.int64), replace)]
    counts = np.array(list(order.bootstrap_counts(bags, 1))).T
    bits = order.in_bag(bags, backends.host(1))
    is_in = np.unpackbits(bits, axis=1, count=20, bitorder="little") > 0
    assert not counts[~is_in].any() and counts.any(axis=0).all()
    assert (pd.DataFrame(is_in).groupby(donor).nunique() == 1).all(axis=None)
    assert is_in.all() == (share == 1 and not replace)
    if replace:  # every tree has the classes in the proportions of all rows
        drawn = pd.DataFrame(counts).groupby(y).sum().T
        assert abs(drawn - share * np.bincount(y[order.rows])).max(axis=None) <= 2
    else:
        assert counts.max() == 1


def test_donors_are_not_mistaken_for_a_condition():
    by_cell, by_donor, covered, n_with_genes = [], [], [], 0
    for seed in range(8):
        X, y, donor = study(seed=seed)
        by_cell.append(forest(30, oob_score=True).fit(X, y).oob_score_)
        model = forest(oob_score=True).fit(X, y, groups=donor)
        by_donor.append(sklearn.metrics.roc_auc_score(y, model.oob_decision_function_[:, 1]))
        assert gpuforest.error_curve(model, X, y).iloc[-1, 0] == pytest.approx(1 - model.oob_score_)
        n_with_genes += (gpuforest.permutation_importance(model, X, y)["q_value"] < 0.05).any()
        new, truth, _ = study(60, seed=100 + seed)
        sets = gpuforest.PredictionSets(model, X, y).predict(new).to_numpy()
        covered.append(sets[np.arange(len(new)), truth].mean())
    assert np.mean(by_cell) > 0.85 and 0.3 < np.mean(by_donor) < 0.58
    assert n_with_genes <= 1 and np.mean(covered) > 0.8


def test_a_random_trait_of_donors_is_not_explained():
    scores, strengths, doubts = [], [], []
    for seed in range(6):
        X, _, donor = study(seed=seed)
        trait = np.random.default_rng(seed).permutation(12)[donor]
        regressor = gpuforest.RandomForestRegressor(40, oob_score=True, **QUICK)
        scores.append(regressor.fit(X, trait, groups=donor).oob_score_)
        model = forest(60).fit(X, y := trait < 6, groups=donor)
        strengths.append(gpuforest.strength_and_correlation(model, X, y).strength)
        doubts.append(gpuforest.mislabel_scores(model, X, y)["score"].mean())
    assert np.mean(scores) < 0.05 and np.mean(strengths) < 0.05 and np.mean(doubts) > 0.45


@pytest.mark.parametrize(("n_donors", "is_paired"), [(8, True), (18, False)])
def test_genes_that_respond_in_new_donors_are_found(n_donors, is_paired):
    X, y, donor = study(n_donors, 5.0, is_paired)
    model = forest(200, oob_score=True).fit(X, y, groups=donor)
    table = gpuforest.permutation_importance(model, X, y)
    assert model.oob_score_ > 0.9 and list(np.flatnonzero(table["q_value"] < 0.05)) == [0, 1]


@pytest.mark.parametrize("regresses", [False, True])
def test_p_values_of_noise_are_not_small(regresses):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(4):
        X, y = rng.normal(size=(150, 50)), rng.random(150) < 0.3
        kind = gpuforest.RandomForestRegressor if regresses else gpuforest.RandomForestClassifier
        X, y = np.vstack([X, X[:40]]), np.r_[y, y[:40]] * 1
        table = gpuforest.permutation_importance(kind(200, **QUICK).fit(X, y), X, y)
        assert table["q_value"].min() > 0.05
        p_values += list(table["p_value"])
    assert np.mean(np.array(p_values) < 0.05) <= 0.05


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_row_is_not_out_of_bag_for_a_tree_that_drew_its_copy(form):
    rng = np.random.default_rng(0)
    X, y = rng.poisson(1.0, (700, 40)), rng.integers(2, size=700)
    known, labels = form(np.tile(X[:200], (2, 1))), np.tile(y[:200], 2)
    model = forest(200, oob_score=True).fit(known, labels)
    sets = gpuforest.PredictionSets(model, known, labels).predict(X[200:]).to_numpy()
    assert model.oob_score_ < 0.6 and sets[np.arange(500), y[200:]].mean() > 0.82


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_weight": "balanced_subsample"},
        {"bootstrap": False, "max_samples": 0.5},
        {"max_samples_per_class": 30},
    ],
)
def test_neither_backend_nor_batches_nor_names_change_a_forest(options, monkeypatch):
    X, y, donor = study()
    expected = forest(12, oob_score=True, **options).fit(X, y, groups=donor)
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 300)
    for backend in "cpu", "numpy":
        model = forest(5, backend=backend, warm_start=True, **options).fit(X, y, groups=-donor)
        model.set_params(n_estimators=12, oob_score=True).fit(X, y, groups=donor.astype(str))
        np.testing.assert_array_equal(model.oob_decision_function_, expected.oob_decision_function_)


def test_a_saved_model_knows_the_column_and_nothing_of_the_donors(tmp_path):
    X, y, donor = study(effect=2.0)
    cells = as_cells(X, y, donor)
    model = forest(20, oob_score=True).fit(cells, "arm", groups="donor")
    model.save(tmp_path / "model.gpf")
    with zipfile.ZipFile(tmp_path / "model.gpf") as file:
        assert b"Pat" not in file.read("model.json")
        arrays = [np.load(io.BytesIO(file.read(n))) for n in file.namelist() if n.endswith("npy")]
    assert not {len(y), 12} & {length for array in arrays for length in array.shape}

    loaded = gpuforest.load(tmp_path / "model.gpf")
    expected = gpuforest.permutation_importance(model, cells, "arm")
    pd.testing.assert_frame_equal(gpuforest.permutation_importance(loaded, cells, "arm"), expected)
    table, labels = cells.to_df(), cells.obs["arm"]
    found = gpuforest.permutation_importance(loaded, table, labels, groups=donor)
    pd.testing.assert_frame_equal(found, expected)
    for groups in None, donor // 2:
        with pytest.raises(ValueError, match="the same groups"):
            gpuforest.permutation_importance(loaded, table, labels, groups=groups)


@pytest.mark.cupy
@pytest.mark.parametrize("backend", ["cuda", "cupy"])
@pytest.mark.parametrize("options", [{}, {"bootstrap": False, "max_samples": 0.6}])
def test_the_gpu_draws_the_same_groups_and_finds_the_same_copies(backend, options):
    X, y, donor = study(6, is_paired=True)
    for last in X[-3:], X[:3]:
        X[-3:] = last
        expected = forest(4, oob_score=True, **options).fit(X, y, groups=donor)
        model = forest(4, oob_score=True, backend=backend, **options).fit(
            on_gpu(X), y, groups=donor
        )
        assert model.forest_ == expected.forest_
        np.testing.assert_array_equal(model.oob_decision_function_, expected.oob_decision_function_)


def test_metadata_routing_hands_over_the_groups():
    X, y, donor = study()
    with sklearn.config_context(enable_metadata_routing=True):
        model = forest(5).set_fit_request(groups=True)
        options = {"cv": GroupKFold(4), "params": {"groups": donor}, "return_estimator": True}
        found = cross_validate(model, X, y, **options)
    assert [each.n_groups_ for each in found["estimator"]] == [9] * 4


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("aaaaaa", r"too few groups \(1\)"),
        ("aaabbc", r"too few groups \(3\).*These have one: \['ill'\]"),
        ("aab cd", "1 rows have no group"),
        ("abcd", "a value for each of 6 rows"),
    ],
)
def test_groups_that_cannot_be_left_out_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        forest().fit(np.eye(6), ["ill"] * 3 + ["well"] * 3, groups=list(groups))


@pytest.mark.parametrize(
    "kind", ["RandomForestClassifier", "GradientBoostingRegressor", "AdaBoostClassifier"]
)
def test_too_many_rows_are_refused_before_anything_is_allocated(kind):
    n_rows = 10**13  # of which not one bit each would fit in memory
    X, y = sp.coo_array((n_rows, 2)), np.broadcast_to(0, n_rows)
    with pytest.raises(ValueError, match="more than gpuforest's limit"):
        getattr(gpuforest, kind)().fit(X, y)
