"""Progress bars."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from tqdm.auto import tqdm


def progress(total: int, description: str, unit: str, verbose: int) -> Any:
    """A bar on standard error: none at 0, on a terminal or in a notebook at 1, always from 2."""
    disable = None if verbose == 1 else not verbose
    return tqdm(total=total, desc=description, unit=unit, disable=disable, leave=False)


class SharedProgress:
    """Lets several threads advance one bar. After `cancel`, each stops when it next tries to."""

    def __init__(self, advance: Callable[[int], object]) -> None:
        self._advance, self._lock, self._is_cancelled = advance, threading.Lock(), False

    def __call__(self, count: int) -> None:
        if self._is_cancelled:
            raise CancelledError
        with self._lock:
            self._advance(count)

    def cancel(self) -> None:
        self._is_cancelled = True
