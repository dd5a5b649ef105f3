"""Cell-type annotation on six real tasks, beside CellTypist.

    python -m benchmarks.annotation DATA_FOLDER [--celltypist PYTHON] [--jobs N]

DATA_FOLDER holds the public data sets that `tasks` names, as .h5ad files with obs["cell_type"];
docs/annotating.md lists their sources. CellTypist needs an older scikit-learn, so it runs in the
interpreter given by --celltypist.
"""

import json
import os
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import click
import numpy as np
import pandas as pd
from anndata import AnnData
from gpuforest.tools.annotation.linear import LinearVoter
from gpuforest.tools.annotation.markers import Profiles
from scipy.sparse import csr_matrix
from sklearn.metrics import f1_score
from threadpoolctl import threadpool_limits

import gpuforest
from gpuforest.data.choice import as_counts
from gpuforest.data.labels import cell_types
from gpuforest.data.matrix import GeneMatrix, log_normalise

Task = tuple[AnnData, AnnData]  # reference, query
Result = tuple[np.ndarray, float]  # each query cell's type, and seconds

LEFT_OUT = {
    "kang": ["B", "NK cells", "CD16+ Monocytes"],
    "baron": ["alpha", "ductal", "acinar"],
}

CELLTYPIST = """
import json, sys, time
import anndata, celltypist
reference = anndata.read_h5ad(f"{sys.argv[1]}/reference.h5ad")
query = anndata.read_h5ad(f"{sys.argv[1]}/query.h5ad")
start = time.perf_counter()
model = celltypist.train(reference, "cell_type", n_jobs=int(sys.argv[2]))
labels = celltypist.annotate(query, model).predicted_labels["predicted_labels"]
print(json.dumps([list(labels), time.perf_counter() - start]))
"""


def tasks(folder: Path) -> dict[str, Task]:
    def read(name: str, without: str | None = None) -> AnnData:
        data = anndata.read_h5ad(folder / f"{name}.h5ad")
        return data if without is None else data[data.obs["batch"] != without].copy()

    baron, zheng = read("pancreas_baron_human1"), read("pbmc_zheng_sorted")
    return {
        "kang": (read("pbmc_kang", "stimulated"), read("pbmc_kang", "control")),
        "baron": (baron, read("pancreas_baron_human_4donors", "human1")),
        "panc8": (baron, read("pancreas_panc8_small", "indrop")),
        "xin_wang": (read("pancreas_xin_subset"), read("pancreas_wang_subset")),
        "zheng": (zheng[0::2].copy(), zheng[1::2].copy()),
        "mixology": (read("celllines_mixology_celseq2"), read("celllines_mixology_dropseq")),
    }


def ours(reference: AnnData, query: AnnData, **options: Any) -> Result:
    start = time.perf_counter()
    gpuforest.annotate(query, reference=reference, labels="cell_type", **options)
    return query.obs["gpuforest_best"].to_numpy(str), time.perf_counter() - start


def on_shared_genes(reference: AnnData, query: AnnData) -> tuple[pd.Index, Any, Any]:
    """The genes of both, and the counts of each on them."""
    pair = as_counts(reference, "reference"), as_counts(query, "query")
    genes = pair[0].genes.intersection(pair[1].genes)

    def counts(expression: GeneMatrix) -> Any:
        everything = np.ones(expression.matrix.shape[0], bool)
        return expression.cells(everything)[:, expression.genes.get_indexer(genes)]

    return genes, counts(pair[0]), counts(pair[1])


def logistic_regression(reference: AnnData, query: AnnData) -> Result:
    """The default model's linear half, alone on the same markers."""
    start = time.perf_counter()
    genes, known, new = on_shared_genes(reference, query)
    types = cell_types(reference, "cell_type")
    singly = list(np.arange(len(types.categories))[:, None])
    markers = Profiles.of([known], types.codes, len(genes)).markers(singly, 100)
    model = LinearVoter.fit(log_normalise(known)[:, markers].toarray(), types.codes)
    best = model.predict_proba(log_normalise(new)[:, markers].toarray()).argmax(axis=1)
    return types.categories[best].to_numpy(str), time.perf_counter() - start


def celltypist(reference: AnnData, query: AnnData, python: str, n_jobs: int) -> Result:
    """Its defaults, on the input that it asks for. Preparing that is not timed."""
    genes, *counts = on_shared_genes(reference, query)
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(n_jobs))
    with tempfile.TemporaryDirectory() as folder:
        for name, data, values in zip(
            ("reference", "query"), (reference, query), counts, strict=True
        ):
            cells = AnnData(csr_matrix(log_normalise(values)), data.obs[["cell_type"]])
            cells.var_names = genes
            cells.write_h5ad(Path(folder, f"{name}.h5ad"))
        command = [python, "-c", CELLTYPIST, folder, str(n_jobs)]
        run = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads)
    if run.returncode:
        raise click.ClickException(f"CellTypist failed:\n{run.stderr}")
    labels, seconds = json.loads(run.stdout.splitlines()[-1])
    return np.array(labels), seconds


def score(reference: AnnData, query: AnnData, predicted: Any) -> tuple[float, float]:
    """Accuracy and macro-F1 over the query cells whose type is in the reference."""
    truth = query.obs["cell_type"].to_numpy(str)
    known = np.isin(truth, reference.obs["cell_type"].to_numpy(str))
    truth, predicted = truth[known], np.asarray(predicted, str)[known]
    f1 = f1_score(truth, predicted, labels=np.unique(truth), average="macro", zero_division=0)
    return float((truth == predicted).mean()), float(f1)


def compare(all_tasks: dict[str, Task], methods: dict[str, Callable[..., Result]]) -> None:
    print("\nAccuracy / macro-F1 (seconds to train and annotate)")
    table = {}
    for method, run in methods.items():
        column, f1s = {}, []
        for name, task in all_tasks.items():
            predicted, seconds = run(*task)
            accuracy, f1 = score(*task, predicted)
            column[name] = f"{accuracy:.3f} / {f1:.3f} ({seconds:4.1f})"
            f1s.append(f1)
        table[method] = column | {"mean macro-F1": f"{np.mean(f1s):.3f}"}
    print(pd.DataFrame(table).to_string())


def categories(all_tasks: dict[str, Task], options: dict[str, Any]) -> None:
    print("\nCells by what gpuforest_label says")
    table = {}
    for name, (reference, query) in all_tasks.items():
        ours(reference, query, **options)
        table[name] = gpuforest.evaluate(query, "cell_type").categories
    counts = pd.DataFrame(table)
    known = counts.iloc[:4].sum()
    print(counts.to_string())
    shares = counts.loc[["correct", "incorrectly unassigned"]] / known
    print("\nAs % of the cells of known types\n" + (100 * shares).round(1).to_string())


def left_out_types(all_tasks: dict[str, Task], options: dict[str, Any]) -> None:
    print("\nA type left out of the reference: % of its cells unassigned or intermediate")
    caught = {}
    for name, types in LEFT_OUT.items():
        reference, query = all_tasks[name]
        for left_out in types:
            cells = query[query.obs["cell_type"] == left_out].copy()
            ours(reference[reference.obs["cell_type"] != left_out], cells, **options)
            given_a_type = cells.obs["gpuforest_label"].isin(cells.uns["gpuforest"]["classes"])
            caught[f"{name}: {left_out}"] = 100 * (1 - given_a_type.mean())
    print(pd.Series(caught | {"mean": np.mean(list(caught.values()))}).round(1).to_string())


def missing_genes(all_tasks: dict[str, Task], options: dict[str, Any], draws: int = 10) -> None:
    """Training again on the genes that are left shows how much of the loss is unavoidable."""
    print(f"\nMacro-F1 lost without a random 20% of the query's genes, over {draws} draws")
    losses: dict[str, list[float]] = {}
    for name in ("kang", "baron"):
        reference, query = all_tasks[name]
        model = gpuforest.train(reference, "cell_type", **options)
        gpuforest.annotate(query, model, **options)
        _, whole = score(reference, query, query.obs["gpuforest_best"])
        for seed in range(draws):
            kept = np.random.default_rng(seed).permutation(query.n_vars) >= query.n_vars // 5
            cells = gpuforest.annotate(query[:, kept], model, copy=True, **options)
            assert cells is not None
            saved = cells.obs["gpuforest_best"].to_numpy(str)
            again, _ = ours(reference, cells, hierarchy=False, **options)
            for how, best in (("saved model", saved), ("trained again", again)):
                loss = whole - score(reference, cells, best)[1]
                losses.setdefault(f"{name}, {how}", []).append(loss)
    print(pd.DataFrame(losses).agg(["mean", "max"]).T.round(3).to_string())


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--celltypist", "python", help="A Python interpreter that has CellTypist.")
@click.option("--jobs", "n_jobs", default=os.cpu_count(), help="Threads, for every method.")
@click.option("--backend", default="cpu", show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(folder: Path, python: str | None, n_jobs: int, backend: str, seed: int) -> None:
    warnings.filterwarnings("ignore", "(Variable|Observation) names are not unique")
    all_tasks = tasks(folder)
    options = {"n_jobs": n_jobs, "backend": backend, "random_state": seed, "verbose": False}
    methods: dict[str, Callable[..., Result]] = {
        "gpuforest": partial(ours, **options),
        "forest alone": partial(ours, linear=False, hierarchy=False, **options),
        "logistic regression": logistic_regression,
    }
    print(
        f"Backend {backend}, {n_jobs} thread(s), seed {seed}. Kernels are compiled before timing."
    )
    if python is None:
        print("CellTypist is skipped: pass --celltypist PYTHON.")
    else:
        methods["CellTypist"] = partial(celltypist, python=python, n_jobs=n_jobs)
    with threadpool_limits(n_jobs):
        ours(*all_tasks["xin_wang"], **options)
        compare(all_tasks, methods)
        categories(all_tasks, options)
        left_out_types(all_tasks, options)
        missing_genes(all_tasks, options)


if __name__ == "__main__":
    main()
