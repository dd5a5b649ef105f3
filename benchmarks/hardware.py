"""The whole check of a GPU, with the most valuable results first, each printed once it is known.

Every step has a process and a time limit of its own, so one that hangs or faults costs no other.
A run ends within nine minutes, and the next goes on with the steps that are left.
"""

import argparse
import hashlib
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from benchmarks import ROOT
from gpuforest.files import replacing

_PACKAGES = "cuda-", "cupy", "numba", "numpy", "nvidia-cuda-", "nvidia-nv", "scikit-learn", "scipy"
_COMMAND = "python -m benchmarks.hardware"
_TIMED_OUT = "timed out"
_IMPORT_SECONDS = 60
_FEWEST_SECONDS = 30  # with less time left, no step is begun


class Step(NamedTuple):
    """What is run, and for how long at most."""

    seconds: int
    function: str | None  # in `hardware_steps`. Without one, the step is pytest's
    sanitizer: str | None = None  # the tool of compute-sanitizer that it runs under


STEPS = {
    "equality": Step(300, "equality"),
    "million-cells": Step(180, "million_cells"),
    "boosting": Step(90, "boosting"),
    "device-input": Step(90, "device_input"),
    "network": Step(180, "network"),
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
            return f"{_TIMED_OUT} after {limit:g} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _command(step: Step, options: argparse.Namespace, folder: Path) -> list[str]:
    if step.function is None:
        tests = "tests/backends", "-m", "cupy", "-k", "launching" if options.small else ""
        flags = "-v", "-p", "no:cacheprovider", "--continue-on-collection-errors"
        return [sys.executable, "-m", "pytest", *flags, *tests]
    emulation = ["-m", "gpu_emulator", "--fast"] if options.emulate else []
    arguments = step.function, "small" if options.small else "full", str(folder)
    command = [sys.executable, *emulation, "-m", "benchmarks.hardware_steps", *arguments]
    if step.sanitizer:
        # CuPy and NVIDIA's bindings find out what the driver can do by calls that fail.
        checks = "--tool", step.sanitizer, "--error-exitcode", "1", "--report-api-errors", "no"
        return ["compute-sanitizer", *checks, *command]
    return command


def _record_file(options: argparse.Namespace) -> Path:
    """Where the finished steps are noted. Any change to the source begins a new record."""
    folders = "benchmarks", "gpuforest", "kernels"
    sources = sorted(path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:10]
    return options.keep / f"steps-{'small' if options.small else 'full'}-{digest}.json"


def _run_steps(options: argparse.Namespace, deadline: float) -> dict[str, str | None]:
    """What went wrong in each step that has finished, in this run or in one that it continues."""
    record, problems = _record_file(options), {}
    earlier = json.loads(record.read_text()) if record.exists() else {}
    if not options.steps and len(earlier) < len(STEPS):
        problems = dict(earlier)
    for number, name in enumerate(
        options.steps or [name for name in STEPS if name not in problems]
    ):
        step, start = STEPS[name], perf_counter()
        if number and deadline - start < _FEWEST_SECONDS:
            break
        print(f"\n== {name}", flush=True)
        own_limit = options.limit or step.seconds
        limit = min(own_limit, max(round(deadline - start), _FEWEST_SECONDS))
        problem = run(_command(step, options, options.keep), limit)
        print(f"== {name}: {problem or 'ok'} ({perf_counter() - start:.0f} s)", flush=True)
        if number and limit < own_limit and (problem or "").startswith(_TIMED_OUT):
            break  # it gets all of its time in the next run
        problems[name] = problem
        with replacing(record) as draft:
            draft.write_text(json.dumps(earlier | problems if options.steps else problems))
    return problems


def main(arguments: list[str] | None = None) -> int:
    """Run the command. Its status is 1 if a step fails. A missed mark of speed is no failure."""
    parser, start = argparse.ArgumentParser(_COMMAND, description=__doc__), perf_counter()
    add = parser.add_argument
    add("steps", nargs="*", help=f"by default those that are left of: {', '.join(STEPS)}")
    add("--minutes", type=float, default=9, help="within which this run ends")
    add("--limit", type=float, help="seconds for each step, in the place of its own limit")
    add(
        "--keep",
        type=Path,
        default=ROOT / "build/hardware",
        help="the folder for cells and results",
    )
    add("--small", action="store_true", help="workloads of a few hundred cells")
    add("--emulate", action="store_true", help="use the emulated GPU; implies --small")
    options = parser.parse_args(arguments)
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"no step {', '.join(unknown)}; there are {', '.join(STEPS)}")
    options.small |= options.emulate
    options.keep = options.keep.resolve()
    options.keep.mkdir(parents=True, exist_ok=True)

    print_versions()
    if problem := run([sys.executable, "-m", "benchmarks.hardware_imports"], _IMPORT_SECONDS):
        print(f"FAIL imports: {problem}")
        return 1
    if options.emulate:
        print("EMULATED: these times say nothing of a GPU.")
    problems = _run_steps(options, start + 60 * options.minutes)
    print()
    for name, problem in problems.items():
        print(f"FAIL {name}: {problem}" if problem else f"ok   {name}")
    if left := [name for name in options.steps or STEPS if name not in problems]:
        print(f"Left for the next run of {_COMMAND}: {', '.join(left)}")
    return int(any(problems.values()))


if __name__ == "__main__":
    sys.exit(main())
