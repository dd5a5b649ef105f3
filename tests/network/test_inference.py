import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestRegressor

import gpuforest
from gpuforest.engine import summaries
from gpuforest.tools.network import forests
from tests.network.simulate import EDGES, REGULATORS, expression

TABLE = expression()


def infer(data=TABLE, regulators=REGULATORS, targets=None, n_estimators=10, **more):
    more = {"backend": "cpu", "n_jobs": 1} | more
    return gpuforest.infer_network(data, regulators, targets, n_estimators, **more)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), check_exact=True)


def test_planted_edges_lead_and_no_gene_predicts_itself():
    edges = infer(n_estimators=30)
    assert list(edges) == ["TF", "target", "importance"]
    assert edges["importance"].is_monotonic_decreasing
    assert set(zip(edges["TF"][:4], edges["target"][:4], strict=True)) == EDGES
    assert len(edges) == 5 * 8 - 5 and (edges["TF"] != edges["target"]).all()
    np.testing.assert_allclose(edges.groupby("target")["importance"].sum(), 1)


@pytest.mark.parametrize("target", ["C", "TF2"])
def test_importances_are_those_of_a_scikit_learn_forest(target):
    others = TABLE[REGULATORS].drop(columns=target, errors="ignore")
    theirs = RandomForestRegressor(200, max_features="sqrt", random_state=0)
    theirs.fit(others, TABLE[target])
    ours = infer(targets=[target], n_estimators=200).set_index("TF")["importance"]
    np.testing.assert_allclose(ours[others.columns], theirs.feature_importances_, atol=0.03)


@settings(max_examples=10)
@given(st.permutations(list(TABLE)), st.integers(1, 8))
def test_neither_gene_order_nor_other_targets_change_an_edge(order, n_targets):
    whole, targets = infer(), order[:n_targets]
    found = infer(TABLE[order], REGULATORS[::-1], targets)
    assert_same(found, whole[whole["target"].isin(targets)])


def test_neither_batches_nor_backend_nor_threads_change_an_edge(monkeypatch):
    expected = infer()
    assert_same(infer(backend="numpy"), expected)
    assert not infer(random_state=1).equals(expected)
    monkeypatch.setattr(summaries, "_BATCH_FORESTS", 3)
    monkeypatch.setattr(summaries, "_PART_SPLITS", 150)
    assert_same(infer(n_jobs=2), expected)


@pytest.mark.parametrize("form", [np.array, sp.csr_matrix, sp.csc_matrix])
def test_every_form_of_anndata_gives_the_same(form, tmp_path, monkeypatch):
    expected, cells = infer(), anndata.AnnData(TABLE)
    cells.X = form(cells.X)
    cells.layers["counts"], cells.raw = cells.X.copy(), cells
    cells.write_h5ad(tmp_path / "cells.h5ad")
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 300)
    assert_same(infer(cells), expected)
    assert_same(infer(cells[:, ::-1]), expected)
    assert_same(infer(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")), expected)
    assert_same(infer(gpuforest.read_cells(tmp_path / "cells.h5ad"), layer="counts"), expected)
    assert_same(infer(cells[:, :2], use_raw=True), expected)
    np.testing.assert_array_equal(cells.to_df(), TABLE)


def test_a_backed_matrix_is_never_held_whole(tmp_path, monkeypatch):
    values = np.random.default_rng(0).poisson(1.0, (4000, 500)).astype(np.float32)
    anndata.AnnData(sp.csr_matrix(values)).write_h5ad(tmp_path / "cells.h5ad")
    cells = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 50_000)
    infer(cells, cells.var_names[:20], ["30"], 1)  # which compiles
    tracemalloc.start()
    infer(cells, cells.var_names[:20], ["30"], 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2


def test_sparse_columns_and_repeated_names():
    assert_same(infer(TABLE.astype(pd.SparseDtype("float32", 0))), infer())
    halves = pd.concat([TABLE[["A"]] - 1, TABLE.assign(A=1)], axis=1)
    assert_same(infer(halves), infer())


def test_names_keep_the_spelling_of_the_data():
    cells = anndata.AnnData(TABLE)
    cells.var["symbol"], cells.var_names = cells.var_names, [f"ENSG0{i}.7" for i in range(8)]
    assert set(infer(cells, ["ENSG00", "ENSG01.2"])["TF"]) == {"ENSG00.7", "ENSG01.7"}
    assert_same(infer(cells, gene_symbols="symbol"), infer())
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
        ({"min_samples_leaf": 100}, "No tree found a split"),
    ],
)
def test_bad_input_is_an_error_and_never_an_empty_table(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        infer(**arguments)


def test_a_target_that_fails_is_an_error(monkeypatch):
    def seed(design, name):
        if name == "B":
            raise RuntimeError("B failed")
        return 1

    monkeypatch.setattr(forests.Genie3, "_seed", seed)
    with pytest.raises(RuntimeError, match="B failed"):
        infer()


def test_a_checkpoint_cut_or_damaged_anywhere_resumes_to_the_same(tmp_path, capsys):
    path = tmp_path / "checkpoint"
    expected = infer(checkpoint=path)
    whole, record = path.read_bytes(), 5 * 8 + 4
    for damaged, n_kept in [
        (whole[:-1], 7),
        (whole[: -3 * record], 5),
        (whole[: -2 * record] + bytes(record) + whole[-record:], 6),
    ]:
        path.write_bytes(damaged)
        assert_same(infer(checkpoint=path, verbose=2), expected)
        assert f"Resuming after {n_kept} of 8" in capsys.readouterr().err
        assert path.read_bytes() == whole
    assert_same(infer(TABLE[TABLE.columns[::-1]], checkpoint=path, n_jobs=2), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data": TABLE.assign(A=TABLE["A"] + np.eye(150)[7])}, "data"),
        ({"regulators": REGULATORS[:4]}, "regulators"),
        ({"targets": ["A"]}, "targets"),
        ({"n_estimators": 11}, "n_estimators"),
        ({"random_state": 1}, "random_state"),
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
