"""Progress bars."""

from typing import Any

from tqdm.auto import tqdm


def progress(total: int, description: str, unit: str, verbose: int) -> Any:
    """A bar on standard error: none at 0, on a terminal or in a notebook at 1, always from 2."""
    disable = None if verbose == 1 else not verbose
    return tqdm(total=total, desc=description, unit=unit, disable=disable, leave=False)
