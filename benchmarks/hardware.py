"""The whole check of a GPU, with the most valuable results first, each printed once it is known.

Every step has a process and a time limit of its own, so one that hangs or faults costs no other.
"""

import argparse
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from benchmarks import ROOT

_PACKAGES = "cuda-", "cupy", "numba", "numpy", "nvidia-cuda-", "nvidia-nv", "scikit-learn", "scipy"


class Step(NamedTuple):
    """What is run, and for how long at most."""

    seconds: int
    function: str | None  # in `hardware_steps`. Without one, the step is pytest's
    sanitizer: str | None = None  # the tool of compute-sanitizer that it runs under


STEPS = {
    "equality": Step(300, "equality"),
    "million-cells": Step(240, "million_cells"),
    "many-types": Step(240, "many_types"),
    "memcheck": Step(120, "without_pool", sanitizer="memcheck"),
    "racecheck": Step(120, "without_pool", sanitizer="racecheck"),
    "synccheck": Step(60, "without_pool", sanitizer="synccheck"),
    "cupy": Step(180, "cupy_backend"),
    "tests": Step(300, None),
    "scikit-learn": Step(400, "scikit_learn"),
}


def print_versions() -> None:
    """Of Python, the libraries, the driver and the GPU. None of them is loaded for it."""
    print(f"Python {platform.python_version()} on {platform.platform()}, {os.cpu_count()} cores")
    found = {package.name.lower(): package.version for package in distributions() if package.name}
    print(*(f"{n} {found[n]}" for n in sorted(found) if n.startswith(_PACKAGES)), sep=", ")
    query = "--query-gpu=name,compute_cap,memory.total,driver_version", "--format=csv,noheader"
    sys.stdout.flush()
    if problem := run(["nvidia-smi", *query], 20):
        print(f"nvidia-smi: {problem}", flush=True)


def run(command: list[str], limit: float) -> str | None:
    """Run a command whose output goes straight to ours, and say what went wrong, if anything.

    Parameters
    ----------
    command
        The program and its arguments.
    limit
        The seconds after which it is killed, with all that it started.
    """
    if not shutil.which(command[0]):
        return f"not run: {command[0]} is not on PATH"
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True) as process:
        try:
            return f"exit status {process.returncode}" if process.wait(limit) else None
        except subprocess.TimeoutExpired:
            return f"timed out after {limit:g} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _command(step: Step, options: argparse.Namespace, folder: Path) -> list[str]:
    if step.function is None:
        tests = "tests/backends", "-m", "cupy", "-k", "launching" if options.small else ""
        flags = "-v", "-p", "no:cacheprovider", "--continue-on-collection-errors"
        return [sys.executable, "-m", "pytest", *flags, *tests]
    emulation = ["-m", "tests.emulation", "--fast"] if options.emulate else []
    arguments = step.function, "small" if options.small else "full", str(folder)
    command = [sys.executable, *emulation, "-m", "benchmarks.hardware_steps", *arguments]
    if step.sanitizer:
        # CuPy and NVIDIA's bindings find out what the driver can do by calls that fail.
        checks = "--tool", step.sanitizer, "--error-exitcode", "1", "--report-api-errors", "no"
        return ["compute-sanitizer", *checks, *command]
    return command


def _run_steps(options: argparse.Namespace, folder: Path) -> dict[str, str | None]:
    problems = {}
    for name in options.steps or STEPS:
        print(f"\n== {name}", flush=True)
        step, start = STEPS[name], perf_counter()
        problems[name] = run(_command(step, options, folder), options.limit or step.seconds)
        print(f"== {name}: {problems[name] or 'ok'} ({perf_counter() - start:.0f} s)", flush=True)
    return problems


def main(arguments: list[str] | None = None) -> int:
    """Run the command. Its status is 1 if a step fails. A missed mark of speed is no failure."""
    parser = argparse.ArgumentParser("python -m benchmarks.hardware", description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", help=f"by default all, in this order: {', '.join(STEPS)}")
    add("--limit", type=float, help="seconds for each step, in the place of its own limit")
    add("--keep", type=Path, help="a folder that keeps cells and times for steps that run later")
    add("--small", action="store_true", help="workloads of a few hundred cells")
    add("--emulate", action="store_true", help="use the emulated GPU; implies --small")
    options = parser.parse_args(arguments)
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"no step {', '.join(unknown)}; there are {', '.join(STEPS)}")
    options.small |= options.emulate

    print_versions()
    if options.emulate:
        print("EMULATED: these times say nothing of a GPU.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        problems = _run_steps(options, folder)
    print()
    for name, problem in problems.items():
        print(f"FAIL {name}: {problem}" if problem else f"ok   {name}")
    return int(any(problems.values()))


if __name__ == "__main__":
    sys.exit(main())
