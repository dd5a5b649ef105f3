import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import gpuforest
from gpuforest.data.choice import as_counts

from .simulate import (
    GENES,
    QUICK,
    accuracy,
    annotated,
    assert_same_result,
    expected,
    experiment,
    model,
    own_genes,
    query,
)

IDS = [f"ENSG{number:011}" for number in range(len(GENES))]
pytestmark = pytest.mark.filterwarnings("ignore:Variable names are not unique")


def with_columns(adata, values, var):
    more = anndata.AnnData(sp.csr_matrix(values, dtype=np.float32), adata.obs[[]], var)
    return anndata.concat([adata, more], axis=1, join="outer", merge="first")


def test_the_order_of_genes_does_not_matter():
    order = np.random.default_rng(0).permutation(len(GENES))
    result = annotated(query()[:, order])
    np.testing.assert_array_equal(
        result.obsm["gpuforest_proba"], expected().obsm["gpuforest_proba"]
    )
    retrained = gpuforest.train(experiment()[:, order], "type", **QUICK)
    assert_same_result(gpuforest.annotate(query(), retrained, copy=True))


def test_ensembl_ids_need_gene_symbols():
    adata = query()
    adata.var = pd.DataFrame({"symbol": GENES}, [f"{name}.12" for name in IDS])
    with pytest.raises(ValueError, match=r"'GENE0'.*'ENSG0+'.*gene_symbols='symbol'"):
        annotated(adata)
    assert_same_result(annotated(adata, gene_symbols="symbol"))
    with pytest.raises(ValueError, match="'name' is not a column of var"):
        annotated(adata, gene_symbols="name")


def test_gene_symbols_applies_to_whichever_side_has_the_column():
    reference = experiment()
    reference.var = pd.DataFrame({"symbol": GENES}, IDS)
    options = {"reference": reference, "labels": "type", "copy": True, **QUICK}
    with pytest.raises(ValueError, match=r"In the reference, var\['symbol'\] matches 300"):
        gpuforest.annotate(query(), **options)
    assert_same_result(gpuforest.annotate(query(), gene_symbols="symbol", **options))


def test_ensembl_versions_are_ignored():
    adata = query()
    adata.var_names = [f"{name}.7" for name in IDS]
    reference = experiment()
    reference.var_names = IDS
    gpuforest.annotate(adata, reference=reference, labels="type", **QUICK)
    assert adata.uns["gpuforest"]["overlap"]["shared_genes"].item() == len(GENES)


def test_another_species_is_refused():
    mouse = query()
    mouse.var_names = GENES[:9] + [name.capitalize() for name in GENES[9:]]
    with pytest.raises(ValueError, match=r"Only 9 genes.*letter case.*species"):
        annotated(mouse)
    with pytest.raises(ValueError, match=r"Only 9 genes.*letter case.*species"):
        gpuforest.annotate(mouse, reference=experiment(), labels="type")


def test_columns_with_one_name_are_added_in_any_order():
    adata = query()
    counts = adata.X.toarray()
    part = counts[:, :40] // 2
    counts[:, :40] -= part
    split = anndata.AnnData(np.hstack([counts, part]), var=pd.DataFrame(index=GENES + GENES[:40]))
    assert_same_result(annotated(split))
    assert_same_result(annotated(split[:, ::-1]))


def test_names_come_from_the_matrix_that_is_used():
    adata = query()[:, ::-1].copy()
    adata.raw = query()
    adata.var_names = IDS
    result = annotated(adata)
    assert result.uns["gpuforest"]["matrix"] == "raw"
    assert_same_result(result)


def test_antibodies_stay_out_even_under_the_name_of_a_gene():
    var = pd.DataFrame({"feature_types": "Antibody Capture"}, ["CD3", "CD19", GENES[0]])
    adata = query()
    adata.var["feature_types"] = "Gene Expression"
    adata.X = adata.X.log1p()
    assert_same_result(annotated(with_columns(adata, np.full((adata.n_obs, 3), 50_000), var)))


def test_antibodies_are_also_known_by_their_names():
    var = pd.DataFrame(index=["CD3_TotalSeqB", "adt_CD19", "CD4-ADT"])
    reference = with_columns(experiment(), np.full((200, 3), 50_000), var)
    assert set(as_counts(reference, "reference").genes) == set(GENES)


def test_missing_genes_are_unknown_and_not_zero():
    lost = own_genes("CD4 T")[:7] + GENES[30:50]
    absent = annotated(query()[:, ~np.isin(GENES, lost)])
    zeroed = query()
    zeroed.X = zeroed.X.multiply(~np.isin(GENES, lost)).tocsr()
    rows = (absent.obs["type"] == "CD4 T").to_numpy()
    column = model().classes.get_loc("CD4 T")
    unknown, zero = (a.obsm["gpuforest_proba"][rows, column] for a in (absent, annotated(zeroed)))
    assert accuracy(absent) > 0.95
    assert unknown.mean() > zero.mean()
    assert absent.uns["gpuforest"]["overlap"]["shared_genes"].item() == len(GENES) - len(lost)


@pytest.mark.parametrize(
    ("kept", "message"),
    [(GENES[::3], "marker genes"), (GENES[30:120] + GENES[130:], "best markers of 'B'")],
)
def test_too_many_missing_genes_point_to_reference(kept, message):
    with pytest.raises(ValueError, match=f"{message}.*reference="):
        annotated(query()[:, kept])


def test_a_panel_restricts_the_model():
    with pytest.warns(UserWarning, match="lacks 1 of the panel's 101 genes, such as 'OTHER'"):
        small = gpuforest.train(experiment(), "type", genes=[*GENES[::3], "OTHER"], **QUICK)
    assert set(small.genes) == set(GENES[::3])
    assert accuracy(gpuforest.annotate(query()[:, ::3], small, copy=True)) > 0.9
