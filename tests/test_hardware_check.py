"""The hardware check runs on the emulated GPU, and loses nothing when a step goes wrong."""

import os
import subprocess
import sys

import pytest

from benchmarks import ROOT, hardware

# A GPU machine may lack these, so any import of one is made to fail.
ABSENT = "anndata", "scanpy", "igraph", "zarr", "distributed"

# It prints its options, and runs the program that follows them.
SANITIZER = '#!/bin/sh\necho "sanitizer: $1 $2"\nshift 6\nexec "$@"\n'


def check(*arguments, **environment):
    """Run the command as it is run from a checkout, with nothing of ours on the path."""
    environment = os.environ | {"PYTHONPATH": "", "CUDA_VISIBLE_DEVICES": ""} | environment
    command = [sys.executable, "-m", "benchmarks.hardware", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.kernels
def test_the_steps_run_without_the_libraries_for_cells(tmp_path):
    for name in ABSENT:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('no {name} here')")
    (tmp_path / "compute-sanitizer").write_text(SANITIZER)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    steps = "equality", "million-cells", "many-types", "memcheck", "cupy", "scikit-learn"
    done = check("--emulate", "--limit", "900", *steps, PATH=path, PYTHONPATH=str(tmp_path))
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
        "ok   trees 1 to",
        "sanitizer: --tool memcheck",
        "ok   categories",
        "cupy: ",
        "times as fast as scikit-learn",
    ):
        _, found, remainder = remainder.partition(expected)
        assert found, expected


def test_without_a_gpu_each_step_says_why_and_the_next_still_runs():
    done = check("--small", "equality", "memcheck", PATH="")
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
