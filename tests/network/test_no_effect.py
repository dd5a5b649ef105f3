"""What a network reports of genes that have nothing to do with each other."""

import anndata
import numpy as np
import pytest

import gpuforest

N_CELLS, N_GENES = 800, 300
METHODS = {"grnboost2": 60, "genie3": 40}  # and their trees
HIGHEST_R2 = {"grnboost2": 0.04, "genie3": 0.08}  # of 30 targets, in so few cells
each_method = pytest.mark.parametrize("method", METHODS)


def independent_counts(log_mean=1.5):
    rng = np.random.default_rng(0)
    means = np.outer(rng.lognormal(0, 0.4, N_CELLS), rng.lognormal(log_mean, 0.7, N_GENES))
    return rng.poisson(means).astype(np.float32)


def infer(values, method, **more):
    cells = anndata.AnnData(values)
    genes = cells.var_names[:30], cells.var_names[30:60]
    more |= {"method": method, "return_scores": True, "backend": "cpu", "n_jobs": 1}
    return gpuforest.infer_network(cells, *genes, METHODS[method], **more)


def normalised_to_two_totals(counts):
    totals = np.where(np.arange(N_CELLS) % 3, 1e4, 1e6)[:, None]
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * totals).astype(np.float32)


@each_method
@pytest.mark.parametrize(
    "change",
    [
        np.array,
        normalised_to_two_totals,
        pytest.param(lambda counts: np.tile(counts, (2, 1)), id="every cell twice"),
    ],
)
def test_no_target_is_predicted(method, change):
    r2 = infer(change(independent_counts()), method)[1]["r2"]
    assert r2.mean() < 0.005 and r2.max() < HIGHEST_R2[method]


def test_depth_would_be_taken_for_regulation_if_counts_were_not_normalised():
    assert (infer(independent_counts(), "grnboost2", normalize=False)[1]["r2"] > 0.05).sum() >= 20


@each_method
def test_a_batch_that_lacks_some_genes_does_not_make_them_predict_each_other(method):
    counts = independent_counts(log_mean=-0.5)
    counts[: N_CELLS // 6, ::3] = 0
    with pytest.warns(UserWarning, match="Left out"):
        r2 = infer(counts, method)[1]["r2"]
    assert r2.mean() < 0.005 and r2.max() < HIGHEST_R2[method]


@each_method
def test_signs_are_a_toss_of_a_coin_and_no_regulator_leads(method):
    edges = infer(np.random.default_rng(0).normal(size=(N_CELLS, 60)), method)[0]
    assert abs(edges["sign"].mean()) < 3 / len(edges) ** 0.5
    shares = edges.groupby("TF")["importance"].sum() / edges["importance"].sum()
    assert len(shares) == 30 and shares.max() < 1.5 / 30


def test_the_best_edge_of_noise_stands_far_below_a_true_one():
    counts = independent_counts()
    counts[:, 30] = np.random.default_rng(1).poisson(counts[:, 0])
    edges = infer(counts, "grnboost2")[0]
    assert edges.loc[0, ["TF", "target", "sign"]].tolist() == ["0", "30", 1]
    assert edges["importance"][1] < edges["importance"][0] / 5
