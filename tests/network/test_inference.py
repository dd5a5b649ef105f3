import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor

import gpuforest
from benchmarks.regulation import regulated_counts
from gpuforest.engine import summaries
from gpuforest.tools.network import genie3, inference
from gpuforest.tools.network.genes import each_target
from gpuforest.tools.network.results import stable_order
from tests.network.simulate import EDGES, REGULATORS, SIGNS, expression

TABLE = expression()
each_method = pytest.mark.parametrize("method", ["grnboost2", "genie3"])


def infer(data=TABLE, regulators=REGULATORS, targets=None, n_estimators=10, **more):
    more = {"backend": "cpu", "n_jobs": 1} | more
    return gpuforest.infer_network(data, regulators, targets, n_estimators, **more)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), check_exact=True)


@each_method
def test_planted_edges_lead_and_no_gene_predicts_itself(method):
    edges = infer(n_estimators=30, method=method)
    assert list(edges) == ["TF", "target", "importance", "sign"]
    assert edges["importance"].is_monotonic_decreasing
    assert set(zip(edges["TF"][:4], edges["target"][:4], strict=True)) == EDGES
    assert dict(zip(edges["TF"][:4], edges["sign"][:4], strict=True)) == SIGNS
    assert (edges["importance"] > 0).all() and (edges["TF"] != edges["target"]).all()


@each_method
@pytest.mark.parametrize("shift", [0, 1, 9])
def test_dense_and_negative_values_give_the_same_signs_and_turned_ones_the_others(method, shift):
    for factor in 1, -1:
        table = TABLE.assign(**{tf: factor * (TABLE[tf] - shift) for tf in REGULATORS})
        edges = infer(table - shift / 2, n_estimators=30, method=method)[:4]
        assert dict(zip(edges["TF"], factor * edges["sign"], strict=True)) == SIGNS


@given(st.lists(st.integers(0, 30), max_size=200))
def test_ties_keep_their_order(keys):
    assert stable_order(np.array(keys, float)).tolist() == np.argsort(keys, kind="stable").tolist()


def test_the_default_is_grnboost2():
    found = gpuforest.infer_network(TABLE, REGULATORS)
    assert_same(found, infer(n_estimators=60, method="grnboost2", learning_rate=0.03))


def test_what_the_importances_of_a_target_sum_to():
    np.testing.assert_allclose(infer(method="genie3").groupby("target")["importance"].sum(), 1)
    edges, scores = infer(return_scores=True)
    sums = edges.groupby("target")["importance"].sum()[scores["target"]]
    np.testing.assert_allclose(sums, 100 * np.sqrt(scores["r2"].clip(0) + 100 / len(TABLE)))


@pytest.mark.parametrize("target", ["C", "TF2"])
def test_importances_are_those_of_a_scikit_learn_forest(target):
    others = TABLE[REGULATORS].drop(columns=target, errors="ignore")
    theirs = RandomForestRegressor(200, max_features="sqrt", oob_score=True, random_state=0)
    theirs.fit(others, TABLE[target])
    edges, scores = infer(targets=[target], n_estimators=200, method="genie3", return_scores=True)
    ours = edges.set_index("TF")["importance"]
    np.testing.assert_allclose(ours[others.columns], theirs.feature_importances_, atol=0.03)
    assert scores["r2"].item() == pytest.approx(theirs.oob_score_, abs=0.05)


@pytest.mark.parametrize("target", ["C", "TF2"])
def test_importances_are_those_of_scikit_learn_boosting(target):
    others = TABLE[REGULATORS].drop(columns=target, errors="ignore")
    same = {"n_estimators": 200, "learning_rate": 0.01, "max_features": 2, "min_samples_leaf": 3}
    theirs = GradientBoostingRegressor(subsample=0.9, random_state=0, **same)
    theirs.fit(others, TABLE[target])
    ours = infer(targets=[target], **same).set_index("TF")["importance"][others.columns]
    np.testing.assert_allclose(ours / ours.sum(), theirs.feature_importances_, atol=0.04)


@each_method
def test_scores_tell_targets_that_are_predicted_from_noise(method):
    edges, scores = infer(expression(600), n_estimators=40, method=method, return_scores=True)
    assert list(scores) == ["target", "n_cells", "r2"] and scores["r2"].is_monotonic_decreasing
    scores = scores.set_index("target")
    assert scores["r2"][["A", "B", "C"]].min() > 0.5 and scores["r2"][REGULATORS].max() < 0.02
    assert scores["n_cells"].to_dict() == (expression(600) > 0).sum().to_dict()
    assert not edges.attrs  # which pandas would copy, and compare, at every step


def test_the_r2_of_a_few_trees_is_that_of_many(monkeypatch):
    def r2(n_trees):
        monkeypatch.setattr(genie3, "_N_SCORED_TREES", n_trees)
        more = {"targets": ["C"], "method": "genie3", "return_scores": True}
        return infer(expression(2000), n_estimators=n_trees, **more)[1]["r2"].item()

    assert r2(8) == pytest.approx(r2(150), abs=0.015)
    assert np.isnan(r2(1))


def with_rare_genes():
    """The gene "rare" follows "rareTF" exactly, in the four cells that have either."""
    rare = np.isin(np.arange(len(TABLE)), [3, 50, 99, 149]).astype(np.float32)
    return TABLE.assign(rare=rare, rareTF=rare, never=0)


@each_method
@pytest.mark.parametrize("is_scaled", [False, True])
def test_rare_genes_are_left_out_and_counted(method, is_scaled, monkeypatch):
    table, regulators = with_rare_genes(), [*REGULATORS, "rareTF"]
    if is_scaled:
        table = (table - table.mean()) / table.std().replace(0, 1)
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 30)
    with pytest.warns(UserWarning, match="seen in fewer than 15 cells") as warned:
        edges, scores = infer(table, regulators, method=method, return_scores=True)
    assert [str(warning.message).partition(", such")[0] for warning in warned] == [
        "Left out 1 of 6 regulators",
        "Left out 3 of 11 targets",
    ]
    assert_same(edges, infer(table, REGULATORS, TABLE.columns, method=method))
    left_out = scores[scores["r2"].isna()].set_index("target")["n_cells"]
    assert left_out.to_dict() == {"never": 0, "rare": 4, "rareTF": 4}


def test_min_cells_is_the_fewest_that_are_kept():
    arguments = with_rare_genes(), [*REGULATORS, "rareTF"], ["rare"]
    assert infer(*arguments, method="genie3", min_cells=4)["TF"][0] == "rareTF"
    with pytest.raises(ValueError, match="Lower min_cells"), pytest.warns(UserWarning):
        infer(*arguments, min_cells=5)


def test_sparse_counts_are_ranked_better_than_with_small_leaves_and_few_candidates():
    counts, genes, truth = regulated_counts(1500, 60, 80, seed=0)
    cells = anndata.AnnData(counts, var=pd.DataFrame(index=genes))

    def n_true(**more):
        with pytest.warns(UserWarning, match="Left out"):
            edges = infer(cells, genes[:60], genes[60:], **more)[:30]
        return len(truth.intersection(zip(edges["TF"], edges["target"], strict=True)))

    found = n_true(n_estimators=None)
    assert found >= 12 and found > n_true(n_estimators=27, max_features=0.1, min_samples_leaf=1)


@settings(max_examples=12)
@given(st.permutations(list(TABLE)), st.integers(1, 8), st.sampled_from(["grnboost2", "genie3"]))
def test_neither_gene_order_nor_other_targets_change_an_edge(order, n_targets, method):
    whole, targets = infer(method=method), order[:n_targets]
    found = infer(TABLE[order], REGULATORS[::-1], targets, method=method)
    assert_same(found, whole[whole["target"].isin(targets)])


@each_method
def test_neither_batches_nor_backend_nor_threads_change_an_edge(method, monkeypatch):
    monkeypatch.setattr(genie3, "_N_SCORED_TREES", 6)
    same = {"method": method, "return_scores": True}
    edges, scores = infer(**same)
    assert not infer(random_state=1, **same)[0].equals(edges)
    others = [infer(backend="numpy", **same)]
    monkeypatch.setattr(summaries, "_MAX_FORESTS_PER_BATCH", 3)
    monkeypatch.setattr(summaries, "_MIN_SPLITS_PER_PART", 150)
    for found in [*others, infer(n_jobs=2, **same)]:
        assert_same(found[0], edges)
        assert_same(found[1], scores)


@pytest.mark.parametrize("form", [np.array, sp.csr_matrix, sp.csc_matrix])
def test_every_form_of_anndata_gives_the_same(form, tmp_path, monkeypatch):
    expected, cells = infer(anndata.AnnData(TABLE)), anndata.AnnData(TABLE)
    cells.X = form(cells.X)
    cells.layers["counts"], cells.raw = cells.X.copy(), cells
    cells.write_h5ad(tmp_path / "cells.h5ad")
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 300)
    assert_same(infer(cells), expected)
    assert_same(infer(cells[:, ::-1]), expected)
    assert_same(infer(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")), expected)
    assert_same(infer(gpuforest.read_cells(tmp_path / "cells.h5ad"), layer="counts"), expected)
    assert_same(infer(cells[:, :2], use_raw=True), expected)
    assert_same(infer(cells, normalize=False), infer())
    np.testing.assert_array_equal(cells.to_df(), TABLE)


@pytest.mark.parametrize("change", [np.log1p, lambda v: v - 0.5, lambda v: v / v.sum(1)[:, None]])
def test_values_that_are_no_counts_are_used_as_they_are(change):
    table = pd.DataFrame(change(TABLE.to_numpy()), TABLE.index, TABLE.columns)
    assert_same(infer(anndata.AnnData(table)), infer(table))


def test_a_backed_matrix_is_never_held_whole(tmp_path, monkeypatch):
    values = np.random.default_rng(0).poisson(1.0, (4000, 500)).astype(np.float32)
    anndata.AnnData(sp.csr_matrix(values)).write_h5ad(tmp_path / "cells.h5ad")
    cells = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 50_000)
    monkeypatch.setattr("gpuforest.data.survey.N_SAMPLED_CELLS", 100)
    infer(cells, cells.var_names[:20], ["30"], 1)  # which compiles
    tracemalloc.start()
    infer(cells, cells.var_names[:20], ["30"], 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2


def test_memory_does_not_grow_with_the_targets(monkeypatch):
    values = np.random.default_rng(0).poisson(1.0, (3000, 600)).astype(np.float32)
    table = pd.DataFrame(values).add_prefix("G")
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 50_000)

    def peak(n_targets):
        tracemalloc.start()
        infer(table, table.columns[:5], table.columns[:n_targets], 1)
        n_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return n_bytes

    peak(1)  # which compiles
    assert peak(600) < 1.3 * peak(200)


def test_sparse_columns_and_repeated_names():
    assert_same(infer(TABLE.astype(pd.SparseDtype("float32", 0))), infer())
    halves = pd.concat([TABLE[["A"]] - 1, TABLE.assign(A=1)], axis=1)
    assert_same(infer(halves), infer())


def test_names_keep_the_spelling_of_the_data():
    cells = anndata.AnnData(TABLE)
    cells.var["symbol"], cells.var_names = cells.var_names, [f"ENSG0{i}.7" for i in range(8)]
    assert set(infer(cells, ["ENSG00", "ENSG01.2"])["TF"]) == {"ENSG00.7", "ENSG01.7"}
    assert_same(infer(cells, gene_symbols="symbol", normalize=False), infer())
    with pytest.raises(ValueError, match="gene_symbols='symbol'"):
        infer(cells)


def test_what_is_left_out_is_named():
    with pytest.warns(UserWarning, match="1 of 6 regulators .* '2-Sep'"):
        assert_same(infer(regulators=[*REGULATORS, "2-Sep"]), infer())
    with pytest.warns(UserWarning, match="1 of 9 targets, such as 'silent'"):
        assert_same(infer(TABLE.assign(silent=0)), infer())
    with pytest.warns(UserWarning, match="'TF0', can have no edges"):
        assert set(infer(regulators=["TF0"])["target"]) == set(TABLE) - {"TF0"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": TABLE.assign(B=TABLE["B"].shift())}, "'B' has a missing or infinite"),
        ({"data": TABLE.assign(kind="T cell")}, "'kind' is not numeric"),
        ({"data": TABLE[:1]}, "at least 2 cells"),
        ({"data": TABLE * 0}, "No regulator varies"),
        ({"data": TABLE.assign(A=3), "targets": ["A"]}, "can have no edges"),
        ({"data": TABLE.to_numpy()}, "AnnData or a DataFrame"),
        ({"regulators": ["Tf0", "Tf1"]}, "letter case"),
        ({"regulators": ["SOX2"]}, "Only 0 genes are shared"),
        ({"regulators": []}, "regulators is empty"),
        ({"regulators": "regulators.txt"}, "list of gene names"),
        ({"n_estimators": 0}, "n_estimators"),
        ({"method": "GRNBoost"}, "'method' parameter .*'grnboost2'"),
        ({"min_cells": 0.01}, "min_cells"),
        ({"min_cells": 151}, "each of the regulators, .* fewer than 151 cells"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"learning_rate": 0.1, "method": "genie3"}, "GENIE3 has none"),
        ({"min_samples_leaf": 100}, "No tree found a split"),
    ],
)
def test_bad_input_is_an_error_and_never_an_empty_table(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        infer(**arguments)


def test_a_result_that_cannot_fit_is_refused_at_the_start(monkeypatch):
    monkeypatch.setattr("gpuforest.tools.network.results.free_host_bytes", lambda: 1000)
    with pytest.raises(MemoryError, match="5 regulators of 8 targets"):
        infer()


@each_method
def test_a_target_that_fails_is_an_error(method, monkeypatch):
    def failing(*arguments):
        for target in each_target(*arguments):
            if target.name == "B":
                raise RuntimeError("B failed")
            yield target

    monkeypatch.setattr(inference, "each_target", failing)
    with pytest.raises(RuntimeError, match="B failed"):
        infer(method=method)


@each_method
def test_a_checkpoint_cut_or_damaged_anywhere_resumes_to_the_same(method, tmp_path, capsys):
    path = tmp_path / "checkpoint"
    same = {"method": method, "checkpoint": path}
    edges, scores = infer(**same, return_scores=True)
    whole, record = path.read_bytes(), 6 * 8 + 4
    for damaged, n_kept in [
        (whole[:-1], 7),
        (whole[: -3 * record], 5),
        (whole[: -2 * record] + bytes(record) + whole[-record:], 6),
    ]:
        path.write_bytes(damaged)
        assert_same(infer(**same, verbose=2), edges)
        assert f"Resuming after {n_kept} of 8" in capsys.readouterr().err
        assert path.read_bytes() == whole
    assert_same(infer(TABLE[TABLE.columns[::-1]], **same, return_scores=True)[1], scores)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data": TABLE.assign(A=TABLE["A"] + np.eye(150)[7])}, "data"),
        ({"regulators": REGULATORS[:4]}, "regulators"),
        ({"targets": ["A"]}, "targets"),
        ({"n_estimators": 11}, "n_estimators"),
        ({"random_state": 1}, "random_state"),
        ({"method": "genie3"}, "method"),
        ({"learning_rate": 0.1}, "learning_rate"),
        ({"max_features": 1}, "max_features"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_and_kept(change, cause, tmp_path):
    path = tmp_path / "checkpoint"
    infer(checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"Cannot resume .* {cause}"):
        infer(checkpoint=path, **change)
    assert path.read_bytes() == before


def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path):
    (path := tmp_path / "notes").write_text("notes")
    with pytest.raises(ValueError, match="not a network's checkpoint"):
        infer(checkpoint=path)
    assert path.read_text() == "notes"
