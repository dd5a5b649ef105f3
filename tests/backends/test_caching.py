"""Compiled kernels on disk: shared by jobs, damaged, read-only, and out of date."""

import errno
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from gpuforest_kernels import caching

KERNEL = """
import steps
from gpuforest_kernels.cpu.jit import kernel
from steps import OFFSET

@kernel
def changed(value):
    return steps.scaled(value) + OFFSET
"""
STEPS = """
from gpuforest_kernels.cpu.jit import inlined

OFFSET = 1

@inlined
def scaled(value):
    return doubled(value)

@inlined
def doubled(value):
    return 2 * value
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Gives the kernel as a new process would import it."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "shared"))
    monkeypatch.setattr(caching, "user_cache_dir", lambda *names: tmp_path / "home")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "outside.py").write_text(KERNEL)
    (tmp_path / "steps.py").write_text(STEPS)
    caching._warn_once.cache_clear()

    def imported():
        for name in "outside", "steps":
            sys.modules.pop(name, None)
        return __import__("outside").changed

    yield imported
    del sys.modules["outside"], sys.modules["steps"]


def was_loaded(kernel):
    return bool(kernel.stats.cache_hits) and not kernel.stats.cache_misses


def refuse_writes(monkeypatch, folder, code):
    """Permissions would not stop root."""
    write = Path.write_bytes

    def refusing(path, content):
        if not path.is_relative_to(folder):
            return write(path, content)
        write(path, b"")
        raise OSError(code, "No room")

    monkeypatch.setattr(Path, "write_bytes", refusing)


def test_jobs_that_save_at_the_same_moment_each_find_their_own_variant(job, monkeypatch):
    files = [caching.KernelFiles(job().py_func) for _ in range(6)]
    together, replace = Barrier(len(files)), Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (together.wait(30), replace(*paths)))
    with ThreadPoolExecutor(len(files)) as pool:
        list(pool.map(lambda i: files[i].save(i % 3, f"code {i % 3}"), range(len(files))))
    later = caching.KernelFiles(job().py_func)
    assert [later.load(key) for key in range(4)] == ["code 0", "code 1", "code 2", None]


def test_a_file_that_is_damaged_or_holds_another_variant_is_compiled_anew(job, tmp_path):
    assert (job()(3), job()(0.25)) == (7, 1.5)
    first, second = tmp_path.glob("shared/*/*")
    first.write_bytes(second.read_bytes())
    second.write_bytes(second.read_bytes()[:100])
    for is_mended in False, True:
        kernel = job()
        assert (kernel(3), kernel(0.25), len(kernel.stats.cache_hits)) == (7, 1.5, 2 * is_mended)


def test_a_read_only_cache_is_used_and_what_it_lacks_is_kept_at_home(job, tmp_path, monkeypatch):
    job()(3)
    refuse_writes(monkeypatch, tmp_path / "shared", errno.EROFS)
    with warnings.catch_warnings(action="error"):
        assert job()(0.25) == 1.5
    kernel = job()
    assert (kernel(3), kernel(0.25)) == (7, 1.5) and was_loaded(kernel)
    assert len(list(tmp_path.glob("shared/*/*"))) == len(list(tmp_path.glob("home/*/*"))) == 1


@pytest.mark.parametrize("fault", ["quota", "no folder"])
def test_a_cache_that_cannot_be_written_costs_one_warning(fault, job, tmp_path, monkeypatch):
    if fault == "quota":
        refuse_writes(monkeypatch, tmp_path, errno.EDQUOT)
    else:
        for name in "shared", "home", "__pycache__":
            (tmp_path / name).touch()
    with pytest.warns(UserWarning, match="Set NUMBA_CACHE_DIR") as said:
        assert (job()(3), job()(0.25)) == (7, 1.5)
    assert len(said) == 1 and not list(tmp_path.glob("*/*/*"))


@pytest.mark.parametrize(
    ("old", "new", "result"), [("2 *", "3 *", 10), ("2 *", "2 +", 6), ("= 1", "= 5", 11)]
)
def test_an_edit_to_another_file_that_it_uses_recompiles_a_kernel(old, new, result, job, tmp_path):
    assert job()(3) == 7
    kernel = job()
    assert kernel(3) == 7 and was_loaded(kernel)
    (tmp_path / "steps.py").write_text(STEPS.replace(old, new))
    assert job()(3) == result


def test_only_a_job_that_compiles_says_so_once_and_none_of_its_workers(job, tmp_path):
    job()
    script = """
import joblib, outside
joblib.Parallel(2)([joblib.delayed(lambda: __import__("outside").changed(1j))()])
"""
    paths = {"NUMBA_CACHE_DIR": str(tmp_path / "shared"), "PYTHONPATH": os.pathsep.join(sys.path)}

    def lines_said(code):
        command = [sys.executable, "-W", "error", "-c", code]
        done = subprocess.run(command, env=os.environ | paths, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
        return done.stderr.splitlines()

    (line,) = lines_said("from outside import changed; changed(3), changed(0.25)")
    assert "is compiling" in line
    assert lines_said(script + "outside.changed(3)") == []
    assert len(list(tmp_path.glob("shared/*/*"))) == 3
