import re

import anndata
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import gpuforest
from gpuforest import plot
from gpuforest.tools.annotation.curve import LearningCurve
from tests.cells.simulate import KNOWN, QUICK, expected, experiment, model, own_genes, query

CURVE = LearningCurve(pd.DataFrame({"cells": [10, 100], "accuracy": [0.8, 0.89]}), 0.9, 1, 1)


def texts(labels):
    return [label.get_text() for label in labels]


def test_the_hierarchy_keeps_relatives_together_and_has_a_dot_for_each_group():
    _, given = pyplot.subplots()
    ax = plot.hierarchy(model(), ax=given)
    names = texts(ax.get_yticklabels())
    assert ax is given
    assert sorted(names) == KNOWN
    assert abs(names.index("DC") - names.index("mono")) == 1
    assert sum(line.get_marker() == "o" for line in ax.lines) == 3


def test_each_marker_is_darkest_in_its_type():
    ax = plot.markers(model(), n_genes=4)
    genes, names = texts(ax.get_xticklabels()), texts(ax.get_yticklabels())
    darkest = dict(
        zip(genes, np.array(names)[ax.images[0].get_array().argmax(axis=0)], strict=True)
    )
    for name in KNOWN:
        assert {darkest[gene] for gene in genes if gene in own_genes(name)} == {name}


def test_the_confusion_matrix_shows_every_cell():
    ax = plot.confusion(gpuforest.evaluate(expected(), "type"))
    assert sum(map(int, texts(ax.texts))) == 60
    assert texts(ax.get_xticklabels())[:5] == texts(ax.get_yticklabels()) == KNOWN


def test_scores_show_each_types_median():
    ax = plot.scores(expected())
    assert texts(ax.get_yticklabels()) == [f"{name} (12)" for name in KNOWN]
    drawn = [line.get_xdata()[0] for line in ax.lines if line.get_linewidth() == 2]
    medians = expected().obs.groupby("type", observed=True)["gpuforest_score"].median()
    assert drawn == pytest.approx(list(medians))


def test_the_learning_curve_marks_the_cells_needed():
    ax = plot.learning_curve(CURVE, accuracy=0.87)
    assert "0.87 at 34 cells" in texts(ax.get_legend().get_texts())


def test_the_report_stands_alone_and_labels_stay_text(tmp_path):
    spellings = ["<script>alert(1)</script>", r"$\frac{$", "a&b", '"', "{{ 7 * 7 }}"]
    reference, adata = experiment(), query()
    reference.obs["type"], adata.obs["type"] = np.repeat(spellings, 40), np.repeat(spellings, 12)
    trained = gpuforest.train(reference, "type", **QUICK)
    gpuforest.annotate(adata, trained)
    adata.obs["sample"], adata.obsm["X_umap"] = adata.obs["type"], adata.X[:, :2].toarray()
    plot.report(
        adata,
        tmp_path / "report.html",
        model=trained,
        labels="type",
        curve=CURVE,
        files={"Query": "/private/<b>.h5ad"},
    )
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "{{ 7 * 7 }}" in page
    assert "The scale is counts" in page
    assert "&lt;b&gt;.h5ad" in page and "private" not in page
    assert "Composition by sample" in page and "on their embedding" in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert not pyplot.get_fignums()


def test_a_report_leaves_out_what_does_not_apply(tmp_path):
    plot.report(expected(), tmp_path / "report.html")
    headings = re.findall("<h2>(.*)</h2>", (tmp_path / "report.html").read_text())
    assert "Checks on the input" in headings
    assert not {"Composition by sample", "Hierarchy", "Against the true labels"} & set(headings)


def test_the_embedding_gives_each_label_one_colour():
    adata = expected().copy()
    adata.obsm["UMAP"] = np.c_[np.arange(60), np.zeros(60)]
    (points,) = plot.embedding(adata).collections
    labels = adata.obs["gpuforest_label"].to_numpy()[points.get_offsets()[:, 0].astype(int)]
    pairs = set(zip(labels, map(tuple, points.get_facecolors()), strict=True))
    assert len(pairs) == len({colour for _, colour in pairs}) == len(set(labels))
    with pytest.raises(ValueError, match="no embedding 'X_tsne'"):
        plot.embedding(adata, basis="X_tsne")


def test_the_composition_has_each_samples_shares():
    adata = expected().copy()
    adata.obs["donor"] = np.repeat(["first", "second"], [18, 42])
    ax = plot.composition(adata, "donor")
    assert texts(ax.get_yticklabels()) == ["first (18)", "second (42)"]
    drawn = sorted(bar.get_width() for bar in ax.patches if bar.get_y() < 0 and bar.get_width())
    shares = adata.obs["gpuforest_label"][:18].astype(str).value_counts(normalize=True)
    assert drawn == pytest.approx(sorted(shares))


def test_labels_that_are_withheld_in_one_sample_stay_with_their_type():
    adata = expected().copy()
    adata.obs["sample"] = ["control", "treated"] * 30
    is_withheld = (adata.obs["type"] == "B") & (adata.obs["sample"] == "treated")
    labels = adata.obs["gpuforest_best"].astype(str).mask(is_withheld, "unassigned")
    adata.obs["gpuforest_label"] = labels.mask(np.isin(range(60), [58, 59]), "unassigned")
    ax = plot.composition(adata, "sample")
    names = texts(ax.get_legend().get_texts())
    assert names[names.index("B") + 1] == "B (withheld)" and names[-1] == "unassigned"
    (hatched,) = (bar for bar in ax.patches if bar.get_hatch() and bar.get_width())
    assert hatched.get_width() == pytest.approx(6 / 30) and hatched.get_y() > 0


def test_marker_expression_is_that_of_the_query():
    ax = plot.marker_expression(expected())
    genes, names = texts(ax.get_xticklabels()), texts(ax.get_yticklabels())
    by_label = (expected().to_df()[genes] > 0).groupby(
        expected().obs["gpuforest_label"].astype(str)
    )
    sizes = ax.collections[0].get_sizes().reshape(len(names), -1)
    for name, row in zip(names, sizes / sizes.max(), strict=True):
        if (label := name.rpartition(" (")[0]) in KNOWN:
            np.testing.assert_allclose(row, by_label.mean().loc[label])


def report_of(adata, folder):
    plot.report(adata, folder / "report.html")
    return (folder / "report.html").read_text()


def test_a_report_of_some_cells_whose_matrix_has_been_scaled(tmp_path):
    adata = expected()[:20].copy()
    adata.X = adata.X.toarray() - 1
    page = report_of(adata, tmp_path)
    assert "about all 60 cells" in page
    assert "They cannot be shown" in page and "negative values" in page
    with pytest.raises(ValueError, match="has no cells"):
        report_of(adata[:0], tmp_path)


def test_a_report_of_a_file_that_is_read_lazily(tmp_path):
    pytest.importorskip("xarray")
    expected().copy().write_zarr(tmp_path / "cells.zarr")
    page = report_of(anndata.experimental.read_lazy(tmp_path / "cells.zarr"), tmp_path)
    assert "Dot plot of marker genes" in page


def test_a_large_dot_plot_is_not_stored_dot_by_dot(monkeypatch):
    assert not plot.marker_expression(expected()).collections[0].get_rasterized()
    monkeypatch.setattr("gpuforest.plot.query.MAX_DOTS", 10)
    assert plot.marker_expression(expected()).collections[0].get_rasterized()
