"""Finding a GPU, saying why one cannot be used, and leaving it alone for a small job."""

import ctypes
import os
import sys
from types import SimpleNamespace

import pytest

import gpuforest as gf
from gpuforest.engine import backends, costs
from gpuforest.engine.plan import ANY_DEPTH
from tests.backends.cases import counts

X, Y = counts(300)


@pytest.fixture
def unprobed():
    for cached in backends._best, backends._probe:
        cached.cache_clear()
    yield
    for cached in backends._best, backends._probe:
        cached.cache_clear()


@pytest.mark.parametrize(
    ("status", "present"),
    [(0, True), (100, False), (34, False), (803, True)],
    ids=["success", "no device", "a stub", "a driver that does not match"],
)
def test_the_driver_is_asked_for_a_gpu(monkeypatch, status, present):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(cuInit=lambda flags: status))
    assert backends.gpu_is_present() is present


def test_no_driver_means_no_gpu(monkeypatch):
    def missing(name):
        raise OSError(f"{name}: cannot open shared object file")

    monkeypatch.setattr(ctypes, "CDLL", missing)
    assert not backends.gpu_is_present()


@pytest.mark.parametrize(
    "source",
    [
        'raise ImportError("\\n=====\\nlibcublas.so is missing.\\nSee the guide.")',
        'raise ImportError("\\nCuPy failed.") from ImportError("libcublas.so is missing")',
    ],
)
def test_a_failed_import_of_cupy_reports_its_cause(unprobed, monkeypatch, tmp_path, source):
    (tmp_path / "cupy.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(gf.BackendError, match=r"here: ImportError: libcublas.so is missing\. It"):
        gf.RandomForestClassifier(1, backend="cupy").fit(X, Y)


def test_auto_does_not_look_for_a_gpu_for_a_small_job(unprobed, monkeypatch):
    monkeypatch.setattr(backends, "gpu_is_present", lambda: pytest.fail("the driver was started"))
    model = gf.RandomForestClassifier().fit(X, Y)
    assert model.backend_ == "cpu"
    assert model.score(X, Y) > 0.9


def test_auto_gives_a_large_job_to_the_gpu(monkeypatch):
    monkeypatch.setattr(backends, "_best", lambda process: "numpy")
    growing = costs.of_growing(0, 1_000_000, 0.08, 44, ANY_DEPTH, 100)
    assert backends.for_training("auto", 16, growing).name == "numpy"
    assert backends.for_prediction("auto", 16, costs.of_predicting(10**7, 100)).name == "numpy"


def test_a_gpu_that_has_started_takes_smaller_jobs(monkeypatch):
    monkeypatch.setattr(backends, "_best", lambda process: "numpy")
    job = costs.of_growing(0, 10_000, 0.08, 44, ANY_DEPTH, 100)
    monkeypatch.setattr(backends, "_started", set())
    assert backends.for_training("auto", 2, job).name == "cpu"
    monkeypatch.setattr(backends, "_started", {os.getpid()})
    assert backends.for_training("auto", 2, job).name == "numpy"
