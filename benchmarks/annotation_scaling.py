"""Annotation on simulated cells, at scale.

`training` has the time and memory for references of growing size, read from disk. `annotating` has
the time for many cells beside that of a plain forest. `learning` has the accuracy on close
relatives as the reference grows, beside that of a logistic regression on all of its cells.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any
from unittest import mock

import anndata
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import gpuforest
from benchmarks.atlas import atlas
from benchmarks.meters import cpu_seconds
from benchmarks.running import in_own_process, resident_bytes, seconds
from gpuforest_kernels.cpu import CpuBackend

N_GENES, QUERY_CELLS = 20_000, 10_000
SIZES = (10_000, 15), (10_000, 150), (100_000, 15), (100_000, 150)  # cells, types


def simulated(*shape: int, **options: Any) -> anndata.AnnData:
    X, y = atlas(*shape, **options)
    cells = anndata.AnnData(X)
    cells.obs["type"] = pd.Categorical(y.astype(str))
    cells.var_names = "gene" + cells.var_names
    return cells


def shares(job: Callable[[], Any]) -> str:
    """Of a job's CPU time: what is on the calling thread alone, and what a GPU would leave.

    The second is all but the time in the backend's rules and trees, and counts no transfers.
    """
    in_backend = [0.0]

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            start = time.process_time()
            result = method(*arguments, **options)
            in_backend[0] += time.process_time() - start
            return result

        return call

    forest = gpuforest.RandomForestClassifier
    with cpu_seconds() as seconds, ExitStack() as stack:
        for owner, name in (CpuBackend, "for_each"), (CpuBackend, "vote"), (forest, "fit"):
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        job()
    total, alone = seconds["all"], seconds["alone"]
    on_host = 1 - in_backend[0] / total
    return f"{total:.1f} s of CPU, {alone / total:.0%} on one thread, {on_host:.0%} on the host"


def write(folder: Path, n_cells: int, n_types: int) -> None:
    cells = simulated(n_cells + QUERY_CELLS, N_GENES, n_types)
    cells[:n_cells].write_h5ad(folder / "reference.h5ad")
    cells[n_cells:].write_h5ad(folder / "query.h5ad")


def measure(folder: Path) -> str:
    reference, query = (gpuforest.read_cells(folder / f"{n}.h5ad") for n in ("reference", "query"))
    few, models = simulated(200, 100, 2), []
    gpuforest.annotate(few, reference=few, labels="type")  # loads the kernels
    with resident_bytes() as samples:
        start = perf_counter()
        used = shares(lambda: models.append(gpuforest.train(reference, "type", verbose=False)))
        (model,), trained = models, perf_counter()
        gpuforest.annotate(query, model, verbose=False)
        annotated = perf_counter()
    model.save(folder / "model.gpf")
    reference_mb, model_mb = (
        (folder / n).stat().st_size / 1e6 for n in ("reference.h5ad", "model.gpf")
    )
    return (
        f"file {reference_mb:,.0f} MB; train {trained - start:.0f} s ({used}); annotate the query "
        f"{annotated - trained:.1f} s; peak {(max(samples) - samples[0]) / 1e6:,.0f} MB more; "
        f"model {model_mb:,.0f} MB; accuracy {gpuforest.evaluate(query, 'type').accuracy:.3f}"
    )


def training(sizes: list[list[int]] | None) -> None:
    for n_cells, n_types in sizes or SIZES:
        with TemporaryDirectory() as folder:
            in_own_process(write, Path(folder), n_cells, n_types)
            found = in_own_process(measure, Path(folder))
        print(f"{n_cells:,} cells of {n_types} types: {found}", flush=True)


def annotating(sizes: list[list[int]] | None) -> None:
    for n_cells, n_types in sizes or [[200_000, 30]]:
        cells = simulated(n_cells, 2_000, n_types)
        known = cells[:8_000].copy()
        forest = gpuforest.RandomForestClassifier(100).fit(known.X, known.obs["type"])
        model = gpuforest.annotate(known, reference=known, labels="type", return_model=True)
        jobs = partial(forest.predict, cells.X), partial(gpuforest.annotate, cells, model)
        plain, ours = (min(seconds(job) for _ in range(3)) for job in jobs)
        print(
            f"{n_cells:,} cells: annotate {ours:.2f} s ({shares(jobs[1])}); a plain forest "
            f"{plain:.2f} s; {ours / plain:.1f} times as long"
        )


def learning(sizes: list[list[int]] | None) -> None:
    for n_cells, n_types in sizes or [[10**power, 16] for power in (4, 5, 6)]:
        cells = simulated(n_cells + 2 * QUERY_CELLS, 1_000, n_types, gap=0.7)
        query, reference = cells[: 2 * QUERY_CELLS].copy(), cells[2 * QUERY_CELLS :].copy()
        gpuforest.annotate(query, reference=reference, labels="type", verbose=False)
        peer = LogisticRegression(max_iter=200).fit(reference.X, reference.obs["type"])
        truth = query.obs["type"].to_numpy(str)
        found = {"gpuforest": query.obs["gpuforest_best"], "logistic": peer.predict(query.X)}
        for name, best in found.items():
            accuracy, f1 = np.mean(truth == best), f1_score(truth, best, average="macro")
            print(f"{n_cells:,} cells, {name}: {accuracy:.3f} right, macro-F1 {f1:.3f}", flush=True)


def main(arguments: list[str] | None = None) -> None:
    parts = {part.__name__: part for part in (training, annotating, learning)}
    parser = argparse.ArgumentParser("python -m benchmarks.annotation_scaling", description=__doc__)
    parser.add_argument("part", choices=parts, nargs="?", default="training")
    parser.add_argument("--size", type=int, nargs=2, metavar=("CELLS", "TYPES"), action="append")
    options = parser.parse_args(arguments)
    parts[options.part](options.size)


if __name__ == "__main__":
    main()
