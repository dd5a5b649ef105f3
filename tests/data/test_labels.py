import anndata
import numpy as np
import pandas as pd
import pytest

import gpuforest
from gpuforest.data.labels import cell_types, rank_within_type, training_types
from tests.cells.simulate import KNOWN, QUICK, accuracy, experiment, query

FLAT = {**QUICK, "hierarchy": False}


def labelled(values):
    return anndata.AnnData(obs=pd.DataFrame({"type": values}, list("abcd")))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["a", "b", np.nan, "a"], ["a", "b", None, "a"]),
        (["a", "b", "nan", ""], ["a", "b", None, None]),
        (pd.Categorical(["b", "a", "a", "b"], ["unused", "b", "a"]), ["b", "a", "a", "b"]),
        ([2.0, 10.0, np.nan, 2.0], ["2", "10", None, "2"]),
        ([1, "1", "NA", "None"], ["1", "1", None, None]),
        (["Unknown ", "#n/a", "Unknown T", "NK"], [None, None, "Unknown T", "NK"]),
        (["N.A.", "not_assigned", "Unknown cells", "Undetermined"], [None] * 4),
    ],
)
def test_only_real_labels_become_types(values, expected):
    types = cell_types(labelled(values), "type")
    assert [None if pd.isna(name) else name for name in types] == expected
    assert list(types.categories) == sorted(set(expected) - {None})


def test_cells_without_a_label_are_dropped_and_counted():
    reference = experiment()
    reference.obs.loc[reference.obs_names[::10], "type"] = np.nan
    with pytest.warns(UserWarning, match="Leaving out 20 of 200 cells"):
        model = gpuforest.train(reference, "type", **FLAT)
    without = gpuforest.train(reference[reference.obs["type"].notna()], "type", **FLAT)
    assert list(model.classes) == KNOWN
    pd.testing.assert_frame_equal(model.markers(), without.markers())


def test_the_order_of_categories_does_not_matter():
    reference, results = experiment(types=KNOWN[:3]), []
    numbers = reference.obs["type"].map(dict(zip(KNOWN, ["2", "10", "1"], strict=False)))
    for order in (["2", "10", "1"], ["1", "2", "10"]):
        reference.obs["number"] = pd.Categorical(numbers, order)
        result = gpuforest.annotate(
            query(), reference=reference, labels="number", copy=True, **FLAT
        )
        classes = result.uns["gpuforest"]["classes"]
        results.append(pd.DataFrame(result.obsm["gpuforest_proba"], columns=classes))
    pd.testing.assert_frame_equal(*results, check_like=True)
    assert results[0]["2"][:12].min() > 0.5


def test_a_type_with_one_cell_is_left_out_so_that_no_model_holds_a_cell():
    reference = experiment(50, ["B", "mono", "stromal"])[:101]
    with pytest.warns(UserWarning, match=r"types that have one cell: \['stromal'\]"):
        model = gpuforest.train(reference, "type", **QUICK)
    without = gpuforest.train(reference[:100], "type", **QUICK)
    pd.testing.assert_frame_equal(model.markers(None), without.markers(None))
    with pytest.raises(ValueError, match=r"two cells each.*not averages or bulk"):
        gpuforest.train(experiment(1), "type")


def test_a_bulk_reference_is_named_as_a_reason_where_cells_are_unassigned():
    bulk, rng = experiment(3), np.random.default_rng(0)
    bulk.X = experiment(3000).X.toarray().reshape(15, 1000, -1).sum(axis=1)
    cells, strangers = query(), experiment(30, ["stromal"])
    for adata in cells, strangers:
        adata.X.data = rng.binomial(adata.X.data.astype(int), 0.2).astype(np.float32)
    gpuforest.annotate(cells, reference=bulk, labels="type", **QUICK)
    assert accuracy(cells, "gpuforest_label") > 0.6
    with pytest.warns(UserWarning, match=r"match no type.*300 genes.*bulk samples"):
        gpuforest.annotate(strangers, reference=bulk, labels="type", **QUICK)


def test_any_spelling_survives_the_model_file_and_h5ad(tmp_path):
    spellings = ["CD4+/CD25- T", "γδ T", " B, naïve ", "<script>$x^$", "=1+1"]
    reference = experiment()
    reference.obs["type"] = np.repeat(spellings, 40)
    gpuforest.train(reference, "type", **QUICK).save(tmp_path / "model.gpf")
    result = gpuforest.annotate(query(), gpuforest.load(tmp_path / "model.gpf"), copy=True)
    result.obs["type"] = np.repeat(spellings, 12)
    result.write_h5ad(tmp_path / "result.h5ad")
    again = anndata.read_h5ad(tmp_path / "result.h5ad")
    assert sorted(again.uns["gpuforest"]["classes"]) == sorted(spellings)
    assert gpuforest.evaluate(again, "type").accuracy == 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.linspace(0, 1, 200), "continuous"),
        (np.arange(200), "200 different values for 200 cells"),
        ("B", "At least two cell types"),
    ],
)
def test_columns_that_are_not_cell_types(values, message):
    reference = experiment()
    reference.obs["type"] = values
    with pytest.raises(ValueError, match=message):
        gpuforest.train(reference, "type")
    with pytest.raises(ValueError, match=r"no column 'Type'.*\['type'\]"):
        gpuforest.train(reference, "Type")


def test_ranks_number_each_type_from_zero():
    codes = np.random.default_rng(0).integers(4, size=50)
    rank = rank_within_type(codes, np.random.default_rng(1))
    for code in range(4):
        assert sorted(rank[codes == code]) == list(range(np.sum(codes == code)))


@pytest.mark.parametrize("other", ["naïve T ", "naïve\xa0T", "nai\u0308ve T", "Naïve T"])
def test_labels_that_look_alike_are_pointed_out(other):
    adata = experiment(2)
    adata.obs["type"] = ["naïve T", other] * 2 + ["B"] * 6
    with pytest.warns(UserWarning, match="differ only in") as caught:
        assert len(training_types(adata, "type").categories) == 3
    assert ascii(other) in str(caught[0].message)
