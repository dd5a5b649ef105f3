"""A reference that is too large for memory gives the model that it would give there."""

import tracemalloc
import zipfile

import anndata
import numpy as np
import pytest
import scipy.sparse as sp

import gpuforest
from gpuforest.data import spool
from gpuforest.data.blocks import Streamed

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
def test_a_backed_and_spooled_reference_trains_the_same(form, classifier, tmp_path, monkeypatch):
    reference = experiment()[np.random.default_rng(0).permutation(200)].copy()
    reference.X = form(reference.X)
    reference.obs.iloc[[*range(30), 77, 199]] = None  # a whole block has no label
    reference.write_h5ad(tmp_path / "reference.h5ad")
    options = {"labels": "type", "classifier": classifier, **QUICK}
    monkeypatch.setattr(
        "gpuforest.tools.annotation.learning.SAMPLE_ENTRIES", 0
    )  # 20 cells of each type
    wanted = contents(gpuforest.train(reference, **options), tmp_path / "memory.gpf")

    monkeypatch.setattr(spool, "HELD_BYTES", 1_000)
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 7_000)
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 7_000)
    backed = anndata.read_h5ad(tmp_path / "reference.h5ad", backed="r")
    assert contents(gpuforest.train(backed, **options), tmp_path / "disk.gpf") == wanted


def test_a_spool_gives_its_rows_back_and_does_not_hold_them(monkeypatch):
    monkeypatch.setattr(spool, "HELD_BYTES", 100_000)
    block = sp.random_array((100, 200), density=0.5, format="csr", dtype="f4", rng=0)
    tracemalloc.start()
    with spool.spooled((block * (i + 1) for i in range(100)), 200) as rows:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert isinstance(rows, Streamed)
        assert rows.shape == (10_000, 200)
        assert (rows.read(190, 210) != sp.vstack([block[90:] * 2, block[:10] * 3])).nnz == 0
    assert peak < 100 * block.nnz * 8 / 5
