import subprocess
import sys
from functools import cache

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from scipy.stats import zscore
from sklearn.metrics import confusion_matrix, fbeta_score

import gpuforest
from gpuforest.cli import main
from tests.cells import simulate

QUICK = {"n_estimators": 20, "n_folds": 2, "backend": "cpu", "n_jobs": 1}


def panels(cells, **options):
    return gpuforest.marker_panels(cells, "type", **QUICK | options)


@cache
def expected():
    return panels(simulate.experiment())


def logged(cells, total=10_000):
    counts = cells.X.toarray().astype(float)
    cells.X = np.log1p(counts / counts.sum(axis=1, keepdims=True) * total).astype(np.float32)
    return cells


def of_counts(counts, labels):
    cells = anndata.AnnData(sp.csr_matrix(counts, dtype=np.float32))
    cells.obs["type"] = labels
    return cells


def test_it_finds_each_types_own_genes_under_ns_forests_column_names():
    assert list(expected().columns[:13]) == [
        *("clusterName", "clusterSize", "f_score", "precision", "recall", "TN", "FP", "FN", "TP"),
        *("marker_count", "NSForest_markers", "binary_genes", "onTarget"),
    ]
    assert list(expected()["clusterName"]) == simulate.KNOWN
    for row in expected().itertuples():
        raised = simulate.own_genes(row.clusterName) + simulate.lineage_genes(row.clusterName)
        assert set(row.NSForest_markers) <= set(row.binary_genes) & set(raised)
        assert row.f_score > 0.9 and row.f_score_held_out > 0.75


@pytest.mark.parametrize("max_cells", [1000, 15])
def test_the_scores_follow_from_the_thresholds_on_the_users_own_logarithms(max_cells):
    cells = logged(simulate.experiment(), total=500)
    values = cells.to_df()
    medians = values.groupby(cells.obs["type"]).median()
    for row in panels(cells, max_cells=max_cells).itertuples():
        truth = cells.obs["type"] == row.clusterName
        passes = (values[row.NSForest_markers] > row.thresholds).all(axis=1)
        assert list(confusion_matrix(truth, passes).ravel()) == [row.TN, row.FP, row.FN, row.TP]
        assert row.f_score == pytest.approx(fbeta_score(truth, passes, beta=0.5))
        share = (medians.loc[row.clusterName] / medians.sum())[row.NSForest_markers].median()
        assert row.onTarget == pytest.approx(share, abs=1e-6 if max_cells > 40 else 0.3)


def test_the_held_out_score_exposes_a_panel_found_by_chance():
    counts = np.random.default_rng(0).poisson(1, (120, 1500))
    table = panels(of_counts(counts, np.arange(120) % 12), n_folds=5)
    assert table["f_score"].mean() > 0.5 > 0.15 > table["f_score_held_out"].mean()


def test_the_form_of_the_data_does_not_matter(tmp_path):
    dense, scaled = simulate.experiment(), logged(simulate.experiment())
    dense.X, scaled.raw = dense.X.toarray(), scaled.copy()
    scaled.X = zscore(scaled.X)
    simulate.experiment().write_h5ad(tmp_path / "cells.h5ad")
    backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    before = dense.X.copy()
    for cells in dense, backed, simulate.experiment()[:, ::-1]:
        pd.testing.assert_frame_equal(panels(cells), expected())
    assert list(panels(scaled)["NSForest_markers"]) == list(expected()["NSForest_markers"])
    np.testing.assert_array_equal(dense.X, before)
    with pytest.raises(ValueError, match="scaled"):
        panels(scaled, use_raw=False)


@pytest.mark.parametrize("hardware", [{"backend": "numpy"}, {"n_jobs": 2}])
def test_hardware_and_other_clusters_do_not_matter(hardware):
    found = panels(simulate.experiment(), clusters=["DC"], **hardware)
    pd.testing.assert_frame_equal(
        found, expected().iloc[[3]].reset_index(drop=True), check_exact=True
    )


def test_genes_keep_the_names_that_the_data_has():
    cells = simulate.experiment()
    cells.var_names = [f"ENSG{number:011}.2" for number in range(cells.n_vars)]
    assert set(panels(cells)["binary_genes"].sum()) <= set(cells.var_names)


def test_numbered_missing_and_tiny_clusters():
    cells = simulate.experiment()
    labels = pd.array(np.repeat([10, 2, 3, 4, 5], 40), "Int64")
    labels[:3], labels[40], labels[80:82] = None, 7, 8
    cells.obs["type"] = labels
    with pytest.warns(UserWarning, match="Leaving out 3 of 200"):
        table = panels(cells).set_index("clusterName")
    assert table["clusterSize"].to_dict() == {2: 39, 3: 38, 4: 40, 5: 40, 7: 1, 8: 2, 10: 37}
    assert list(table.index) == sorted(table.index)
    assert list(table.index[table["f_score_held_out"].isna()]) == [7]
    assert (table[["TN", "FP", "FN", "TP"]].sum(axis=1) == 197).all()


def test_two_clusters_have_panels_though_no_score_is_two_deviations_high():
    assert (panels(simulate.experiment(types=["CD4 T", "CD8 T"]))["f_score"] > 0.9).all()


def test_clusters_without_a_raised_median_or_without_any_counts():
    labels = np.repeat(np.arange(4), 100)
    rates = np.where(np.arange(20) == labels[:, None], 0.4, 0.01) * (labels[:, None] < 3)
    cells = of_counts(np.random.default_rng(0).poisson(rates), labels)
    with pytest.warns(UserWarning, match="means were used"), pytest.warns(match="have no panel"):
        table = panels(cells)
    assert list(table["NSForest_markers"]) == [["0"], ["1"], ["2"], []]
    assert table["f_score"].iloc[3] == 0
    with pytest.warns(UserWarning, match="have no panel"):
        pd.testing.assert_frame_equal(panels(cells, average="mean"), table)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("a", {}, "At least two clusters"),
        (None, {}, "has no labels"),
        (np.linspace(0, 1, 200), {}, "names or measurements"),
        (np.arange(200) % 2, {"clusters": [2]}, "has no cells of '2'"),
        (np.arange(200) % 2, {"average": "mode"}, "'average' parameter of marker_panels"),
    ],
)
def test_refusals(labels, options, message):
    cells = simulate.experiment()
    cells.obs["type"] = labels
    with pytest.raises(ValueError, match=message):
        panels(cells, **options)


def test_the_command_and_the_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells = simulate.experiment()
    cells.obs.to_csv("clusters.csv")
    anndata.AnnData(cells.X, cells.obs[[]], cells.var).write_h5ad("cells.h5ad")
    line = "panels cells.h5ad --groupby clusters.csv -o p.csv --trees 20 --folds 2 --plot p.svg"
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == 0 and "Ranking genes" in result.stderr
    table = pd.read_csv("p.csv")
    assert list(table["NSForest_markers"]) == list(expected()["NSForest_markers"].map(", ".join))
    np.testing.assert_allclose(table["f_score"], expected()["f_score"], rtol=1e-5)
    assert expected()["NSForest_markers"][0][0] in (tmp_path / "p.svg").read_text()
    assert "--force" in CliRunner().invoke(main, line.split()).stderr


def test_the_version_needs_no_slow_import():
    code = "import sys, gpuforest as g; print(g.__version__[0].isdigit(), 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "True",
        "False",
    ]


@pytest.mark.filterwarnings("ignore:In . of")
@pytest.mark.parametrize("n_copies", [1, 3])
def test_random_clusters_score_what_chance_would(n_copies):
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.outer(rng.lognormal(0, 0.5, 300), rng.lognormal(0, 1, 300)))
    labels = rng.choice(["a", "b", "c"], 300, p=[0.85, 0.1, 0.05])
    table = panels(of_counts(np.tile(counts, (n_copies, 1)), np.tile(labels, n_copies)))
    assert table["f_score_chance"][0] > 0.6
    np.testing.assert_allclose(table["f_score_held_out"], table["f_score_chance"], atol=0.15)
    assert (expected()["f_score_chance"] < 0.25).all()


def test_clusters_that_were_normalised_to_other_totals_have_no_markers_for_it():
    cells = simulate.experiment(200, ["B"])
    cells.obs["type"] = np.repeat(["a", "b"], 100)
    table = panels(logged(cells, np.repeat([[1e3], [1e4]], 100, axis=0)))
    assert (table["f_score_held_out"] < table["f_score_chance"] + 0.12).all()


def test_a_padded_batch_gives_no_markers():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(0, 1.3, 600), (300, 600))
    counts[200:, ::8] = 0
    with pytest.warns(UserWarning, match="zero in a batch of cells"):
        table = panels(of_counts(counts, np.repeat(["a", "b"], [200, 100])))
    assert (table["f_score_held_out"] < table["f_score_chance"] + 0.12).all()
