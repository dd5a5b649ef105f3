"""Launch a kernel by handing its parameters straight to the driver.

numba-cuda's own launcher types and wraps every array anew, which takes longer than most of our
kernels run. Here one pass over the arguments gives both their parameters and a key to their types,
and Numba is asked only about a key that is new.
"""

import struct
import threading
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cuda.jit import compile_for
from gpuforest_kernels.host import mapped

# Each parameter has eight bytes. The driver reads as many as it needs, starting with the lowest.
_FORMATS = {np.dtype(np.float64): "d", np.dtype(np.float32): "f4x", np.dtype(np.uint64): "Q"}
_SCALARS = (int, float, np.generic)

_loaded: dict[tuple[Any, ...], "_LoadedKernel"] = {}
_type_numbers: dict[tuple[Any, ...], int] = {}
_unused_numbers = count()


class FlatTable(NamedTuple):
    """A tuple among a kernel's arguments."""

    table: tuple[Any, ...]
    parameters: list[Any]
    type_number: int  # which stands for the types of all its fields


def launch(
    cupy: Any,
    kernel: Any,
    blocks: int,
    threads: int,
    arguments: tuple[Any, ...],
    latest: dict[type, FlatTable],
) -> None:
    """Start `kernel[blocks, threads](*arguments)` on CuPy's current device and stream.

    `latest` has the last table of each type that was passed, since the same one often comes again.
    """
    device = cupy.cuda.runtime.getDevice()
    cupy.cuda.runtime.setDevice(device)  # a new thread has no context until this
    parameters: list[Any] = []
    types = [kernel, device]
    _flatten(arguments, cupy.ndarray, parameters, types, latest)
    key = tuple(types)
    loaded = _loaded.get(key)
    if loaded is None:
        loaded = _loaded[key] = _LoadedKernel(cupy, kernel, arguments, parameters)
    loaded.launch(blocks, threads, parameters)


def _flatten(
    values: tuple[Any, ...],
    array_type: type[Any],
    parameters: list[Any],
    types: list[Any],
    latest: dict[type, FlatTable],
) -> None:
    """Append the parameters that numba-cuda makes of these values, and what decides their types."""
    for value in values:
        if isinstance(value, array_type):
            shape, size, item = value.shape, value.size, value.itemsize
            address = value.data.ptr if size else 0
            # Two owners that only the host uses, then size, item size, address, shape and strides.
            if len(shape) == 1 and value._c_contiguous:  # `flags` would make a new object
                parameters += 0, 0, size, item, address, size, item
            elif len(shape) == 2 and value._c_contiguous:
                parameters += 0, 0, size, item, address, shape[0], shape[1], shape[1] * item, item
            else:
                raise ValueError("A kernel takes contiguous arrays of one or two dimensions.")
            types += value.dtype, len(shape)
        elif isinstance(value, tuple):
            known = latest.get(type(value))
            if known is None or known.table is not value:
                own_parameters, own_types = list[Any](), list[Any]([type(value)])
                _flatten(value, array_type, own_parameters, own_types, latest)
                number = _type_numbers.setdefault(tuple(own_types), next(_unused_numbers))
                known = latest[type(value)] = FlatTable(value, own_parameters, number)
            parameters += known.parameters
            types.append((known.type_number,))
        elif isinstance(value, _SCALARS):
            types.append(type(value))
            parameters.append(value.item() if isinstance(value, np.generic) else value)
        else:
            raise TypeError(f"A kernel cannot take a {type(value)}. Upload it first.")


class _LoadedKernel:
    """A kernel on one device, for one set of types, with room for the parameters of a launch."""

    def __init__(
        self, cupy: Any, kernel: Any, arguments: tuple[Any, ...], parameters: list[Any]
    ) -> None:
        cubin, name = compile_for(kernel, [mapped(_example, value) for value in arguments])
        module = cupy.cuda.Module()
        module.load(cubin)
        self._cuda, self._function = cupy.cuda, module.get_function(name)
        self._layout = struct.Struct("<" + _format(arguments))
        self._words = np.zeros(len(parameters), np.uint64)
        self._addresses = self._words.ctypes.data + 8 * np.arange(len(parameters), dtype=np.uint64)
        self._first_address = self._addresses.ctypes.data
        self._lock = threading.Lock()  # the words are in use until the driver has copied them

    def launch(self, blocks: int, threads: int, parameters: list[Any]) -> None:
        stream = self._cuda.get_current_stream().ptr
        grid, block = (blocks, 1, 1), (threads, 1, 1)
        with self._lock:
            self._layout.pack_into(self._words.data, 0, *parameters)
            self._cuda.driver.launchKernel(
                self._function.ptr, *grid, *block, 0, stream, self._first_address, 0
            )


def _example(array: Any) -> np.ndarray:
    return np.empty((2,) * array.ndim, array.dtype)


def _format(value: Any) -> str:
    """How `struct` is to write the parameters of an argument."""
    if isinstance(value, tuple):
        return "".join(map(_format, value))
    if isinstance(value, _SCALARS):
        return _FORMATS.get(np.asarray(value).dtype, "q")
    return "Q" * (5 + 2 * value.ndim)
