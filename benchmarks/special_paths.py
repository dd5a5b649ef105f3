"""What each special path of the cpu backend's grower gains, found by switching it off.

An entry is the CPU time of a fit on one thread without the path, over that with all paths.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numba
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

import gpuforest
from benchmarks import workloads

_ROUNDS = 3  # the first of which compiles

# What to replace in `gpuforest_kernels.cpu`. Kernels take in constants, and so compile anew.
SWITCHES: dict[str, dict[str, Any]] = {
    "all paths": {},
    "subtraction": {"strategy._slots": lambda *_: (0, 0)},
    "column_wise": {"strategy._column_wise_rows": lambda *_: 0},
    "copy by row": {"strategy._by_row_rows": lambda *_: 0},
    "chunks": {"strategy._chunk_size": lambda *_: 1},
    "lists of rare features": {"binning._RARE_ROWS_PER_VALUE": 2**62},
    "short_lists": {"criteria.MAX_LENGTH": 0, "targets._MAX_SHORT_LIST": 0},
    "bound on scores": {"target_histograms._ROUNDING": np.inf},
    "dense copy": {"strategy._is_dense": lambda *_: False},
}


def jobs(kang: Path, other: Path) -> dict[str, tuple[Any, Any, np.ndarray]]:
    """Each job's model, matrix and targets."""
    cells, others, scaled = workloads.cells(kang), workloads.cells(other), workloads.scaled(kang)
    genes, common = workloads.gene_on_genes(kang), workloads.most_detected(kang)
    forest, boosting = gpuforest.RandomForestClassifier, gpuforest.GradientBoostingRegressor
    return {
        "Kang": (forest(60), cells.X, cells.y),
        other.stem: (forest(60), others.X, others.y),
        "z-scores": (forest(40), scaled.X, scaled.y),
        "50 PCs": (forest(60), PCA(50, random_state=0).fit_transform(scaled.X), scaled.y),
        "40 cells": (forest(4000, max_features=2), common.X[::283], common.y[::283]),
        "regression": (gpuforest.RandomForestRegressor(60, max_features="sqrt"), genes.X, genes.y),
        "boosting": (gpuforest.GradientBoostingClassifier(2, max_depth=6), common.X, common.y),
        "a tenth": (boosting(200, max_features=0.1, subsample=0.9), genes.X, genes.y),
    }


def _switch_off(switch: str, cache: Path) -> None:
    """Prepare a process. One that changes a constant gets its own cache of kernels."""
    if any(not callable(value) for value in SWITCHES[switch].values()):
        numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = str(cache)
    for name, value in SWITCHES[switch].items():
        mock.patch(f"gpuforest_kernels.cpu.{name}", value).start()


def _seconds(model: Any, X: Any, y: np.ndarray) -> float:
    start = time.process_time()
    model.set_params(backend="cpu", n_jobs=1, random_state=0).fit(X, y)
    return time.process_time() - start


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.special_paths", description=__doc__)
    parser.add_argument("--kang", type=Path, default=workloads.DATA / "pbmc_kang.h5ad")
    parser.add_argument("--other", type=Path, default=workloads.DATA / "marrow_aml_vangalen.h5ad")
    parser.add_argument("--only", nargs="+", choices=SWITCHES, default=list(SWITCHES))
    options, context = parser.parse_args(arguments), multiprocessing.get_context("spawn")
    with TemporaryDirectory() as folder, ExitStack() as stack:
        processes = {
            switch: stack.enter_context(
                ProcessPoolExecutor(1, context, _switch_off, (switch, Path(folder, switch)))
            )
            for switch in dict.fromkeys(["all paths", *options.only])
        }
        times = [  # the processes take turns, so that a change of load meets all alike
            (name, switch, process.submit(_seconds, *job).result())
            for name, job in jobs(options.kang, options.other).items()
            for _ in range(_ROUNDS)
            for switch, process in processes.items()
        ]
    table = pd.DataFrame(times, columns=["job", "without", "seconds"])
    table = table.pivot_table("seconds", "without", "job", "min", sort=False)
    print((table / table.loc["all paths"]).to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
