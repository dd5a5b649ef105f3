"""Count the work of the cuda backend on an emulated GPU, for each visit of a row to a split.

All that follows binning is counted: our kernels, CuPy's, its sorts, and fills and copies on the
device. tests/ptx/metering.py defines the counts. They rank designs, and are not times.
"""

import argparse
import json
import sys
from ast import literal_eval
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import ROOT
from benchmarks.gpu_workloads import N_CELLS, Workload, workloads
from benchmarks.meters import MeteredDevice, using
from benchmarks.workloads import DATA
from gpuforest.engine import backends
from gpuforest_kernels.cuda import CudaBackend, Device, Tuning
from tests.emulation import gpu
from tests.emulation.recording import SORT_WORK, Recording
from tests.ptx.metering import Work

FIGURES = "instructions_per_visit", "sectors_per_visit", "float64_per_visit"


class _AfterBinning(CudaBackend):
    """Leaves binning to the host, which is quicker than the emulation, and does not count it."""

    def binning_bytes(self, matrix: Any) -> int:
        return sys.maxsize

    def adopt(self, binned: Any) -> Any:
        with Recording().running(False):
            return super().adopt(binned)


def measure(
    workload: Workload, tuning: dict[str, Any] | None = None, n_lines: int = 0
) -> dict[str, Any]:
    """The work of one workload, in all and by kernel, and whether its result equals cpu's.

    Parameters
    ----------
    workload
        What to run. A prediction is counted on its second call.
    tuning
        Changes to the backend's `Tuning`.
    n_lines
        How many of each of our kernels' costliest source lines to list.
    """
    with using(backends.host(1)):
        expected = workload.run()
        n_visits = workload.n_visits()

    gpu.plug_in(check_races=False)
    import cupy

    device: Any = MeteredDevice(Device(cupy))
    with using(_AfterBinning(device, Tuning(**tuning or {}))):
        if workload.y is None:
            workload._replace(X=workload.X[:1]).run()
            device.reset()
        with Recording().running() as recording:
            equals_cpu = workload.run() == expected

    kernels = _by_kernel(recording, n_visits, n_lines)
    return {
        **{figure: sum(entry[figure] for entry in kernels.values()) for figure in FIGURES},
        "visits": n_visits,
        "equals_cpu": equals_cpu,
        "launches": len(recording.launches),
        "synchronisations": device.synchronisations,
        "bytes_up": device.bytes_up,
        "bytes_down": device.bytes_down,
        "kernels": kernels,
    }


def _by_kernel(recording: Recording, n_visits: int, n_lines: int) -> dict[str, dict[str, Any]]:
    launches = defaultdict(list)
    for launch in recording.launches:
        launches[launch.name].append(launch)
    kernels = {}
    for name, work in _costliest(recording.by_kernel()):
        kernels[name] = _per_visit(work, n_visits) | {
            "blocks": [launch.blocks for launch in launches[name]],
            "threads": sorted({launch.threads for launch in launches[name]}),
        }
        if n_lines and launches[name] and launches[name][0].kernel:
            kernels[name]["lines"] = {
                line.removeprefix(f"{ROOT}/"): _per_visit(work, n_visits)
                for line, work in _costliest(recording.by_line(name))[:n_lines]
            }
    return kernels


def _costliest(works: dict[str, Work]) -> list[tuple[str, Work]]:
    return sorted(works.items(), key=lambda item: -item[1].instructions)


def _per_visit(work: Work, n_visits: int) -> dict[str, Any]:
    counts = work.instructions, work.sectors, work.float64
    figures = {figure: count / n_visits for figure, count in zip(FIGURES, counts, strict=True)}
    return figures | {"active_lanes": work.lane_instructions / max(work.instructions, 1)}


def _print_workload(name: str, result: dict[str, Any]) -> None:
    verdict = "Equals" if result["equals_cpu"] else "DIFFERS FROM"
    print(
        f"\n{name}: {result['visits']:,} visits, {result['launches']:,} launches, "
        f"{result['synchronisations']:,} synchronisations, {result['bytes_up']:,} bytes up, "
        f"{result['bytes_down']:,} down. {verdict} cpu."
    )
    kernels = result["kernels"]
    blocks = [entry["blocks"] for entry in kernels.values()]
    table = _table(kernels).assign(
        launches=list(map(len, blocks)),
        first_blocks=[" ".join(map(str, sizes[:4])) for sizes in blocks],
        most_blocks=[max(sizes, default=0) for sizes in blocks],
    )
    print(_text(table.rename(lambda kernel: kernel[:40])))
    for kernel, entry in kernels.items():
        if "lines" in entry:
            lines = _table(entry["lines"]).rename(lambda line: "/".join(Path(line).parts[-2:]))
            print(f"\n{kernel}", _text(lines), sep="\n")
    sys.stdout.flush()


def _print_summary(results: dict[str, Any], baseline: dict[str, Any]) -> None:
    table = _table(results, FIGURES)
    if baseline:
        table = table.join((table / _table(baseline, FIGURES)).add_suffix("/baseline"))
    print("\nFor each visit:", _text(table), sep="\n")
    print(f"A sort costs {SORT_WORK.instructions} instructions, {SORT_WORK.sectors} sectors a key.")


def _table(entries: dict[str, Any], columns: Any = (*FIGURES, "active_lanes")) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(entries, "index")[list(columns)]
    return table.rename(columns=lambda column: column.removesuffix("_per_visit"))


def _text(table: pd.DataFrame) -> str:
    return table.to_string(float_format="{:.3f}".format, na_rep="")


def _setting(text: str) -> tuple[str, Any]:
    name, value = text.split("=")
    return name, literal_eval(value)


def main(arguments: list[str] | None = None) -> int:
    """Run the command. Its status is 1 if any result differs from cpu's."""
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_work", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"of workloads; by default all: {', '.join(workloads(DATA))}")
    add("--json", type=Path, help="write the figures here, after each workload")
    add("--baseline", type=Path, help="an earlier --json to compare with")
    add("--lines", type=int, default=0, metavar="N", help="each kernel's N costliest source lines")
    add("--cells", type=int, default=N_CELLS, help="the rows of the simulated workloads")
    add("--data", type=Path, default=DATA, help="the folder of pbmc_kang.h5ad")
    add("--tuning", type=_setting, action="append", default=[], metavar="FIELD=VALUE")
    options = parser.parse_args(arguments)
    available = workloads(options.data, options.cells)
    if unknown := set(options.names) - set(available):
        parser.error(f"no workload {', '.join(unknown)}; there are {', '.join(available)}")
    baseline = json.loads(options.baseline.read_text()) if options.baseline else {}

    results = {}
    for name in options.names or available:
        results[name] = measure(available[name](), dict(options.tuning), options.lines)
        _print_workload(name, results[name])
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    _print_summary(results, baseline)
    return int(not all(result["equals_cpu"] for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
