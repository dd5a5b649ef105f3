"""Errors that say which file could not be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def naming_source(source: Path | str) -> Iterator[None]:
    """Name what is being read in any error that does not. Libraries raise all kinds for damage."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, ValueError) and str(source) in str(error):
            raise
        advice = " Save it as UTF-8." if isinstance(error, UnicodeDecodeError) else ""
        cause = str(error).strip().rstrip(".")
        raise ValueError(f"Cannot read {source}: {cause}.{advice}") from error
