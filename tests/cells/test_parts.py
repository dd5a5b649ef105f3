"""The numerical parts, each against a plain calculation."""

import numpy as np
import pytest
from gpuforest.tools.annotation.likeness import Likeness
from gpuforest.tools.annotation.markers import NOISE_FLOOR, Profiles
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import pearsonr
from sklearn.linear_model import LogisticRegression

from gpuforest.data.choice import as_counts
from gpuforest.tools.annotation import linear
from gpuforest.tools.annotation.hierarchy import ROOT, Hierarchy
from gpuforest.tools.annotation.learning import _largest_cap

from .simulate import GENES, KNOWN, experiment, lineage_genes, model, own_genes

CODES = np.repeat(np.arange(5), 40)


def log_values():
    counts = experiment().X.toarray()
    return np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))


def test_marker_effects_from_blocks_equal_those_from_the_whole_matrix(monkeypatch):
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 7_000)
    reference = experiment()
    blocks = as_counts(reference, "reference").blocks(reference.var_names)
    effects = Profiles.of(blocks, CODES, len(GENES)).effects([np.array([0, 1]), np.array([2, 3])])
    own, others = log_values()[CODES == 1], log_values()[np.isin(CODES, [2, 3])]
    spread = np.sqrt(own.var(axis=0) + others.var(axis=0)) + NOISE_FLOOR
    np.testing.assert_allclose(effects[1], (own.mean(0) - others.mean(0)) / spread, atol=1e-4)


@pytest.mark.parametrize("n_types", [2, 5])
def test_the_linear_voter_is_scikit_learns_model(n_types):
    values, codes = log_values()[: 40 * n_types], CODES[: 40 * n_types]
    scores = (values - values.mean(axis=0)) / (values.std(axis=0) + linear.SPREAD_FLOOR)
    plain = LogisticRegression(C=linear.C).fit(scores, codes)
    voter = linear.LinearVoter.fit(values, codes)
    np.testing.assert_allclose(voter.predict_proba(values), plain.predict_proba(scores), atol=0.01)

    values[:, :50], scores[:, :50] = np.nan, scores[codes == 1, :50].mean(axis=0)
    guessed = voter.predict_proba(values, np.eye(n_types)[np.ones_like(codes)])
    np.testing.assert_allclose(guessed, plain.predict_proba(scores), atol=0.01)


def test_likeness_is_a_centred_correlation_over_the_known_genes():
    values = log_values()
    centroids = np.array([values[code == CODES].mean(axis=0) for code in range(5)])
    likeness, _ = Likeness.fit(centroids, np.bincount(CODES), values, CODES)
    values[:, :20] = np.nan
    centre = centroids.mean(axis=0)
    r = pearsonr((values[0] - centre)[20:], (centroids[3] - centre)[20:]).statistic
    z = likeness.z_scores(values[:1], np.array([3]))
    assert z * likeness.spread[3] + likeness.typical[3] == pytest.approx(r, abs=1e-5)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 500), min_size=1, max_size=8), st.integers(200, 2_000))
def test_the_sample_is_the_largest_within_its_budget(sizes, budget):
    taken = np.minimum(sizes, _largest_cap(np.array(sizes), budget)).sum()
    totals = [np.minimum(sizes, cap).sum() for cap in range(501)]
    assert taken == max(total for total in totals if total <= budget)


def test_the_learned_hierarchy_has_the_simulated_lineages():
    assert model().groups == {"CD4 T | CD8 T": ["CD4 T", "CD8 T"], "DC | mono": ["DC", "mono"]}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(2, 30), st.integers(0, 1000))
def test_any_learned_hierarchy_is_a_tree_over_the_types(n_types, seed):
    rng = np.random.default_rng(seed)
    types = [f"type {i}" for i in range(n_types)]
    tree = Hierarchy.learn(types, rng.integers(3, size=(n_types, 4)).astype(float))
    assert sorted(Hierarchy._from_state(tree._state()).types_under[ROOT]) == sorted(types)


@pytest.mark.parametrize(
    "tree",
    [
        {"lymphoid": ["B", {"T": ["CD4 T", "CD8 T"]}]},
        {"lymphoid": {"B": None, "T": ["CD4 T", "CD8 T"], "NK": ["absent"]}},
        {"T": ["CD4 T", "CD8 T"], "lymphoid": ["B", "T"], "alone": ["DC"]},
        {"all": [{"lymphoid": ["B", {"T": ("CD4 T", "CD8 T")}]}, "DC", "mono"]},
    ],
)
def test_the_ways_to_give_a_hierarchy(tree):
    children = {group: set(names) for group, names in Hierarchy.given(tree, KNOWN).children.items()}
    assert list(children.items()) == [
        (ROOT, {"lymphoid", "DC", "mono"}),
        ("lymphoid", {"B", "T"}),
        ("T", {"CD4 T", "CD8 T"}),
    ]


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"x": ["B", "DC"], "y": ["B", "mono"]}, "'B' is in two groups"),
        ({"x": ["y", "B"], "y": ["x", "DC"]}, "inside itself"),
        ({"B": ["CD4 T", "CD8 T"]}, "both a group and a cell type"),
        (["B", "DC"], "maps each group"),
    ],
)
def test_hierarchies_that_are_not_trees(tree, message):
    with pytest.raises(ValueError, match=message):
        Hierarchy.given(tree, KNOWN)


def test_markers_are_the_simulated_genes_with_their_direction():
    table = model().markers(5)
    assert table.groupby("type").size().to_dict() == dict.fromkeys(KNOWN, 5)
    everything = model().markers(None).set_index(["type", "gene"])["direction"]
    for name in ("CD4 T", "DC"):
        best = table.loc[table["type"] == name, "gene"]
        assert best.iloc[0] in own_genes(name)
        assert set(best) <= {*own_genes(name), *lineage_genes(name)}
        assert everything[name, own_genes(name)[0]] == "up"
        assert everything["B", own_genes(name)[0]] == "down"
