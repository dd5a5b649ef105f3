"""Time and memory of training on simulated references of growing size, read from disk."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import anndata
import numpy as np
import pandas as pd

import gpuforest
from benchmarks.atlas import atlas
from benchmarks.running import in_own_process, resident_bytes

N_GENES, QUERY_CELLS = 20_000, 10_000
SIZES = (10_000, 15), (10_000, 150), (100_000, 15), (100_000, 150)  # cells, types


def write(folder: Path, n_cells: int, n_types: int) -> None:
    X, y = atlas(n_cells + QUERY_CELLS, N_GENES, n_types)
    cells = anndata.AnnData(X)
    cells.obs["type"] = pd.Categorical(y.astype(str))
    cells.var_names = "gene" + cells.var_names
    cells[:n_cells].write_h5ad(folder / "reference.h5ad")
    cells[n_cells:].write_h5ad(folder / "query.h5ad")


def measure(folder: Path) -> str:
    reference, query = (gpuforest.read_cells(folder / f"{n}.h5ad") for n in ("reference", "query"))
    gpuforest.RandomForestClassifier(2).fit(np.eye(2), [0, 1]).predict(np.eye(2))  # loads kernels
    with resident_bytes() as samples:
        start = perf_counter()
        model = gpuforest.train(reference, "type", verbose=False)
        trained = perf_counter()
        gpuforest.annotate(query, model, verbose=False)
        annotated = perf_counter()
    model.save(folder / "model.gpf")
    reference_mb, model_mb = (
        (folder / n).stat().st_size / 1e6 for n in ("reference.h5ad", "model.gpf")
    )
    return (
        f"file {reference_mb:,.0f} MB; train {trained - start:.0f} s; annotate the query "
        f"{annotated - trained:.1f} s; peak {(max(samples) - samples[0]) / 1e6:,.0f} MB more; "
        f"model {model_mb:,.0f} MB; accuracy {gpuforest.evaluate(query, 'type').accuracy:.3f}"
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.annotation_scaling", description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, metavar=("CELLS", "TYPES"), action="append")
    for n_cells, n_types in parser.parse_args(arguments).size or SIZES:
        with TemporaryDirectory() as folder:
            in_own_process(write, Path(folder), n_cells, n_types)
            found = in_own_process(measure, Path(folder))
        print(f"{n_cells:,} cells of {n_types} types: {found}", flush=True)


if __name__ == "__main__":
    main()
