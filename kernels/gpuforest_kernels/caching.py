"""Keeping Numba's cache of compiled kernels honest."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parent


def with_cache_key(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Name a kernel after the source that it may use, so that an edit to a helper recompiles it.

    Numba itself watches only the file that a kernel stands in. That source is the kernel's own
    backend and what backends share. Kernels outside the backends are CPU kernels.
    """
    is_cuda = kernel.__module__.startswith(f"{_PACKAGE.name}.cuda")
    kernel.__qualname__ += f"_{_digest('cuda' if is_cuda else 'cpu')}"
    return kernel


@cache
def _digest(backend: str) -> str:
    patterns = "compilers.py", "tables.py", "nodes.py", "rules/*.py", f"{backend}/*.py"
    sources = sorted(path for pattern in patterns for path in _PACKAGE.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:10]
