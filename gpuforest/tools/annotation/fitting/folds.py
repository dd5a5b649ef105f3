"""Which cells of a reference are held out together."""

import numpy as np

from gpuforest.data.labels import rank_within_type

NO_FOLD = -1  # the fold of a cell that is not held out
MIN_TRAINING_CELLS = 2  # cells of each type, outside any one fold


def by_cell(codes: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal each type's cells to the folds at random. A code of -1 is a cell without a type."""
    can_spare = np.append(np.bincount(codes[codes >= 0]) > MIN_TRAINING_CELLS, False)
    # Each type starts at another fold, or the first fold would get the most cells of rare types.
    return np.where(can_spare[codes], (rank_within_type(codes, rng) + codes) % n_folds, NO_FOLD)


def by_batch(
    codes: np.ndarray, batches: np.ndarray, n_folds: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Deal whole batches to the folds, the largest first, each to the fold that has least.

    A type that lies almost wholly in one fold could not be learned without it, so its cells are
    dealt singly. Returns the cells' folds, and the codes of such types.
    """
    labelled = codes >= 0
    sizes = np.bincount(batches[labelled], minlength=batches.max() + 1)
    loads = np.zeros(min(n_folds, int(np.count_nonzero(sizes))), np.intp)
    fold_of_batch = np.empty(len(sizes), np.intp)
    for batch in np.argsort(-sizes, kind="stable"):
        fold_of_batch[batch] = loads.argmin()
        loads[fold_of_batch[batch]] += sizes[batch]
    folds = np.where(labelled, fold_of_batch[batches], NO_FOLD)

    table = np.zeros((codes.max() + 1, len(loads)), np.intp)
    np.add.at(table, (codes[labelled], folds[labelled]), 1)
    (confined,) = np.nonzero(table.sum(axis=1) - table.max(axis=1) < MIN_TRAINING_CELLS)
    singly = by_cell(codes, len(loads), rng)
    can_spare = table.sum(axis=1)[codes] >= len(loads) / (len(loads) - 1) * MIN_TRAINING_CELLS
    return np.where(np.isin(codes, confined), np.where(can_spare, singly, NO_FOLD), folds), confined
