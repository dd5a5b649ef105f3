"""References that are too large for memory, or for one classifier."""

import zipfile

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuforest
from gpuforest.tools.annotation.fitting import families

from .simulate import KNOWN, QUICK, accuracy, atlas, experiment, query


def contents(model, path):
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.filterwarnings("ignore:Leaving out")
@pytest.mark.parametrize(
    ("form", "classifier"),
    [
        (sp.csr_matrix, None),
        (sp.csc_matrix, None),
        (sp.csr_matrix.toarray, gpuforest.DecisionTreeClassifier()),
    ],
)
def test_a_backed_reference_trains_the_same(form, classifier, tmp_path, monkeypatch):
    reference = experiment()[np.random.default_rng(0).permutation(200)].copy()
    reference.X = form(reference.X)
    reference.obs.iloc[[*range(30), 77, 199]] = None  # a whole block has no label
    reference.write_h5ad(tmp_path / "reference.h5ad")
    options = {"labels": "type", "classifier": classifier, **QUICK}
    monkeypatch.setattr("gpuforest.tools.annotation.fitting.sample.MAX_ENTRIES", 0)
    wanted = contents(gpuforest.train(reference, **options), tmp_path / "memory.gpf")

    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 7_000)
    backed = anndata.read_h5ad(tmp_path / "reference.h5ad", backed="r")
    assert contents(gpuforest.train(backed, **options), tmp_path / "disk.gpf") == wanted


def test_each_tissue_of_an_atlas_is_learned_as_if_it_were_alone(tmp_path):
    gpuforest.train(atlas(3), "type", **QUICK).save(tmp_path / "atlas.gpf")
    model, cells = gpuforest.load(tmp_path / "atlas.gpf"), atlas(3, 30, seed=1)[:150].copy()
    (reference,) = model.references
    tissues = pd.Index(reference.types).str.extract(r"( of \d|$)")[0]
    assert sorted(pd.crosstab(reference.family, tissues).stack()) == [0] * 6 + [5] * 3
    gpuforest.annotate(cells, model)
    assert accuracy(cells) == 1 and accuracy(cells, "gpuforest_label") > 0.88
    np.testing.assert_allclose(cells.obsm["gpuforest_proba"].sum(axis=1), 1, 1e-5)
    assert model.explain(cells, 35).versus == "CD8 T"
    assert model.markers(2).groupby("type").size().to_dict() == dict.fromkeys(model.classes, 2)


def test_a_cell_reaches_a_type_of_the_next_family(monkeypatch):
    monkeypatch.setattr(families, "MAX_TYPES", 2)
    monkeypatch.setattr(families, "MIN_TYPES", 1)
    monkeypatch.setattr(families, "MAX_MARKERS", 0)
    monkeypatch.setattr(families, "MAX_RELATED", 2)
    monkeypatch.setattr(families, "MAX_CLOSE", 2)
    model = gpuforest.train(experiment(), "type", **QUICK)
    (reference,) = model.references
    family = dict(zip(KNOWN, reference.family, strict=True))
    assert family["B"] != family["CD4 T"] == family["CD8 T"]
    reference.router[0].intercepts[KNOWN.index("B")] += 1e4  # sends all cells to the wrong family
    t_cells = gpuforest.annotate(query()[12:36], model, copy=True)
    assert accuracy(t_cells) > 0.9


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(2, 90), st.integers(0, 99))
def test_families_are_bounded_and_hold_every_type(n_types, seed):
    rng = np.random.default_rng(seed)
    means = rng.random((4, 50))[rng.integers(4, size=n_types)] + rng.random((n_types, 50))
    family, members = families.find_families(means, np.full(n_types, 10**6))
    sizes = np.bincount(family)
    assert sizes.min() >= min(3, n_types) and sizes.max() < families.MAX_TYPES + 8
    assert all(code in members[number] for code, number in enumerate(family))


def test_cells_beyond_the_sample_still_teach_the_discriminant(monkeypatch):
    def centroids():
        (reference,) = gpuforest.train(experiment(400), "type", **QUICK).references
        return reference.classifiers[0].linear[0].centroids

    of_all = centroids()
    monkeypatch.setattr("gpuforest.tools.annotation.fitting.sample.MAX_ENTRIES", 0)
    assert abs(centroids() - of_all).mean() < 0.005  # those of the 30 cells alone are off by 0.04
