"""Compile a kernel once more, with line information, in a process of its own.

A device function is compiled once in a process. In the process that runs the kernels, it would
either lack its lines or bring them into code that is meant to be just as it ships.
"""

import os
import pickle
import subprocess
import sys
from typing import Any


def linked_ptx(kernel: Any, types: tuple, cc: tuple[int, int]) -> str:
    """The PTX after link-time optimisation of `kernel`, for arguments of these types."""
    from numba.cuda.serialize import dumps

    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=dumps((kernel, types, cc)),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        check=True,
    )
    return done.stdout.decode()


if __name__ == "__main__":
    from gpu_emulator.ptx import compile_ptx

    print(compile_ptx(*pickle.load(sys.stdin.buffer)))
