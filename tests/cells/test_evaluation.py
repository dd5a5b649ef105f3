import anndata
import numpy as np
import pandas as pd
import pytest

import gpuforest
from gpuforest.tools.annotation.curve import LearningCurve

from .simulate import KNOWN, QUICK, annotated, experiment, lineage_genes, own_genes


def by_hand():
    """One cell for each way to be right or wrong."""
    rows = [
        ("a", "a", "a", 0.9, "x"),
        ("a", "a", "a", 0.9, "x"),
        ("b", "a", "ab", 0.5, "x"),
        ("c", "a", "ab", 0.4, "y"),
        ("b", "c", "c", 0.8, "y"),
        ("c", "c", "unassigned", 0.4, None),
        ("new", "a", "unassigned", 0.4, "z"),
        ("new", "b", "ab", 0.4, "z"),
        (None, "b", "unassigned", 0.3, "z"),
    ]
    columns = ["truth", "gpuforest_best", "gpuforest_label", "gpuforest_score", "cluster"]
    info = {"classes": np.array(["a", "b", "c"]), "groups": np.array([["ab", "a"], ["ab", "b"]])}
    info["mapping"] = np.empty((0, 2), object)
    obs = pd.DataFrame(rows, list("ABCDEFGHI"), columns)
    return anndata.AnnData(obs=obs, uns={"gpuforest": info})


def test_the_six_categories_and_the_scores():
    result = gpuforest.evaluate(by_hand(), "truth")
    assert result.categories.to_dict() == {
        "correct": 2,
        "intermediate": 1,
        "misclassified": 2,
        "incorrectly unassigned": 1,
        "correctly unassigned": 1,
        "error assigned": 1,
    }
    assert result.per_type["precision"].to_dict() == {"a": 0.5, "b": 0, "c": 0.5}
    assert result.per_type["recall"].to_dict() == {"a": 1, "b": 0, "c": 0.5}
    assert (result.accuracy, result.macro_f1) == pytest.approx((0.5, (2 / 3 + 0.5) / 3))
    assert list(result.confusion.columns) == ["a", "b", "c", "ab", "unassigned"]
    assert result.confusion.loc["new"].tolist() == [0, 0, 0, 1, 1]


def test_evaluating_only_unknown_types_or_nothing():
    assert np.isnan(gpuforest.evaluate(by_hand()[6:], "truth").accuracy)
    with pytest.raises(ValueError, match="run annotate first"):
        gpuforest.evaluate(experiment(), "type")


def test_smoothing_takes_the_majority_and_breaks_ties_by_score():
    adata = by_hand()
    gpuforest.smooth_labels(adata, "cluster")
    assert list(adata.obs["gpuforest_majority"]) == [*"aaacc", *["unassigned"] * 4]


def test_unassigned_cells_cluster_by_their_true_type():
    known = experiment(types=["CD4 T", "CD8 T", "mono"])
    adata = experiment(30, ["B", "CD4 T", "stromal"], seed=1)
    gpuforest.annotate(adata, reference=known, labels="type", **QUICK)
    table = gpuforest.cluster_unassigned(adata)
    clusters = adata.obs["gpuforest_cluster"]
    assert clusters.notna().equals(adata.obs["gpuforest_label"] == "unassigned")
    for name in ("B", "stromal"):
        cluster = clusters[adata.obs["type"] == name].mode().item()
        assert (adata.obs["type"][clusters == cluster] == name).mean() > 0.9
        genes = table.loc[table["cluster"] == cluster, "gene"]
        assert len(genes) == 10
        assert set(genes) <= {*lineage_genes(name), *own_genes(name)}


def test_too_few_unassigned_cells_give_no_clusters():
    adata = annotated(experiment(2))
    assert gpuforest.cluster_unassigned(adata).empty
    assert adata.obs["gpuforest_cluster"].isna().all()


def test_clustering_refuses_a_wrong_option_even_with_nothing_to_cluster():
    with pytest.raises(ValueError, match="n_jobs"):
        gpuforest.cluster_unassigned(annotated(experiment(2)), n_jobs=0)


def test_the_power_law_is_recovered_and_inverted():
    cells = np.array([20, 50, 100, 400, 2000])
    curve = LearningCurve.fit(pd.DataFrame({"cells": cells, "accuracy": 0.95 - 2 * cells**-0.6}))
    assert (curve.ceiling, curve.gap, curve.rate) == pytest.approx((0.95, 2, 0.6), rel=1e-3)
    assert curve.cells_needed(0.9) == pytest.approx((2 / 0.05) ** (1 / 0.6), abs=2)
    with pytest.raises(ValueError, match=r"levels off at 0\.950"):
        curve.cells_needed(0.96)


def test_accuracy_rises_with_the_size_of_the_reference():
    reference = experiment(80, KNOWN[1:])
    reference.X.data = np.random.default_rng(0).binomial(reference.X.data.astype(int), 0.06) * 1.0
    curve = gpuforest.learning_curve(reference, "type", sizes=[8, 30, 240], repeats=5, **QUICK)
    means = curve.points.groupby("cells")["accuracy"].mean()
    assert list(means.index) == [8, 30, 240]
    assert means[8] + 0.05 < means[240] < 1
    np.testing.assert_allclose(curve.accuracy(means.index), means, atol=0.05)
    with pytest.raises(ValueError, match="the 240 that are not held out"):
        gpuforest.learning_curve(reference, "type", sizes=[8, 30, 300])


def test_an_accuracy_says_which_cells_it_covers():
    assert "on 6 of 8 cells" in repr(gpuforest.evaluate(by_hand(), "truth")).splitlines()[0]


def test_copies_of_cells_do_not_flatter_held_out_scores():
    cells = experiment(60, ["B"])
    cells.obs["type"] = np.random.default_rng(0).choice(["a", "b"], cells.n_obs)
    thrice = anndata.concat([cells] * 3, index_unique="-")
    with pytest.warns(UserWarning, match="120 exact copies"):
        table = gpuforest.cross_validate(thrice, "type", **QUICK)
    assert table["accuracy"].mean() < 0.65


def test_only_what_an_annotation_wrote_is_replaced():
    adata = experiment(5)
    adata.obs["cell_cluster"] = adata.obs["my_score"] = "mine"
    adata = annotated(adata, key_added="cell")
    gpuforest.smooth_labels(adata, "type", key="cell")
    adata = annotated(adata, key_added="cell")
    assert "cell_majority" not in adata.obs
    with pytest.raises(ValueError, match=r"obs\['cell_cluster'\], which no annotation wrote"):
        gpuforest.cluster_unassigned(adata, key="cell")
    with pytest.raises(ValueError, match=r"obs\['my_score'\], which no annotation wrote"):
        annotated(adata, key_added="my")
    assert set(adata.obs["cell_cluster"]) == {"mine"}
