"""Build C into shared objects, cached by content in the temporary folder."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent

FLAGS = (
    "-shared",
    "-fPIC",
    "-fno-plt",
    "-fwrapv",  # PTX integers wrap.
    "-fno-strict-aliasing",  # PTX memory has no types.
    "-ffp-contract=off",  # Only an fma instruction may fuse.
    "-fno-math-errno",
    "-U_FORTIFY_SOURCE",  # The fortified longjmp refuses to change stacks.
    "-Werror=implicit-function-declaration",
)


@cache
def load_runtime() -> ctypes.CDLL:
    """The scheduler, the memory checks and the meter, built once and shared by all kernels."""
    source = "".join(f'#include "{name}.c"\n' for name in ("memory", "meter", "dram", "threads"))
    library = build(source, "-O3", "-fno-semantic-interposition")
    return ctypes.CDLL(str(library), mode=ctypes.RTLD_GLOBAL)


def load_kernel(source: str) -> ctypes.CDLL:
    load_runtime()  # The kernel's calls resolve to its global symbols.
    # Most of a launch is spent in the runtime, so a quick build is worth more than a fast kernel.
    return ctypes.CDLL(str(build(source, "-Og")))


def build(source: str, *options: str) -> Path:
    """The shared object that gcc makes of `source` with these further options."""
    flags = [*FLAGS, *options]
    digest = hashlib.sha256(repr((source, flags, _c_sources())).encode()).hexdigest()
    folder = cache_folder()
    library = folder / f"{digest}.so"
    if not library.exists():
        # Test workers may build the same file at once; a rename never shows half of one.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch) / library.name
            command = ["gcc", *flags, f"-I{HERE}", "-xc", "-", "-o", str(draft), "-lm"]
            result = subprocess.run(command, input=source, text=True, capture_output=True)
            if result.returncode:
                raise RuntimeError(f"gcc failed:\n{result.stderr[:4000]}")
            draft.replace(library)
    return library


@cache
def _c_sources() -> list[bytes]:
    return [path.read_bytes() for path in sorted(HERE.glob("*.[ch]"))]


def cached_text(key: bytes, make: Callable[[], str]) -> str:
    """What `make` returns, or what it returned for the same key in any earlier process."""
    path = cache_folder() / f"{hashlib.sha256(key).hexdigest()}.txt"
    if not path.exists():
        text = make()
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            draft.write(text)
        Path(draft.name).replace(path)
    return path.read_text()


def cache_folder() -> Path:
    """Where whatever is compiled for the runner is kept. It is safe to delete."""
    folder = Path(tempfile.gettempdir()) / f"gpuforest-ptx-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user, so no code is loaded from it")
    return folder
