"""Cell-type annotation on 14 real tasks, beside CellTypist.

    python -m benchmarks.annotation DATA_FOLDER [--celltypist PYTHON] [--jobs N]

DATA_FOLDER holds the public data sets that `annotation_tasks` names, as .h5ad files with
obs["cell_type"]; docs/annotation-accuracy.md lists their sources. CellTypist needs an older
scikit-learn, so it runs in the interpreter given by --celltypist.
"""

import json
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from sklearn.metrics import f1_score
from threadpoolctl import threadpool_limits

import gpuforest
from benchmarks.annotation_tasks import TUNING, Task, Tasks
from gpuforest.data.choice import as_counts
from gpuforest.data.matrix import log_normalise
from gpuforest.engine import backends
from gpuforest.tools.annotation.cells import CellReader
from gpuforest.tools.annotation.classifier import member_votes
from gpuforest.tools.annotation.results import annotated_counts

STRICTNESSES = 0.25, 0.5, 0.75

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


def celltypist(reference: AnnData, query: AnnData, python: str, n_jobs: int) -> tuple[Any, float]:
    """Its labels and seconds, on the input that it asks for. Preparing that is not timed."""
    pair = as_counts(reference, "reference"), as_counts(query, "query")
    genes = pair[0].genes.intersection(pair[1].genes)
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(n_jobs))
    with tempfile.TemporaryDirectory() as folder:
        for data, expression in zip((reference, query), pair, strict=True):
            values = log_normalise(sp.vstack(list(expression.blocks(genes)), format="csr"))
            cells = AnnData(sp.csr_matrix(values), data.obs[["cell_type"]])
            cells.var_names = genes
            cells.write_h5ad(Path(folder, f"{expression.role}.h5ad"))
        command = [python, "-c", CELLTYPIST, folder, str(n_jobs)]
        run = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads)
    if run.returncode:
        raise click.ClickException(f"CellTypist failed:\n{run.stderr}")
    labels, seconds = json.loads(run.stdout.splitlines()[-1])
    return labels, seconds


def is_known(reference: AnnData, query: AnnData) -> np.ndarray:
    return query.obs["cell_type"].isin(reference.obs["cell_type"]).to_numpy()


def macro_f1(reference: AnnData, query: AnnData, predicted: Any) -> float:
    """Over the query cells whose type is in the reference."""
    known = is_known(reference, query)
    truth, predicted = (
        query.obs["cell_type"].to_numpy(str)[known],
        np.asarray(predicted, str)[known],
    )
    return f1_score(truth, predicted, labels=np.unique(truth), average="macro", zero_division=0)


def calibration_error(reference: AnnData, query: AnnData) -> float:
    """The mean gap between score and accuracy, in ten bins of the cells of known types."""
    obs = query.obs[is_known(reference, query)]
    score = obs["gpuforest_score"].to_numpy(float)
    right = obs["gpuforest_best"].to_numpy(str) == obs["cell_type"].to_numpy(str)
    bins = np.minimum((score * 10).astype(int), 9)
    return abs(np.bincount(bins, right - score)).sum() / len(score)


def kept(query: AnnData) -> dict[str, float]:
    """The share of right answers that keep their label, and the least of a type with 50 or more."""
    obs = query.obs[["cell_type", "gpuforest_best", "gpuforest_label"]].astype(str)
    obs = obs[obs["cell_type"] == obs["gpuforest_best"]]
    keeps = obs["gpuforest_label"] == obs["cell_type"]
    by_type = keeps.groupby(obs["cell_type"]).agg(["mean", "size"])
    return {
        "kept": keeps.mean(),
        "worst type": min(by_type["mean"][by_type["size"] >= 50], default=1),
    }


def caught(reference: AnnData, query: AnnData) -> float:
    """Of the cells of types that the reference lacks, the share whose label is not a type."""
    labels = query.obs["gpuforest_label"][~is_known(reference, query)]
    return 1 - labels.isin(reference.obs["cell_type"]).mean()


def members_alone(model: gpuforest.CellTypeModel, query: AnnData) -> dict[str, np.ndarray]:
    """The likeliest type by each member of the model."""
    (reference,) = model.references
    (classifier,), found = reference.classifiers, []
    expression = annotated_counts(query, "gpuforest", wanted=model.genes)
    reader = CellReader(backends.host(1), expression, model.genes, reference.shares)
    members = classifier.forest, classifier.linear, classifier.markers
    for rows, cells in reader.blocks():
        votes = member_votes(*members, cells, np.arange(len(rows)))
        by_member = np.c_[votes.forest, votes.linear].reshape(len(rows), -1, len(reference.types))
        found.append(np.array(reference.types)[by_member.argmax(axis=2)])
    names = "forest", *(member.name for member in classifier.linear)
    return dict(zip(names, np.concatenate(found).T, strict=True))


def annotate(task: Task, options: dict[str, Any]) -> gpuforest.CellTypeModel:
    reference, query = task
    return gpuforest.annotate(
        query, reference=reference, labels="cell_type", return_model=True, **options
    )


def show(title: str, table: pd.DataFrame | pd.Series) -> None:
    print(f"\n{title}\n{table.round(3).to_string()}", flush=True)


def accuracy_and_rejection(tasks: Tasks, python: str | None, options: dict[str, Any]) -> None:
    rows, by_strictness, novel = {}, [], {}

    def note_strictnesses(task: Task, model: Any, is_usual: bool, is_novel: bool) -> None:
        _, query = task
        scale = query.uns["gpuforest"]["scale"]
        for strictness in STRICTNESSES:
            gpuforest.annotate(query, model, strictness=strictness, scale=scale, **options)
            found = (kept(query) if is_usual else {}) | (
                {"caught": caught(*task)} if is_novel else {}
            )
            by_strictness.append({"strictness": strictness} | found)

    for name, task in tasks.usual():
        start = time.perf_counter()
        model = annotate(task, options)
        seconds, query = time.perf_counter() - start, task[1]
        predictions = {"gpuforest": query.obs["gpuforest_best"]} | members_alone(model, query)
        times = {"seconds": seconds}
        if python is not None:
            predictions["CellTypist"], times["its seconds"] = celltypist(
                *task, python, options["n_jobs"]
            )
        rows[name] = {method: macro_f1(*task, labels) for method, labels in predictions.items()}
        rows[name] |= times | {"calibration": calibration_error(*task)} | kept(query)
        if name == "xin_wang":
            show("xin_wang, by label", gpuforest.evaluate(query, "cell_type").categories)
        note_strictnesses(task, model, True, False)
    table = pd.DataFrame(rows).T
    halves = {"tuning half": table.loc[TUNING].mean(), "other half": table.drop(TUNING).mean()}
    means = pd.DataFrame(halves | {"all": table.mean()}).T
    show("Macro-F1 of the likeliest type, and what becomes of it", pd.concat([table, means]))

    for name, task in tasks.novel():
        model = annotate(task, options)
        novel[name] = caught(*task)
        note_strictnesses(task, model, False, True)
    show(
        "Cells of a new type that get no type", pd.Series(novel | {"mean": pd.Series(novel).mean()})
    )
    summary = {"kept": "mean", "worst type": "min", "caught": "mean"}
    show("By strictness", pd.DataFrame(by_strictness).groupby("strictness").agg(summary))

    unassigned = {}
    for name, task in tasks.foreign():
        annotate(task, options)
        unassigned[name] = np.mean(task[1].obs["gpuforest_label"] == "unassigned")
    show("Pancreas cells that are unassigned against blood", pd.Series(unassigned))

    annotate(task := tasks.two_conditions(), options)
    obs = task[1].obs[is_known(*task)]
    by_condition = (obs["gpuforest_label"] == "unassigned").groupby(obs["batch"]).mean()
    show("Cells of known types that are unassigned across studies", by_condition)


def atlases(tasks: Tasks, options: dict[str, Any]) -> None:
    rows = {}
    for name, task in tasks.atlases():
        n_types, best = len(annotate(task, options).classes), task[1].obs["gpuforest_best"]
        rows[name] = {"types": n_types, "macro-F1": macro_f1(*task, best)} | kept(task[1])
    show("References alone, and among other tissues", pd.DataFrame(rows).T)


def missing_genes(tasks: Tasks, options: dict[str, Any], draws: int = 5) -> None:
    """Training again on the genes that are left shows how much of the loss is unavoidable."""
    losses: dict[str, list[float]] = {}
    for name, (reference, query) in ("kang", tasks.kang()), ("baron", tasks.baron()):
        model = gpuforest.train(reference, "cell_type", **options)
        gpuforest.annotate(query, model, **options)
        whole = macro_f1(reference, query, query.obs["gpuforest_best"])
        for seed in range(draws):
            left = np.random.default_rng(seed).permutation(query.n_vars) >= query.n_vars // 5
            cells = gpuforest.annotate(query[:, left], model, copy=True, **options)
            annotate((reference, cells), options | {"key_added": "again"})
            for how, column in ("saved model", "gpuforest_best"), ("trained again", "again_best"):
                loss = whole - macro_f1(reference, cells, cells.obs[column])
                losses.setdefault(f"{name}, {how}", []).append(loss)
    title = f"Macro-F1 lost without a random 20% of the query's genes, over {draws} draws"
    show(title, pd.DataFrame(losses).agg(["mean", "max"]).T)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--celltypist", "python", help="A Python interpreter that has CellTypist.")
@click.option("--jobs", "n_jobs", default=os.cpu_count(), help="Threads, for every method.")
@click.option("--backend", default="cpu", show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(folder: Path, python: str | None, n_jobs: int, backend: str, seed: int) -> None:
    warnings.simplefilter("ignore", UserWarning)  # of repeated names, and of the foreign queries
    tasks = Tasks(folder)
    options = {"n_jobs": n_jobs, "backend": backend, "random_state": seed, "verbose": False}
    print(f"Backend {backend}, {n_jobs} thread(s), seed {seed}. Compiling is not timed.")
    with threadpool_limits(n_jobs):
        for task in tasks.xin_wang(), tasks.baron():
            annotate(task, options)
        accuracy_and_rejection(tasks, python, options)
        atlases(tasks, options)
        missing_genes(tasks, options)


if __name__ == "__main__":
    main()
