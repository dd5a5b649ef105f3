"""Launch a kernel: check the limits, lay out its arguments, and report its faults."""

import ctypes
import operator
import struct
import threading
from array import array
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from gpu_emulator.ptx.building import load_kernel, load_runtime
from gpu_emulator.ptx.locating import locations_by_analogy
from gpu_emulator.ptx.metering import Meter
from gpu_emulator.ptx.operands import SLOT_SIZE, region_address, slot_count
from gpu_emulator.ptx.parsing import Kernel, Parameter, Variable, bit_width, parse
from gpu_emulator.ptx.translating import translate

MAX_THREADS = 1024
MAX_BLOCKS = 2**22  # The runner's own limit: it numbers a grid's threads in 32 bits.
MAX_SHARED_BYTES = 48 * 1024
MAX_PARAMETER_BYTES = 4 * 1024

_one_launch_at_a_time = threading.Lock()  # The runtime keeps its state in globals.


class KernelFault(RuntimeError):
    """A kernel did something that is wrong or undefined on a GPU."""


class _Space(IntEnum):
    """`enum Space` in runtime.h."""

    GLOBAL = 0
    READ_ONLY = 1
    SHARED = 2
    LOCAL = 3


_SPACES = {
    "global": _Space.GLOBAL,
    "const": _Space.READ_ONLY,
    "shared": _Space.SHARED,
    "local": _Space.LOCAL,
}


class _Fault(ctypes.Structure):
    """`Fault` in runtime.h."""

    _fields_ = (
        ("problem", ctypes.c_char_p),
        ("block", ctypes.c_uint32),
        ("thread", ctypes.c_uint32),
        ("site", ctypes.c_int),
        ("other_site", ctypes.c_int),
    )


class _Launch(ctypes.Structure):
    """`Launch` in runtime.h."""

    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("parameters", ctypes.c_char_p),
        ("allocations", ctypes.c_char_p),
        ("parameter_bytes", ctypes.c_uint32),
        ("allocation_count", ctypes.c_uint32),
        ("run_count", ctypes.c_uint32),
        ("blocks", ctypes.c_uint32),
        ("threads", ctypes.c_uint32),
        ("schedule", ctypes.c_uint32),
        ("checks_races", ctypes.c_uint32),
        ("has_host_pointers", ctypes.c_uint32),
        ("cache_sectors", ctypes.c_uint32),
        ("resident_blocks", ctypes.c_uint32),
        ("warp_passes", ctypes.c_void_p),
        ("lane_passes", ctypes.c_void_p),
        ("sectors", ctypes.c_void_p),
        ("dram_sectors", ctypes.c_void_p),
    )


class Program:
    """A kernel's PTX, ready to run on the CPU.

    If the PTX has no line information, `with_lines` may return the same kernel compiled with it.
    That is asked for only when a line has to be named, and is never executed.

    Raises `ValueError` if the kernel needs more shared memory or parameter space than a GPU
    gives it, and `UnsupportedPtx` if it uses something the runner lacks.
    """

    def __init__(self, ptx: str, with_lines: Callable[[], str] | None = None):
        self.ptx, self._with_lines = ptx, with_lines
        self.kernel = kernel = parse(ptx)
        shared = [variable for variable in kernel.variables if variable.space == "shared"]
        _check_size("static shared memory", shared, MAX_SHARED_BYTES)
        _check_size("parameters", kernel.parameters, MAX_PARAMETER_BYTES)
        self._max_threads = min(kernel.max_threads or MAX_THREADS, MAX_THREADS)
        self._slots = [p for p in kernel.parameters for _ in range(slot_count(p.size))]

        self._buffers = [_allocate(variable) for variable in kernel.variables]
        self._variable_regions = []
        grain = _narrowest_shared_store(kernel)
        for variable, buffer in zip(kernel.variables, self._buffers, strict=True):
            space = _SPACES[variable.space]
            item_size = grain if space is _Space.SHARED else 1
            self._variable_regions.append((buffer.ctypes.data, variable.size, item_size, space))

        source, self.run_of_site = translate(kernel)
        self._library = load_kernel(source)

    @cached_property
    def locations(self) -> list[str]:
        """The Python line behind each instruction."""
        if self._with_lines:
            return locations_by_analogy(self.kernel, parse(self._with_lines()))
        return [instruction.location for instruction in self.kernel.instructions]

    def meter(self, registers: int = 32, gpu_share: float = 1) -> Meter:
        """A new `Meter`, which adds up the work of the launches that it is given to."""
        return Meter(self.kernel, self.run_of_site, registers, gpu_share)

    def launch(
        self,
        blocks: int,
        threads: int,
        *args: Any,
        schedule: int = 0,
        check_races: bool = True,
        meter: Meter | None = None,
    ) -> None:
        """Run `kernel[blocks, threads](*args)`, changing the arrays in place.

        Arguments are contiguous arrays, scalars, and tuples of these. `schedule` picks the order in
        which blocks, warps and lanes take turns; a correct kernel's result does not depend on it.
        Without `check_races` a launch is quicker, and its bounds are still checked.
        """
        arguments = _Arguments(self._slots, self._variable_regions, args)
        launch = _Launch(schedule=operator.index(schedule), checks_races=check_races)
        self._run(launch, blocks, threads, arguments.words.tobytes(), arguments.regions, meter)

    def launch_unchecked(
        self, blocks: int, threads: int, addresses: Sequence[int], meter: Meter | None = None
    ) -> None:
        """Run as a driver would, given the address of each parameter.

        Pointers in the parameters are the host's own. Nothing says where their arrays end, so
        neither bounds nor races are checked.
        """
        parameters = b"".join(
            ctypes.string_at(addresses[i], p.size).ljust(slot_count(p.size) * SLOT_SIZE, b"\0")
            for i, p in enumerate(self.kernel.parameters)
        )
        regions = array("Q", [field for region in self._variable_regions for field in region])
        self._run(_Launch(has_host_pointers=True), blocks, threads, parameters, regions, meter)

    def _run(
        self,
        launch: _Launch,
        blocks: int,
        threads: int,
        parameters: bytes,
        regions: array,
        meter: Meter | None,
    ) -> None:
        blocks, threads = operator.index(blocks), operator.index(threads)
        if not 1 <= blocks <= MAX_BLOCKS:
            raise ValueError(f"a launch needs 1 to {MAX_BLOCKS} blocks, not {blocks}")
        if not 1 <= threads <= self._max_threads:
            raise ValueError(f"a block needs 1 to {self._max_threads} threads, not {threads}")
        launch.kernel = ctypes.cast(self._library.kernel, ctypes.c_void_p)
        launch.blocks, launch.threads = blocks, threads
        launch.parameters, launch.parameter_bytes = parameters, len(parameters)
        launch.allocations, launch.allocation_count = regions.tobytes(), len(regions) // 4
        launch.run_count = self.run_of_site[-1] + 1
        if meter:
            launch.warp_passes = meter.warp_passes.ctypes.data
            launch.lane_passes = meter.lane_passes.ctypes.data
            launch.sectors = meter.sectors.ctypes.data
            launch.dram_sectors = meter.dram_sectors.ctypes.data
            launch.cache_sectors = meter.cache_sectors
            launch.resident_blocks = meter.resident_blocks(threads)
        fault = _Fault()
        with _one_launch_at_a_time:
            load_runtime().ptx_launch(ctypes.byref(launch), ctypes.byref(fault))
        if fault.problem:
            raise KernelFault(self._describe(fault))

    def _describe(self, fault: _Fault) -> str:
        message = fault.problem.decode()
        if fault.site >= 0:
            message += f" at {self.locations[fault.site]}"
            message += f" (block {fault.block}, thread {fault.thread})"
        if fault.other_site >= 0:
            message += f", against another thread at {self.locations[fault.other_site]}"
        return message


class _Arguments:
    """Arguments flattened as numba-cuda does it, with a memory region for each array."""

    def __init__(self, slots: list[Parameter], variable_regions: list[tuple], args: tuple):
        self._slots = slots
        self.words = array("Q")  # One for each slot.
        self.regions = array("Q")  # `Allocation` records; see runtime.h.
        self.region_count = 0
        for region in variable_regions:
            self._add_region(region)
        self._add(args)
        if len(self.words) != len(slots):
            raise TypeError(
                f"the kernel has {len(slots)} parameters; the arguments fill {len(self.words)}"
            )

    def _add(self, values: tuple) -> None:
        for value in values:
            if isinstance(value, np.ndarray):
                self._add_array(value)
            elif isinstance(value, tuple):
                self._add(value)
            elif len(self.words) < len(self._slots):
                self.words.append(_scalar_bits(value, self._slots[len(self.words)]))
            else:
                self.words.append(0)  # One too many, counted for the error message.

    def _add_array(self, value: np.ndarray) -> None:
        flags = value.flags
        if not (flags.forc and flags.aligned):
            raise ValueError("arrays must be contiguous and aligned")
        space = _Space.GLOBAL if flags.writeable else _Space.READ_ONLY
        address = self._add_region((value.ctypes.data, value.nbytes, value.itemsize, space))
        meminfo = parent = 0
        self.words.extend((meminfo, parent, value.size, value.itemsize, address, *value.shape))
        self.words.extend([stride % 2**64 for stride in value.strides])

    def _add_region(self, region: tuple) -> int:
        self.regions.extend(region)
        self.region_count += 1
        return region_address(self.region_count - 1)


def _scalar_bits(value: object, parameter: Parameter) -> int:
    """A NumPy scalar must have the parameter's type; a Python number only has to fit it."""
    size = min(parameter.size, 8)
    wants_float = parameter.type[0] == "f"
    if isinstance(value, np.generic):
        if value.itemsize == size and (value.dtype.kind == "f") == wants_float:
            return int.from_bytes(value.tobytes(), "little")
    elif wants_float and isinstance(value, int | float):
        return int.from_bytes(struct.pack("<d" if size == 8 else "<f", value), "little")
    elif isinstance(value, int) and -(256**size) // 2 <= value < 256**size:
        return value % 2**64
    raise TypeError(f"{value!r} does not fit a parameter of type {parameter.type}")


def _check_size(what: str, items: Iterable[Parameter | Variable], limit: int) -> None:
    size = 0
    for item in items:
        size += -size % item.alignment + item.size
    if size > limit:
        raise ValueError(f"the kernel needs {size} bytes of {what}; the limit is {limit}")


def _allocate(variable: Variable) -> np.ndarray:
    if variable.space == "local":
        return np.full(variable.size * MAX_THREADS, 0xA5, np.uint8)
    return np.frombuffer(bytearray(variable.initial.ljust(variable.size, b"\0")), np.uint8)


def _narrowest_shared_store(kernel: Kernel) -> int:
    """The grain, in bytes, at which to look for races in shared memory, which PTX keeps untyped."""
    widths = [64]
    for instruction in kernel.instructions:
        name, *modifiers = instruction.opcode.split(".")
        if name in ("st", "atom", "red") and not {"global", "local"} & set(modifiers):
            widths.append(bit_width(modifiers[-1]))
    return min(widths) // 8
