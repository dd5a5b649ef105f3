import re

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
    plot.report(adata, tmp_path / "report.html", model=trained, labels="type", curve=CURVE)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "{{ 7 * 7 }}" in page
    assert "The scale is counts" in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 6
    assert not pyplot.get_fignums()


def test_a_report_leaves_out_what_does_not_apply(tmp_path):
    plot.report(expected(), tmp_path / "report.html")
    headings = re.findall("<h2>(.*)</h2>", (tmp_path / "report.html").read_text())
    assert headings == ["Cells per label", "Checks on the input", "Scores by type"]
