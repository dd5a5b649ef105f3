"""Trees that draw whole groups of rows, such as donors, so that the others are out of bag."""

import numpy as np
import pandas as pd

from gpuforest_kernels.host import starts
from gpuforest_kernels.rules.random import drawn_index, random_bits
from gpuforest_kernels.tables import Sampling

_GROUPS = 3  # the counter of a tree's seed for its groups, after those of `rules.random`


class GroupSampler:
    """A tree draws groups, and then its usual number of rows of each class from those.

    Groups of one class are drawn among themselves. So of four patients and four controls, every
    tree draws four and four times, and leaving out a patient does not tilt it towards controls.
    """

    def __init__(self, groups: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> None:
        """`groups` numbers the original rows, and `rows` and `labels` are a `RowOrder`'s."""
        own, found = pd.factorize(groups[rows])
        self.n_groups = len(found)
        self.of_row = pd.Index(found).get_indexer(groups)  # -1 if no row of its group takes part

        # A stratum is the rows of one class in one group.
        pairs, stratum = np.unique(labels * np.int64(self.n_groups) + own, return_inverse=True)
        self._class, self._group = np.divmod(pairs, self.n_groups)
        self._rows, self._sizes = np.argsort(stratum, kind="stable"), np.bincount(stratum)

        pool = np.zeros(self.n_groups, np.intp)  # 0 for the groups that have several classes
        is_pure = np.bincount(self._group)[self._group] == 1
        pool[self._group[is_pure]] = 1 + self._class[is_pure]
        is_alone = np.bincount(pool)[pool] == 1
        self.lone_classes = pool[is_alone] - 1 if pool.all() else pool[:0]
        pool[is_alone] = np.bincount(pool).argmax()  # or it would be drawn by every tree
        self._pools = [np.flatnonzero(pool == number) for number in np.unique(pool)]

    @property
    def n_strata(self) -> int:
        return len(self._sizes)

    def draws(self, seeds: np.ndarray, n_rows: int, replace: bool) -> np.ndarray:
        """(trees, groups): how often each is drawn by trees that draw `n_rows` rows.

        Without replacement, a tree takes the share of the groups that it takes of the rows.
        """
        counts, share = np.zeros((len(seeds), self.n_groups), np.int64), n_rows / len(self._rows)
        keys = random_bits(seeds, np.full(len(seeds), _GROUPS))
        for members in self._pools:
            size = n_draws = len(members)
            if not replace and share < 1:
                n_draws = min(max(round(share * size), 1), size - 1)
            tree, number = np.divmod(np.arange(len(seeds) * n_draws), n_draws)
            offset, sizes = np.full(len(tree), members[0]), np.full(len(tree), size)
            index = drawn_index(keys[tree], offset, sizes, number, int(replace))
            np.add.at(counts, (tree, members[index]), 1)
        return counts

    def sampling(self, seeds: np.ndarray, sizes: np.ndarray, replace: bool) -> Sampling:
        """A population for each tree. `sizes` has its draws: in all, or from each class."""
        available = self.draws(seeds, int(sizes.sum()), replace)[:, self._group] * self._sizes
        class_start = np.searchsorted(self._class, np.arange(self._class[-1] + 1))
        if len(sizes) == 1:
            sizes = np.add.reduceat(self._sizes, class_start) * (sizes[0] / len(self._rows))
        scale = sizes.clip(1) / np.add.reduceat(available, class_start, axis=1).clip(1)
        expected = available * (scale if replace else scale.clip(max=1))[:, self._class]
        draws = np.diff(np.floor(expected.cumsum(axis=1) + 0.5).astype(np.int64), prepend=0)
        return Sampling(
            rows=self._rows.astype(np.int32),
            row_start=starts(np, self._sizes),
            draw_start=starts(np, (draws if replace else np.minimum(draws, available)).ravel()),
            stratum_start=np.arange(len(seeds) + 1) * self.n_strata,
            replace=int(replace),
        )
