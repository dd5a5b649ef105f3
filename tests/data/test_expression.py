"""Logarithms are used as they are, unless cells were normalised to different totals."""

import warnings

import anndata
import numpy as np
import pytest

from gpuforest.data.expression import log_values, network_values, study_counts

READERS = {
    "panels": lambda cells: log_values(study_counts(cells, None, None, None, None)),
    "network": lambda cells: network_values(cells, None, False, None, True),
}


def some_genes(totals, n_genes):
    """Of 600 cells of two types, with unequal depths, that were normalised over 1,000 genes."""
    rng = np.random.default_rng(0)
    levels = rng.lognormal(0, 1.2, 1000) * rng.lognormal(0, 0.5, (2, 1000))
    counts = rng.poisson(rng.lognormal(0, 0.4, (600, 1)) * np.tile(levels, (300, 1)))
    logs = np.log1p(counts / counts.sum(axis=1, keepdims=True) * np.c_[totals])
    return anndata.AnnData(logs[:, :n_genes].astype(np.float32))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("n_genes", [60, 300])
@pytest.mark.parametrize(("total", "n_cells"), [(2e4, 300), (2e3, 100), (1e6, 30)])
def test_different_totals_show_in_a_subset_of_the_genes(reader, n_genes, total, n_cells):
    cells = some_genes(np.where(np.arange(600) < n_cells, total, 1e4), n_genes)
    with pytest.warns(UserWarning, match="normalised to different totals"):
        values = READERS[reader](cells).columns(cells.var_names)
    np.testing.assert_allclose(values.expm1().sum(axis=1), 1e4, rtol=1e-4)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("n_genes", [25, 60, 300])
def test_a_subset_of_genes_on_one_total_is_left_as_it_is(reader, n_genes):
    cells = some_genes(np.full(600, 1e4), n_genes)
    with warnings.catch_warnings(action="error"):
        values = READERS[reader](cells).columns(cells.var_names)
    np.testing.assert_array_equal(values.toarray(), cells.X)
