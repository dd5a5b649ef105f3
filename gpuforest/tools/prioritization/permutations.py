"""How often shuffled conditions would score as well as the real ones."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpuforest.tools.many_forests import ForestRunner
from gpuforest.tools.prioritization.study import Study
from gpuforest.tools.prioritization.validation import FoldForests, score_subsamples

_MAX_SUBSAMPLES_PER_PERMUTATION = 10


class Resampling(NamedTuple):
    """The draws and folds of the real study, and of its permutations."""

    n_subsamples: int
    subsample_size: int
    n_folds: int
    n_permutations: int

    @property
    def n_null_subsamples(self) -> int:
        return min(self.n_subsamples, _MAX_SUBSAMPLES_PER_PERMUTATION)

    def folds_for(self, study: Study) -> int:
        return min(self.n_folds, self.subsample_size, int(study.n_samples.min()))

    def n_forests(self, study: Study) -> int:
        n_draws = self.n_subsamples + self.n_permutations * self.n_null_subsamples
        return n_draws * self.folds_for(study)


def permutation_test(
    forests: ForestRunner,
    design: FoldForests,
    values: sp.csr_array,
    study: Study,
    resampling: Resampling,
    auc: float,
    rng: np.random.Generator,
) -> dict[str, float]:
    """A type's columns of p-values. `lowest_p` is the least that so few samples allow, or 0.

    All draws of one permutation share its labels, as those of the real study do.

    With few samples, permutations repeat. Each way to group the samples is scored once, and the
    real one scores `auc`, so that two against two donors cannot seem significant by luck.
    """
    shuffled = [study.shuffled(rng) for _ in range(resampling.n_permutations)]
    distinct = {other.partition: other for other in shuffled}
    distinct.pop(study.partition, None)
    shape = resampling.n_null_subsamples, resampling.subsample_size, resampling.folds_for(study)
    draws = [draw for other in distinct.values() for draw in other.draws(*shape, rng)]
    forests.advance((len(shuffled) - len(distinct)) * shape[0] * shape[2] * design.n_trees)
    scores = {study.partition: auc}
    if draws:
        aucs = score_subsamples(forests, design._replace(ranks_genes=False), values, draws, rng)[0]
        scores |= zip(distinct, aucs.reshape(len(distinct), -1).mean(axis=1), strict=True)
    null = np.array([scores[other.partition] for other in shuffled])
    n_real = sum(other.partition == study.partition for other in shuffled)
    return {
        "auc_shuffled": null.mean(),
        "p_value": (1 + np.count_nonzero(null >= auc)) / (1 + len(null)),
        "p_adjusted": np.nan,  # it depends on the other types
        "lowest_p": (1 + n_real) / (1 + len(null)) if n_real else 0,
    }
