"""Gene networks: accuracy and speed beside arboreto and rustscenic, where those are installed.

    python -m benchmarks.network accuracy FOLDER
    python -m benchmarks.network beeline FOLDER
    python -m benchmarks.network collectri FOLDER FILE.h5ad
    python -m benchmarks.network speed FILE.h5ad
    python -m benchmarks.network scale FILE.h5ad [--copies 10 --targets 200]

FOLDER has dream4_multifactorial_net1_expression.tsv and ..._net1_gold.tsv, and so on to net5;
beeline_mdc.h5ad with beeline_mdc_chip.csv.gz, ..._nonspecific.csv.gz and ..._string.csv.gz; and
collectri_human.csv.gz. Those lists of edges have the columns TF and target, and the last has sign.
"""

import os
import resource
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import anndata
import click
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.metrics import average_precision_score, roc_auc_score

import gpuforest
from benchmarks.regulation import regulated_counts
from benchmarks.workloads import read_h5ad
from gpuforest_kernels.cpu import many_targets

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
METHOD = click.option(
    "--method", type=click.Choice(["grnboost2", "genie3"]), default="grnboost2", show_default=True
)
AS_IN_ARBORETO = {"learning_rate": 0.01, "max_features": 0.1, "min_samples_leaf": 1}


class Problem(NamedTuple):
    cells: anndata.AnnData
    regulators: pd.Index
    targets: pd.Index


Known = tuple[str, int, Problem, set[tuple[str, str]]]  # group, name and the true edges


def ours(problem: Problem, **settings: Any) -> pd.DataFrame:
    return gpuforest.infer_network(*problem, backend="cpu", verbose=0, **settings)


def arboreto(problem: Problem, method: str, dense: bool = False, **settings: Any) -> pd.DataFrame:
    """Target by target, as its Dask graph would, which does not run on today's Dask."""
    from arboreto import core

    cells, regulators, targets = problem
    kind, defaults = ("GBM", core.SGBM_KWARGS) if method == "grnboost2" else ("RF", core.RF_KWARGS)
    matrix = sp.csc_matrix(cells[:, regulators].X)
    infer = partial(
        core.infer_partial_network,
        kind,
        defaults | settings,
        matrix.toarray() if dense else matrix,
        list(regulators),
    )
    return pd.concat(map(infer, targets, sp.csc_matrix(cells[:, targets].X).T.toarray()))


def rustscenic(problem: Problem, **settings: Any) -> pd.DataFrame:
    """It takes no list of targets, and so fits every regulator too."""
    os.environ["RAYON_NUM_THREADS"] = "1"
    from rustscenic import grn

    cells, regulators, targets = problem
    cells = cells[:, regulators.union(targets)].copy()
    return grn.infer(cells, regulators, verbose=False, **settings)


def is_installed(peer: str) -> bool:
    if find_spec(peer) is None:
        click.echo(f"{peer}: skipped, as it is not installed", err=True)
    return find_spec(peer) is not None


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=FOLDER)
@METHOD
@click.option("--seed", default=0, show_default=True)
@click.option("--peers/--no-peers", default=True, help="With GRNBoost2, also run the peers.")
@click.option("--simulated/--no-simulated", default=True, help="Also use simulated counts.")
def accuracy(folder: Path, method: str, seed: int, peers: bool, simulated: bool) -> None:
    """Average precision and AUROC over all pairs of a regulator and another gene as its target."""
    contestants: dict[str, Callable[[Problem], pd.DataFrame]] = {
        "gpuforest": partial(ours, method=method, random_state=seed)
    }
    if peers and method == "grnboost2" and is_installed("arboreto"):
        contestants["arboreto"] = partial(arboreto, method=method, dense=True)
    if peers and method == "grnboost2" and is_installed("rustscenic"):
        contestants["rustscenic"] = rustscenic
    scores = {}
    for group, number, problem, gold in chain(_dream4(folder), _simulated() if simulated else ()):
        pairs = _pairs(problem.regulators, problem.targets)
        for name, infer in contestants.items():
            found = infer(problem).set_index(["TF", "target"])["importance"]
            ranking = pairs.isin(gold), found.reindex(pairs, fill_value=0)
            scores[group, "AUPR", name, number] = average_precision_score(*ranking)
            scores[group, "AUROC", name, number] = roc_auc_score(*ranking)
    for group, table in pd.Series(scores).groupby(level=0):
        table = table.droplevel(0).unstack()
        print(group, table.assign(mean=table.mean(axis=1)).round(3), sep="\n")


def _pairs(regulators: pd.Index, targets: pd.Index) -> pd.MultiIndex:
    pairs = pd.MultiIndex.from_product([regulators, targets])
    return pairs[pairs.get_level_values(0) != pairs.get_level_values(1)]


def _dream4(folder: Path) -> Iterator[Known]:
    for number in range(1, 6):
        data, gold = (
            pd.read_csv(folder / f"dream4_multifactorial_net{number}_{part}.tsv", sep="\t")
            for part in ("expression", "gold")
        )
        problem = Problem(anndata.AnnData(data.rename(index=str)), data.columns, data.columns)
        yield "DREAM4", number, problem, set(gold.itertuples(index=False, name=None))


def _simulated() -> Iterator[Known]:
    for n_cells in 500, 2_000, 8_000:
        counts, genes, edges = regulated_counts(n_cells, 100, 200, seed=n_cells)
        cells = anndata.AnnData(counts, var=pd.DataFrame(index=genes))
        is_kept = counts.getnnz(axis=0) >= n_cells / 100  # as in the SCENIC protocol
        problem = Problem(cells, genes[:100][is_kept[:100]], genes[100:][is_kept[100:]])
        yield "Simulated counts, by cells", n_cells, problem, edges


@main.command()
@click.argument("folder", type=FOLDER)
@click.option("--seed", default=0, show_default=True)
@click.option("--peers/--no-peers", default=True)
def beeline(folder: Path, seed: int, peers: bool) -> None:
    """Early precision over chance, on BEELINE's dendritic cells.

    The regulators are those of any of the three lists. Each list is scored on the edges from its
    own regulators to its own genes, of which as many are taken as it has.
    """
    cells = anndata.read_h5ad(folder / "beeline_mdc.h5ad")
    names = "nonspecific", "string", "chip"
    lists = {name: pd.read_csv(folder / f"beeline_mdc_{name}.csv.gz") for name in names}
    regulators = cells.var_names.intersection(pd.concat(lists.values())["TF"])
    problem = Problem(cells, regulators, cells.var_names)
    found = {"gpuforest": ours(problem, random_state=seed, min_cells=0)}
    if peers and is_installed("arboreto"):
        found["arboreto"] = arboreto(problem, "grnboost2", dense=True)
    ratios = {}
    for (program, edges), (name, known) in product(found.items(), lists.items()):
        pairs = _pairs(pd.Index(known["TF"].unique()), pd.Index(known.stack().unique()))
        is_known = pd.Series(pairs.isin(pd.MultiIndex.from_frame(known)), pairs)
        importance = edges.set_index(["TF", "target"])["importance"].reindex(pairs)
        ratios[program, name] = is_known[importance.nlargest(is_known.sum()).index].mean()
        ratios[program, name] /= is_known.mean()
    print(pd.Series(ratios).unstack().round(2))


@main.command()
@click.argument("folder", type=FOLDER)
@click.argument("file", type=FILE)
@click.option("--seed", default=0, show_default=True)
def collectri(folder: Path, file: Path, seed: int) -> None:
    """How often the 2,000 strongest edges are curated ones, and whether their signs agree.

    The regulators and the targets are those of CollecTRI that are seen in 1% of the cells. Chance
    is a random pair of those. Well-studied genes are also common ones, so a stricter chance pairs
    the regulators and the targets of those same 2,000 edges at random.
    """
    known = pd.read_csv(folder / "collectri_human.csv.gz").set_index(["TF", "target"])["sign"]
    cells, common = _cells(file)
    problem = Problem(cells, *(common.intersection(known.index.unique(role)) for role in (0, 1)))
    top = ours(problem, random_state=seed)[:2000].join(known, ["TF", "target"], rsuffix="_known")
    hits, chance = top.dropna(), _pairs(*problem[1:]).isin(known.index).mean()
    stricter = _pairs(top["TF"], top["target"]).isin(known.index).mean()
    print(
        f"{len(problem.regulators):,} regulators, {len(problem.targets):,} targets. {len(hits)} "
        f"edges are curated, {len(hits) / len(top) / chance:.2f} times as many as by chance "
        f"({len(hits) / len(top) / stricter:.2f} times the stricter), and "
        f"{(hits['sign'] == hits['sign_known']).sum()} of those have the curated sign."
    )


@main.command()
@click.argument("file", type=FILE)
@METHOD
@click.option("--targets", "n_targets", default=2000, show_default=True)
@click.option("--peer-targets", default=16, show_default=True, help="The first of those.")
@click.option("--trees", type=int, help="For GENIE3, in place of 1,000.")
def speed(file: Path, method: str, n_targets: int, peer_targets: int, trees: int | None) -> None:
    """CPU time on one thread, with 1,000 regulators. Ours includes checking, reading and binning.

    First a target, at each program's defaults. Then a tree of GRNBoost2, at arboreto's settings and
    with no early stopping: the extra time that more rounds take, over the extra trees.
    """
    problem, settings = _random_problem(file, n_targets), {"n_estimators": trees} if trees else {}
    one_thread = partial(ours, method=method, n_jobs=1)
    one_thread(problem._replace(targets=problem.targets[:1]), n_estimators=1)  # compiles
    own = _seconds(one_thread, problem, **settings) / len(problem.targets)
    print(f"gpuforest: {1000 * own:,.1f} ms a target", flush=True)
    if is_installed("arboreto"):
        few = problem._replace(targets=problem.targets[:peer_targets])
        for form in "sparse", "dense":
            peer = _seconds(arboreto, few, method, form == "dense", **settings) / len(few.targets)
            _report(f"arboreto {version('arboreto')}, {form}", peer, own, "target")
    if method == "grnboost2" and is_installed("rustscenic"):
        same = problem._replace(targets=problem.regulators)
        own = _tree_seconds(partial(one_thread, same, **AS_IN_ARBORETO), 10) / len(same.targets)
        print(f"gpuforest: {1000 * own:.2f} ms a tree", flush=True)
        peer = _tree_seconds(partial(rustscenic, same, early_stop_window=0), 2) / len(same.targets)
        _report(f"rustscenic {version('rustscenic')}", peer, own, "tree")


@main.command()
@click.argument("file", type=FILE)
@click.option("--targets", "n_targets", type=int, help="[default: all genes]")
@click.option("--copies", default=1, show_default=True, help="Of each cell.")
@click.option("--jobs", default=-1, show_default=True)
def scale(file: Path, n_targets: int | None, copies: int, jobs: int) -> None:
    """One whole call of GRNBoost2 with 1,000 regulators, at the defaults.

    Before the kernel's first call and after its last, the calling thread's time is what no further
    core would shorten. In between, it takes in the results while the others work.
    """
    problem = _random_problem(file, n_targets, copies)
    kernel, in_kernel, calling = many_targets._boost_rounds, [], []
    calling_clock = time.pthread_getcpuclockid(threading.get_ident())

    def timed_kernel(*arguments: Any) -> None:
        calling.append(time.clock_gettime(calling_clock))
        start = time.thread_time()
        kernel(*arguments)
        in_kernel.append(time.thread_time() - start)

    few = problem.regulators[:100]
    ours(Problem(problem.cells[:5000].copy(), few, few[:1]), n_estimators=1)  # compiles
    clocks = time.perf_counter, time.process_time, time.thread_time
    starts = [clock() for clock in clocks]
    with mock.patch.object(many_targets, "_boost_rounds", timed_kernel):
        edges = ours(problem, n_jobs=jobs)
    seconds, cpu, own = (clock() - start for clock, start in zip(clocks, starts, strict=True))
    alone = own - (max(calling) - min(calling))
    n_fitted, peak = edges["target"].nunique(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{len(edges):,} edges of {n_fitted:,} targets in {seconds:.0f} s on the clock, and "
        f"{1000 * cpu / n_fitted:,.2f} ms of CPU time a target. Of that, "
        f"{sum(in_kernel) / cpu:.1%} is in the kernel, {own / cpu:.1%} on the calling thread, and "
        f"{alone / cpu:.1%} on that thread alone. The process peaked at {peak / 2**20:.1f} GiB, "
        "with the matrix."
    )
    print(edges.head(10))


def _cells(file: Path, copies: int = 1) -> tuple[anndata.AnnData, pd.Index]:
    """Log-normalised, and the genes that are seen in 1% of them, as in the SCENIC protocol."""
    X, _ = read_h5ad(file, "cell_type")
    cells = anndata.AnnData(sp.vstack([X] * copies, format="csr"))
    cells.var_names = anndata.read_h5ad(file, backed="r").var_names
    return cells, cells.var_names[X.getnnz(axis=0) >= X.shape[0] / 100]


def _random_problem(file: Path, n_targets: int | None, copies: int = 1) -> Problem:
    (cells, common), rng = _cells(file, copies), np.random.default_rng(0)
    regulators = common[rng.permutation(len(common))[:1000]]
    targets = common[rng.permutation(len(common))[:n_targets]] if n_targets else cells.var_names
    print(f"{cells.n_obs:,} cells, {len(regulators):,} regulators, {len(targets):,} targets")
    return Problem(cells, regulators, targets)


def _seconds(function: Callable[..., Any], *arguments: Any, **settings: Any) -> float:
    start = time.process_time()
    function(*arguments, **settings)
    return time.process_time() - start


def _tree_seconds(infer: Callable[..., Any], n_rounds: int) -> float:
    """Of one round. What a call takes before its first round is not counted."""
    first = _seconds(infer, n_estimators=1)
    return (_seconds(infer, n_estimators=1 + n_rounds) - first) / n_rounds


def _report(peer: str, seconds: float, own_seconds: float, unit: str) -> None:
    ratio = seconds / own_seconds
    print(f"{peer}: {1000 * seconds:,.1f} ms a {unit}, {ratio:.1f} x ours", flush=True)


if __name__ == "__main__":
    main()
