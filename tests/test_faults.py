"""Faults that every part of gpuforest must meet alike."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anndata
import h5py
import pytest
from threadpoolctl import threadpool_info

import gpuforest
from gpuforest.tools.annotation.hardware import AlgebraThreads
from tests.cells.simulate import GENES, QUICK, assert_same_result, experiment, model, query

posix = pytest.mark.skipif(os.name != "posix", reason="needs rlimits, pipes and signals")

USES = {
    "fit": lambda adata: gpuforest.DecisionTreeClassifier().fit(adata, adata.obs["type"]),
    "train": lambda adata: gpuforest.train(adata, "type", **QUICK),
    "annotate": lambda adata: gpuforest.annotate(adata, model()),
    "network": lambda adata: gpuforest.infer_network(adata, targets=GENES[:1], n_estimators=1),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(
    ("array", "position", "value"),
    [
        ("indices", 500, 2**30),
        ("indices", 500, -7),
        ("indptr", 0, 3),
        ("indptr", 20, 0),
        ("indptr", -1, 2**30),
    ],
)
def test_corrupt_indices_are_named(use, form, array, position, value, tmp_path):
    adata, path = query(), tmp_path / "cells.h5ad"
    adata.X = adata.X.asformat(form)
    adata.write_h5ad(path)
    getattr(adata.X, array)[position] = value
    with h5py.File(path, "r+") as file:
        file["X"][array][position] = value
    for corrupt in (adata, anndata.read_h5ad(path, backed="r")):
        with pytest.raises(ValueError, match="sparse matrix is corrupt"):
            USES[use](corrupt)


# A limit on the size of files stands for a full disk. Each command gets more room until it works.
FILLING = """
import pathlib, resource, sys
from click.testing import CliRunner
from gpuforest.cli import main

for line in sys.argv[1:]:
    words = [*line.split(), "--force"]
    output = pathlib.Path(words[-2])
    assert CliRunner().invoke(main, words).exit_code == 0
    size, files = output.stat().st_size, set(pathlib.Path().iterdir())
    output.write_text("earlier")
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    for tenths in (0, 1, 5, 8, 9):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size * tenths // 10, most))
        result = CliRunner().invoke(main, words)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        message = f"Error: [Errno 27] File too large: '{output}'"
        assert (result.exit_code, result.output.splitlines()) == (1, [message]), result.output
        assert output.read_text() == "earlier" and set(pathlib.Path().iterdir()) == files
"""


@posix
@pytest.mark.filterwarnings("ignore:.*[Zz]arr")
def test_a_full_disk_is_one_message_and_keeps_the_earlier_file(tmp_path):
    model().save(tmp_path / "saved.gpf")
    query().write_h5ad(tmp_path / "query.h5ad")
    query().write_zarr(tmp_path / "query.zarr")
    lines = [
        "train query.h5ad --labels type --markers 5 -o out.gpf",
        "predict query.h5ad --model saved.gpf -o out.csv",
        "predict query.h5ad --model saved.gpf -o out.h5ad",
        "predict query.zarr --model saved.gpf -o out.h5ad",
    ]
    command = [sys.executable, "-c", FILLING, *lines]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert (result.returncode, result.stderr) == (0, "")


KILLED = """
import os, signal
from gpuforest.files import replacing

with replacing("result.csv") as scratch:
    scratch.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@posix
def test_a_kill_during_a_write_keeps_the_earlier_file(tmp_path):
    (tmp_path / "result.csv").write_text("earlier")
    assert subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path).returncode == -9
    assert (tmp_path / "result.csv").read_text() == "earlier"


@posix
def test_only_a_plain_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FileExistsError, match="a pipe"):
        model().save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_training_and_annotating_from_several_threads_at_once():
    def annotated(adata):
        return gpuforest.annotate(adata, reference=experiment(), labels="type", copy=True, **QUICK)

    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(annotated, [query()] * 3):
            assert_same_result(result)


def test_calls_that_overlap_give_blas_its_threads_back():
    before, first, second = threadpool_info(), AlgebraThreads(1), AlgebraThreads(1)
    for call in (first, second):
        call.__enter__()
    for call in (first, second):
        call.__exit__(None, None, None)
    assert threadpool_info() == before


@pytest.mark.parametrize(("free_gb", "n_threads"), [(0.1, 1), (2, 3), (100, 12)])
def test_training_starts_only_the_threads_that_memory_allows(monkeypatch, free_gb, n_threads):
    hardware = "gpuforest.tools.annotation.hardware"
    monkeypatch.setattr(f"{hardware}.backends.n_threads", lambda n_jobs: 64)
    monkeypatch.setattr(f"{hardware}.free_host_bytes", lambda: int(free_gb * 1e9))
    assert AlgebraThreads(-1).count == n_threads
