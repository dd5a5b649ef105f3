"""Count the work of the cuda backend on an emulated GPU, for each visit of a row to a split.

All that follows binning is counted: our kernels, CuPy's, its sorts, and fills and copies on the
device. gpu_emulator/ptx/metering.py defines the counts. They rank designs, and are not times.
For two more jobs, the count is of the bytes that pass between the host and the device.
"""

import argparse
import json
import sys
from ast import literal_eval
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import ROOT, host_traffic
from benchmarks.gpu_sampling import AfterBinning, SampledBackend
from benchmarks.gpu_workloads import N_CELLS, Workload, workloads
from benchmarks.meters import MeteredDevice, using
from benchmarks.workloads import DATA
from gpu_emulator import gpu
from gpu_emulator.ptx.metering import Work
from gpu_emulator.recording import SORT_WORK, Recording
from gpuforest.engine import backends
from gpuforest_kernels.cuda import Device, Tuning

FIGURES = (
    "instructions_per_visit",
    "sectors_per_visit",
    "dram_sectors_per_visit",
    "float64_per_visit",
)
TRAFFIC = {
    "device-input": host_traffic.device_input,
    "boosting-rounds": host_traffic.boosting_rounds,
}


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
    with using(backends.host()):
        expected = workload.run()
        n_visits = workload.n_visits()

    gpu.plug_in(2**36, check_races=False, keeps_order=True)
    import cupy

    device: Any = MeteredDevice(Device(cupy))
    recording, changed = Recording(workload.gpu_share), Tuning(**tuning or {})
    if workload.is_sampled:
        changed = changed._replace(cache_bytes=int(changed.cache_bytes * workload.gpu_share))
        with using(
            backend := SampledBackend(device, changed, expected, workload.leaves(), recording)
        ):
            workload.run()
        equals_cpu = backend.equals_cpu
    else:
        with using(AfterBinning(device, changed)):
            if workload.y is None:
                workload._replace(X=workload.X[:1]).run()
                device.reset()
            with recording.running():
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
    counts = work.instructions, work.sectors, work.dram_sectors, work.float64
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
        table = table.join(
            (table / _table(baseline, FIGURES).reindex(table.index)).add_suffix("/baseline")
        )
    print("\nFor each visit:", _text(table), sep="\n")
    print(f"A sort costs {SORT_WORK.instructions} instructions, {SORT_WORK.sectors} sectors a key.")


def _table(entries: dict[str, Any], columns: Any = (*FIGURES, "active_lanes")) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(entries, "index").reindex(columns=list(columns))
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
    names = ", ".join([*TRAFFIC, *workloads(DATA)])
    add("names", nargs="*", help=f"of workloads; by default all: {names}")
    add("--json", type=Path, help="write the figures here, after each workload")
    add("--baseline", type=Path, help="an earlier --json to compare with")
    add("--lines", type=int, default=0, metavar="N", help="each kernel's N costliest source lines")
    add("--cells", type=int, default=N_CELLS, help="the rows of the simulated workloads")
    add("--data", type=Path, default=DATA, help="the folder of pbmc_kang.h5ad")
    add("--tuning", type=_setting, action="append", default=[], metavar="FIELD=VALUE")
    options = parser.parse_args(arguments)
    available = workloads(options.data, options.cells)
    if unknown := set(options.names) - {*TRAFFIC, *available}:
        parser.error(f"no workload {', '.join(unknown)}; there are {names}")
    baseline = json.loads(options.baseline.read_text()) if options.baseline else {}

    results = {}
    for name in options.names or [*TRAFFIC, *available]:
        if name in TRAFFIC:
            gpu.plug_in(check_races=False)
            results[name] = TRAFFIC[name](max(options.cells // 5, 100))
            print(f"\n{name}: {results[name]}")
        else:
            results[name] = measure(available[name](), dict(options.tuning), options.lines)
            _print_workload(name, results[name])
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    if metered := {name: result for name, result in results.items() if name not in TRAFFIC}:
        _print_summary(metered, baseline)
    return int(not all(result["equals_cpu"] for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
