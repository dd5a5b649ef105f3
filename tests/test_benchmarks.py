"""The benchmarks run, at sizes that say nothing of speed."""

import json

import h5py
import numpy as np
import pytest

import gpuforest as gf
from benchmarks import scaling
from benchmarks.__main__ import main
from benchmarks.atlas import atlas
from benchmarks.running import seconds


def test_a_contest_on_a_users_own_file(tmp_path, capsys):
    X, y = atlas(400, 60, 3, density=0.4)
    with h5py.File(tmp_path / "own.h5ad", "w") as file:
        file["X"], file["obs/kind/codes"] = np.round(X.toarray()), y
    only = ["--only", "gpuforest cpu", "learn CSR", "cuML"]
    outputs = ["--json", f"{tmp_path}/r.json", "--plot", f"{tmp_path}/r.png", "--phases"]
    main([f"{tmp_path}/own.h5ad", "kang", "--kang", "none", "--labels", "kind", *only, *outputs])
    printed, results = capsys.readouterr(), json.loads((tmp_path / "r.json").read_text())
    assert "scikit-learn CSR *" in printed.out
    assert "bin s" in printed.out
    assert "kang: skipped" in printed.err
    assert results["results"][0]["accuracy"] > 0.7
    assert "numba" in results["versions"]
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


def test_an_unknown_workload_is_named(capsys):
    with pytest.raises(SystemExit):
        main(["atlass"])
    assert "atlass is neither" in capsys.readouterr().err


def test_scaling(capsys):
    scaling.main(
        ["--cells", "200", "--trees", "2", "--only", "threads", "one_tree", "cells", "files"]
    )
    printed = capsys.readouterr().out
    for subject in (
        "A forest:",
        "A tree on cells, beside 1 busy",
        "Ten times the cells",
        "Classifier file:",
    ):
        assert subject in printed


@pytest.mark.kernels
def test_the_work_of_a_network_on_a_gpu(capsys):
    pytest.importorskip("anndata")
    from benchmarks import gpu_network

    with pytest.warns(UserWarning, match="Left out"):
        assert gpu_network.main(["--cells", "300", "--rounds", "1"]) == 0
    assert "sum_bins" in capsys.readouterr().out


def test_training_from_disk(tmp_path):
    on_disk = pytest.importorskip("benchmarks.on_disk")  # it needs anndata
    on_disk.write(tmp_path / "cells.h5ad", 200)
    assert "the model is 0 MB" in on_disk.fit(tmp_path / "cells.h5ad", 2)


def test_every_public_call_is_timed(capsys, monkeypatch):
    interfaces = pytest.importorskip("benchmarks.interfaces")  # it needs anndata
    monkeypatch.setattr(interfaces, "N_TREES", 3)
    monkeypatch.setattr(interfaces, "best_seconds", lambda call, is_first: seconds(call))
    only = [name for name in interfaces.GROUPS if name != "commands"]
    interfaces.main(["--sizes", "small", "--threads", "1", "--only", *only])
    table = capsys.readouterr().out
    untimed = {name for name in gf.__all__ if name not in table}
    assert untimed == {
        *("distributed", "plot", "store_neighbors", "read_cells"),
        *("BackendError", "ModelFileError", "CellTypeModel"),
    }
