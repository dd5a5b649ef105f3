"""X is read wherever it can be, and any other matrix is named."""

import warnings
from types import SimpleNamespace

import anndata
import numpy as np
import pytest

import gpuforest
from gpuforest.data.choice import as_counts, as_written
from tests.cells.simulate import experiment


def scaled(adata):
    adata.X = adata.X.toarray() - 1
    return adata


@pytest.mark.parametrize("layer", [None, "X"])
def test_x_is_read_though_raw_and_layers_have_more(layer):
    adata = experiment()
    adata.raw = adata.copy()
    adata = adata[:, :100].copy()
    adata.layers["raw"] = adata.X.toarray() + 1
    with warnings.catch_warnings(action="error"):
        assert as_counts(adata, "data", layer).source == as_written(adata, layer).source == "X"


def test_a_layer_of_counts_stands_in_with_a_warning_and_a_denoised_one_never():
    adata = scaled(experiment())
    adata.layers["a_normalized"] = np.random.default_rng(0).lognormal(3, 1, adata.shape)
    with pytest.raises(ValueError, match="smooth, as after denoising"):
        as_counts(adata, "data")
    adata.layers["umis"] = experiment().X
    with pytest.warns(UserWarning, match=r"Using the data's layers\['umis'\], since X .* negative"):
        as_counts(adata, "data")
    with pytest.raises(ValueError, match="negative values"):
        as_counts(adata, "data", "X")


def test_a_layer_that_one_batch_lacks_is_refused():
    parts = experiment(), experiment(5, seed=1)
    parts[0].layers["counts"] = parts[0].X
    with pytest.raises(ValueError, match=r"layers\['counts'\] .* empty for 25 cells"):
        as_counts(scaled(anndata.concat(parts, join="outer")), "data")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (np.sign, "only 0 and 1"),
        (lambda v: np.log1p(1e4 * np.sign(v) / np.sign(v).sum(1)[:, None]), "only 0 and 1"),
        (lambda v: np.log2(1 + 1e4 * v / v.sum(1)[:, None]).round(), "rounded logarithms"),
    ],
)
def test_values_that_say_too_little_are_refused(change, message):
    adata = experiment(100, ["B"])
    adata.X = change(adata.X.toarray())
    with pytest.raises(ValueError, match=message):
        as_counts(adata, "data")
    assert as_counts(adata, "data", scale="log2").scale.name == "log2"


def test_a_mudata_is_refused_by_name():
    with pytest.raises(TypeError, match=r"MuData.*mdata\['rna'\]"):
        as_written(SimpleNamespace(obs=None, mod={"rna": experiment()}))


def test_every_tool_refuses_too_many_cells_before_it_reads_any(monkeypatch):
    monkeypatch.setattr("gpuforest.data.choice.MAX_ROWS", 100)
    adata = experiment()
    adata.X = None
    for tool, *arguments in [
        (gpuforest.train, "type"),
        (gpuforest.annotate,),
        (gpuforest.infer_network,),
        (gpuforest.marker_panels, "type"),
        (gpuforest.prioritize_cell_types, "type", "type"),
    ]:
        with pytest.raises(ValueError, match="200 cells are more than gpuforest's limit"):
            tool(adata, *arguments)
