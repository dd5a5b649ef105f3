"""A reference that is too large for memory gives the model that it would give there."""

import zipfile

import anndata
import numpy as np
import pytest
import scipy.sparse as sp

import gpuforest

from .simulate import QUICK, experiment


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
    monkeypatch.setattr("gpuforest.tools.annotation.learning.SAMPLE_ENTRIES", 0)
    wanted = contents(gpuforest.train(reference, **options), tmp_path / "memory.gpf")

    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 7_000)
    backed = anndata.read_h5ad(tmp_path / "reference.h5ad", backed="r")
    assert contents(gpuforest.train(backed, **options), tmp_path / "disk.gpf") == wanted
