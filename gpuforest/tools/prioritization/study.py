"""One cell type's conditions and samples: how its cells are drawn, held out and shuffled."""

from typing import NamedTuple, Self

import numpy as np

from gpuforest.data.groups import rank_in_group


class Subsample(NamedTuple):
    """A subsample of the cells, fold by fold."""

    cells: np.ndarray
    conditions: np.ndarray
    folds: np.ndarray


class Study(NamedTuple):
    """The sample and the condition of each cell of one type.

    A *unit* is the cells of one sample in one condition. Without samples, each cell is a unit.
    """

    units: np.ndarray  # of each cell
    unit_samples: np.ndarray  # sorted, and numbered from 0 without gaps
    unit_conditions: np.ndarray
    n_conditions: int

    @classmethod
    def of(cls, conditions: np.ndarray, samples: np.ndarray, n_conditions: int) -> Self:
        numbers = np.unique(samples, return_inverse=True)[1]
        pairs, units = np.unique(numbers * n_conditions + conditions, return_inverse=True)
        return cls(units, *np.divmod(pairs, n_conditions), n_conditions)

    @property
    def conditions(self) -> np.ndarray:
        return self.unit_conditions[self.units]

    @property
    def n_samples(self) -> np.ndarray:
        """The number of samples in each condition."""
        return np.bincount(self.unit_conditions, minlength=self.n_conditions)

    @property
    def partition(self) -> bytes:
        """Equal for two studies that group the units alike, whatever the groups are called."""
        first = np.unique(self.unit_conditions, return_index=True)[1]
        return first[self.unit_conditions].tobytes()

    def shuffled(self, rng: np.random.Generator) -> Self:
        """The study as it could have been if conditions had no effect.

        Samples that are in equally many conditions swap them, and each sample's conditions are
        then shuffled among its own units. So patients and controls change places whole, and a
        donor who gave treated and untreated cells may have those two labels exchanged.
        """
        n_units, conditions = np.bincount(self.unit_samples), self.unit_conditions.copy()
        for size in np.unique(n_units):
            own = n_units[self.unit_samples] == size
            by_sample = rng.permutation(conditions[own].reshape(-1, size))
            conditions[own] = rng.permuted(by_sample, axis=1).ravel()
        return self._replace(unit_conditions=conditions)

    def draws(
        self, count: int, size: int, n_folds: int, rng: np.random.Generator
    ) -> list[Subsample]:
        """Subsamples of `size` cells a condition, as evenly as can be from folds and samples."""
        conditions, samples = self.conditions, self.unit_samples[self.units]
        is_in = np.zeros((self.unit_samples[-1] + 1, self.n_conditions), bool)
        is_in[self.unit_samples, self.unit_conditions] = True
        kinds, kind_of_sample = np.unique(is_in, axis=0, return_inverse=True)
        draws = []
        for _ in range(count):
            turn = rng.permutation(len(is_in))
            folds = _assign_folds(kinds, kind_of_sample, np.argsort(turn), n_folds)[samples]
            # One cell from each sample in turn, then a second from each, and so on. Within a
            # condition, the folds take turns in the same way.
            cells = rng.permutation(len(samples))
            cells = cells[
                np.argsort(rank_in_group(self.units[cells]) * len(turn) + turn[samples[cells]])
            ]
            in_fold = rank_in_group((conditions * n_folds + folds)[cells])
            cells, in_fold = cells[in_fold < size], in_fold[in_fold < size]
            cells = cells[np.lexsort((folds[cells], in_fold))]
            cells = cells[rank_in_group(conditions[cells]) < size]
            cells = cells[np.argsort(folds[cells], kind="stable")]
            draws.append(Subsample(cells, conditions[cells], folds[cells]))
        return draws


def _assign_folds(
    kinds: np.ndarray, kind_of_sample: np.ndarray, order: np.ndarray, n_folds: int
) -> np.ndarray:
    """A fold for each sample, so that every condition's samples are spread over the folds.

    A *kind* is a set of conditions that samples are in. The samples of each kind are dealt out in
    `order`, starting at the folds that lack those conditions most. The widest kinds go first.
    """
    folds, held = np.empty(len(order), np.intp), np.zeros((n_folds, kinds.shape[1]), np.intp)
    for kind in np.argsort(-kinds.sum(axis=1), kind="stable"):
        own, has = order[kind_of_sample[order] == kind], held[:, kinds[kind]]
        neediest = np.lexsort((has.sum(axis=1), (has > 0).sum(axis=1)))
        folds[own] = neediest[np.arange(len(own)) % n_folds]
        held += np.outer(np.bincount(folds[own], minlength=n_folds), kinds[kind])
    return folds
