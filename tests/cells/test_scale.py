import numpy as np
import pytest
import scanpy as sc
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuforest.data.choice import as_counts
from gpuforest.data.matrix import log_normalise
from gpuforest.data.scale import judge_scale

from .simulate import annotated, assert_same_result, query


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
    return judge_scale([sp.csr_array(values, dtype=float)], values.shape[0], stated)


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
    assert (scale.name, scale.guessed) == (base[1], False)


@pytest.mark.parametrize("n_cells", [1, 30])
def test_length_normalised_values_show_their_base_by_their_totals(n_cells):
    rates = np.random.default_rng(0).gamma(0.5, size=(n_cells, 200))
    tpm = 1e6 * rates / rates.sum(axis=1, keepdims=True)
    assert judged(np.log2(tpm + 1)).name == "log2"
    assert judged(tpm).name == "counts"


def test_a_scale_that_cannot_be_seen_is_asked_for():
    adata = normalised(1e4)
    adata.X.data *= np.random.default_rng(0).uniform(0.9, 1.1, adata.X.nnz)
    with pytest.warns(UserWarning, match="do not show their scale.*scale="):
        annotated(adata)
    assert annotated(adata, scale="log2").uns["gpuforest"]["scale"] == "log2"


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


def test_cells_on_different_scales_are_refused():
    with pytest.raises(ValueError, match="some of its cells are on the scale"):
        judged(sp.vstack([query().X, normalised(1e4).X]))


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
        judged(query().X, "tpm")
