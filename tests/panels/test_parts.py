"""Each step of the search for a panel, against a naive version or scikit-learn."""

import threading
from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import fbeta_score
from sklearn.tree import DecisionTreeClassifier

from gpuforest.tools.many_forests import ForestRunner
from gpuforest.tools.panels.candidates import binary_scores, medians
from gpuforest.tools.panels.thresholds import SortedGene, best_panel, threshold_of
from gpuforest_kernels.cpu import CpuBackend

seeds = st.integers(0, 10**6)


def raised(seed, n_genes):
    """Cells by genes that tend to be higher in the members, who are also returned."""
    rng = np.random.default_rng(seed)
    is_member = np.arange(60) < 20
    values = rng.poisson(0.5 + 2 * is_member[:, None], (60, n_genes)) * rng.choice(
        [1, 1.5], (60, 1)
    )
    columns = sp.csc_array(values.astype(np.float32))
    return values, [SortedGene.of(columns, gene) for gene in range(n_genes)], is_member


@given(seeds, st.integers(1, 9))
def test_medians(seed, n_cells):
    values = np.random.default_rng(seed).poisson(0.8, (n_cells, 12)).astype(np.float32)
    np.testing.assert_array_equal(medians(sp.csr_array(values))[0], np.median(values, axis=0))


@given(seeds, st.integers(2, 6))
def test_binary_scores(seed, n_clusters):
    averages = np.random.default_rng(seed).poisson(1, (n_clusters, 5)) * 0.7
    expected = [
        [np.maximum(0, 1 - gene / own).sum() / (n_clusters - 1) if own else 0 for own in gene]
        for gene in averages.T
    ]
    np.testing.assert_allclose(binary_scores(averages).T, expected, atol=1e-11)


@given(seeds)
def test_a_threshold_is_as_good_as_a_stumps(seed):
    values, (gene,), is_member = raised(seed, 1)
    is_training = np.arange(60) % 5 > 0
    X, y = values[is_training], is_member[is_training]
    theirs = DecisionTreeClassifier(max_depth=1).fit(X, y).tree_.threshold[0]

    def impurity(threshold):
        return sum(
            side.sum() * y[side].var() for side in (X[:, 0] > threshold, X[:, 0] <= threshold)
        )

    assert impurity(threshold_of(gene, is_member, is_training)) == pytest.approx(impurity(theirs))


def test_a_gene_that_is_lower_in_the_cluster_has_no_threshold():
    _, (gene,), is_member = raised(0, 1)
    assert threshold_of(gene, ~is_member, np.ones(60, bool)) == 0


@pytest.mark.parametrize(("seed", "beta"), [(0, 0.5), (1, 0.5), (2, 0.1), (3, 2)])
def test_the_panel_is_the_best_and_smallest_subset(seed, beta):
    values, genes, is_member = raised(seed, 4)
    used = np.arange(60) % 4 > 0
    passes = values > [threshold_of(gene, is_member, used) for gene in genes]
    subsets = [list(some) for size in range(1, 5) for some in combinations(range(4), size)]
    scores = [fbeta_score(is_member[used], passes[used][:, s].all(1), beta=beta) for s in subsets]
    panel = best_panel(genes, is_member, used, beta)
    assert scores[subsets.index(list(panel.markers))] == max(scores)
    assert len(panel.markers) == len(subsets[np.argmax(scores)])
    np.testing.assert_array_equal(panel.passes, passes[:, panel.markers].all(axis=1))


@pytest.mark.parametrize(("n_threads", "n_items"), [(2, 9), (3, 2), (20, 30), (64, 5), (64, 99)])
def test_items_side_by_side_keep_to_the_threads(n_threads, n_items):
    def share(runner, item):
        threading.Event().wait(0.005)
        return item, threading.get_ident(), runner.backend.n_threads

    results = ForestRunner(CpuBackend(n_threads), int).map(share, range(n_items))
    assert [item for item, *_ in results] == list(range(n_items))
    assert sum({thread: count for _, thread, count in results}.values()) <= n_threads
