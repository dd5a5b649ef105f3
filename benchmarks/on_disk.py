"""Peak memory of training from an .h5ad that stays on disk, beside the file's size."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import anndata
import numpy as np
import pandas as pd

import gpuforest
from benchmarks.atlas import atlas
from benchmarks.running import in_own_process, resident_bytes, seconds
from gpuforest.model.forest import Forest


def write(file: Path, n_cells: int) -> None:
    X, y = atlas(n_cells, 2_000, 50)
    cells = anndata.AnnData(X)
    cells.obs["type"] = pd.Categorical(y.astype(str))
    cells.obs["condition"] = pd.Categorical(np.random.default_rng(0).choice(["a", "b"], n_cells))
    cells.var_names = "gene" + cells.var_names
    cells.write_h5ad(file)


def fit(file: Path, trees: int) -> str:
    model = gpuforest.RandomForestClassifier(trees, backend="cpu", random_state=0)
    model.fit([[0], [1]], [0, 1])
    with resident_bytes() as samples:
        cells = anndata.read_h5ad(file, backed="r")
        took = seconds(model.fit, cells.X, cells.obs["type"])
    return f"fit, {trees} trees: {took:.0f} s; {_summary(samples, [model.forest_])}"


def train(file: Path) -> str:
    with resident_bytes() as samples:
        start = perf_counter()
        (model,) = gpuforest.train(anndata.read_h5ad(file, backed="r"), "type").references
        took = perf_counter() - start
    return f"train: {took:.0f} s; {_summary(samples, [model.classifiers[0].forest.forest_])}"


def analyse(file: Path, tool: str, *columns: str) -> str:
    with resident_bytes() as samples:
        took = seconds(getattr(gpuforest, tool), anndata.read_h5ad(file, backed="r"), *columns)
    return f"{tool}: {took:.0f} s; the process peaks at {max(samples) / 1e6:,.0f} MB"


def _summary(samples: list[int], forests: list[Forest]) -> str:
    kept = sum(array.nbytes for forest in forests for array in forest.trees)
    return (
        f"the process peaks at {max(samples) / 1e6:,.0f} MB, from {samples[0] / 1e6:,.0f} MB "
        f"before; the model is {kept / 1e6:,.0f} MB"
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.on_disk", description=__doc__)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--trees", type=int, nargs="+", default=[2, 100])
    options = parser.parse_args(arguments)
    with TemporaryDirectory() as folder:
        in_own_process(write, file := Path(folder, "atlas.h5ad"), options.cells)
        print(f"{options.cells:,} cells, 2,000 genes: {file.stat().st_size / 1e6:,.0f} MB on disk")
        for trees in options.trees:
            print(in_own_process(fit, file, trees), flush=True)
        print(in_own_process(train, file))
        print(in_own_process(analyse, file, "marker_panels", "type"))
        print(in_own_process(analyse, file, "prioritize_cell_types", "type", "condition"))


if __name__ == "__main__":
    main()
