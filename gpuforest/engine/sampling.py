"""Which rows take part in a fit, in what order, and which of them each tree draws."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuforest.budget import slices
from gpuforest.engine import backends
from gpuforest.engine.group_sampling import GroupSampler
from gpuforest.limits import MAX_ROWS, check_limit
from gpuforest_kernels.host import starts
from gpuforest_kernels.rules.random import random_bits
from gpuforest_kernels.tables import Array, Processor, Sampling


def tree_seeds(seed: int, first: int, stop: int) -> np.ndarray:
    """A tree's seed depends on its number, and not on which trees are grown with it."""
    return random_bits(np.full(stop - first, seed, np.int64), np.arange(first, stop))


class Bags(NamedTuple):
    """How some trees draw their rows."""

    seeds: np.ndarray  # int64 (trees)
    sizes: np.ndarray  # int64: the number of draws, or one such number for each class
    replace: bool


class RowOrder:
    """The rows that take part, class by class.

    Classes stand in order of first appearance, so their names cannot change a forest. With
    `groups`, which has a number for each row, trees draw whole groups.
    """

    def __init__(
        self,
        included: np.ndarray,
        labels: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> None:
        rows = np.flatnonzero(included)
        own = np.zeros(len(rows), np.int16) if labels is None else labels[rows].astype(np.int16)
        present, first, sizes = np.unique(own, return_index=True, return_counts=True)
        appearance = np.argsort(first)
        self.classes = present[appearance].astype(np.int32)
        self.class_start = starts(np, sizes[appearance])
        number = np.zeros(present[-1] + 1, np.int16)
        number[self.classes] = np.arange(len(present))
        self.rows = rows[np.argsort(number[own], kind="stable")]
        self.position = np.full(len(included), -1, np.int64)
        self.position[self.rows] = np.arange(len(rows))
        self.is_identity = np.array_equal(self.rows, np.arange(len(included)))
        self.groups = None if groups is None else GroupSampler(groups, self.rows, self.labels())

    def ordered(self, columns: np.ndarray) -> np.ndarray:
        """From (columns, original rows) to (columns, ordered rows). It may be no copy."""
        return columns if self.is_identity else columns.take(self.rows, 1)

    def labels(self) -> np.ndarray:
        """Each ordered row's place in `classes`."""
        return np.repeat(np.arange(len(self.classes), dtype=np.int32), np.diff(self.class_start))

    def digest(self) -> str:
        """Equal for two orders in which the same bags draw the same rows."""
        arrays = [self.position, self.class_start, *([self.groups.of_row] if self.groups else [])]
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def sampling(
        self, bags: Bags, subsets: Sequence[np.ndarray] | None = None, xp: Any = np
    ) -> Sampling:
        """One population of all rows, or one for each of `subsets` of the original rows.

        With groups there is one for each tree. With CuPy as `xp`, the list of all rows is made on
        the GPU.
        """
        if self.groups:
            check_limit(MAX_ROWS, bags.sizes.sum(), "draws for one tree")
            sizes = bags.sizes if len(bags.sizes) == 1 else bags.sizes[self.classes]
            return self.groups.sampling(bags.seeds, sizes, bags.replace)
        sizes, rows = bags.sizes, xp.arange(len(self.rows), dtype=np.int32)
        if subsets is not None:
            members = [np.sort(self.position[subset]) for subset in subsets]
            if not all(len(own) and own[0] >= 0 for own in members):
                raise ValueError("A tree's subset of rows must have rows, and only binned ones.")
            rows, strata = np.concatenate(members, dtype=np.int32), np.arange(len(members) + 1)
            row_start = starts(np, np.array([len(own) for own in members]))
        elif len(sizes) == 1:
            row_start, strata = np.array([0, len(rows)]), np.arange(2)
        else:
            row_start, strata = self.class_start, np.array([0, len(self.classes)])
            sizes = sizes[self.classes]
        draw_start = starts(np, sizes)
        check_limit(MAX_ROWS, np.diff(draw_start[strata]).max(), "draws for one tree")
        return Sampling(rows, row_start, draw_start, strata, int(bags.replace))

    def bootstrap_counts(
        self, all_bags: Sequence[Bags], n_jobs: int | None
    ) -> Iterator[np.ndarray]:
        """For each tree, how often it draws each of the original rows."""
        for ordered in self._ordered_counts(all_bags, backends.host(n_jobs)):
            counts = np.zeros(len(self.position), np.int32)
            counts[self.rows] = ordered
            yield counts

    def in_bag(self, all_bags: Sequence[Bags], processor: Processor) -> Array:
        """uint8 (rows, bytes) on the processor: bit t % 8 of byte t // 8 marks tree t's rows."""
        xp, n_trees = processor.xp, sum(len(bags.seeds) for bags in all_bags)
        place, n_places = self.position, len(self.rows)
        all_counts = self._ordered_counts(all_bags, processor)
        if self.groups:  # a tree has seen all of a group that it drew
            place, n_places = self.groups.of_row, self.groups.n_groups
            all_counts = map(processor.upload, _group_counts(self.groups, all_bags))
        # Rows that take no part have the place -1, and so get the column that stays empty.
        bits = xp.zeros((-(-n_trees // 8), n_places + 1), np.uint8)
        for tree, counts in enumerate(all_counts):
            bits[tree // 8, :-1] |= (counts > 0).view(np.uint8) << tree % 8
        return xp.ascontiguousarray(bits.T)[processor.upload(place.astype(np.int32))]

    def _ordered_counts(self, all_bags: Sequence[Bags], processor: Processor) -> Iterator[Array]:
        for bags in all_bags:
            for seeds in bags.seeds[:, None] if self.groups else [bags.seeds]:
                sampling = self.sampling(bags._replace(seeds=seeds), xp=processor.xp)
                yield from processor.bootstrap_counts(sampling, seeds, len(self.rows))


def _group_counts(groups: GroupSampler, all_bags: Sequence[Bags]) -> Iterator[np.ndarray]:
    for seeds, sizes, replace in all_bags:
        for some in slices(len(seeds), groups.n_groups, 1 / 8):
            yield from groups.draws(seeds[some], int(sizes.sum()), replace)
