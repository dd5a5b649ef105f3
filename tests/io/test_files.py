import gzip
import shutil
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from scipy.io import mmwrite

import gpuforest
from gpuforest.data.choice import as_counts
from gpuforest.io.hdf5 import _UnfailingFile
from gpuforest.io.writing import write_annotation, write_table
from tests.cells.simulate import GENES, assert_same_result, model, query

pytestmark = pytest.mark.filterwarnings("ignore:.*[Zz]arr")


def rich_query():
    adata = query()
    adata.raw = adata.copy()
    adata.layers["dense"], adata.layers["csc"] = adata.X.toarray(), adata.X.tocsc()
    adata.obsm["X_pca"], adata.varm["PCs"] = np.ones((60, 2)), np.ones((300, 2))
    adata.obsp["distances"], adata.uns["note"] = sp.eye(60, format="csr"), {"by": "me"}
    return adata


def write_10x_folder(folder, prefix="", gz=False, v3=True):
    adata = query()
    folder.mkdir(exist_ok=True)
    suffix = ".gz" if gz else ""
    with (gzip.open if gz else open)(folder / f"{prefix}matrix.mtx{suffix}", "wb") as file:
        mmwrite(file, adata.X.T)
    features = pd.DataFrame({"id": range(300), "name": GENES, "kind": "Gene Expression"})
    tables = {"barcodes": adata.obs_names.to_frame()}
    tables |= {"features": features} if v3 else {"genes": features[["id", "name"]]}
    for name, table in tables.items():
        table.to_csv(folder / f"{prefix}{name}.tsv{suffix}", sep="\t", header=False, index=False)
    return folder


def write_old_10x_h5(path, genomes):
    adata = query()
    with h5py.File(path, "w") as file:
        for genome in genomes:
            group = file.create_group(genome)
            for name in ("data", "indices", "indptr"):
                group[name] = getattr(adata.X, name).astype(np.int32)
            group["shape"], group["barcodes"] = adata.shape[::-1], np.array(adata.obs_names, "S")
            group["genes"] = group["gene_names"] = np.array(GENES, "S")
    return path


def write_10x_h5(path):
    write_old_10x_h5(path, ["matrix"])
    with h5py.File(path, "r+") as file:
        group = file["matrix"]
        group.move("genes", "features/id")
        group.move("gene_names", "features/name")
        group["features/feature_type"] = np.array(["Gene Expression"] * 300, "S")
        group["features/genome"] = np.repeat(np.array(["hg19", "mm10"], "S"), 150)
    return path


def write_old_h5ad(path, form):
    """As anndata 0.7 did, with no encoding on the file or on a dense array."""
    adata = query()
    adata.X = form(adata.X)
    adata.raw = adata.copy()
    adata.write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for element in (file, file["X"], file["raw/X"]):
            if element is file or isinstance(element, h5py.Dataset):
                element.attrs.clear()
    return path


def assert_is_the_query(adata):
    assert (list(adata.obs_names), list(adata.var_names)) == (list(query().obs_names), GENES)
    (counts,) = as_counts(adata, "query").blocks(pd.Index(GENES))
    np.testing.assert_array_equal(counts.toarray(), query().X.toarray())


@pytest.mark.parametrize(
    "layout", [{"gz": True}, {}, {"v3": False}, {"prefix": "GSM1_", "gz": True}]
)
def test_10x_folders(layout, tmp_path):
    assert_is_the_query(gpuforest.read_cells(write_10x_folder(tmp_path, **layout)))


def test_a_10x_folder_reads_as_in_scanpy(tmp_path):
    ours = gpuforest.read_cells(write_10x_folder(tmp_path, gz=True))
    theirs = sc.read_10x_mtx(tmp_path)
    assert (ours.X != theirs.X).nnz == 0
    assert list(ours.var["feature_types"]) == list(theirs.var["feature_types"])


def test_several_genomes_need_a_choice(tmp_path):
    path = write_old_10x_h5(tmp_path / "two.h5", ["hg19", "mm10"])
    with pytest.raises(ValueError, match=r"\['hg19', 'mm10'\].*--genome"):
        gpuforest.read_cells(path)
    assert_is_the_query(gpuforest.read_cells(path, genome="mm10"))


@pytest.mark.parametrize("genome", [None, "mm10"])
def test_a_10x_h5_reads_as_in_scanpy(genome, tmp_path):
    path = write_10x_h5(tmp_path / "cells.h5")
    ours = gpuforest.read_cells(path, genome=genome).to_memory()
    theirs = sc.read_10x_h5(path, genome=genome)
    assert (ours.X != theirs.X).nnz == 0
    pd.testing.assert_frame_equal(ours.var, theirs.var)
    pd.testing.assert_index_equal(ours.obs_names, theirs.obs_names)
    with pytest.raises(ValueError, match=r"\['hg19', 'mm10'\].*--genome"):
        gpuforest.read_cells(path, genome="GRCh38")


@pytest.mark.parametrize(
    "write",
    [
        write_10x_h5,
        lambda path: write_old_10x_h5(path, ["hg19"]),
        lambda path: write_old_h5ad(path, sp.csr_matrix),
        lambda path: write_old_h5ad(path, sp.csr_matrix.toarray),
    ],
)
def test_10x_and_old_hdf5_files_stay_on_disk(write, tmp_path, monkeypatch):
    source, output = write(tmp_path / "cells.h5"), tmp_path / "result.h5ad"
    adata = gpuforest.read_cells(source)
    assert not sp.issparse(adata.X) and not isinstance(adata.X, np.ndarray)
    gpuforest.annotate(adata, model())
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 7_000)
    write_annotation(adata, "gpuforest", output, source)
    result = anndata.read_h5ad(output)
    assert_same_result(result)
    assert (sp.csr_matrix(result.X) != query().X).nnz == 0
    assert (result.raw is None) == (adata.raw is None)


def test_an_old_h5ad():
    old = Path(sc.datasets.__file__).with_name("10x_pbmc68k_reduced.h5ad")
    if not old.exists():
        pytest.skip("this scanpy keeps its sample elsewhere")
    expression = as_counts(gpuforest.read_cells(old), "query")
    assert (expression.source, expression.scale.name) == ("raw", "log1p")


@pytest.mark.parametrize("name", ["query.h5ad", "query.zarr", "query.zarr.zip"])
def test_stores_stay_on_disk_and_the_result_keeps_everything(name, tmp_path, monkeypatch):
    source, output, original = tmp_path / name, tmp_path / "result.h5ad", rich_query()
    if name.endswith("h5ad"):
        original.write_h5ad(source, compression="gzip")
    else:
        original.write_zarr(tmp_path / "query.zarr")
        shutil.make_archive(tmp_path / "query.zarr", "zip", tmp_path / "query.zarr")
    adata = gpuforest.read_cells(source)
    for matrix in (adata.X, adata.raw.X, *adata.layers.values()):
        assert not sp.issparse(matrix) and not isinstance(matrix, np.ndarray)

    gpuforest.annotate(adata, model(), layer="dense")
    monkeypatch.setattr("gpuforest.budget.BLOCK_ENTRIES", 7_000)
    write_annotation(adata, "gpuforest", output, source)
    result = anndata.read_h5ad(output)
    assert_same_result(result)
    for matrix in (result.X, result.raw.X, *result.layers.values()):
        assert (sp.csr_matrix(matrix) != original.X).nnz == 0
    assert [type(result.layers[name]) for name in ("csc", "dense")] == [sp.csc_matrix, np.ndarray]
    with h5py.File(output) as file:
        assert list(file["layers"]) == ["csc", "dense"]
    assert list(result.obs["type"]) == list(original.obs["type"])
    assert result.uns["note"] == {"by": "me"}
    assert result.obsm["X_pca"].shape == (60, 2)
    assert (list(result.varm), list(result.obsp)) == (["PCs"], ["distances"])


def test_a_failed_write_keeps_the_earlier_file(tmp_path, monkeypatch):
    source, output = tmp_path / "query.h5ad", tmp_path / "result.h5ad"
    query().write_h5ad(source)
    output.write_text("earlier")
    adata = gpuforest.annotate(query(), model(), copy=True)
    adata.uns["gpuforest"]["unwritable"] = object()
    with pytest.raises(Exception, match="No method registered"):
        write_annotation(adata, "gpuforest", output, source)
    assert output.read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["query.h5ad", "result.h5ad"]


def test_hdf5_reads_back_what_found_no_room_and_zeros_past_the_end(tmp_path):
    with _UnfailingFile(tmp_path / "file", "w+") as file:
        file.write(b"abcd")
        file.error = OSError("full")
        file.seek(3)
        file.write(b"XYZ")
        file.seek(1)
        assert file.readinto(found := bytearray(b"???????")) == 7
    assert (found, (tmp_path / "file").read_bytes()) == (b"bcXYZ\0\0", b"abcd")


def test_formulas_stay_text_in_a_table(tmp_path):
    table = pd.DataFrame({"label": pd.Categorical(["=1+1", "CD4+", None, "@x"]), "score": -0.5})
    write_table(table, tmp_path / "labels.csv")
    lines = (tmp_path / "labels.csv").read_text().splitlines()
    assert lines == ["label,score", "'=1+1,-0.5", "CD4+,-0.5", ",-0.5", "'@x,-0.5"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cells.h5ad", "Cannot read"),
        ("cells.zarr.zip", "Cannot read"),
        ("cells.csv.gz", "Cannot read"),
        ("cells.csv", "UTF-8"),
        ("cells.rds", "not a kind of file"),
        ("cells.h5ad.gz", "gunzip"),
        ("cells.h5Seurat", "SeuratDisk::Convert"),
    ],
)
def test_unreadable_files_are_named(name, message, tmp_path):
    (tmp_path / name).write_bytes(b"\xff\xfe not what the name says")
    with pytest.raises(ValueError, match=message) as error:
        gpuforest.read_cells(tmp_path / name)
    assert name in str(error.value)


def test_a_file_that_fails_further_in_is_named(tmp_path):
    path = tmp_path / "cells.h5ad"
    query().write_h5ad(path, compression="gzip")
    with h5py.File(path, "r+") as file:
        file["X/data"].id.write_direct_chunk((0,), b"not gzip")
    with pytest.raises(ValueError, match="Cannot read the query's X"):
        gpuforest.annotate(gpuforest.read_cells(path), model())

    query().write_h5ad(path := tmp_path / "later.h5ad")
    with h5py.File(path, "r+") as file:
        file["obs/type"].attrs["encoding-version"] = "99.0.0"
    with pytest.raises(ValueError, match=r"later\.h5ad.*update your installation of anndata"):
        gpuforest.read_cells(path)

    (write_10x_folder(tmp_path / "sample") / "matrix.mtx").write_text("")
    with pytest.raises(ValueError, match=r"Cannot read .*sample"):
        gpuforest.read_cells(tmp_path / "sample")


def test_a_10x_folder_whose_matrix_has_a_row_for_each_cell(tmp_path):
    cells = query()
    mmwrite(tmp_path / "matrix.mtx", cells.X)
    (tmp_path / "genes.tsv").write_text("\n".join(cells.var_names))
    (tmp_path / "barcodes.tsv").write_text("\n".join(cells.obs_names))
    assert (gpuforest.read_cells(tmp_path).X != cells.X).nnz == 0
