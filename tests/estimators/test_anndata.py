"""Estimators, inspection and plots take genes by name, and cells by barcode."""

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest

import gpuforest as gf
from tests.cells.simulate import GENES, experiment, query

MODELS = [
    gf.RandomForestClassifier(8, random_state=0),
    gf.AdaBoostClassifier(n_estimators=4, random_state=0),
    gf.GradientBoostingClassifier(3, random_state=0),
    gf.StackingClassifier([("trees", gf.RandomForestClassifier(30, random_state=0))]),
]


def forest(*arguments):
    return gf.RandomForestClassifier(30, random_state=0).fit(*arguments or (experiment(), "type"))


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_genes_go_by_name_also_in_a_saved_model(model, tmp_path):
    cells = experiment()
    expected = model.fit(cells.X, cells.obs["type"]).predict_proba(query().X)
    model.fit(cells, "type").save(tmp_path / "model.gpf")
    model = gf.load(tmp_path / "model.gpf")
    assert list(model.feature_names_in_) == GENES
    more = query()[:, :5].copy()
    more.var_names = [f"OTHER{i}" for i in range(5)]
    wider = anndata.concat([more, query()[:, ::-1]], axis=1, merge="first")
    np.testing.assert_array_equal(model.predict_proba(wider), expected)
    assert model.score(wider, "type") == np.mean(model.predict(query()) == query().obs["type"])


@pytest.mark.parametrize("form", ["tocsr", "tocsc", "toarray"])
def test_reordered_genes_on_disk_or_in_dask(form, tmp_path):
    cells, expected = query()[:, ::-1].copy(), forest().predict_proba(query())
    cells.X = getattr(cells.X, form)()
    cells.write_h5ad(tmp_path / "cells.h5ad")
    cells.X = da.from_array(cells.X, chunks=(25, 300), asarray=False)
    for data in cells, gf.read_cells(tmp_path / "cells.h5ad"):
        np.testing.assert_array_equal(forest().predict_proba(data), expected)


def test_genes_that_cannot_be_matched_are_named():
    with pytest.raises(ValueError, match=r"lacks 2 of the 300 genes.*'GENE0'"):
        forest().predict(query()[:, 2:])
    with pytest.warns(UserWarning, match="not unique"):
        twice = query()[:, [0, *range(300)]].copy()
    with pytest.raises(ValueError, match="stand twice: 'GENE0'"):
        forest().predict(twice)


def test_unnamed_genes_go_by_position_only_in_a_model_without_names():
    with pytest.raises(ValueError, match="only numbered"):
        forest().predict(anndata.AnnData(query().X))
    model = forest(anndata.AnnData(experiment().X), experiment().obs["type"].to_numpy())
    assert not hasattr(model, "feature_names_in_")
    np.testing.assert_array_equal(model.predict(query()), forest().predict(query()))


def test_labels_and_weights_go_by_barcode():
    cells = experiment()
    cells.obs["weight"] = np.arange(200) % 3 + 1.0
    expected = forest(cells.X, cells.obs["type"], cells.obs["weight"]).forest_
    assert forest(cells, "type", "weight").forest_ == expected
    assert forest(cells, cells.obs["type"][::-1], cells.obs["weight"][::-1]).forest_ == expected
    with pytest.raises(ValueError, match="no value or several: 'cell0-0'"):
        forest(cells, cells.obs["type"][1:])
    with pytest.raises(ValueError, match="obs has no column 'kind'"):
        forest(cells, "kind")


def test_cells_without_a_label_take_no_part():
    cells = experiment()
    cells.obs["type"] = cells.obs["type"].mask(np.arange(200) % 4 == 0, "Unknown")
    with pytest.warns(UserWarning, match="Leaving out 50 of 200"):
        model = forest(cells, "type")
    without = forest(cells[cells.obs["type"] != "Unknown"], "type")
    np.testing.assert_array_equal(model.predict_proba(query()), without.predict_proba(query()))


def test_tables_carry_the_names_of_genes_and_cells():
    cells, model = experiment(), forest()
    assert list(gf.impurity_importance(model).index) == GENES
    pd.testing.assert_frame_equal(
        gf.permutation_importance(model, cells[:, ::-1], "type"),
        gf.permutation_importance(model, cells.to_df(), cells.obs["type"]),
    )
    assert gf.mislabel_scores(model, cells, "type").index.equals(cells.obs_names)
    assert gf.PredictionSets(model, cells, "type").predict(query()).index.equals(query().obs_names)
    assert len(gf.error_curve(model, cells, "type")) == 30

    result = gf.contributions(model, query())
    pd.testing.assert_frame_equal(result.table("cell1-7"), result.table(7))
    pd.testing.assert_frame_equal(*(gf.decision_rules(model, query(), r) for r in ("cell1-7", 7)))
    assert "cell1-7" in gf.plot.contributions(result, "cell1-7").get_title()
    with pytest.raises(ValueError, match="0 rows are called 'cell9'"):
        result.table("cell9")


@pytest.mark.parametrize(("n_features", "tried"), [(5, 5), (30, 30), (60, 30), (300, 100)])
def test_a_regression_forest_takes_a_third_of_the_features_only_of_many(n_features, tried):
    X = np.random.default_rng(0).normal(size=(100, n_features))
    default, stated = (
        gf.RandomForestRegressor(3, random_state=0, **options).fit(X, X[:, 0]).forest_
        for options in ({}, {"max_features": tried})
    )
    assert default == stated


@pytest.mark.parametrize("kind", ["RandomForest", "GradientBoosting", "AdaBoost"])
def test_a_layer_is_read_to_fit_and_to_predict(kind, tmp_path):
    values, y = np.random.default_rng(0).random((40, 3)), np.arange(40) % 2
    cells = anndata.AnnData(np.zeros_like(values), layers={"counts": values})
    model = getattr(gf, f"{kind}Classifier")(n_estimators=3, random_state=0)
    expected = model.fit(values, y).predict_proba(values)
    model.set_params(layer="counts").fit(cells, y).save(tmp_path / "model.gpf")
    found = gf.load(tmp_path / "model.gpf").predict_proba(cells)
    np.testing.assert_array_equal(found, expected)
