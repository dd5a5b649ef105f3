"""What each special path of the cpu backend's grower gains, found by switching it off.

An entry is the CPU time of a fit on one thread without the path, over that with all paths.
"""

import argparse
import os
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import joblib
import numpy as np
import pandas as pd

import gpuforest
from benchmarks import workloads
from benchmarks.running import in_own_process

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
    "expanding full hits": {"bitmaps._MIN_FULL_BITS": 65},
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
        "40 cells": (forest(5000, max_features=2), common.X[::283], common.y[::283]),
        "regression": (gpuforest.RandomForestRegressor(60, max_features="sqrt"), genes.X, genes.y),
        "boosting": (gpuforest.GradientBoostingClassifier(2, max_depth=6), common.X, common.y),
        "a tenth": (boosting(500, max_features=0.1, subsample=0.9), genes.X, genes.y),
    }


def _seconds(switch: str, file: Path) -> dict[str, float]:
    times: dict[str, float] = {}
    with ExitStack() as stack:
        for name, value in SWITCHES[switch].items():
            stack.enter_context(mock.patch(f"gpuforest_kernels.cpu.{name}", value))
        for name, (model, X, y) in [*joblib.load(file).items()] * 4:  # the first round compiles
            start = time.process_time()
            model.set_params(backend="cpu", n_jobs=1, random_state=0).fit(X, y)
            times[name] = min(time.process_time() - start, times.get(name, np.inf))
    return times


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.special_paths", description=__doc__)
    parser.add_argument("--kang", type=Path, default=workloads.DATA / "pbmc_kang.h5ad")
    parser.add_argument("--other", type=Path, default=workloads.DATA / "marrow_aml_vangalen.h5ad")
    parser.add_argument("--only", nargs="+", choices=SWITCHES, default=list(SWITCHES))
    options, times = parser.parse_args(arguments), {}
    with TemporaryDirectory() as folder:
        joblib.dump(jobs(options.kang, options.other), file := Path(folder, "jobs"))
        for switch in dict.fromkeys(["all paths", *options.only]):
            is_compiled_in = any(
                not name.startswith(("strategy", "binning")) for name in SWITCHES[switch]
            )
            cache = {"NUMBA_CACHE_DIR": str(Path(folder, switch))} if is_compiled_in else {}
            with mock.patch.dict(os.environ, cache):
                times[switch] = in_own_process(_seconds, switch, file)
    table = pd.DataFrame(times).T
    print((table / table.loc["all paths"]).to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
