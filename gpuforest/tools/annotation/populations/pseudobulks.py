"""The summed counts of groups of cells, and how surely two groups differ in each gene."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from gpuforest.tools.annotation.similarity import proportions

MAX_GENES = 3_000  # the most abundant, which are compared
FLOOR = 0.3  # times the mean gene's share. It is added to every share, so that traces do not count
N_ERRORS = 2  # standard errors, on each side of a share


class Pseudobulks(NamedTuple):
    sums: np.ndarray  # (groups, genes)
    squares: np.ndarray  # the sums of the cells' squares
    sizes: np.ndarray  # (groups,)

    @classmethod
    def of(cls, counts: sp.csr_array, group: np.ndarray, n_groups: int) -> Self:
        """Add up the cells of each group. No cell weighs more than two of the median depth."""
        depth = np.maximum(counts.sum(axis=1, dtype=float), 1)
        weight, cells = np.minimum(1, 2 * np.median(depth) / depth), np.arange(len(group))
        sums, squares = (
            sp.csr_array((weight**power, (group, cells)), (n_groups, len(cells))) @ counts**power
            for power in (1, 2)
        )
        return cls(sums.toarray(), squares.toarray(), np.bincount(group, minlength=n_groups))

    def on_abundant_genes(self, expected: np.ndarray) -> tuple[Self, np.ndarray]:
        """Only the genes with the top shares in any group or row of `expected`, and their list."""
        highest = np.vstack([self.shares, expected]).max(axis=0)
        genes = np.sort(np.argsort(-highest, kind="stable")[:MAX_GENES])
        return self._replace(sums=self.sums[:, genes], squares=self.squares[:, genes]), genes

    def joined(self, into: np.ndarray) -> "Pseudobulks":
        """Add each group to the one that `into` names."""
        members = sp.csr_array((np.ones(len(into)), (into, np.arange(len(into)))))
        return Pseudobulks._make(members @ field for field in self)

    @property
    def shares(self) -> np.ndarray:
        return proportions(self.sums)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds on the `log_shares`, from the spread of each group's cells."""
        spread = np.maximum(self.squares - self.sums**2 / np.maximum(self.sizes, 1)[:, None], 0)
        margin = N_ERRORS * np.sqrt(spread + 1)
        totals = np.maximum(self.sums.sum(axis=1, keepdims=True), 1)
        low, high = np.maximum(self.sums - margin, 0), self.sums + margin
        return log_shares(low / totals), log_shares(high / totals)


def log_shares(shares: np.ndarray) -> np.ndarray:
    """Natural logarithms, after a pseudocount of `FLOOR` times the mean share."""
    return np.log(shares + FLOOR / shares.shape[-1])


def strongest(changes: np.ndarray, n_genes: int) -> np.ndarray:
    """The mean of the highest changes in each row: of `n_genes`, or of three in a small panel."""
    n_genes = min(max(changes.shape[-1] // 100, 3), n_genes, changes.shape[-1])
    return np.partition(changes, -n_genes)[..., -n_genes:].clip(0).mean(axis=-1)


def join_alike(
    bulks: Pseudobulks, points: np.ndarray, kinds: np.ndarray, max_change: np.ndarray | float
) -> np.ndarray:
    """Join groups of one kind, nearest first, unless ten genes surely differ by `max_change`.

    The change is a natural logarithm. If each group has its own, the lower one holds. Returns
    each group's number among those that remain.
    """
    bulks, points = Pseudobulks._make(field.astype(float) for field in bulks), points.copy()
    (low, high), into, sizes = bulks.bounds(), np.arange(len(points)), bulks.sizes
    gaps = np.where(kinds[:, None] == kinds, ((points[:, None] - points) ** 2).sum(axis=2), np.inf)
    np.fill_diagonal(gaps, np.inf)
    while np.isfinite(gaps.min()):
        one, other = pair = list(np.unravel_index(gaps.argmin(), gaps.shape))
        gaps[one, other] = gaps[other, one] = np.inf
        change = strongest(np.maximum(low[one] - high[other], low[other] - high[one]), 10)
        if change > np.broadcast_to(max_change, len(points))[pair].min():
            continue
        points[one], into[into == other] = np.average(points[pair], 0, sizes[pair]), one
        for field in bulks:
            field[one], field[other] = field[pair].sum(axis=0), 0
        low[[one]], high[[one]] = Pseudobulks._make(field[[one]] for field in bulks).bounds()
        is_open = (sizes > 0) & (kinds == kinds[one]) & (into != one)
        gaps[one] = gaps[:, one] = np.where(is_open, ((points - points[one]) ** 2).sum(1), np.inf)
        gaps[other] = gaps[:, other] = np.inf
    return np.unique(into, return_inverse=True)[1]
