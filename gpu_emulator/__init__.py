"""A GPU without the hardware: the real CuPy and numba-cuda on a mock driver.

    python -m gpu_emulator --fast -m gpuforest train cells.h5ad --labels type --backend cuda

`gpu.plug_in()` makes it appear in a process. Each kernel, ours or CuPy's, is compiled as it is for
an H100, and `ptx` executes its PTX. For our kernels that is the PTX after link-time optimisation,
under checks for races and bounds. The tests and the benchmarks use it; it is not in the wheel.

It differs from a GPU in these ways, beside those that `ptx` lists:

- NumPy stands in for Thrust's sorts, and CUB is off, because both come as machine code;
- cuSPARSE and NVIDIA's other libraries are missing;
- every call has finished when it returns, so a missing wait for a stream goes unseen.

It needs Linux, gcc, and CuPy 14.3 or later.

    driver.c, driver.py    the mock driver and runtime, and the size and use of their memory
    gpu.py                 plugging in, and where each launch goes
    cupy_kernels.py        CuPy's kernels, sorts and allocations
    our_kernels.py         our kernels' linked PTX, and the checks on each launch
    lines.py               the same PTX with line information
    recording.py           the work of every launch
    ptx/                   the execution of one kernel on the CPU
"""
