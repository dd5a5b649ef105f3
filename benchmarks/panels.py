"""Marker panels beside NS-Forest's own package, in CPU seconds on one thread.

    pip install nsforest
    python -m benchmarks.panels FILE.h5ad

FILE has counts. Ours is timed from those, and NS-Forest from log-normalised values.
"""

import io
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import click
import pandas as pd
import scanpy as sc

import gpuforest


@click.command(help=__doc__)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--groupby", default="cell_type", show_default=True)
def main(file: Path, groupby: str) -> None:
    cells = anndata.read_h5ad(file)
    gpuforest.marker_panels(cells, groupby, n_estimators=10, backend="cpu", n_jobs=1)  # compiles
    start = time.process_time()
    ours = gpuforest.marker_panels(cells, groupby, backend="cpu", n_jobs=1)
    seconds = time.process_time() - start
    print(f"{cells.n_obs:,} cells, {cells.n_vars:,} genes, {len(ours)} clusters")
    print(
        f"gpuforest cpu: {seconds:.2f} s, mean F-score {ours['f_score'].mean():.4f}, "
        f"held out {ours['f_score_held_out'].mean():.4f}",
        flush=True,
    )

    theirs, peer = _nsforest(cells, groupby)
    both = ours.merge(theirs, on="clusterName")
    n_same = (both["NSForest_markers_x"].map(set) == both["NSForest_markers_y"].map(set)).sum()
    print(
        f"NS-Forest: {peer:.2f} s, {peer / seconds:.1f} x ours, mean F-score "
        f"{theirs['f_score'].mean():.4f}; {n_same} of {len(ours)} panels are the same"
    )


def _nsforest(cells: anndata.AnnData, groupby: str) -> tuple[pd.DataFrame, float]:
    import nsforest

    sc.pp.normalize_total(cells, target_sum=10_000)
    sc.pp.log1p(cells)
    start = time.process_time()
    with (
        TemporaryDirectory() as folder,
        redirect_stdout(log := io.StringIO()),
        redirect_stderr(log),
    ):
        cells = nsforest.pp.prep_binary_scores(nsforest.pp.prep_medians(cells, groupby), groupby)
        table = nsforest.nsforesting.NSForest(cells, groupby, n_jobs=1, output_folder=f"{folder}/")
    return table, time.process_time() - start


if __name__ == "__main__":
    main()
