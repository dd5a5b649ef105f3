"""What each case of each kernel asks of a GPU, and of the host to launch it. No GPU is needed.

The cases are those that `small_fits` launch on the emulated GPU. Registers and
spills are the linker's. A launch's time ends at the mock driver, so it leaves out the real one's.
"""

import argparse
import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.small_fits import small_fits
from gpu_emulator.ptx.compiling import architecture
from gpuforest_kernels.cuda import CudaBackend, Device
from gpuforest_kernels.cuda.jit import KERNELS

ARCHITECTURES = 86, 89, 90


class Resources(NamedTuple):
    """Registers, stack and spills are a thread's, and shared memory is a block's."""

    registers: int
    shared_bytes: int
    stack_bytes: int
    spilled_bytes: int


def resources(kernel: Any, sm: int = 90) -> Resources:
    """What a kernel needs, when it is linked as numba-cuda links it.

    Parameters
    ----------
    kernel
        A kernel, or a case of a specialised one, that has been launched.
    sm
        The compute capability, without its dot.
    """
    from cuda.core import Linker, LinkerOptions, ObjectCode

    target = architecture(divmod(sm, 10))
    options = LinkerOptions(
        arch="sm_{}{}{}".format(*target),
        max_register_count=kernel.targetoptions.get("max_registers"),
        link_time_optimization=True,
        ptxas_options=["-v"],
        no_cache=True,  # a link that is found in the cache has no log
    )
    library = next(iter(kernel.overloads.values())).library
    linker = Linker(ObjectCode.from_ltoir(library.get_ltoir(target)), options=options)
    linker.link("cubin")
    log = linker.get_info_log()
    if "registers" not in log:
        raise RuntimeError(f"The linker did not report on {kernel.__name__}: {log!r}")

    def number(unit: str) -> int:
        return max(map(int, re.findall(rf"(\d+) {unit}", log)), default=0)

    return Resources(*map(number, ["registers", "bytes smem", "bytes stack", "bytes spill stores"]))


def case_name(kernel: Any) -> str:
    """A kernel's name, with its constants if it is a case of a specialised one."""
    constants = ", ".join(map(_brief, getattr(kernel, "constants", ())))
    return f"{kernel.__name__}({constants})" if constants else kernel.__name__


def _brief(constant: Any) -> str:
    """Of a named tuple, a flag is only named, and only if it is set."""
    if not hasattr(constant, "_asdict"):
        return str(constant)
    fields = [(name, value) for name, value in constant._asdict().items() if value is not False]
    return ", ".join(name if value is True else f"{name}={value}" for name, value in fields)


def resource_table(kernels: Iterable[Any], architectures: Iterable[int]) -> pd.DataFrame:
    """A row for each of `kernels`, and a column for each resource on each of `architectures`."""
    kernels = sorted(kernels, key=case_name)
    names = list(map(case_name, kernels))
    tables = {
        f"sm_{sm}": pd.DataFrame([resources(kernel, sm) for kernel in kernels], names)
        for sm in architectures
    }
    return pd.concat(tables, axis=1).rename(columns=lambda name: name.removesuffix("_bytes"))


class _LaunchTimer(Device):
    """Times the host's part of the first launch of each case, on the emulated GPU."""

    def __init__(self, xp: Any) -> None:
        super().__init__(xp)
        self.seconds: dict[Any, float] = {}

    def launch(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
        from gpu_emulator.gpu import launch_seconds

        super().launch(kernel, blocks, threads, *arguments)
        if kernel not in self.seconds:
            self.seconds[kernel] = launch_seconds(self, kernel, blocks, threads, *arguments)


def _launch_every_case(n_rows: int, fit_names: list[str]) -> dict[Any, float]:
    from gpu_emulator import gpu

    gpu.plug_in(check_races=False)
    import cupy

    device = _LaunchTimer(cupy)
    fits = dict(small_fits(n_rows))
    for name in fit_names or fits:
        fits[name].outcome(CudaBackend(device))
    return device.seconds


def main(arguments: list[str] | None = None) -> int:
    """Run the command. Its status is 1 if a kernel spills."""
    parser = argparse.ArgumentParser("python -m benchmarks.resources", description=__doc__)
    add = parser.add_argument
    add("kernels", nargs="*", help="the names of some kernels; by default all")
    add("--sm", type=int, nargs="+", default=ARCHITECTURES, help="compute capabilities, as 90")
    add("--fits", nargs="+", default=[], help="only the cases that these fits launch, as Gini")
    add("--rows", type=int, default=20_000, help="of the small fits")
    options = parser.parse_args(arguments)
    if unknown := set(options.kernels) - set(KERNELS):
        parser.error(f"no kernel {', '.join(unknown)}; there are {', '.join(KERNELS)}")

    seconds = _launch_every_case(options.rows, options.fits)
    wanted = set(options.kernels or KERNELS)
    table = resource_table([case for case in seconds if case.__name__ in wanted], options.sm)
    table["host", "ms"] = pd.Series({case_name(case): 1e3 * s for case, s in seconds.items()})
    table.loc["(most)"] = table.max()
    formats = ["{:.0f}".format] * (table.shape[1] - 1) + ["{:.3f}".format]
    print(table.to_string(formatters=formats))
    if missed := wanted - {case.__name__ for case in seconds}:
        print(f"Never launched: {', '.join(sorted(missed))}")
    return int(table.xs("spilled", axis=1, level=1).any(axis=None))


if __name__ == "__main__":
    sys.exit(main())
