"""Count the work of GRNBoost2 on an emulated GPU, for each tree.

The cells are `atlas(CELLS, 2_000, 30)`. Its first 1,500 genes are the regulators, and the next 32
the targets. gpu_emulator/ptx/metering.py defines the counts. They rank designs, and are not times.
"""

import argparse
import sys
from functools import partial
from typing import Any

import pandas as pd

import gpuforest
from benchmarks.atlas import atlas
from benchmarks.meters import MeteredDevice, using
from gpu_emulator import gpu
from gpu_emulator.recording import Recording
from gpuforest_kernels.cuda import CudaBackend, Device

N_REGULATORS, N_TARGETS = 1_500, 32


def main(arguments: list[str] | None = None) -> int:
    """Run the command. Its status is 1 if the edges differ from cpu's."""
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_network", description=__doc__)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=10, help="10 take every regulator once")
    options = parser.parse_args(arguments)
    gpu.plug_in(check_races=False)
    import anndata
    import cupy

    cells = anndata.AnnData(atlas(options.cells, 2_000, 30)[0])
    genes = cells.var_names[:N_REGULATORS], cells.var_names[N_REGULATORS:][:N_TARGETS]
    infer: Any = partial(
        gpuforest.infer_network, cells, *genes, options.rounds, min_cells=1, verbose=0
    )
    device: Any = MeteredDevice(Device(cupy))
    with using(CudaBackend(device)), Recording().running() as recording:
        edges = infer(backend="cuda")
    equals_cpu = edges.equals(infer(backend="cpu"))

    work = recording.by_kernel()
    table = pd.DataFrame(work.values(), work).drop(columns="lane_instructions")
    table = table.sort_values("instructions", ascending=False) / (N_TARGETS * options.rounds)
    table.loc["(all)"] = table.sum()
    print(table.rename(lambda name: name[:30]).to_string(float_format="{:,.0f}".format))
    print(f"In all: {device.summary()}. {'Equals' if equals_cpu else 'DIFFERS FROM'} cpu.")
    return int(not equals_cpu)


if __name__ == "__main__":
    sys.exit(main())
