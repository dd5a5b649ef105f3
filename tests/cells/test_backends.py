"""Annotation gives the same bits wherever it runs."""

import numpy as np
import pandas as pd
import pytest

import gpuforest

from .simulate import QUICK, atlas

SMALL = QUICK | {"n_markers": 6, "classifier": gpuforest.RandomForestClassifier(5, max_depth=4)}
HARDWARE = [
    {"backend": "cpu", "n_jobs": 3},
    {"backend": "numpy"},
    pytest.param({"backend": "cuda"}, marks=pytest.mark.cupy),
]


def results(reference, hardware):
    """Of logarithms whose columns are in another order, and some of them missing."""
    cells = atlas(2, 11, seed=1)[:, np.random.default_rng(0).permutation(600)[:550]].copy()
    cells.X = cells.X.log1p()
    model = gpuforest.train(reference, "type", **SMALL | hardware)
    gpuforest.annotate(cells, model, **hardware)
    return cells.obs, cells.obsm["gpuforest_proba"]


@pytest.mark.parametrize("hardware", HARDWARE, ids=str)
def test_training_and_annotating_two_families(hardware):
    obs, proba = results(atlas(2, 6), hardware)
    wanted_obs, wanted_proba = results(atlas(2, 6), {"backend": "cpu", "n_jobs": 1})
    pd.testing.assert_frame_equal(obs, wanted_obs, check_exact=True)
    np.testing.assert_array_equal(proba, wanted_proba)
    assert "gpuforest_population" in obs
    assert np.mean(obs["gpuforest_best"].astype(str) == obs["type"]) > 0.8


def test_a_cluster_grows_the_same_forests():
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, protocol="tcp", dashboard_address=None) as client:
        there = gpuforest.train(atlas(1, 6), "type", client=client, **SMALL)
    here = gpuforest.train(atlas(1, 6), "type", **SMALL)
    first, second = (model.references[0].classifiers[0].forest for model in (there, here))
    assert first.backend_ == "dask" and first.forest_ == second.forest_
