"""Genes filled in with zeros give the result of dropping them, and true zeros stay zeros."""

import anndata
import numpy as np
import pytest
import scanpy

import gpuforest
from gpuforest.data.expression import study_counts
from tests.cells.simulate import (
    KNOWN,
    QUICK,
    annotated,
    assert_same_result,
    atlas,
    experiment,
    lineage_genes,
    own_genes,
)

MEASURED = np.random.default_rng(0).random(300) > 0.25


def padded(adata, measured=MEASURED):
    adata.X = adata.X.multiply(measured).tocsr()
    return adata


def said(adata):
    return " ".join(adata.uns["gpuforest"]["checks"])


def test_with_a_model():
    result = annotated(padded(experiment(seed=1)))
    assert f"Left out {sum(~MEASURED)} genes" in said(result)
    assert_same_result(result, annotated(experiment(seed=1)[:, MEASURED]))


@pytest.mark.parametrize("side", [0, 1])
def test_with_a_reference_whichever_is_padded(side):
    results = []
    for change in padded, lambda adata: adata[:, MEASURED].copy():
        pair = [experiment(12, seed=1), experiment()]
        pair[side] = change(pair[side])
        gpuforest.annotate(pair[0], reference=pair[1], labels="type", **QUICK)
        results.append(pair[0])
    assert_same_result(*results)


def test_one_batch_of_an_outer_join_in_any_order():
    whole, part = experiment(seed=1), experiment(20, seed=2)[:, MEASURED]
    joined = anndata.concat([whole, part], join="outer")
    result = annotated(joined[np.random.default_rng(0).permutation(300)])
    assert f"{sum(~MEASURED)} genes are zero in a batch of 100 cells" in said(result)
    assert_same_result(result[part.obs_names], annotated(part))
    assert_same_result(result[whole.obs_names], annotated(whole))


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_sorted_population_keeps_its_true_zeros(is_saved):
    def exclusive(adata):
        """No type has any of another's markers."""
        markers = {name: own_genes(name) + lineage_genes(name) for name in KNOWN}
        others = {name: set().union(*markers.values()) - set(markers[name]) for name in KNOWN}
        return padded(
            adata, np.array([~adata.var_names.isin(others[t]) for t in adata.obs["type"]])
        )

    cells, reference = exclusive(experiment(60, ["B"], seed=1)), exclusive(experiment())
    if is_saved:
        gpuforest.annotate(cells, gpuforest.train(reference, "type", n_jobs=1))
    else:
        gpuforest.annotate(cells, reference=reference, labels="type", **QUICK)
    assert "zero" not in said(cells)
    assert (cells.obs["gpuforest_label"] == "B").mean() > 0.9


def test_a_query_that_is_mostly_padding_is_refused():
    with pytest.raises(ValueError, match=r"marker genes.*zero throughout count as lacking"):
        annotated(padded(experiment(seed=1), np.arange(300) % 3 == 0))


@pytest.mark.parametrize("level", [0.6, 4.5, "varied"])
@pytest.mark.parametrize("n_padded", [100, 266, 400])
def test_a_study_loses_the_genes_that_an_unnamed_batch_lacks(level, n_padded):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(0, 1, 300) if level == "varied" else level, (800, 300))
    cells = anndata.AnnData(counts.astype(np.float32))
    assert len(study_counts(cells, None, None, None, None).genes) == 300
    cells.X[:n_padded, ::4] = 0
    with pytest.warns(UserWarning, match="zero in a batch of cells"):
        lost = cells.var_names.difference(study_counts(cells, None, None, None, None).genes)
    assert len(lost) > 70 and (lost.astype(int) % 4 == 0).all()


def test_batches_with_no_gene_in_common_are_refused():
    with pytest.raises(ValueError, match="no gene in common"):
        study_counts(atlas(2, 30, seed=1), None, None, None, None)


@pytest.mark.parametrize("half", [0, 1])
def test_the_genes_that_a_real_cell_type_lacks_are_kept(half):
    cells = scanpy.datasets.pbmc68k_reduced().raw.to_adata()[half::2].copy()
    assert len(study_counts(cells, None, None, None, None).genes) == cells.n_vars
