"""Proximities against their definition, and the search for planted wrong labels."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, roc_auc_score, silhouette_score

import gpuforest as gf
from tests.inspection.models import ALL, X, fitted, left_out, on_a_table


def share_a_leaf(model, rows):
    """bool (rows, rows, trees)."""
    leaves = model.apply(rows).reshape(rows.shape[0], -1)
    return leaves[:, None] == leaves


@pytest.mark.parametrize("kind", ALL)
def test_proximity_is_the_share_of_trees(kind):
    model, _ = fitted(kind)
    np.testing.assert_array_equal(
        gf.proximity(model, sp.csr_array(X)), share_a_leaf(model, X).mean(2)
    )


def test_out_of_bag_proximity_counts_the_trees_that_drew_neither_row():
    y = fitted("forest")[1]
    model = gf.RandomForestClassifier(70, random_state=0, n_jobs=1).fit(X, y)
    unseen = left_out(model, y)
    both = unseen[:, None] & unseen
    expected = (share_a_leaf(model, X) & both).sum(axis=2) / np.maximum(both.sum(axis=2), 1)
    np.testing.assert_array_equal(gf.proximity(model, X, y, out_of_bag=True), expected)
    check_graph(gf.proximity(model, X, y, k=4, out_of_bag=True), expected, 4)


def check_graph(graph, full, k):
    found, full = graph.toarray(), full - np.eye(len(full))
    np.testing.assert_array_equal(found, found.T)
    np.testing.assert_array_equal(found[found > 0], full[found > 0])
    np.testing.assert_array_equal(np.sort(found)[:, -k:], np.sort(full)[:, -k:])
    assert graph.nnz == np.count_nonzero(found) <= 2 * k * len(full)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(ALL), st.integers(1, 240), st.integers(1, 50))
def test_the_graph_holds_the_k_nearest(kind, n_rows, k):
    model, _ = fitted(kind)
    check_graph(
        gf.proximity(model, X[:n_rows], k=k), share_a_leaf(model, X[:n_rows]).mean(axis=2), k
    )


def test_ties_make_no_hubs_and_no_square_array():
    model, n_rows = fitted("tree")[0], 3000
    gf.proximity(model, X, k=5)  # compiles
    tracemalloc.start()
    graph = gf.proximity(model, np.ones((n_rows, 8)), k=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.diff(graph.indptr).max() < 30
    assert peak < n_rows**2 / 2


@pytest.fixture(scope="module")
def blobs():
    return make_blobs(450, 10, centers=3, cluster_std=2.5, random_state=0)


UMAP = """
import anndata, numpy, scanpy
cells = anndata.read_h5ad("cells.h5ad")
scanpy.tl.umap(cells, maxiter=20)
numpy.save("umap.npy", cells.obsm["X_umap"])
"""


@pytest.mark.parametrize("key", [None, "forest"])
def test_scanpy_takes_the_graph(blobs, key, tmp_path):
    import anndata
    import scanpy

    rows, y = blobs
    model = gf.RandomForestClassifier(30, random_state=0, n_jobs=1).fit(rows, y)
    cells = anndata.AnnData(sp.csr_matrix(rows))
    gf.store_neighbors(cells, gf.proximity(model, cells.X, k=15), key_added=key)
    graph = key and cells.obsp[f"{key}_connectivities"]
    scanpy.tl.leiden(cells, 0.2, flavor="igraph", n_iterations=2, adjacency=graph)
    assert adjusted_rand_score(y, cells.obs["leiden"]) > 0.9
    if key is None:
        cells.write_h5ad(tmp_path / "cells.h5ad")
        interpreted = os.environ | {"NUMBA_DISABLE_JIT": "1"}  # compiling UMAP takes far longer
        subprocess.run([sys.executable, "-c", UMAP], cwd=tmp_path, env=interpreted, check=True)
        assert silhouette_score(np.load(tmp_path / "umap.npy"), y) > 0.5


def test_planted_wrong_labels_score_highest(blobs):
    rows, y = blobs
    given = np.where(np.arange(450) < 20, (y + 1) % 3, y)
    model = gf.RandomForestClassifier(60, random_state=0, n_jobs=1).fit(rows, given)
    table = gf.mislabel_scores(model, rows, given)
    assert roc_auc_score(given != y, table["score"]) > 0.99
    np.testing.assert_array_equal(table["label"], given)
    assert (table["suggested"][:20] == y[:20]).mean() >= 0.9


def test_the_score_is_the_share_of_proximity_to_other_labels():
    model, table, y = on_a_table()
    mates = share_a_leaf(model, table) & ~np.eye(len(y), dtype=bool)[:, :, None]
    near = (mates / np.maximum(mates.sum(1, keepdims=True), 1) * left_out(model, y)[:, None]).sum(2)
    found, voted = gf.mislabel_scores(model, table, y), near.any(axis=1)
    others = np.asarray(y)[:, None] != np.asarray(y)
    expected = (near * others)[voted].sum(axis=1) / near[voted].sum(axis=1)
    np.testing.assert_allclose(found["score"][voted], expected, atol=1e-12)
    assert found.index.equals(table.index)
    assert (~voted).any() and found.loc[~voted, ["score", "suggested"]].isna().all(axis=None)


def test_refusals(monkeypatch):
    model, _ = fitted("forest")
    for k in 0, 2.5:
        with pytest.raises(ValueError, match="k must be"):
            gf.proximity(model, X, k=k)
    with pytest.raises(ValueError, match="requires y"):
        gf.proximity(model, X, out_of_bag=True)
    monkeypatch.setattr("gpuforest.inspection.proximity.free_host_bytes", lambda: 1000)
    with pytest.raises(MemoryError, match="Pass k="):
        gf.proximity(model, X)


@pytest.mark.parametrize("out_of_bag", [False, True])
@pytest.mark.parametrize("separation", [0.5, 3, 30])
def test_neighbours_in_large_leaves_are_the_nearest_and_are_spread_out(separation, out_of_bag):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1500)
    cells = rng.normal(size=(1500, 6)) + separation * y[:, None]
    model = gf.RandomForestClassifier(30, max_depth=3, random_state=0).fit(cells, y)
    graph, full = (gf.proximity(model, cells, y, k=k, out_of_bag=out_of_bag) for k in (4, None))
    np.fill_diagonal(full, 0)
    np.testing.assert_array_equal(np.sort(graph.toarray())[:, -4:], np.sort(full)[:, -4:])
    np.testing.assert_array_equal(graph.data, full[graph.nonzero()])
    assert np.diff(graph.indptr).max() < 100
