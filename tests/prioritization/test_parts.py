"""Draws, folds, permutations and scores."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from gpuforest.tools.prioritization.genes import variable_genes
from gpuforest.tools.prioritization.study import Study
from gpuforest.tools.prioritization.validation import roc_auc

seeds = st.integers(0, 10**6)


@st.composite
def studies(draw):
    """Two conditions, with some samples in both and some in either, of any sizes."""
    n_both = draw(st.integers(0, 4))
    kinds = [(0, 1)] * n_both
    for own in 0, 1:
        kinds += [(own,)] * draw(st.integers(max(2 - n_both, 0), 4))
    cells = [
        (condition, sample)
        for sample, kind in enumerate(kinds)
        for condition in kind
        for _ in range(draw(st.integers(1, 12)))
    ]
    return Study.of(*np.transpose(cells), 2)


@given(studies(), seeds)
def test_a_draw_is_balanced_and_never_splits_a_sample(study, seed):
    n_folds = min(3, study.n_samples.min())
    (draw,) = study.draws(1, 9, n_folds, np.random.default_rng(seed))
    samples = study.unit_samples[study.units[draw.cells]]
    assert len(set(draw.cells)) == len(draw.cells)
    assert list(np.bincount(draw.conditions)) == list(np.bincount(study.conditions).clip(max=9))
    assert len(set(zip(samples, draw.folds, strict=True))) == len(set(samples))
    assert len(set(zip(draw.conditions, draw.folds, strict=True))) == 2 * n_folds


def test_a_large_sample_does_not_dominate_a_draw():
    samples = np.repeat(np.arange(12), [500, *[10] * 11])
    (draw,) = Study.of(samples // 6, samples, 2).draws(1, 18, 3, np.random.default_rng(0))
    assert list(np.bincount(samples[draw.cells])) == [3] * 12


@given(studies(), seeds)
def test_a_permutation_keeps_the_design(study, seed):
    other = study.shuffled(np.random.default_rng(seed))
    assert list(other.n_samples) == list(study.n_samples)
    pairs = set(zip(other.unit_samples, other.unit_conditions, strict=True))
    assert len(pairs) == len(study.unit_samples)  # a sample in both conditions still is


@pytest.mark.parametrize(("samples", "n_ways"), [([0, 1, 2, 3, 4, 5], 10), ([0, 1, 2] * 2, 4)])
def test_permutations_reach_every_relabelling(samples, n_ways):
    study, rng = Study.of(np.repeat([0, 1], 3), np.array(samples), 2), np.random.default_rng(0)
    assert len({study.shuffled(rng).partition for _ in range(200)}) == n_ways


@given(seeds, st.integers(2, 4))
def test_auc(seed, n_conditions):
    rng = np.random.default_rng(seed)
    truth = np.append(np.arange(n_conditions), rng.integers(n_conditions, size=10))
    shares = rng.multinomial(8, [1 / n_conditions] * n_conditions, len(truth)) / 8
    expected = roc_auc_score(truth, shares if n_conditions > 2 else shares[:, 1], multi_class="ovo")
    assert roc_auc(truth, shares) == pytest.approx(expected)


def test_the_genes_that_vary_most_for_their_mean_are_kept():
    rng = np.random.default_rng(0)
    rates = np.geomspace(0.5, 20, 1200) * np.where(
        np.arange(1200) % 2, rng.gamma(1, 1, (200, 1)), 1
    )
    kept = variable_genes(sp.csr_array(np.c_[rng.poisson(rates), np.ones(200)].astype("f4")))
    assert len(kept) == 600 and np.mean(kept % 2) > 0.9
