import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuforest
from gpuforest.data.choice import as_counts
from gpuforest.data.matrix import log_normalise
from gpuforest.data.survey import survey
from tests.cells.simulate import QUICK, annotated, assert_same_result, experiment, query


def normalised(target_sum, base=None):
    adata = query()
    sc.pp.normalize_total(adata, target_sum=target_sum)
    sc.pp.log1p(adata, base=base)
    del adata.uns["log1p"]
    return adata


def z_scores():
    adata = normalised(1e4)
    adata.X = sc.pp.scale(adata.X.toarray())
    return adata


def judged(values, stated=None):
    return survey([sp.csr_array(values, dtype=float)], values.shape, stated, None).scale


@pytest.mark.parametrize(
    ("target_sum", "base", "name"),
    [(1e4, None, "log1p"), (None, None, "log1p"), (1e6, 2, "log2"), (1e4, 10, "log10")],
)
def test_every_scale_gives_the_labels_of_counts(target_sum, base, name):
    result = annotated(normalised(target_sum, base))
    assert result.uns["gpuforest"]["scale"] == name
    assert_same_result(result)


def test_normalising_agrees_with_scanpy():
    expression = as_counts(query(), "query")
    (counts,) = expression.blocks(query().var_names)
    np.testing.assert_allclose(
        log_normalise(counts).toarray(), normalised(1e4).X.toarray(), rtol=1e-5
    )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    base=st.sampled_from([(np.e, "log1p"), (2, "log2"), (10, "log10")]),
    total=st.floats(200, 1e6),
    n_cells=st.integers(1, 20),
    n_genes=st.integers(60, 300),
)
def test_the_base_shows_in_any_subset_of_cells_and_genes(base, total, n_cells, n_genes):
    counts = query().X.toarray()[:n_cells]
    logs = np.log1p(counts / counts.sum(axis=1, keepdims=True) * total) / np.log(base[0])
    scale = judged(logs[:, -n_genes:].astype(np.float32))
    assert (scale.name, scale.is_proved, scale.exceptions) == (base[1], True, None)


@pytest.mark.parametrize("n_cells", [1, 30])
def test_length_normalised_values_show_their_base_by_their_totals(n_cells):
    rates = np.random.default_rng(0).gamma(0.5, size=(n_cells, 200))
    tpm = 1e6 * rates / rates.sum(axis=1, keepdims=True)
    assert judged(np.log2(tpm + 1)).name == "log2"
    assert judged(tpm).name == "counts"


def blurred(adata, base, total=1e4):
    """Logarithms of length-normalised values, with genes dropped so that totals differ."""
    rng = np.random.default_rng(0)
    values = adata.X.toarray() * rng.lognormal(0, 0.2, adata.shape)
    totals = values.sum(axis=1, keepdims=True) * rng.uniform(1, 3, (len(values), 1))
    adata.X = np.log1p(values / totals * total) / np.log(base)
    return adata


@pytest.mark.parametrize(("base", "name"), [(np.e, "log1p"), (2, "log2"), (10, "log10")])
def test_the_reference_settles_a_base_that_the_values_leave_open(base, name):
    assert as_counts(blurred(query(), base), "query").scale.rivals
    result = annotated(blurred(query(), base))
    assert result.uns["gpuforest"]["scale"] == name
    assert "most like the reference's" in result.uns["gpuforest"]["checks"][1]
    options = {"reference": blurred(experiment(), base), "labels": "type", **QUICK}
    checks = gpuforest.annotate(query(), copy=True, **options).uns["gpuforest"]["checks"]
    assert f"Reference: The scale is {name}: on this scale its cells are most like" in checks[3]


def test_a_base_that_stays_open_is_asked_for():
    reference = blurred(experiment(), 2)
    with pytest.raises(ValueError, match=r"could be 'log1p' or 'log2'.*scale="):
        gpuforest.train(reference, "type", **QUICK)
    assert (
        "log2: as stated"
        in gpuforest.train(reference, "type", scale="log2", **QUICK).references[0].checks[1]
    )
    reference.uns["log1p"] = {"base": 2}
    assert as_counts(reference, "reference").scale[:2] == ("log2", "uns['log1p'] says so")


@pytest.mark.parametrize("max_value", [10, None])
@pytest.mark.parametrize("n_cells", [200, 80])
def test_genes_scaled_without_centring_give_way_to_raw_or_are_refused(max_value, n_cells):
    adata = experiment()[np.random.default_rng(0).permutation(200)].copy()
    adata.raw = adata.copy()
    sc.pp.log1p(adata)
    sc.pp.scale(adata, zero_center=False, max_value=max_value)
    assert annotated(adata[:n_cells]).uns["gpuforest"]["matrix"] == "raw"
    with pytest.raises(ValueError, match="divided by its spread"):
        annotated(adata[:n_cells], use_raw=False)


def test_a_proved_scale_beats_one_with_more_genes():
    adata = blurred(query(), 2)
    adata.raw = query()[:, 10:]
    assert annotated(adata).uns["gpuforest"]["matrix"] == "raw"


@pytest.mark.parametrize("is_marked", [True, False])
def test_genes_that_are_zeroed_in_x_are_taken_from_raw(is_marked):
    adata, is_filtered = normalised(1e4), np.arange(300) % 4 == 0
    adata.raw, adata.X = query(), adata.X.multiply(~is_filtered).tocsr()
    if is_marked:
        adata.var["feature_is_filtered"] = is_filtered
    assert_same_result(annotated(adata))


def test_rounded_logarithms_are_not_taken_for_multiples():
    rng = np.random.default_rng(0)
    reads = rng.poisson(rng.lognormal(4, 2.5, 800) * rng.gamma(0.5, 2, (50, 800)))
    scale = judged(np.log1p(reads / reads.sum(axis=1, keepdims=True) * 1e4).round(2))
    assert (scale.name, scale.exceptions) == ("log1p", None)


def test_corrected_counts_stay_counts_in_the_shallowest_cells_too():
    rng = np.random.default_rng(0)
    values = experiment().X.toarray() * rng.lognormal(0.5, 0.6, (200, 1))
    scale = judged(values * rng.uniform(0.8, 1, values.shape))
    assert (scale.name, scale.exceptions) == ("counts", None)


def test_columns_too_high_for_logarithms_decide_nothing():
    logs = normalised(1e5, 2)
    others = pd.DataFrame({"tumor": np.arange(53.0, 113), "reads": 4e5}, logs.obs_names)
    result = annotated(sc.AnnData(pd.concat([others, logs.to_df()], axis=1)))
    assert "2 genes, such as 'tumor', 'reads', whose" in result.uns["gpuforest"]["checks"][2]
    assert_same_result(result)


def test_z_scores_are_refused_unless_raw_or_a_layer_is_usable():
    with pytest.raises(ValueError, match=r"negative values.*z-scores"):
        annotated(z_scores())

    with_raw, with_layer = z_scores(), z_scores()
    with_raw.raw = normalised(1e4)
    with_layer.layers["counts"] = query().X
    for adata, source in ((with_raw, "raw"), (with_layer, "layers['counts']")):
        result = annotated(adata)
        assert result.uns["gpuforest"]["matrix"] == source
        assert_same_result(result)
    with pytest.raises(ValueError, match="negative values"):
        annotated(with_raw, use_raw=False)


@pytest.mark.parametrize("times", [1, 2])
def test_a_layer_named_counts_that_was_logged(times):
    adata = query()
    adata.layers["counts"] = adata.X.log1p() if times == 1 else adata.X.log1p().log1p()
    assert_same_result(annotated(adata, layer="counts"))


@pytest.mark.parametrize("n_other", [1, 30, 59])
@pytest.mark.parametrize("kinds", ["counts log1p", "log1p log2", "cpm log10"])
def test_cells_on_different_scales_are_each_read_on_their_own(kinds, n_other):
    values = {
        "counts": query().X,
        "cpm": normalised(1e6).X.expm1(),
        "log1p": normalised(1e4).X,
        "log2": normalised(1e6, 2).X,
        "log10": normalised(None, 10).X,
    }
    first, second = (values[kind] for kind in kinds.split())
    adata = query()
    adata.X = sp.vstack([first[n_other:], second[:n_other]]).tocsr()[
        np.roll(np.arange(60), n_other)
    ]
    result = annotated(adata)
    assert f" {n_other} as " in result.uns["gpuforest"]["checks"][1]
    assert_same_result(result)


def test_counts_beside_logarithms_that_prove_no_scale():
    adata = query()
    adata.X = np.vstack([adata.X.toarray()[::2], blurred(query(), 2, 1e6).X[1::2]])
    assert as_counts(adata, "query").scale_names().to_dict() == {"counts": 30, "log2": 30}


@pytest.mark.parametrize(("value", "message"), [(np.nan, "missing"), (-1, "negative")])
def test_the_last_value_is_checked_too(value, message, monkeypatch):
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 3_000)
    adata = query()
    adata.X.data[-1] = value
    with pytest.raises(ValueError, match=message):
        as_counts(adata, "query")


def test_a_stated_scale_must_be_possible():
    with pytest.raises(ValueError, match="too high for scale 'log1p'"):
        judged(100 * query().X, "log1p")
    with pytest.raises(ValueError, match="scale must be one of"):
        annotated(query(), scale="tpm")


@pytest.mark.parametrize("share", [0.003, 0.2])
def test_counts_with_some_fractions_as_from_alevin_or_rsem(share):
    rng = np.random.default_rng(0)
    values = experiment().X.toarray().astype(float)
    values[:, 0] = rng.integers(20, 60, len(values))
    values *= np.where(rng.random(values.shape) < share, rng.random(values.shape), 1)
    scale = judged(values)
    assert (scale.name, scale.exceptions) == ("counts", None)


@pytest.mark.parametrize("n_logs", [190, 100])
def test_corrected_counts_beside_logarithms(n_logs):
    rng = np.random.default_rng(0)
    adata = experiment()
    counts = rng.poisson(rng.lognormal(-0.5, 1.8, 300), adata.shape)
    logs = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)
    adata.X = np.vstack([logs[:n_logs], (counts * rng.uniform(0.7, 1, counts.shape))[n_logs:]])
    scales = as_counts(adata, "query").scale_names().to_dict()
    assert scales == {"log1p": n_logs, "counts": 200 - n_logs}


@pytest.mark.parametrize("total", [300, 1e6])
def test_square_roots_as_from_scprep(total):
    adata = normalised(total)
    adata.X = adata.X.expm1().sqrt()
    result = annotated(adata)
    assert result.uns["gpuforest"]["scale"] == "sqrt"
    assert_same_result(result)


def test_logarithms_that_are_too_high_for_the_base_that_others_prove():
    adata = query()
    adata.X = np.vstack([normalised(1e4).X.toarray()[::2], blurred(query(), 2, 1e6).X[1::2]])
    assert as_counts(adata, "query").scale_names().to_dict() == {"log1p": 30, "log2": 30}


def test_a_scaled_batch_among_logarithms_is_refused_and_counted():
    adata = experiment()
    logs = adata.X.log1p().toarray()
    logs[::4] /= logs[::4].std(axis=0).clip(1e-9)
    adata.X = logs
    with pytest.raises(ValueError, match=r"about \d\d of its cells each gene has been divided"):
        annotated(adata)
