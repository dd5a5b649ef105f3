"""The hardware check runs on the emulated GPU, and loses nothing when a step goes wrong."""

import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from benchmarks import ROOT, hardware, hardware_imports

# A GPU machine may lack these, so any import of one is made to fail.
ABSENT = "anndata", "scanpy", "igraph", "zarr", "distributed"

# It prints its options, and runs the program that follows them.
SANITIZER = '#!/bin/sh\necho "sanitizer: $1 $2"\nshift 6\nexec "$@"\n'


def check(folder, *arguments, **environment):
    """Run the command as it is run from a checkout, with nothing of ours on the path."""
    environment = os.environ | {"PYTHONPATH": "", "CUDA_VISIBLE_DEVICES": ""} | environment
    command = [sys.executable, "-m", "benchmarks.hardware", "--keep", folder, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.kernels
def test_the_steps_run_without_the_libraries_for_cells(tmp_path):
    for name in ABSENT:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('no {name} here')")
    (tmp_path / "compute-sanitizer").write_text(SANITIZER)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    steps = "equality", "million-cells", "boosting", "device-input", "network", "many-types"
    steps += "memcheck", "cupy", "scikit-learn"
    done = check(
        tmp_path,
        "--emulate",
        "--limit",
        "900",
        "--minutes",
        "60",
        *steps,
        PATH=path,
        PYTHONPATH=str(tmp_path),
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("Python 3.")
    remainder = done.stdout
    for expected in (
        "numba-cuda",
        "ok   Gini: equal to cpu's",
        "registers",
        "(host and CuPy)",
        "times as fast as cpu",
        "ok   the prediction",
        "ok   the boosted trees",
        "ok   a forest from CSC",
        "ok   some edges",
        "ok   trees 1 to",
        "sanitizer: --tool memcheck",
        "ok   categories",
        "cupy: ",
        "times as fast as scikit-learn",
    ):
        _, found, remainder = remainder.partition(expected)
        assert found, expected


@pytest.mark.kernels
def test_without_a_gpu_each_step_says_why_and_the_next_still_runs(tmp_path):
    done = check(tmp_path, "--small", "equality", "memcheck", PATH="")
    assert done.returncode == 1
    assert "no usable GPU" in done.stderr
    assert done.stdout.endswith(
        "FAIL equality: exit status 1\nFAIL memcheck: not run: compute-sanitizer is not on PATH\n"
    )


def test_a_step_that_times_out_keeps_its_output(capfd):
    assert hardware.run(["sh", "-c", "echo so far; sleep 600"], 2) == "timed out after 2 s"
    assert capfd.readouterr().out == "so far\n"


def test_an_unknown_step_is_named(capsys):
    with pytest.raises(SystemExit):
        hardware.main(["equalty"])
    assert "no step equalty" in capsys.readouterr().err


def test_a_run_that_is_out_of_time_is_continued_by_the_next(tmp_path, monkeypatch, capsys):
    now, ran = [0], []

    def run(command, limit):
        needed = 200 * ("benchmarks.hardware_steps" in command or "pytest" in command)
        now[0] += min(needed, limit)
        ran.extend([command] * (0 < needed <= limit))
        return "timed out" if needed > limit else None

    monkeypatch.setattr(hardware, "run", run)
    monkeypatch.setattr(hardware, "perf_counter", lambda: now[0])
    for n_runs in range(1, len(hardware.STEPS) // 2 + 1):
        start = now[0]
        assert hardware.main(["--keep", str(tmp_path), "--limit", "300"]) == 0
        assert now[0] - start <= 540
        assert len({tuple(command) for command in ran}) == len(ran) == 2 * n_runs
        assert ("Left for the next run" in capsys.readouterr().out) == (
            len(ran) < len(hardware.STEPS)
        )


def test_a_failed_import_is_named_with_its_versions_before_any_step(tmp_path):
    (tmp_path / "sklearn.py").write_text("raise ImportError('built for another NumPy')")
    done = check(tmp_path, PYTHONPATH=str(tmp_path))
    assert f"import sklearn fails with scikit-learn {version('scikit-learn')}, scipy" in done.stdout
    assert "built for another NumPy" in done.stdout
    assert (done.returncode, "==" in done.stdout) == (1, False)


def test_a_mismatch_of_versions_is_named():
    needs = ["numpy<1", "scipy>1", "absent>1", "pandas<1; python_version < '3'"]
    expected = f"ours needs numpy<1, and {version('numpy')} is installed."
    assert list(hardware_imports.mismatches("ours", needs)) == [expected]
