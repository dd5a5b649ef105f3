import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import gpuforest
from gpuforest.data.choice import as_counts
from gpuforest.data.genes import is_gene, is_numbered
from gpuforest.data.spelling import respelled
from tests.cells.simulate import (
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
    unknown = absent.obsm["gpuforest_proba"][rows, column]
    zero = annotated(zeroed[rows][:9]).obsm["gpuforest_proba"][:, column]  # too few to look padded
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


@pytest.mark.parametrize("column", ["_index", "features", "Gene", "anything"])
@pytest.mark.parametrize("first", [0, 1])
def test_row_numbers_are_never_names(column, first):
    adata = query()[:, ::-1].copy()
    about = {"kind": "coding", column: adata.var_names}
    adata.var = pd.DataFrame(about, np.arange(first, 300 + first).astype(str))
    assert_same_result(annotated(adata))
    del adata.var[column]
    with pytest.raises(ValueError, match="genes are numbered"):
        gpuforest.train(adata, "type")


def test_entrez_ids_are_names():
    assert not is_numbered(pd.Index(["915", "916", "931", "4069"]))


SPELLINGS = {
    "R": lambda name: ("X" if name[0].isdigit() else "") + name.replace("-", "."),
    "Cell Ranger": "GRCh38-2020-A_{}".format,
    "Seurat": "GRCh38-{}".format,
    "padded": "mm10___{}".format,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("side", [0, 1])
def test_names_that_a_program_has_rewritten_are_matched(spelling, side):
    names = [[name, f"{name}-AS1", f"7{name}"][i % 3] for i, name in enumerate(GENES)]
    pair = query(), experiment()
    pair[0].var_names = pair[1].var_names = names
    pair[side].var_names = [SPELLINGS[spelling](name) for name in names]
    gpuforest.annotate(pair[0], reference=pair[1], labels="type", **QUICK)
    assert pair[0].uns["gpuforest"]["overlap"]["shared_genes"].item() == 300
    assert "spelled differently" in pair[0].uns["gpuforest"]["checks"][2]
    assert accuracy(pair[0]) == 1


@pytest.mark.parametrize(
    ("names", "wanted", "result"),
    [
        ("A.1 B.1", "A-1 A_1 B-1", "A.1 B-1"),
        ("A.1 A-1 C", "A-1 D", "A.1 A-1 C"),
        ("gene_1 gene_2", "peak_1 peak_2", "gene_1 gene_2"),
        ("hg_C3 hg_LYZ mm_C3 mm_Lyz2", "C3 LYZ", "hg_C3 LYZ mm_C3 mm_Lyz2"),
    ],
)
def test_an_ambiguous_spelling_is_not_matched(names, wanted, result):
    assert list(respelled(pd.Index(names.split()), pd.Index(wanted.split()))) == result.split()


def test_a_panel_restricts_the_model():
    with pytest.warns(UserWarning, match="lacks 1 of the panel's 101 genes, such as 'OTHER'"):
        small = gpuforest.train(experiment(), "type", genes=[*GENES[::3], "OTHER"], **QUICK)
    assert set(small.genes) == set(GENES[::3])
    assert accuracy(gpuforest.annotate(query()[:, ::3], small, copy=True)) > 0.9


def test_row_numbers_of_a_few_genes_out_of_many_are_no_names():
    pair = query(), experiment()
    for adata, step in zip(pair, (-100, 100), strict=True):
        about = {"gene_ids": [f"ID{step}-{i}" for i in range(300)], "Gene": adata.var_names}
        adata.var = pd.DataFrame(about, np.arange(30_000)[::step].astype(str))
    gpuforest.annotate(pair[0], reference=pair[1], labels="type", **QUICK)
    assert accuracy(pair[0]) == 1


def test_raw_takes_gene_symbols_from_var():
    adata = query()
    adata.var_names = [f"ENSG{i:011}" for i in range(300)]
    adata.raw = adata.copy()
    adata.X, adata.var["symbol"] = adata.X.toarray() - 1, GENES
    assert_same_result(annotated(adata, gene_symbols="symbol"))


NO_GENES = [
    *("chr1:100-900", "chrX-100-900", "1_100_900", "GL000194.1:5-90", "NegControlProbe_00042"),
    *("UnassignedCodeword_0007", "Blank-12", "BLANK_0006", "NegPrb3", "SystemControl11"),
    *("CD3|CD3E|AHS0033|pAbO", "CD4.CD4.AHS0032.pAbO", "HTO_1", "ERCC-00002"),
]


def test_features_are_known_by_their_type_and_else_by_their_names():
    genes = ["ERCC1", "adt-1", "blanks", "CHRNA1", "RP11-34P13.7", "NEGR1", "KRTAP1-1"]
    var = pd.DataFrame(index=[*genes, *NO_GENES])
    assert list(var.index[is_gene(var, var.index)]) == genes
    var["feature_types"] = ["Genomic Control", *["GEX"] * 7, *[None] * (len(NO_GENES) - 1)]
    assert list(var.index[is_gene(var, var.index)]) == [*genes[1:], NO_GENES[0]]
    assert is_gene(var[8:], var.index[8:]).all()


def test_columns_that_r_has_numbered_are_not_matched():
    pair = query(), experiment()
    pair[0].var_names = pair[1].var_names = [f"V{i + 1}" for i in range(300)]
    with pytest.raises(ValueError, match="genes are numbered"):
        gpuforest.annotate(pair[0], reference=pair[1], labels="type", **QUICK)
