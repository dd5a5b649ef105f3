"""Time one contestant on one workload, in a process of its own."""

import multiprocessing
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import joblib
import numpy as np
import psutil
from sklearn.metrics import f1_score, r2_score
from threadpoolctl import threadpool_limits

from benchmarks.contestants import Contestant
from benchmarks.workloads import Workload
from gpuforest_kernels.timing import phases

Result = dict[str, Any]


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = perf_counter()
    function(*arguments)
    return perf_counter() - start


@contextmanager
def resident_bytes() -> Iterator[list[int]]:
    """Samples of this process's memory, every 5 ms, with one at each end."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            samples.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        done.set()
        samples.append(process.memory_info().rss)


def measure(contestant: Contestant, file: Path, trees: int, threads: int, repeats: int) -> Result:
    """The best time and the mean scores over `repeats` seeds, after a first call on 300 rows."""
    work: Workload = joblib.load(file)
    X, X_test = contestant.for_fit(work.X), contestant.for_predict(work.X_test)
    few = contestant.for_fit(work.X[:300]), np.unique(work.y[:300], return_inverse=True)[1]
    work.X = work.X_test = None
    warnings.simplefilter("ignore")
    threadpool_limits(threads)

    first = contestant.create(work.regression, 2, threads, 0)
    first_call = seconds(first.fit, few[0], few[1].astype(work.y.dtype))
    first_call += seconds(first.predict, X_test[:300])
    runs = []
    for seed in range(repeats):
        model = contestant.create(work.regression, trees, threads, seed)
        with resident_bytes() as memory, phases() as by_phase:
            fit = seconds(model.fit, X, work.y)
        predict = min(
            seconds(getattr(model, "predict_proba", model.predict), X_test) for _ in "123"
        )
        runs.append({"fit_s": fit, "predict_s": predict, "peak_mb": max(memory) / 1e6})
        runs[-1] |= _scores(work, np.asarray(model.predict(X_test)))
        if by_phase:
            by_phase["grow"] = fit - sum(by_phase.get(name, 0) for name in ("check", "bin"))
        runs[-1] |= {f"{name}_s": taken for name, taken in by_phase.items()}

    result = min(runs, key=lambda run: run["fit_s"]) | {"first_call_s": first_call}
    result |= {name: min(run[name] for run in runs) for name in ("predict_s", "peak_mb")}
    scores = {"accuracy", "macro_f1", "r2"} & set(result)
    return result | {name: float(np.mean([run[name] for run in runs])) for name in scores}


def _scores(work: Workload, predicted: np.ndarray) -> dict[str, float]:
    if work.regression:
        return {"r2": r2_score(work.y_test, predicted)}
    f1 = f1_score(work.y_test, predicted, labels=np.unique(work.y_test), average="macro")
    return {"accuracy": float((predicted == work.y_test).mean()), "macro_f1": f1}
