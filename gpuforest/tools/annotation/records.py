"""The parts of a cell-type model as a file holds them, and checks on what comes out of one."""

from dataclasses import fields
from typing import Any, Self

import numpy as np

from gpuforest.model.archive import Serializable, State, require


class Record(Serializable):
    """A dataclass that is saved field by field."""

    def _check(self) -> None:
        """Require all that later calls rely on, since a file is untrusted."""
        raise NotImplementedError

    def _state(self) -> State:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]

    @classmethod
    def _from_state(cls, state: State) -> Self:
        self = cls(**state)
        self._check()
        return self


def check_floats(value: Any, *shape: int, minimum: float = -1e12) -> None:
    """Require a finite floating-point array of exactly this shape."""
    require(isinstance(value, np.ndarray) and value.dtype.kind == "f", "an array is not of floats")
    require(value.shape == shape, f"an array has shape {value.shape} in place of {shape}")
    require(
        ((minimum <= value) & (value < 1e12)).all(), "an array has values that are out of range"
    )


def check_indices(value: Any, *shape: int, below: float) -> None:
    """Require an array of exactly this shape, of positions in a list of length `below`."""
    require(isinstance(value, np.ndarray) and value.dtype.kind == "i", "indices are not integers")
    require(value.shape == shape, f"an array has shape {value.shape} in place of {shape}")
    require(((value >= 0) & (value < below)).all(), "an index is out of range")


def check_sorted(value: Any, below: float = np.inf) -> int:
    """Require one or more increasing indices, and return their number."""
    check_indices(value, len(value), below=below)
    require(len(value) and (value[1:] > value[:-1]).all(), "indices are lacking or not in order")
    return len(value)


def check_names(value: Any, min_length: int = 0) -> int:
    """Require a list of strings, distinct if any are needed, and return their number."""
    require(isinstance(value, list) and {type(v) for v in value} <= {str}, "a name is not text")
    require(
        not min_length or len(set(value)) == len(value) >= min_length,
        "names are repeated or lacking",
    )
    return len(value)


def check_kind(values: Any, kind: type) -> None:
    """Require a list of records of one kind, which have checked themselves."""
    is_right = isinstance(values, list) and all(isinstance(value, kind) for value in values)
    require(is_right, f"a {kind.__name__} is missing")
