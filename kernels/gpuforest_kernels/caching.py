"""Compiled kernels on disk, where many jobs may share them and none may be able to write.

Numba numbers the variants of a kernel in an index, and two jobs can claim one number. Here a
variant's file is named after all that went into it, and appears whole. So there is nothing to lock.
"""

import hashlib
import inspect
import logging
import multiprocessing
import pickle
import re
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType
from typing import Any, Self

import numba
import numpy as np
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

logger = logging.getLogger("gpuforest")

_PACKAGE = Path(__file__).parent
_LIBRARIES = {"numba", "numpy", "llvmlite", *sys.stdlib_module_names}


def with_cache_key(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Name a kernel after the source of its backend, and of what backends share.

    Kernels outside the backends are CPU kernels.
    """
    is_cuda = kernel.__module__.startswith(f"{_PACKAGE.name}.cuda")
    kernel.__qualname__ += f"_{_digest('cuda' if is_cuda else 'cpu')}"
    return kernel


def kept_on_disk(dispatcher: Any, numba_cache: type) -> Any:
    """Give a dispatcher Numba's kind of cache for it, but with `KernelFiles` as its storage."""
    dispatcher._cache = own = _with_own_locator(numba_cache)(dispatcher.py_func)
    own._cache_file = KernelFiles(dispatcher.py_func)
    return dispatcher


class KernelFiles:
    """The variants of one kernel. They are read from any of `folders`, and kept where possible."""

    def __init__(self, kernel: Callable[..., Any]) -> None:
        source, chosen = Path(inspect.getfile(kernel)), numba.config.CACHE_DIR
        self.kernel, self.source = kernel, _hashed(source.read_bytes(), 20)
        self.name = re.sub("[<>]", "", f"{source.stem}.{kernel.__qualname__}")
        self.folders = [
            Path(chosen, "gpuforest") if chosen else source.with_name("__pycache__"),
            Path(user_cache_dir("numba", False), "gpuforest"),
        ]

    def load(self, key: Any) -> Any:
        """What was saved under this key, or None, upon which Numba compiles it."""
        for folder in self.folders:
            with suppress(Exception):  # a damaged file can raise anything, and is saved anew
                saved_key, data = pickle.loads((folder / self._file_name(key)).read_bytes())
                if saved_key == key:  # two types can have one name
                    return data
        _say_once_that_it_compiles()
        return None

    def save(self, key: Any, data: Any) -> None:
        """Into the first folder that takes it."""
        content = dumps((key, data))
        for folder in self.folders:
            scratch = folder / f"{uuid.uuid4().hex}.tmp"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                scratch.write_bytes(content)
                scratch.replace(folder / self._file_name(key))
                return
            except OSError as error:
                cause = error.strerror
                with suppress(OSError):
                    scratch.unlink()
        _warn_once(cause)

    def _file_name(self, key: Any) -> str:
        return f"{self.name}-{_hashed(repr((key, self._ingredients)).encode(), 20)}.nbc"

    @cached_property
    def _ingredients(self) -> str:
        """Found at the first call, when the functions below the kernel in its file exist too."""
        versions = sys.implementation.cache_tag, numba.__version__, np.__version__
        return _hashed(repr((versions, self.source, *_used_by(self.kernel, set()))).encode(), 20)


def _used_by(value: Any, seen: set[Any]) -> Iterator[Any]:
    """The constants and the bytecode that compiling `value` takes in, from whichever file."""
    if isinstance(value, tuple):
        for item in value:
            yield from _used_by(item, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, int | float | str | np.generic):
        yield value
    elif callable(value) and _is_ours(function := inspect.unwrap(value)) and function not in seen:
        seen.add(function)
        yield from _used_by(_parts_of(function), seen)
        yield from (code.co_code for code in _nested(function.__code__))


def _is_ours(value: Any) -> bool:
    """Whether it is a function, and not of a library whose version stands for it."""
    return inspect.isfunction(value) and str(value.__module__).partition(".")[0] not in _LIBRARIES


def _parts_of(function: Any) -> tuple[Any, ...]:
    """What a function holds, the globals that it names, and what it names in their modules."""
    codes = list(_nested(function.__code__))
    names = tuple(name for code in codes for name in code.co_names)
    found = tuple(map(function.__globals__.get, names))
    within = tuple(
        vars(module).get(name) for module in filter(inspect.ismodule, found) for name in names
    )
    closure = tuple(cell.cell_contents for cell in function.__closure__ or ())
    return names, found, within, closure, function.__defaults__, *(c.co_consts for c in codes)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _nested(inner)


class _NoLocator:
    """In the place of Numba's locators, which refuse to import a kernel if nothing is writable."""

    def __init__(self, source: str) -> None:
        self._py_file = source

    @classmethod
    def from_function(cls, kernel: Callable[..., Any], source: str) -> Self:
        return cls(source)

    def _nothing(self) -> str:
        return ""

    ensure_cache_path = get_cache_path = get_disambiguator = get_source_stamp = _nothing


@cache
def _with_own_locator(numba_cache: Any) -> type:
    serialiser = type("Impl", (numba_cache._impl_class,), {"_locator_classes": [_NoLocator]})
    return type("Cache", (numba_cache,), {"_impl_class": serialiser})


@cache
def _say_once_that_it_compiles() -> None:
    """It is logged, since a warning can be made an error. Workers would all say it, so none do."""
    if multiprocessing.parent_process() is None:
        logger.warning(
            "gpuforest is compiling for this kind of job, which it does only once. "
            "The command `gpuforest compile` does so ahead for all kinds."
        )


@cache
def _warn_once(cause: str | None) -> None:
    warnings.warn(
        f"Compiled kernels cannot be saved ({cause}), so every run compiles them again. "
        "Set NUMBA_CACHE_DIR to a folder that you can write to.",
        stacklevel=1,
    )


@cache
def _digest(backend: str) -> str:
    patterns = "compilers.py", "tables.py", "nodes.py", "rules/*.py", f"{backend}/*.py"
    sources = sorted(path for pattern in patterns for path in _PACKAGE.glob(pattern))
    return _hashed(b"".join(path.read_bytes() for path in sources), 10)


def _hashed(content: bytes, length: int) -> str:
    return hashlib.sha256(content).hexdigest()[:length]
