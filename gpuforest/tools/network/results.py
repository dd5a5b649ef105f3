"""The finished targets of a run, and the tables that are made of them."""

import numpy as np
import pandas as pd

from gpuforest.tools.network.targets import TargetFit
from gpuforest_kernels.host import free_host_bytes

_EDGE_BYTES = 80  # at the peak, while the edges are sorted


class NetworkResults:
    """The finished targets' R², and those of their importances that are not zero."""

    def __init__(self, regulators: pd.Index, targets: pd.Index, max_edges: int) -> None:
        """Refuse at once what would not fit at the end, if each target had `max_edges`."""
        if (needed := _EDGE_BYTES * max_edges * len(targets)) > (free := free_host_bytes()):
            raise MemoryError(
                f"{len(regulators):,} regulators of {len(targets):,} targets need about "
                f"{needed:,} bytes for the result, and {free:,} are free. Give a list of "
                "regulators, or fewer targets."
            )
        self.regulators, self.targets = regulators, targets
        self._regulator: list[np.ndarray] = []
        self._importance: list[np.ndarray] = []
        self._r2: list[float] = []

    def __len__(self) -> int:
        return len(self._r2)

    def add(self, fit: TargetFit) -> None:
        """Add the fit of the next target."""
        (regulator,) = (fit.importance != 0).nonzero()
        self._regulator.append(regulator.astype(np.int32))
        self._importance.append(fit.importance[regulator])
        self._r2.append(fit.r2)

    def edges(self) -> pd.DataFrame:
        """The edges, strongest first. Ties stand in order of target, and then of regulator."""
        by_name = self.targets.argsort().astype(np.int32)
        importance = np.concatenate([self._importance[i] for i in by_name])
        if not len(importance):
            raise ValueError(
                "No tree found a split, so there are no edges. Are there too few cells?"
            )
        order = stable_order(-abs(importance))
        importance = importance[order]
        regulator = np.concatenate([self._regulator[i] for i in by_name])[order]
        target = by_name.repeat([len(self._regulator[i]) for i in by_name])[order]
        tfs, genes = self.regulators.infer_objects(), self.targets.infer_objects()
        columns = {"TF": tfs.array[regulator], "target": genes.array[target]}
        weights = {"importance": abs(importance), "sign": np.sign(importance).astype(np.int8)}
        return pd.DataFrame(columns | weights, copy=False)

    def scores(self, n_cells: pd.Series) -> pd.DataFrame:
        """Each target's R² beside its `n_cells`, best first. One that was left out has none."""
        table = pd.DataFrame({"n_cells": n_cells}).assign(r2=pd.Series(self._r2, self.targets))
        table = table.sort_values("r2", ascending=False, kind="stable")
        return table.rename_axis("target").reset_index()


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable `argsort`, for keys that seldom tie. NumPy's own is slower than its quicksort."""
    order = keys.argsort()
    (tied,) = np.nonzero(np.diff(keys[order]) == 0)
    tied = np.union1d(tied, tied + 1)
    order[tied] = order[tied][np.lexsort((order[tied], keys[order[tied]]))]
    return order
