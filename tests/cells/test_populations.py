"""What the populations of a query show, and what they must not."""

from functools import cache

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import gpuforest

from .simulate import GENES, KNOWN, QUICK, annotated, experiment, lineage_genes, model, own_genes


def table_of(adata):
    return adata.uns["gpuforest"]["populations"]


def genes_in(text):
    return set(text.split(", "))


@cache
def with_a_dozen_strangers():
    cells = anndata.concat([experiment(600, seed=3), experiment(12, ["stromal"], seed=4)])
    cells.obs["donor"] = np.where(np.arange(cells.n_obs) < 1_000, "a/1", "b")
    return annotated(cells)


def test_a_dozen_new_cells_are_a_population_of_their_own(tmp_path):
    cells = with_a_dozen_strangers().copy()
    obs, table = cells.obs, table_of(cells)
    assert list(table.index[table["is_new"]]) == ["new 1"] == list(table.index[:1])
    assert (obs["gpuforest_population"] == "new 1").equals(obs["type"] == "stromal")
    assert set(obs["gpuforest_reason"][-12:]) == {"is in a new population"}
    assert np.mean(obs["gpuforest_label"].astype(str) == obs["type"]) > 0.98
    assert sorted(table.index[1:]) == [f"{name} 1" for name in KNOWN]

    new = table.loc["new 1"]
    assert genes_in(new["genes_gained"]) <= {*lineage_genes("stromal"), *own_genes("stromal")}
    markers = {gene for name in KNOWN for gene in lineage_genes(name) + own_genes(name)}
    assert genes_in(new["genes_lacking"]) <= markers
    assert list(new[["cells", "share in a_1", "share in b"]]) == [12, 0, 12 / 2_012]

    markers = gpuforest.cluster_unassigned(cells)
    assert list(cells.obs["gpuforest_cluster"][-12:]) == ["new 1"] * 12
    assert set(markers.query("cluster == 'new 1'")["gene"]) <= {
        *lineage_genes("stromal"),
        *own_genes("stromal"),
    }
    assert model().explain(cells, -1).reason == "is in a new population"
    cells.write_h5ad(tmp_path / "cells.h5ad")
    assert table_of(anndata.read_h5ad(tmp_path / "cells.h5ad")).shape == table.shape


def test_the_order_of_the_cells_and_their_place_on_disk_change_nothing(tmp_path, monkeypatch):
    for name, value in ("N_SAMPLED", 300), ("N_OUTLIERS", 100):
        monkeypatch.setattr(f"gpuforest.tools.annotation.populations.metacells.{name}", value)
    cells = anndata.concat([experiment(200, seed=3), experiment(15, ["stromal"], seed=4)])
    wanted = annotated(cells)
    cells[np.random.default_rng(0).permutation(cells.n_obs)].write_h5ad(tmp_path / "cells.h5ad")
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 300_000)
    backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    gpuforest.annotate(backed, model())
    columns = wanted.obs.columns.drop("type")
    pd.testing.assert_frame_equal(backed.obs.loc[cells.obs_names, columns], wanted.obs[columns])
    pd.testing.assert_frame_equal(table_of(backed), table_of(wanted))
    assert table_of(wanted)["cells"]["new 1"] == 15


def test_a_user_can_have_each_cell_judged_on_its_own():
    together = with_a_dozen_strangers()
    alone = annotated(together, populations=False)
    assert "gpuforest_population" not in alone.obs and "populations" not in alone.uns["gpuforest"]
    np.testing.assert_array_equal(alone.obsm["gpuforest_proba"], together.obsm["gpuforest_proba"])
    few = annotated(together[-50:])
    assert list(few.obs["gpuforest_label"]) == list(alone.obs["gpuforest_label"][-50:])


def test_a_column_of_the_users_is_not_taken_for_an_earlier_result():
    cells = annotated(experiment(2), key_added="cell")
    cells.obs["cell_population"] = "mine"
    with pytest.raises(ValueError, match="cell_population"):
        annotated(cells, key_added="cell")


def test_one_type_at_two_depths_and_with_copies_is_one_known_population():
    cells, rng = experiment(300, ["DC"], seed=5), np.random.default_rng(0)
    cells.X = rng.binomial(cells.X.toarray().astype(int), np.repeat([1, 0.25], 150)[:, None])
    cells = annotated(anndata.concat([cells, *[cells[:30]] * 3], index_unique="-"))
    assert table_of(cells)[["is_new", "genes_gained", "genes_lacking"]].T.to_dict("list") == {
        "DC 1": [False, "", ""]
    }
    assert gpuforest.cluster_unassigned(cells).empty


def test_a_stimulated_state_keeps_its_label_and_shows_its_genes():
    cells, response = experiment(120, seed=6), GENES[-25:]
    is_stimulated, counts = np.arange(600) % 2 == 1, cells.X.toarray()
    strength = np.where(cells.obs["type"] == "mono", 25, 8) * is_stimulated
    counts[:, -25:] += np.random.default_rng(0).poisson(strength[:, None], (600, 25))
    cells.X, cells.obs["sample"] = counts, np.where(is_stimulated, "stimulated", "control")
    table = table_of(cells := annotated(cells))
    assert np.mean(cells.obs["gpuforest_label"].astype(str) == cells.obs["type"]) > 0.95
    stimulated = table[table["share in stimulated"] > 0.1]
    assert sorted(stimulated["nearest_type"]) == KNOWN
    assert all(genes_in(genes) <= set(response) for genes in stimulated["genes_gained"])


def test_a_query_of_nothing_but_a_new_type_is_not_taken_for_another_platform():
    with pytest.warns(UserWarning, match="as a whole is unlike the reference"):
        cells = annotated(experiment(120, ["stromal"], seed=5))
    assert table_of(cells)["cells"]["new 1"] > 110
    assert set(cells.obs["gpuforest_label"]) == {"unassigned"}


def test_doublets_are_named_as_a_sum_of_two_types():
    cells, sums = experiment(100, seed=7), experiment(40, ["B"], seed=8)
    sums.X = sp.csr_matrix(sums.X + experiment(40, ["mono"], seed=9).X)
    result = annotated(anndata.concat([cells, sums]))
    table = table_of(result)
    assert table[table["sum_of"] != ""][["cells", "sum_of"]].T.to_dict("list") == {
        "doublets 1": [40, "B + mono"]
    }
    assert set(result.obs["gpuforest_label"][-40:]) == {"unassigned"}


def test_too_few_shared_genes_are_refused_without_blaming_their_names():
    cells = experiment(5)[:, 100:133].copy()
    cells.var_names = [*cells.var_names[:17], *(f"OTHER{number}" for number in range(16))]
    with pytest.raises(ValueError, match=r"Only 17 genes.*At least 30 are needed") as refusal:
        gpuforest.annotate(cells, reference=experiment(), labels="type")
    assert "kind of name" not in str(refusal.value)
    panel = experiment(10)[:, 115:175:3].copy()
    gpuforest.annotate(panel, reference=experiment()[:, 115:175:3], labels="type", **QUICK)
    assert gpuforest.evaluate(panel, "type").accuracy > 0.9
