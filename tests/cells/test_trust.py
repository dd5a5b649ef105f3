"""What helps a user to decide whether to trust a label."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

import gpuforest

from .simulate import GENES, KNOWN, QUICK, annotated, experiment, model, own_genes, query


def with_strangers():
    return experiment(25, [*KNOWN, "stromal"], seed=4)


def test_obs_says_why_a_cell_stopped():
    cells = experiment(75, ["DC"], seed=4)
    counts, genes = cells.X.toarray(), np.array(GENES)
    counts[25:50, :200] = np.random.default_rng(0).poisson(0.65, (25, 200))
    counts[25:50, 60:90] += np.arange(30) % 3 == 0  # a trace of the lineage
    counts[50:, np.isin(genes, own_genes("B") + own_genes("CD4 T") + own_genes("CD8 T"))] += 10
    cells.X = counts
    obs = annotated(cells).obs
    reasons = obs["gpuforest_reason"].to_numpy(str).reshape(3, 25)
    assert (reasons[0] == "matches its type").mean() > 0.9
    assert (reasons[1] != "matches its type").mean() > 0.8
    assert (reasons[2] == "has other types' markers").mean() > 0.8
    keeps_type = obs["gpuforest_label"].astype(str) == obs["gpuforest_best"].astype(str)
    assert keeps_type.equals(obs["gpuforest_reason"] == "matches its type")


def test_strictness_only_takes_labels_away():
    results = [annotated(with_strangers(), strictness=value).obs for value in (0, 0.5, 1)]
    lenient, usual, strict = (obs["gpuforest_label"].isin(KNOWN) for obs in results)
    assert lenient.all()
    alone = annotated(with_strangers(), strictness=1, populations=False).obs
    assert (alone["gpuforest_similarity"][alone["gpuforest_label"].isin(KNOWN)] >= 0.68).all()
    assert (strict <= usual).all() and strict.sum() <= usual.sum() < lenient.sum()
    assert results[0]["gpuforest_score"].equals(results[2]["gpuforest_score"])


def test_labels_hold_at_a_fifth_of_the_depth():
    cells = experiment(40, seed=5)
    cells.X = np.random.default_rng(0).binomial(cells.X.toarray().astype(int), 0.2)
    categories = gpuforest.evaluate(annotated(cells), "type").categories
    assert categories["correct"] > 0.8 * cells.n_obs


def test_the_checks_warn_of_a_type_whose_cells_were_mostly_rejected():
    cells = anndata.concat([experiment(300, ["B"], seed=4), experiment(150, ["stromal"], seed=5)])
    (new, warning, *_) = (
        line for line in annotated(cells).uns["gpuforest"]["checks"] if "Warn" in line
    )
    assert "that the reference lacks" in new and "did not get that label" in warning
    assert not any("Warning" in line for line in annotated(query()).uns["gpuforest"]["checks"])


def test_an_explanation_has_the_planted_genes_and_the_cells_values():
    cells, obs = query(), annotated(query()).obs
    barcode = obs.index[obs["type"] == "CD4 T"][0]
    found = model().explain(cells, barcode)
    assert (found.best, found.versus, found.label) == ("CD4 T", "CD8 T", "CD4 T")
    assert found.score == pytest.approx(obs.loc[barcode, "gpuforest_score"])
    genes = found.genes
    assert set(genes.index[:8]) <= {*own_genes("CD4 T"), *own_genes("CD8 T")}
    np.testing.assert_array_equal(genes["counts"], cells[barcode, genes.index].X.toarray()[0])
    parts = genes[["forest", "discriminant", "logistic"]]
    np.testing.assert_allclose(parts.sum(axis=1), genes["total"])
    assert (parts.sum() > 0).all()
    assert barcode in repr(found)


def test_the_genes_add_up_to_the_log_odds_of_a_cell_between_two_types():
    counts = experiment(8, ["DC"], seed=6).X.toarray()
    counts[:, np.isin(GENES, own_genes("mono"))] += np.arange(8)[:, None]
    cells = anndata.AnnData(counts, var=query().var)
    proba = model().predict_proba(cells)
    for cell in range(2, 7):
        found = model().explain(cells, cell)
        odds = proba.iloc[cell][found.best] / proba.iloc[cell][found.versus]
        assert found.genes["total"].sum() == pytest.approx(np.log(odds), abs=0.4)


def test_an_explanation_names_what_a_stranger_lacks_and_survives_missing_genes():
    cells = experiment(5, ["stromal"], seed=4)[:, np.arange(len(GENES)) % 7 > 0]
    found = model().explain(cells, -1)
    assert found.label == "unassigned"
    assert len(found.lacking) > 3
    assert found.genes.notna().all().all() and found.genes.index.isin(cells.var_names).all()
    with pytest.raises(ValueError, match="0 rows are called 'AAAC'"):
        model().explain(cells, "AAAC")
    with pytest.raises(ValueError, match="versus must be a type"):
        model().explain(cells, 0, versus="NK")


def test_wrong_labels_get_the_highest_mislabel_scores():
    reference = experiment(30, KNOWN[:3])
    reference.obs.iloc[[3, 40], 0] = ["CD8 T", "B"]
    reference.obs.iloc[7, 0] = None
    with pytest.warns(UserWarning, match="Leaving out 1 "):
        trained = gpuforest.train(reference, "type", **QUICK)
        doubt = gpuforest.mislabel_scores(trained, reference, "type")
    worst = doubt.nlargest(2, "score").sort_index()
    assert list(worst.index) == ["cell0-3", "cell0-40"]
    assert list(worst["suggested"]) == ["B", "CD4 T"]
    assert doubt.iloc[7].isna().all()


def test_prediction_sets_cover_as_asked():
    sets = gpuforest.PredictionSets(model(), experiment(100, seed=7), "type", held_out=True)
    cells = experiment(200, seed=8)
    table = sets.predict(cells, coverage=0.8)
    assert table.index.equals(cells.obs_names)
    covered = table.to_numpy()[np.arange(1_000), table.columns.get_indexer(cells.obs["type"])]
    assert covered.mean() == pytest.approx(0.8, abs=0.06)


def confounded_donors():
    """Types that differ in no gene, though in each donor some genes happen to tell them apart."""
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"donor": np.repeat(list("abcd"), 60), "type": ["x", "y"] * 120})
    effects = rng.lognormal(0, 0.5, (8, 100))[obs.groupby(["donor", "type"]).ngroup()]
    return anndata.AnnData(sp.csr_matrix(rng.poisson(effects), dtype="f4"), obs.rename(index=str))


def test_holding_out_donors_exposes_what_folds_of_cells_hide():
    cells, options = confounded_donors(), {"n_markers": None, "n_jobs": 1}
    cells.var_names = GENES[:100]
    by_donor = gpuforest.cross_validate(cells, "type", batch_key="donor", **options)
    assert by_donor["cells"].to_dict() == dict.fromkeys("abcd", 60)
    assert by_donor["accuracy"].mean() < 0.75

    reference, new = cells[:180], cells[180:]
    confidence = [
        gpuforest.train(reference, "type", batch_key=key, **options).predict_proba(new).max(axis=1)
        for key in (None, "donor")
    ]
    assert confidence[0].mean() > confidence[1].mean() + 0.1


def test_a_type_of_one_donor_is_counted_as_new_and_does_not_stop_training():
    cells = experiment(20, KNOWN[:3])
    cells.obs["donor"] = np.where(cells.obs["type"] == "B", 1, np.arange(60) % 2)
    table = gpuforest.cross_validate(cells, "type", batch_key="donor", **QUICK)
    assert list(table["new_type_cells"]) == [0, 20]
    assert (table["accuracy"] > 0.9).all()
    (reference,) = gpuforest.train(cells, "type", batch_key="donor", **QUICK).references
    assert reference.checks[-1].endswith("single cells were held out: B.")


@pytest.mark.parametrize(
    ("donors", "message"), [("a", "only the batch 'a'"), (["a", None] * 100, "100 labelled cells")]
)
def test_batches_that_cannot_be_held_out(donors, message):
    cells = experiment()
    cells.obs["donor"] = donors
    with pytest.raises(ValueError, match=message):
        gpuforest.train(cells, "type", batch_key="donor")


def test_names_that_nearly_match_are_pointed_out_and_a_mapping_joins_them():
    first, second = experiment(15, ["B", "mono"]), experiment(15, ["B", "DC"], seed=2)
    second.obs["type"] = second.obs["type"].replace("B", "B cells")
    second.X = experiment(15, ["stromal", "DC"], seed=2).X  # so that their cells do not match
    with pytest.warns(UserWarning, match=r"mapping=\{'B': 'B cells'\}"):
        gpuforest.train([first, second], "type", **QUICK)
    joined = gpuforest.train([first, second], "type", mapping={"B cells": "B"}, **QUICK)
    assert list(joined.classes) == ["B", "DC", "mono"]
    with pytest.raises(ValueError, match="names that no reference has: 'NK'"):
        gpuforest.train([first, second], "type", mapping={"NK": "B"})


def test_a_mapping_rescues_a_type_of_one_cell():
    cells = experiment(10, KNOWN[:3])[:21]
    trained = gpuforest.train(cells, "type", mapping={"CD8 T": "CD4 T"}, **QUICK)
    assert "Trained on 21 cells of 2 types" in " ".join(trained.references[0].checks)


def test_a_model_reads_and_renames_its_reference_again_as_for_training(tmp_path):
    cells = experiment(10, KNOWN[:3])
    cells.layers["umis"], cells.X = cells.X, cells.X[np.random.default_rng(0).permutation(30)]
    cells.var["symbol"], cells.var_names = GENES, [f"ENSG{n:011}" for n in range(len(GENES))]
    reading = {"layer": "umis", "gene_symbols": "symbol"}
    options = {"mapping": {"CD4 T": "T", "CD8 T": "T"}, **reading, **QUICK}
    gpuforest.train(cells, "type", **options).save(tmp_path / "model.gpf")
    trained = gpuforest.load(tmp_path / "model.gpf")
    doubt = gpuforest.mislabel_scores(trained, cells, "type")
    assert list(doubt["label"]) == list(doubt["suggested"]) == ["B"] * 10 + ["T"] * 20

    gpuforest.annotate(cells, trained, strictness=0, **reading)
    assert gpuforest.evaluate(cells, "type").categories["correct"] == 30
    sets = gpuforest.PredictionSets(trained, cells, "type", held_out=True)
    assert list(sets.predict(cells).sum()) == pytest.approx([10, 20], abs=2)


def test_an_explanation_is_of_the_label_in_obs(tmp_path):
    cells = experiment(2, ["B", "stromal"], seed=4)
    cells.raw, cells.X = cells.copy(), cells.X[::-1]
    cells.layers["other"] = cells.raw.X[[0, 2, 1, 3]]
    gpuforest.annotate(cells, model(), use_raw=False, strictness=0)
    gpuforest.annotate(cells, model(), layer="other", key_added="other")
    cells.write_h5ad(tmp_path / "cells.h5ad")
    cells = anndata.read_h5ad(tmp_path / "cells.h5ad")
    for key in "gpuforest", "other":
        found = [model().explain(cells, cell, key=key).label for cell in range(4)]
        assert found == list(cells.obs[f"{key}_label"])


def test_counts_that_were_normalised_after_the_annotation_are_not_read_as_counts():
    cells = annotated(query(), scale="counts")
    cells.X, cells.uns["log1p"] = cells.X.log1p(), {"base": None}
    genes = model().explain(cells, 0).genes
    np.testing.assert_allclose(genes["counts"], query()[0, genes.index].X.toarray()[0], 1e-5)


def test_a_stack_alone_takes_missing_genes_and_explains_what_it_can():
    members = [("trees", gpuforest.RandomForestClassifier(5)), ("line", LogisticRegression())]
    options = {"classifier": gpuforest.StackingClassifier(members), "linear": False, **QUICK}
    trained = gpuforest.train(experiment(5, ["B", "mono"]), "type", **options)
    cells = experiment(5, ["B", "mono"], seed=1)[:, np.arange(len(GENES)) % 7 > 0]
    assert list(trained.predict_proba(cells).idxmax(axis=1)) == list(cells.obs["type"])
    found = trained.explain(cells, 0)
    assert found.genes["total"].isna().all() and "Empty" not in repr(found)


def test_a_group_of_one_reference_can_be_a_type_of_another():
    fine, coarse = experiment(10, KNOWN[:3]), experiment(10, KNOWN[:3], seed=2)
    coarse.obs["type"] = ["B"] * 10 + ["T"] * 20
    tree = {"T": ["CD4 T", "CD8 T"]}
    trained = gpuforest.train([fine, coarse], "type", hierarchy=tree, **QUICK)
    assert trained.groups == tree
    result = gpuforest.evaluate(gpuforest.annotate(fine, trained, copy=True), "type")
    assert result.categories[["correct", "intermediate"]].sum() >= 28


def test_with_two_cells_a_type_the_forest_decides_and_the_checks_say_so():
    (reference,) = gpuforest.train(experiment(2), "type", **QUICK).references
    forest, *linear = reference.classifiers[0].blend.weights
    assert forest > 10 * sum(linear)
    assert "not calibrated" in reference.checks[-1]


def test_crumbs_of_shared_reads_do_not_pass_for_molecules(tmp_path):
    cells = experiment(10)
    cells.X = cells.X.toarray() + 1e-12 * np.random.default_rng(0).random(cells.shape)
    gpuforest.train(cells, "type", scale="counts", **QUICK).save(tmp_path / "model.gpf")
    (reference,) = gpuforest.load(tmp_path / "model.gpf").references
    assert reference.classifiers[0].evidence.depth == pytest.approx(np.median(cells.X.sum(axis=1)))


@pytest.mark.parametrize("n_genes", [0, -1, 2.5])
def test_markers_take_a_positive_number(n_genes):
    with pytest.raises(ValueError, match="n_genes must be a positive integer"):
        model().markers(n_genes)
