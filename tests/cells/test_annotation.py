import json
import subprocess
import sys
import zipfile

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import gpuforest

from .simulate import (
    GENES,
    KNOWN,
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

PARTS = "best", "label", "score", "similarity", "reason"


def test_results_land_where_scanpy_users_look():
    adata = query()
    before = adata.X.copy()
    assert gpuforest.annotate(adata, model(), key_added="mine") is None
    assert list(adata.obs) == ["type", *(f"mine_{part}" for part in PARTS)]
    proba, info = adata.obsm["mine_proba"], adata.uns["mine"]
    np.testing.assert_allclose(proba.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(proba.max(axis=1), adata.obs["mine_score"])
    assert list(info["classes"][proba.argmax(axis=1)]) == list(adata.obs["mine_best"])
    assert (info["matrix"], info["scale"], info["params"]["n_markers"]) == ("X", "counts", 30)
    assert accuracy(adata, "mine_best") == 1
    assert accuracy(adata, "mine_label") > 0.88
    assert (before != adata.X).nnz == 0


def test_copy_leaves_the_query_alone():
    adata = query()
    assert "gpuforest_best" in annotated(adata).obs
    assert (list(adata.obs), list(adata.obsm), list(adata.uns)) == (["type"], [], [])


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 59), min_size=1, max_size=20, unique=True))
def test_a_cell_does_not_depend_on_the_others(rows):
    result = annotated(query()[rows])
    pd.testing.assert_frame_equal(
        result.obs.astype({"gpuforest_label": str, "gpuforest_best": str}),
        expected().obs.iloc[rows].astype({"gpuforest_label": str, "gpuforest_best": str}),
    )


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix, sp.csr_matrix.toarray])
def test_backed_files_in_small_blocks_are_as_in_memory(form, tmp_path, monkeypatch):
    wanted, adata, path = expected(), query(), tmp_path / "query.h5ad"
    adata.X = form(adata.X)
    adata.write_h5ad(path)
    content = path.read_bytes()
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 7_000)
    backed = anndata.read_h5ad(path, backed="r")
    assert_same_result(annotated(backed[10:30]), wanted[10:30])
    gpuforest.annotate(backed, model())
    assert_same_result(backed, wanted)
    assert path.read_bytes() == content


def test_unknown_types_and_empty_cells_are_unassigned():
    with pytest.warns(UserWarning, match="as a whole is unlike the reference"):
        strangers = annotated(experiment(20, ["stromal"], seed=2))
    assert (strangers.obs["gpuforest_label"] == "unassigned").mean() > 0.9
    assert set(strangers.obs["gpuforest_best"]) <= set(KNOWN)
    empty = annotated(anndata.AnnData(np.zeros((2, len(GENES))), var=query().var))
    assert list(empty.obs["gpuforest_label"]) == ["unassigned"] * 2
    assert list(empty.obs["gpuforest_reason"]) == ["has no markers"] * 2


def test_a_cell_stops_where_the_evidence_stops():
    tree = {"T": ["CD4 T", "CD8 T"], "myeloid": ["DC", "mono", "misspelt"]}
    with pytest.warns(UserWarning, match=r"no reference has: \['misspelt'\]"):
        given_tree = gpuforest.train(experiment(), "type", hierarchy=tree, **QUICK)
    neither = experiment(40, ["CD4 T"], seed=2)
    other = experiment(40, ["CD8 T"], seed=3).X.toarray()
    neither.X = np.where(np.isin(GENES, own_genes("CD4 T")), other, neither.X.toarray())
    gpuforest.annotate(neither, given_tree)
    assert (neither.obs["gpuforest_label"] == "T").sum() >= 5
    assert set(neither.obs["gpuforest_label"]) <= {"T", "CD4 T", "CD8 T", "unassigned"}


def test_references_with_other_genes_and_types_vote_together():
    first = experiment(types=["B", "CD4 T", "mono"])[:, 10:]
    second = experiment(types=["B", "CD8 T", "DC"], seed=5)[:, :-50].copy()
    second.obs = second.obs.rename(columns={"type": "kind"})
    result = query()
    gpuforest.annotate(result, reference=[first, second], labels=["type", "kind"], **QUICK)
    assert list(result.uns["gpuforest"]["classes"]) == KNOWN
    assert list(result.uns["gpuforest"]["overlap"]["shared_genes"]) == [290, 250]
    assert accuracy(result) > 0.95
    assert accuracy(result, "gpuforest_label") > 0.85


@pytest.mark.parametrize("bootstrap", [True, False])
def test_another_classifier_on_all_genes(bootstrap):
    forest = gpuforest.RandomForestClassifier(30, bootstrap=bootstrap)
    options = {**QUICK, "n_markers": None, "hierarchy": False, "linear": False}
    custom = gpuforest.train(experiment(), "type", classifier=forest, **options)
    assert not hasattr(forest, "classes_")
    assert custom.markers(None)["gene"].nunique() == len(GENES)
    result = gpuforest.annotate(query(), custom, copy=True)
    assert accuracy(result) > 0.95
    assert list(custom.explain(query(), 0).genes)[-2:] == ["total", "forest"]


def test_a_stack_is_seeded_and_saved_like_any_classifier(tmp_path):
    stack = gpuforest.StackingClassifier([("forest", gpuforest.RandomForestClassifier(20))])
    options = {"classifier": stack, "hierarchy": False, **QUICK}
    gpuforest.train(experiment(), "type", **options).save(tmp_path / "stack.gpf")
    loaded = gpuforest.load(tmp_path / "stack.gpf")
    first = gpuforest.annotate(query(), loaded, copy=True)
    again = gpuforest.annotate(query(), reference=experiment(), labels="type", copy=True, **options)
    np.testing.assert_allclose(first.obsm["gpuforest_proba"], again.obsm["gpuforest_proba"])
    assert accuracy(first) > 0.95
    assert len(loaded.markers(2)) == 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gpuforest.annotate(query()), "either a model"),
        (lambda: gpuforest.annotate(query(), experiment()), "is a AnnData"),
        (lambda: gpuforest.annotate(query().X, model()), "must be an AnnData"),
        (lambda: annotated(query()[:0]), "has no cells"),
        (lambda: annotated(query(), n_markers=5), "does not take n_markers"),
        (lambda: annotated(query(), strictness=2), "strictness must be a number from 0 to 1"),
        (lambda: annotated(query(), strictnes=1), r"annotate\(\) got an unexpected keyword"),
        (lambda: annotated(query(), layer="counts"), "no layer 'counts'"),
        (lambda: annotated(query(), use_raw=True), "has no raw"),
        (lambda: annotated(anndata.AnnData(obs=query().obs)), "X is empty"),
        (lambda: gpuforest.train(experiment()[:, :1], "type"), "two genes"),
        (lambda: gpuforest.train(experiment(), ["type", "type"]), "1 references and 2 names"),
        (lambda: gpuforest.train(experiment(), "type", n_markers=0), "positive integer"),
        (
            lambda: gpuforest.train(experiment(), "type", classifier=LogisticRegression()),
            "must be a gpuforest classifier",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.gpf"
    model().save(path)
    return path


def test_a_saved_model_predicts_the_same(model_file):
    result = gpuforest.annotate(query(), gpuforest.load(model_file), copy=True)
    pd.testing.assert_frame_equal(result.obs, expected().obs)


def test_a_saved_model_holds_no_cells(tmp_path):
    gpuforest.train(experiment(103, KNOWN[:3]), "type", **QUICK).save(tmp_path / "model.gpf")
    with np.load(tmp_path / "model.gpf") as archive:
        shapes = [archive[name].shape for name in archive.files if name.isdigit()]
        assert b"cell0-" not in archive["model.json"]
    assert shapes
    assert not any(shape[0] in (309, 206) for shape in shapes)  # the reference, or its T cells


def test_a_model_loads_without_anndata_or_matplotlib(model_file):
    code = (
        "import sys, gpuforest; gpuforest.load(sys.argv[1]); "
        "print([m for m in ('anndata', 'scanpy', 'matplotlib') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code, model_file]).strip() == b"[]"


def places(value):
    """Every (container, key) of a header, bar most items of long lists."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 3)):
            yield value, key
            if key != "forest":
                yield from places(value[key])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.data())
def test_an_edited_model_is_refused_or_predicts(model_file, data):
    with zipfile.ZipFile(model_file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["model.json"])
    spots = list(places(header["model"]))
    index = st.integers(0, len(spots) - 1)
    (container, key), (donor, donor_key) = spots[data.draw(index)], spots[data.draw(index)]
    swapped = json.loads(json.dumps(donor[donor_key]))
    container[key] = data.draw(st.sampled_from([swapped, None, -1, 0.5, "B", []]))
    edited = model_file.with_name("edited.gpf")
    with zipfile.ZipFile(edited, "w") as archive:
        for name, content in (members | {"model.json": json.dumps(header)}).items():
            archive.writestr(name, content)
    try:
        loaded = gpuforest.load(edited)
    except gpuforest.ModelFileError as error:
        assert "damaged" in str(error)
    else:
        result = gpuforest.annotate(query()[::6], loaded, copy=True, n_jobs=1)
        assert np.isfinite(result.obsm["gpuforest_proba"]).all()
