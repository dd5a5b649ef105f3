"""Seconds to read an expression table as CSV, wide and long, beside scanpy and pandas."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import scanpy as sc

import gpuforest


def _write(path: Path, table: pd.DataFrame) -> None:
    """pandas would take minutes over a wide table."""
    with path.open("w") as file:
        print("", *table.columns, sep=",", file=file)
        for name, row in zip(table.index, table.to_numpy().tolist(), strict=True):
            print(name, ",".join(map(str, row)), sep=",", file=file)


def _seconds(read: Callable[[Path], object], path: Path) -> float:
    times = []
    for _ in range(3):
        start = perf_counter()
        read(path)
        times.append(perf_counter() - start)
    return min(times)


def main(arguments: list[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser("python -m benchmarks.tables", description=__doc__)
    parser.add_argument("--genes", type=int, default=400)
    parser.add_argument("--cells", type=int, nargs="+", default=[5_000, 50_000])
    options, rng = parser.parse_args(arguments), np.random.default_rng(0)
    genes = [f"GENE{number}" for number in range(options.genes)]
    readers: dict[str, Callable[[Path], object]] = {
        "gpuforest": partial(gpuforest.read_cells, genes=genes),
        "scanpy": sc.read_csv,
        "pandas": lambda path: pd.read_csv(path, index_col=0).to_numpy(np.float32),
    }
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for n_cells in options.cells:
            counts = pd.DataFrame(rng.poisson(0.15, (len(genes), n_cells)), genes).add_prefix("c")
            logs = np.log1p(counts * rng.uniform(1, 5, n_cells)).round(4)
            for values, table in ("counts", counts), ("logarithms", logs):
                for cells_in, oriented in ("columns", table), ("rows", table.T):
                    _write(path, oriented)
                    times = {name: _seconds(read, path) for name, read in readers.items()}
                    rows[n_cells, values, cells_in] = times
    print(pd.DataFrame(rows).T.rename_axis(["cells", "values", "cells in"]).round(2).to_string())


if __name__ == "__main__":
    main()
