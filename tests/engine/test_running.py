"""Choosing a backend, and living with memory limits, threads, forks and Ctrl-C."""

import gc
import multiprocessing
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuforest as gf
from gpuforest import doctor
from gpuforest.engine import backends, training
from gpuforest.engine.sampling import tree_seeds
from gpuforest_kernels.array import ArrayBackend
from gpuforest_kernels.cpu import CpuBackend, strategy
from gpuforest_kernels.cpu.workspace import Workspace
from tests.backends.cases import counts

X, Y = counts(300)


def forest(seed=0, **options):
    return gf.RandomForestClassifier(6, random_state=seed, **options).fit(X, Y).forest_


@pytest.fixture
def every_job_is_large(monkeypatch):
    monkeypatch.setattr(backends, "repays_a_gpu", lambda *_: True)


@pytest.fixture
def broken_gpu(monkeypatch, every_job_is_large):
    monkeypatch.setattr(backends, "gpu_is_present", lambda: True)
    monkeypatch.setattr(backends, "_probe", lambda name, process: "the driver is old. Update it.")
    backends._best.cache_clear()
    yield
    backends._best.cache_clear()


@pytest.mark.skipif(backends.gpu_is_present(), reason="there is a GPU")
def test_without_a_gpu():
    with warnings.catch_warnings(action="error"):
        assert gf.RandomForestClassifier(1).fit(X, Y).backend_ == "cpu"
    for name in backends.ON_GPU:
        with pytest.raises(gf.BackendError, match=f'backend="{name}" cannot run here.*cuda13'):
            forest(backend=name)
    report = dict(doctor.examine())
    assert all(report.values())
    assert "backend numpy: equals cpu, bit for bit" in report


def test_an_unusable_gpu_gives_one_warning(broken_gpu):
    with pytest.warns(RuntimeWarning, match="driver is old") as caught:
        for _ in range(3):
            gf.RandomForestClassifier(1).fit(X, Y).predict(X)
    assert len(caught) == 1
    assert not all(ok for _, ok in doctor.examine())


def test_a_model_from_a_gpu_predicts_without_one(broken_gpu, tmp_path):
    model = gf.RandomForestClassifier(3, backend="cpu").fit(X, Y)
    expected = model.predict_proba(X)
    model.set_params(backend="cuda").save(tmp_path / "m.gpf")
    assert np.array_equal(gf.load(tmp_path / "m.gpf").predict_proba(X), expected)


def test_auto_leaves_a_gpu_that_is_too_small(monkeypatch, every_job_is_large):
    small, choose = ArrayBackend(np), backends.choose
    small.name, small.free_bytes = "cuda", lambda: 10
    monkeypatch.setattr(
        backends, "choose", lambda name, n: small if name == "auto" else choose(name, n)
    )
    with pytest.warns(RuntimeWarning, match="has 10 free. Using the cpu backend"):
        assert gf.RandomForestClassifier(1).fit(X, Y).backend_ == "cpu"


@pytest.mark.parametrize(
    ("owner", "name", "free", "message"),
    [
        (CpuBackend, "free_bytes", 100, "Binning this matrix"),
        (CpuBackend, "free_bytes", 20_000, "Growing one tree"),
        (training, "free_host_bytes", 100, "The model"),
    ],
)
def test_a_fit_that_cannot_fit_loses_nothing(monkeypatch, owner, name, free, message):
    model = gf.RandomForestClassifier(6, random_state=0, backend="cpu").fit(X, Y)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *_: free)
        patch.setattr(strategy, "_CHUNK_WORK", 0)  # or one call would finish all six trees
        with pytest.raises(MemoryError, match=rf"{message} needs about [\d,]+ bytes.* {free:,}"):
            model.fit(X[:, :5], Y + 1)
    assert model.forest_ == forest()
    assert (model.n_features_in_, model.classes_[0]) == (12, 0)
    assert model.fit(X, Y).forest_ == forest()


def test_120_fits_leave_nothing_behind():
    forest()
    threads = threading.active_count()
    tracemalloc.start()
    for seed in range(120):
        forest(seed, oob_score=True)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 500_000
    assert threading.active_count() <= threads


def test_fits_from_several_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(forest, range(8))) == [forest(seed) for seed in range(8)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_fit_after_a_fork():
    expected = forest()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(forest).get(120) == expected


def test_ctrl_c_stops_trees_that_are_growing(monkeypatch):
    grow, started, n_splits = Workspace.grow, threading.Event(), []

    first_seed = tree_seeds(gf.RandomForestClassifier(random_state=0)._seed(), 0, 1)[0]

    def first_is_interrupted(space, growth, part):
        if growth.chunk.seed[0] == first_seed:
            started.wait(60)
            raise KeyboardInterrupt
        started.set()
        for _ in range(6000):
            if growth.params.interrupt[0] or threading.Event().wait(0.01):
                break
        features = growth.chunk.trees.nodes["feature"]
        features[:] = -1
        with pytest.raises(InterruptedError):
            grow(space, growth, part)
        n_splits.append(np.count_nonzero(features >= 0))
        raise InterruptedError

    monkeypatch.setattr(Workspace, "grow", first_is_interrupted)
    monkeypatch.setattr(strategy, "_MIN_BATCH_WORK", 0)
    monkeypatch.setattr(backends, "_n_cores", lambda: 2)
    with pytest.raises(KeyboardInterrupt):
        forest(n_jobs=2, backend="cpu")
    assert n_splits in ([0], [0, 0])


def test_progress_is_shown_on_request(capsys):
    forest(verbose=1)
    assert capsys.readouterr().err == ""
    forest(verbose=2)
    assert "0/6" in capsys.readouterr().err
