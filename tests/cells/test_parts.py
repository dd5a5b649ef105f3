"""The numerical parts, each against a plain calculation."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression

from gpuforest.data.choice import as_counts
from gpuforest.engine import backends
from gpuforest.tools.annotation.cells import CellBlock, CellReader
from gpuforest.tools.annotation.fitting import folds, linear, profiles
from gpuforest.tools.annotation.fitting.blend import fit_blend
from gpuforest.tools.annotation.fitting.profiles import NOISE_FLOOR, Profiles, ProfileSums
from gpuforest.tools.annotation.fitting.sample import largest_cap
from gpuforest.tools.annotation.fitting.simulation import simulate
from gpuforest.tools.annotation.hierarchy import ROOT, Hierarchy, group_name
from gpuforest.tools.annotation.inputs.labelled import near_matches

from .simulate import GENES, KNOWN, experiment, lineage_genes, model, own_genes

CODES = np.repeat(np.arange(5), 40)
HOST = backends.host(1)


def reader_of(values, genes=GENES, scale="counts"):
    adata = anndata.AnnData(values, var=pd.DataFrame(index=genes))
    matrix = as_counts(adata, "reference", scale=scale)
    return CellReader(HOST, matrix, matrix.genes)


def molecules_of(reader):
    ((rows, cells),) = reader.blocks()
    counts = cells.counts(rows, np.arange(len(reader.genes))).toarray()
    return pd.DataFrame(counts, columns=reader.matrix.genes), cells.depth


def hellinger(counts):
    return (0.6 * np.sqrt(counts / counts.mean(axis=1, keepdims=True))).astype(np.float32)


def proba_of(member, values, measured=None):
    measured = np.arange(values.shape[1]) if measured is None else measured
    weights, intercepts = member.on(measured)
    return softmax(values[:, measured] @ weights + intercepts, axis=1)


def log_values():
    counts = experiment().X.toarray()
    return np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))


def test_effects_without_a_fold_equal_those_of_the_other_cells(monkeypatch):
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 7_000)
    reader, fold = reader_of(experiment().X), np.arange(200) % 4 - 1
    sums = ProfileSums.of(reader, CODES, fold, False)
    effects = sums.profiles(np.arange(5), 2).effects()[:, reader.matrix.genes.get_indexer(GENES)]
    own, others = (log_values()[cells & (fold != 2)] for cells in (CODES == 1, CODES != 1))
    spread = np.sqrt(own.var(axis=0) + others.var(axis=0)) + NOISE_FLOOR
    np.testing.assert_allclose(effects[1], (own.mean(0) - others.mean(0)) / spread, atol=1e-4)


def test_many_types_each_keep_their_best_markers(monkeypatch):
    monkeypatch.setattr(profiles, "MAX_MARKERS", 300)
    mean = np.random.default_rng(0).random((20, 2_000))
    summaries = Profiles(mean, np.ones_like(mean), mean, mean)
    chosen = summaries.markers(100)[0].genes
    assert 280 <= len(chosen) <= 300
    assert np.isin(np.argsort(-summaries.effects(), axis=1)[:, :15], chosen).all()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_normalised_cells_get_their_counts_back(seed):
    counts = experiment(2, seed=seed).X.toarray()
    factors = np.random.default_rng(seed).lognormal(0, 3, (10, 1))
    found, depth = molecules_of(reader_of(counts * factors))
    np.testing.assert_allclose(found[GENES], counts, 1e-6)
    np.testing.assert_allclose(depth, counts.sum(axis=1), 1e-6)


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from(["counts", "log1p", "log2", "log10", "sqrt"]))
def test_molecules_are_the_sums_by_name_over_their_first_decile(seed, scale):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(0, 1, (6, 60)) * (rng.random((6, 60)) < 0.6)
    values[0], values[1, :5] = np.sort(values[0]), 1e-9
    names = [f"G{number}" for number in rng.integers(45, size=60)]
    logs = {"log1p": 1, "log2": np.log(2), "log10": np.log(10)}
    stored = np.log1p(values) / logs[scale] if scale in logs else values
    found, _ = molecules_of(reader_of(np.sqrt(values) if scale == "sqrt" else stored, names, scale))
    sums = pd.DataFrame(values.T, names).groupby(level=0).sum().T
    for cell, own in sums.iterrows():
        sizeable = np.sort(own[own >= 1e-4 * own[own > 0].mean()])
        np.testing.assert_allclose(found.loc[cell], own / sizeable[len(sizeable) // 10], 1e-5)


def test_simulated_cells_are_like_their_type_at_many_depths():
    counts = experiment().X.toarray()
    real = np.array([counts[code == CODES].mean(axis=0) for code in range(5)])
    new = list(simulate(counts, CODES, 300, np.random.default_rng(0)))
    correlation = np.corrcoef([cells.mean(axis=0) for cells in new], real)[:5, 5:]
    assert (np.diag(correlation) > 0.98).all()
    assert list(correlation.argmax(axis=1)) == [0, 1, 2, 3, 4]
    low, high = np.quantile(new[0].sum(axis=1) / real[0].sum(), [0.05, 0.95])
    assert low < 0.35 and high > 1.2


@pytest.mark.parametrize("n_genes", [100, 300], ids=["more cells", "more genes"])
def test_the_discriminant_is_bayes_rule_for_one_shrunken_covariance(n_genes):
    values = hellinger(experiment().X.toarray())[:, -n_genes:]
    means = np.array([values[code == CODES].mean(axis=0) for code in range(5)])
    pooled, shrinkage = np.cov((values - means[CODES]).T, bias=True), n_genes / (n_genes + 200)
    diagonal = np.diag(shrinkage * np.diag(pooled) + linear.VARIANCE_FLOOR)
    normal = multivariate_normal(cov=(1 - shrinkage) * pooled + diagonal)
    logs = np.transpose([normal.logpdf(values - mean) for mean in means])
    found = proba_of(linear.fit_discriminant(values, CODES), values)
    np.testing.assert_allclose(found, softmax(logs / linear.TEMPERATURE, axis=1), atol=1e-4)


@pytest.mark.parametrize("n_types", [2, 5])
def test_the_logistic_member_is_scikit_learns_model(n_types):
    values, codes = log_values()[: 40 * n_types], CODES[: 40 * n_types]
    scores = (values - values.mean(axis=0)) / (values.std(axis=0) + linear.SPREAD_FLOOR)
    weight = np.full(len(codes), linear.INVERSE_PENALTY / len(GENES))  # as C does
    plain = LogisticRegression().fit(scores, codes, sample_weight=weight)
    member = linear.fit_logistic(values, codes)
    found = proba_of(member, values)
    np.testing.assert_allclose(found, plain.predict_proba(scores), atol=0.02)

    scores[:, :50] = 0
    guessed = proba_of(member, values, np.arange(50, len(GENES)))
    np.testing.assert_allclose(guessed, plain.predict_proba(scores), atol=0.05)


def test_the_blend_calibrates_a_timid_member_and_ignores_a_useless_one():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 2, (5_000, 4))
    truth = softmax(odds, axis=1)
    codes = (truth.cumsum(axis=1) > rng.random((5_000, 1))).argmax(axis=1)
    held_out = softmax([rng.normal(0, 2, odds.shape), odds / 2], axis=2)
    blend = fit_blend(["forest", "logistic"], held_out, codes, np.bincount(codes))
    assert abs(held_out[1] - truth).mean() > 0.07
    odds = np.tensordot(blend.weights, np.log(held_out + blend.floors[:, None, None]), 1)
    assert abs(softmax(odds + blend.offsets, axis=1) - truth).mean() < 0.035


def test_the_proportions_of_a_large_reference_count_for_more():
    held_out, codes = np.full((1, 40, 2), 0.5), np.arange(40) % 2
    small, large = (
        fit_blend(["forest"], held_out, codes, np.array([9, 1]) * n) for n in (99, 10**5)
    )
    assert np.ptp(small.offsets) < 0.5 * np.log(9)
    assert np.ptp(large.offsets) == pytest.approx(0.75 * np.log(9))


@pytest.mark.parametrize("share", [0.3, 1, 5])
def test_similarity_holds_at_any_depth(share):
    (reference,) = model().references
    columns = [GENES.index(gene) for gene in reference.genes]
    rates = experiment(100, ["DC"], seed=3).X.toarray().mean(axis=0)
    counts = np.random.default_rng(0).poisson(share * rates, (200, len(rates)))
    cells = CellBlock.of(HOST, sp.csr_array(counts[:, columns]), counts.sum(axis=1, dtype=float))
    terms = [
        reference.similarity_terms(cells, np.arange(200), np.full(200, code)) for code in range(5)
    ]
    medians = [np.median(kept - loss) for kept, loss, _ in terms]
    assert medians.pop(KNOWN.index("DC")) > 0.6
    assert max(medians) < 0.34


def test_a_cell_stops_at_the_smallest_group_that_is_probable():
    tree = Hierarchy.given({"lymphoid": ["B", {"T": ["CD4 T", "CD8 T"]}]}, KNOWN)
    proba = np.array([[0.1, 0.5, 0.4, 0, 0], [0.3, 0.4, 0.3, 0, 0], [0, 0.4, 0.3, 0.3, 0]])
    assert list(tree.narrowest(KNOWN, proba, np.array([1, 1, 1]))) == [
        "T",
        "lymphoid",
        ROOT,
    ]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 12), min_size=2, max_size=6), st.integers(2, 6), st.integers(0, 99))
def test_folds_keep_batches_whole_and_leave_every_type_two_cells(sizes, n_batches, seed):
    rng = np.random.default_rng(seed)
    codes = np.repeat(np.arange(len(sizes)), sizes)
    batches = np.r_[0, 1, rng.integers(n_batches, size=len(codes) - 2)]
    by_batch, confined = folds.by_batch(codes, batches, 3, rng)
    whole = ~np.isin(codes, confined)
    assert all(len(set(by_batch[whole & (batches == b)])) <= 1 for b in range(n_batches))
    for fold in by_batch, folds.by_cell(codes, 3, rng):
        for number in range(3):
            assert np.bincount(codes[fold != number], minlength=len(sizes)).min() >= 2


@pytest.mark.parametrize(
    ("first", "second", "is_near"),
    [
        ("CD14+ Monocyte", "CD14+ Monocytes", True),
        ("B cells", "B", True),
        ("NK_cell", "nk", True),
        ("CD14 Mono", "Monocytes (CD14+)", True),
        ("T-cells", "T cell", True),
        ("CD4 T", "CD8 T", False),
        ("CD16+ NK", "CD16- NK", False),
        ("CD1", "CD14", False),
        ("DC", "pDC", False),
        ("T", "CD4 T", False),
    ],
)
def test_names_that_nearly_match(first, second, is_near):
    assert bool(near_matches([[first, "beta"], [second, "beta"]])) == is_near
    assert not near_matches([[first, second], [second]])


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 500), min_size=1, max_size=8), st.integers(200, 2_000))
def test_the_sample_is_the_largest_within_its_budget(sizes, budget):
    taken = np.minimum(sizes, largest_cap(np.array(sizes), budget)).sum()
    totals = [np.minimum(sizes, cap).sum() for cap in range(501)]
    assert taken == max(total for total in totals if total <= budget)


@pytest.mark.parametrize(
    ("members", "taken", "name"),
    [
        (["delta", "beta"], [], "beta | delta"),
        (["Pvalb_Wt1", "Pvalb_Gpx3", "Pvalb_Tpbg"], [], "Pvalb group"),
        (["CD4+ T cells", "CD8+ T cells", "regulatory T cells"], [], "T cells group"),
        (["T cells", "B cells", "NK cells"], [], "T cells group"),
        (["T", "B", "NK"], ["T group"], "wider T group"),
    ],
)
def test_a_group_has_a_short_name(members, taken, name):
    assert group_name(members, set(taken)) == name


def test_the_learned_hierarchy_has_the_simulated_lineages():
    assert model().groups == {"CD4 T | CD8 T": ["CD4 T", "CD8 T"], "DC | mono": ["DC", "mono"]}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(2, 30), st.integers(0, 1000))
def test_any_learned_hierarchy_is_a_tree_over_the_types(n_types, seed):
    rng = np.random.default_rng(seed)
    types = [f"type {i}" for i in range(n_types)]
    tree = Hierarchy.learn(
        types, rng.integers(3, size=(n_types, 4)).astype(float), rng.random(n_types)
    )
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
    assert set(table["direction"]) == {"up"}
    assert table.groupby("type").size().to_dict() == dict.fromkeys(KNOWN, 5)
    everything = model().markers(None).set_index(["type", "gene"])["direction"]
    for name in ("CD4 T", "DC"):
        best = table.loc[table["type"] == name, "gene"]
        assert best.iloc[0] in own_genes(name)
        assert set(best) <= {*own_genes(name), *lineage_genes(name)}
        assert everything[name, own_genes(name)[0]] == "up"
        assert everything["B", own_genes(name)[0]] == "down"
