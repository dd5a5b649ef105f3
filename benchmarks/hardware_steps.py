"""The steps of `benchmarks.hardware`, which runs each as `FUNCTION small|full FOLDER`."""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import joblib
import pandas as pd
from pandas.arrays import SparseArray
from sklearn import ensemble

import gpuforest
from benchmarks.atlas import atlas
from benchmarks.host_traffic import on_gpu
from benchmarks.meters import MeteredDevice, phases, using
from benchmarks.resources import case_name, resource_table
from benchmarks.running import seconds
from benchmarks.small_fits import small_fits
from gpuforest.engine import backends
from gpuforest_kernels.cuda import CudaBackend, Device, Tuning
from gpuforest_kernels.cuda.jit import KERNELS
from gpuforest_kernels.tables import Backend

Shape = tuple[int, int, int]  # cells, genes and types

# The marks for an H100, beside 16 cores.
MOST_SECONDS = {"million-cells": 1.5, "network": 20}
LEAST_SPEEDUP = {"cpu": 8, "scikit-learn": 100, "boosting": 10}


class Sizes(NamedTuple):
    """Of the workloads."""

    small_fit_rows: int
    n_trees: int
    million_cells: Shape
    many_types: Shape
    many_types_bytes: int  # of the device's memory
    on_cupy: Shape
    boosting: Shape
    network: tuple[int, int, int]  # cells, regulators and targets
    n_listed_kernels: int | None  # each is linked once more for its resources


SIZES = {
    "full": Sizes(
        small_fit_rows=20_000,
        n_trees=100,
        million_cells=(1_000_000, 2_000, 50),
        many_types=(200_000, 20_000, 300),
        many_types_bytes=12 * 10**9,
        on_cupy=(20_000, 2_000, 30),
        boosting=(100_000, 2_000, 20),
        network=(100_000, 1_500, 15_000),
        n_listed_kernels=None,
    ),
    "small": Sizes(
        small_fit_rows=100,
        n_trees=3,
        million_cells=(400, 60, 5),
        many_types=(200, 100, 30),
        many_types_bytes=10**7,
        on_cupy=(100, 20, 3),
        boosting=(100, 20, 3),
        network=(60, 8, 4),
        n_listed_kernels=3,
    ),
}


class Check:
    """Each step prints what it finds, and yields whether each result is right.

    Parameters
    ----------
    size
        A key of `SIZES`.
    folder
        Where steps leave the simulated cells and their times for later ones.
    """

    def __init__(self, size: str, folder: Path) -> None:
        self.sizes, self.has_marks, self.folder = SIZES[size], size == "full", folder
        self._times = folder / f"seconds-{size}.json"

    def equality(self) -> Iterator[bool]:
        """The small fits on cuda, and then what their kernels ask of this GPU."""
        device = _metered_device()
        yield from self._every_kernel(device)
        sm = int(device.xp.cuda.Device().compute_capability)
        kernels = sorted(device.kernels, key=case_name)[: self.sizes.n_listed_kernels]
        print(resource_table(kernels, [sm]).to_string())

    def million_cells(self) -> Iterator[bool]:
        """The fit that the marks of speed are set for."""
        X, y = self._atlas(self.sizes.million_cells)
        model, on_cuda = self._on_cuda(X, y)
        self._mark_seconds("million-cells", on_cuda)
        with using(CudaBackend(_metered_device().device, Tuning(cache_bytes=2**62))):
            print(f"cuda, without gathering: {seconds(self._forest('cuda').fit, X, y):.2f} s")
        self._times.write_text(json.dumps({"cuda": on_cuda}))
        reference = self._forest("cpu")
        self._compare("cpu", seconds(reference.fit, X, y))
        yield _equal("the forest", model.forest_, reference.forest_)
        some = X[::10]
        yield _equal(
            "the prediction", *(m.predict_proba(some).tobytes() for m in (model, reference))
        )

    def boosting(self) -> Iterator[bool]:
        """A boosted classifier at its defaults, beside the cpu backend."""
        X, y = self._atlas(self.sizes.boosting)
        models = {
            name: gpuforest.GradientBoostingClassifier(1, random_state=0, backend=name).fit(X, y)
            for name in ("cuda", "cpu")
        }
        taken = {
            name: seconds(model.set_params(n_estimators=self.sizes.n_trees).fit, X, y)
            for name, model in models.items()
        }
        print(f"{self.sizes.n_trees} rounds: cuda {taken['cuda']:.2f} s, cpu {taken['cpu']:.2f} s")
        least = LEAST_SPEEDUP["boosting"]
        self._mark(taken["cpu"] >= least * taken["cuda"], f"at least {least} times as fast")
        _print_time_by_kernel(models["cuda"].fit, X, y)
        yield _equal("the boosted trees", *(model.forest_ for model in models.values()))

    def device_input(self) -> Iterator[bool]:
        """The million cells as a cupyx matrix, in a pool that is not CuPy's default."""
        X, y = self._atlas(self.sizes.million_cells)
        cuda = _metered_device().xp.cuda
        cuda.set_allocator(cuda.MemoryPool().malloc)
        model, given = self._forest("cuda").set_params(oob_score=True), on_gpu(X)
        for call in "first", "second":
            print(f"{call} fit with oob_score from CSR: {seconds(model.fit, given, y):.2f} s")
            print(f"{call} predict_proba: {seconds(model.predict_proba, given):.2f} s")
        _print_time_by_kernel(model.fit, given, y)

        X, y = X[::20], y[::20]
        model.set_params(n_estimators=min(self.sizes.n_trees, 10), max_depth=12)
        results = []
        for name, rows in ("cuda", on_gpu(X.tocsc())), ("cpu", X):
            model.set_params(backend=name).fit(rows, y)
            start = perf_counter()
            importance = gpuforest.permutation_importance(model, rows, y, verbose=0)
            why = gpuforest.contributions(model, X[:1000], method="shap", verbose=0)
            print(f"{name}: importances and Shapley values take {perf_counter() - start:.2f} s")
            tables = model.oob_decision_function_, importance.values, why.predicted.values
            results.append((model.forest_, *(table.tobytes() for table in tables)))
        yield _equal("a forest from CSC, its out-of-bag scores and its inspection", *results)

    def network(self) -> Iterator[bool]:
        """GRNBoost2 at its defaults. The time includes taking the cells out of a DataFrame."""
        n_cells, n_regulators, n_targets = self.sizes.network
        X, _ = self._atlas((n_cells, n_regulators + n_targets, 5))
        infer, targets = _network_of(X, n_regulators, None if self.has_marks else 3)
        yield _equal("some edges", *(infer(targets[:32], backend=name) for name in ("cuda", "cpu")))
        taken = seconds(partial(infer, backend="cuda"), targets)
        print(f"cuda: {len(targets):,} targets take {taken:.1f} s")
        self._mark_seconds("network", taken)
        _print_time_by_kernel(infer, targets[:2_000])

    def many_types(self) -> Iterator[bool]:
        """All genes and hundreds of types, in the memory of a workstation's card."""
        X, y = self._atlas(self.sizes.many_types)
        _metered_device().xp.get_default_memory_pool().set_limit(self.sizes.many_types_bytes)
        print(f"The device's memory is limited to {self.sizes.many_types_bytes:,} bytes.")
        model, _ = self._on_cuda(X, y)
        # A tree does not depend on those that are grown with it, so a few stand for all.
        n_trees = min(joblib.cpu_count(), self.sizes.n_trees)
        reference = self._forest("cpu").set_params(n_estimators=n_trees).fit(X, y)
        yield _equal(f"trees 1 to {n_trees}", model.forest_.select(0, n_trees), reference.forest_)

    def without_pool(self) -> Iterator[bool]:
        """For a sanitizer, which sees an overrun only if each array is an allocation of its own."""
        device = _metered_device()
        device.xp.cuda.set_allocator(None)
        device.xp.cuda.set_pinned_memory_allocator(None)
        yield from self._every_kernel(device)

    def cupy_backend(self) -> Iterator[bool]:
        """The fallback, on the small fits and on ten trees of an atlas."""
        yield from self._small_fits(backends.choose("cupy"), min(self.sizes.small_fit_rows, 2_000))
        X, y = self._atlas(self.sizes.on_cupy)
        n_trees = min(self.sizes.n_trees, 10)
        models = [self._forest(name).set_params(n_estimators=n_trees) for name in ("cupy", "cpu")]
        for model in models:
            print(f"{model.backend}: {seconds(model.fit, X, y):.2f} s for {n_trees} trees")
        yield _equal("the forest", *(model.forest_ for model in models))

    def scikit_learn(self) -> Iterator[bool]:
        """A tree for each core, on the dense columns that suit it best."""
        X, y = self._atlas(self.sizes.million_cells)
        X, n_cores = X.toarray(order="F"), joblib.cpu_count()
        n_trees = min(n_cores, self.sizes.n_trees)
        taken = seconds(ensemble.RandomForestClassifier(n_trees, n_jobs=n_cores).fit, X, y)
        print(f"{n_trees} trees take {taken:.1f} s, which is scaled to {self.sizes.n_trees}.")
        self._compare("scikit-learn", taken * self.sizes.n_trees / n_trees)
        yield from ()

    def _every_kernel(self, device: Any) -> Iterator[bool]:
        n_rows, gathering = self.sizes.small_fit_rows, Tuning(cache_bytes=0, gather_cost=0)
        yield from self._small_fits(CudaBackend(device), n_rows)
        name, fit = next(small_fits(n_rows))
        outcomes = fit.outcome(CudaBackend(device, gathering)), fit.outcome(backends.host())
        yield _equal(f"{name}, gathered", *outcomes)
        infer, targets = _network_of(fit.X, 30, 3)
        with using(CudaBackend(device)):
            edges = infer(targets)
        yield _equal("a gene network", edges, infer(targets, backend="cpu"))
        _print_never_launched(device)

    def _small_fits(self, backend: Backend, n_rows: int) -> Iterator[bool]:
        for name, fit in small_fits(n_rows):
            yield _equal(name, fit.outcome(backend), fit.outcome(backends.host()))

    def _atlas(self, shape: Shape) -> Any:
        file, start = self.folder / "atlas-{}-{}-{}.joblib".format(*shape), perf_counter()
        if not file.exists():
            joblib.dump(atlas(*shape), draft := file.with_suffix(".part"))
            draft.replace(file)
        X, y = joblib.load(file)
        print(f"atlas{shape}: {X.nnz:,} values, ready in {perf_counter() - start:.0f} s")
        return X, y

    def _forest(self, backend: str) -> Any:
        n_trees = self.sizes.n_trees
        return gpuforest.RandomForestClassifier(n_trees, random_state=0, backend=backend, n_jobs=-1)

    def _on_cuda(self, X: Any, y: Any) -> tuple[Any, float]:
        """The fitted model and its best time, from a host matrix to a host model."""
        model, times = self._forest("cuda"), []
        for fit in "first", "second", "third":
            with phases() as by_phase:
                times.append(seconds(model.fit, X, y))
            shares = ", ".join(f"{phase} {taken:.2f}" for phase, taken in by_phase.items())
            print(f"cuda, {fit} fit of {model.n_estimators} trees: {times[-1]:.2f} s ({shares})")
        _print_time_by_kernel(self._forest("cuda").fit, X, y)
        for call in "first", "second":
            print(f"cuda, {call} predict_proba: {seconds(model.predict_proba, X):.2f} s")
        return model, min(times)

    def _compare(self, name: str, taken: float) -> None:
        print(f"{name}: {taken:.1f} s on {joblib.cpu_count()} cores")
        if self._times.exists():
            speedup = taken / json.loads(self._times.read_text())["cuda"]
            print(f"cuda is {speedup:.1f} times as fast as {name}")
            self._mark(speedup >= LEAST_SPEEDUP[name], f"at least {LEAST_SPEEDUP[name]} times")

    def _mark_seconds(self, step: str, taken: float) -> None:
        self._mark(taken <= MOST_SECONDS[step], f"at most {MOST_SECONDS[step]} s")

    def _mark(self, is_met: bool, mark: str) -> None:
        if self.has_marks:
            print(f"{'met ' if is_met else 'MISSED'} the mark for an H100: {mark}")


def _network_of(X: Any, n_regulators: int, n_rounds: int | None) -> tuple[Any, list[str]]:
    """A function that gives a hash of some targets' edges from the first genes, and the rest."""
    columns = {f"g{gene}": column for gene, column in enumerate(X.T.tocsr())}
    table = pd.DataFrame({name: SparseArray.from_spmatrix(row.T) for name, row in columns.items()})
    regulators, targets = list(table)[:n_regulators], list(table)[n_regulators:]

    def infer(targets: list[str], backend: str = "cuda") -> int:
        options: dict[str, Any] = {"backend": backend, "min_cells": 0, "verbose": 0}
        edges = gpuforest.infer_network(table, regulators, targets, n_rounds, **options)
        return int(pd.util.hash_pandas_object(edges).sum())

    return infer, targets


def _metered_device() -> Any:
    """It ends the step, with the cause, if the cuda backend cannot run."""
    if problem := backends.why_unusable("cuda"):
        sys.exit(f"FAIL no usable GPU: {problem}")
    import cupy

    return MeteredDevice(Device(cupy, backends.n_threads(-1)))


def _print_never_launched(device: MeteredDevice) -> None:
    if missed := set(KERNELS) - set(device.launches):
        print(f"Never launched: {', '.join(sorted(missed))}")


def _print_time_by_kernel(job: Callable[..., Any], *arguments: Any) -> None:
    """One more run of a job, which waits for the device before and after each launch."""
    device = _metered_device()
    pool, peak_bytes = device.xp.get_default_memory_pool(), 0

    def wait() -> None:
        nonlocal peak_bytes
        peak_bytes = max(peak_bytes, pool.total_bytes())
        device.xp.cuda.runtime.deviceSynchronize()

    device.wait = wait
    with using(CudaBackend(device)):
        total = seconds(job, *arguments)
    table = pd.DataFrame({"launches": device.launches, "seconds": device.seconds})
    table.loc["(host and CuPy)", "seconds"] = total - table["seconds"].sum()
    table = table.sort_values("seconds", ascending=False).astype({"launches": "Int64"})
    print(table.to_string(float_format="{:.4f}".format).replace("<NA>", "    "))
    print(f"{device.summary()}; at most {peak_bytes:,} bytes on the device")


def _equal(what: str, actual: Any, expected: Any) -> bool:
    is_equal = actual == expected
    print(f"ok   {what}: equal to cpu's" if is_equal else f"FAIL {what}: DIFFERENT from cpu's")
    return is_equal


if __name__ == "__main__":
    function, size, folder = sys.argv[1:]
    results = list(getattr(Check(size, Path(folder)), function)())
    sys.exit(not all(results))
