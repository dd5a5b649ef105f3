"""Checks on the arguments that all tools share. `gpuforest.docstrings` says what each means."""

from numbers import Integral
from typing import Any

import numpy as np

from gpuforest.engine import backends
from gpuforest.engine.sklearn_private import Interval, StrOptions


def at_least(lowest: int) -> Interval:
    return Interval(Integral, lowest, None, closed="left")


CONSTRAINTS: dict[str, list[Any]] = {
    "backend": [StrOptions({"auto", *backends.NAMES})],
    "n_jobs": [at_least(1), Interval(Integral, None, 0, closed="neither"), None],
    "random_state": [at_least(0), None],
    "verbose": ["verbose"],
}


def as_seed(random_state: int | None) -> int:
    """The seed of a whole call. None draws one from NumPy's global generator."""
    return int(np.random.randint(2**31) if random_state is None else random_state)  # noqa: NPY002
