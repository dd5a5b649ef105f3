"""Writing files so that a failure never leaves half of one."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

StrPath = str | os.PathLike[str]


def check_writable(path: StrPath) -> None:
    """Raise what would stop a file from being put at `path`."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {target.parent} is read-only.")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"Cannot write {path}: it is a folder, a pipe or a device.")


@contextmanager
def naming_full_disk(path: StrPath) -> Iterator[None]:
    """The error of a write that finds no room does not say where. This adds `path`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error


def _keep_access(old: Path, new: Path) -> None:
    """A private file stays so. The group may not be ours to give, and Windows has none."""
    with suppress(PermissionError, AttributeError):
        os.chown(new, -1, old.stat().st_gid)
    shutil.copymode(old, new)


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path with the same name, and move it over `path` once the block succeeds."""
    check_writable(path)
    target = Path(path).resolve()
    with (
        naming_full_disk(path),
        tempfile.TemporaryDirectory(prefix=".gpuforest-", dir=target.parent) as folder,
    ):
        scratch = Path(folder, target.name)
        yield scratch
        if scratch.is_file():
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        if target.exists():
            _keep_access(target, scratch)
        scratch.replace(target)
