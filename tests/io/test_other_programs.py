"""Files as other programs leave them give the labels of the plain file."""

import os

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.io import mmwrite

import gpuforest
from gpuforest.cli import main
from tests.cells.simulate import GENES, annotated, assert_same_result, model, query
from tests.io.test_files import write_10x_h5, write_old_10x_h5

pytestmark = pytest.mark.filterwarnings("ignore:.*[Zz]arr")
TEXT = h5py.string_dtype()


def seurat_disk(folder):
    """X is scaled and cut down. raw/var has no attributes, so anndata numbers it."""
    cells = query()
    with h5py.File(folder / "cells.h5ad", "w") as file:
        file["X"] = cells.X[:, :50].toarray() - 1
        anndata.io.write_elem(file.create_group("raw"), "X", cells.X)
        anndata.io.write_elem(file, "obs", cells.obs)
        anndata.io.write_elem(file, "var", cells.var[:50])
        file.create_dataset("raw/var/_index", data=GENES, dtype=TEXT)
    return folder / "cells.h5ad"


def cellbender(folder, write=write_10x_h5):
    with h5py.File(write(folder / "cells.h5"), "r+") as file:
        file["droplet_latents/cell_probability"], file["version"] = np.ones(3), 3
    return folder / "cells.h5"


def old_cellbender(folder):
    return cellbender(folder, lambda path: write_old_10x_h5(path, ["background_removed"]))


def float16(folder, form="tocsr"):
    cells = query()
    cells.X = getattr(cells.X, form)()
    cells.write_h5ad(folder / "cells.h5ad")
    with h5py.File(folder / "cells.h5ad", "r+") as file:
        file["X/data"] = file["X"].pop("data")[...].astype(np.float16)
    return folder / "cells.h5ad"


def float16_by_column(folder):
    return float16(folder, "tocsc")


def nullable_strings(folder):
    cells = query()
    cells.obs.index = cells.obs.index.astype("string")
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_zarr(folder / "cells.zarr")
    return folder / "cells.zarr"


def loom(folder):
    cells = query()
    with h5py.File(folder / "cells.loom", "w") as file:
        file["matrix"] = file["layers/spliced"] = cells.X.T.toarray()
        file["row_attrs/Gene"] = np.array(GENES, "S")
        file.create_dataset("col_attrs/CellID", data=list(cells.obs_names), dtype=TEXT)
        file["col_attrs/donor"] = np.array(["Jos&#233;"] * 60, "S")
        file["col_attrs/Embedding"] = np.zeros(60, [("_X", "f4"), ("_Y", "f4")])
        file["col_attrs/umap"] = np.ones((60, 2))
    return folder / "cells.loom"


def parse(folder, prefix="", matrix="count_matrix.mtx"):
    cells = query()
    with (folder / f"{prefix}{matrix}").open("wb") as file:
        mmwrite(file, cells.X)
    genes = pd.DataFrame({"gene_id": GENES[:1] + ["ENSG"] * 299, "gene_name": ["", *GENES[1:]]})
    genes.to_csv(folder / f"{prefix}all_genes.csv", index=False)
    cells.obs.to_csv(folder / f"{prefix}cell_metadata.csv.gz", index_label="bc_wells")
    return folder


def parse_from_geo(folder):
    return parse(folder, "GSM1_", "DGE.mtx")


def predict(path, output, *more):
    model().save(output.with_name("model.gpf"))
    words = "predict", path, "--model", output.with_name("model.gpf"), "-o", output, *more
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize(
    "write",
    [
        *(seurat_disk, cellbender, old_cellbender, float16, float16_by_column),
        *(nullable_strings, loom, parse, parse_from_geo),
    ],
)
def test_read_annotated_and_written(write, tmp_path):
    predict(write(tmp_path), tmp_path / "out.h5ad")
    result = gpuforest.read_cells(tmp_path / "out.h5ad")
    assert list(result.obs_names) == list(query().obs_names)
    assert_same_result(result)
    gpuforest.annotate(result, model(), key_added="again")
    assert list(result.obs["again_label"]) == list(result.obs["gpuforest_label"])


def test_a_loom_keeps_its_annotations(tmp_path):
    cells = gpuforest.read_cells(loom(tmp_path))
    assert (cells.obs["donor"].iloc[0], cells.obsm["umap"].shape) == ("José", (60, 2))
    assert (cells.layers["spliced"] != query().X).nnz == 0


@pytest.mark.parametrize("form", ["tocsr", "tocsc", "toarray"])
def test_lazy_anndata(form, tmp_path):
    cells = query()
    cells.X = getattr(cells.X, form)()
    cells.write_zarr(tmp_path / "cells.zarr")
    lazy = anndata.experimental.read_lazy(tmp_path / "cells.zarr")
    trained = gpuforest.train(lazy, "type", n_markers=10)
    assert trained.markers().equals(gpuforest.train(query(), "type", n_markers=10).markers())
    gpuforest.annotate(lazy, model())
    assert_same_result(lazy)


def test_float16_in_memory():
    cells = query()
    cells.X.data = cells.X.data.astype(np.float16)
    gpuforest.annotate(cells, model())
    assert_same_result(cells)


@pytest.mark.parametrize(
    ("name", "line"), [("a.RDS", 'readRDS."a.RDS"'), ("a.h5mu", '"a.h5mu", "rna"')]
)
def test_what_cannot_be_read_gives_the_line_that_converts_it(name, line, tmp_path):
    (tmp_path / name).touch()
    with pytest.raises(ValueError, match=line):
        gpuforest.read_cells(tmp_path / name)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_second_run_keeps_the_mode_and_leaves_no_stale_result(tmp_path):
    query().write_h5ad(path := tmp_path / "cells.h5ad")
    path.chmod(0o600)
    predict(path, path, "--force", "--smooth-by", "type")
    first = anndata.read_h5ad(path)
    assert "gpuforest_majority" in first.obs
    assert "gpuforest_majority" not in annotated(first).obs
    predict(path, path, "--force")
    assert path.stat().st_mode & 0o777 == 0o600
    with h5py.File(path) as file:
        assert "gpuforest_majority" not in file["obs"]


def test_true_labels_under_other_names(tmp_path):
    cells, names = query(), tmp_path / "names.csv"
    pd.Series(model().classes, model().classes + " cells").to_csv(names)
    cells.obs["type"] += " cells"
    cells.write_h5ad(path := tmp_path / "cells.h5ad")
    options = (
        path,
        tmp_path / "out.csv",
        "--force",
        "--truth",
        "type",
        "--report",
        tmp_path / "r.html",
    )
    said = predict(*options)
    assert ("No true label is" in said, "CD8 T cells" in said) == (True, True)
    assert "error assigned" not in said + (tmp_path / "r.html").read_text()
    assert "Accuracy 1.000" in predict(*options, "--truth-mapping", names)
    with pytest.raises(ValueError, match="must go from true labels"):
        gpuforest.evaluate(annotated(cells), "type", mapping={"B": "B cells"})


def test_the_checks_give_both_depths():
    counts = query().X.toarray()
    depth = (
        f"{np.median((counts > 0).sum(axis=1)):.0f} genes and {np.median(counts.sum(axis=1)):.0f}"
    )
    line = annotated(query()).uns["gpuforest"]["checks"][-1]
    assert line.startswith("Reference: Its median cell has")
    assert line.endswith(f"and the query's {depth} counts.")
