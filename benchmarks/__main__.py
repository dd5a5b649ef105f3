"""Time gpuforest's usable backends beside the installed peers."""

import argparse
import sys
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import pandas as pd

from benchmarks import report, workloads
from benchmarks.contestants import BOOSTERS, FORESTS, why_skipped
from benchmarks.running import Result, in_own_process, measure
from benchmarks.workloads import ON_KANG, SIMULATED, Workload

CPU_WORKLOADS = [*ON_KANG, "atlas", "atlas-wide", "dense", "boosting", "dense-boosting"]


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    names = ", ".join([*ON_KANG, *SIMULATED])
    add("workloads", nargs="*", default=["kang", "atlas"], help=f"{names}, cpu, or an .h5ad file")
    add("--kang", type=Path, default=workloads.DATA / "pbmc_kang.h5ad", help="Kang et al. 2018")
    add("--labels", default="cell_type", help="the obs column of your own .h5ad")
    add("--only", nargs="+", default=[""], help="contestants whose names hold one of these words")
    add("--trees", type=int, help="100 by default, and 50 rounds of boosting")
    add("--threads", type=int, default=joblib.cpu_count())
    add("--repeats", type=int, default=1, help="seeds: the best time and the mean scores count")
    add("--phases", action="store_true", help="show our time by phase")
    add("--json", type=Path)
    add("--plot", type=Path)
    options = parser.parse_args(arguments)
    options.workloads = [
        n for w in options.workloads for n in (CPU_WORKLOADS if w == "cpu" else [w])
    ]
    for name in options.workloads:
        if name not in ON_KANG | SIMULATED and not Path(name).is_file():
            parser.error(f"{name} is neither a workload nor a file")
    for path in options.json, options.plot:
        if path and not path.parent.is_dir():
            parser.error(f"the folder of {path} does not exist")
    return options


def load(name: str, options: argparse.Namespace) -> Workload | None:
    if name in SIMULATED:
        return SIMULATED[name]()
    if name not in ON_KANG:
        return workloads.cells(Path(name), options.labels)
    if options.kang.is_file():
        return ON_KANG[name](options.kang)
    print(f"{name}: skipped, there is no {options.kang} (see --kang)", file=sys.stderr)
    return None


def contest(workload: str, file: Path, options: argparse.Namespace) -> Iterator[Result]:
    contestants, trees = (BOOSTERS, 50) if workload.endswith("boosting") else (FORESTS, 100)
    trees = options.trees or trees
    for name, contestant in contestants.items():
        if not any(word in name for word in options.only):
            continue
        if reason := why_skipped(contestant):
            print(f"{workload}, {name}: skipped, {reason}", file=sys.stderr)
            continue
        run, repeats = trees, options.repeats
        if contestant.slow:
            threads = 1 if name.startswith("gpuforest") else options.threads
            run, repeats = min(-(-trees // (10 * threads)) * threads, trees), 1
        try:
            result = in_own_process(measure, contestant, file, run, options.threads, repeats)
        except (MemoryError, BrokenExecutor) as error:
            print(f"{workload}, {name}: failed, {error!r}", file=sys.stderr)
            continue
        result |= {key: result[key] * trees / run for key in ("fit_s", "predict_s")}
        print(f"{workload}, {name}: {result['fit_s']:.2f} s", file=sys.stderr)
        yield {
            "workload": Path(workload).name,
            "contestant": name,
            "trees": trees,
            "trees_run": run,
        } | result


def main(arguments: list[str] | None = None) -> None:
    options, rows = parse(arguments), []
    with TemporaryDirectory() as folder:
        for name in options.workloads:
            if work := load(name, options):
                joblib.dump(work, file := Path(folder, "workload"))
                del work
                rows += list(contest(name, file, options))
    if not rows:
        sys.exit("Nothing ran.")
    results = report.with_ratios(pd.DataFrame(rows))
    print(report.table(results, options.phases))
    if options.json:
        settings = {"threads": options.threads, "repeats": options.repeats}
        report.write_json(results, settings, options.json)
    if options.plot:
        report.write_plot(results, options.threads, options.plot)


if __name__ == "__main__":
    main()
