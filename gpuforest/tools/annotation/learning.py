"""Learning a ReferenceModel from one labelled matrix."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import clone

from gpuforest.data.labels import rank_within_type
from gpuforest.data.matrix import GeneMatrix, log_normalise
from gpuforest.data.spool import spooled
from gpuforest.estimators.forests import ExtraTreesClassifier
from gpuforest.tools.annotation.ensemble import Ensemble
from gpuforest.tools.annotation.hierarchy import Hierarchy
from gpuforest.tools.annotation.likeness import Likeness
from gpuforest.tools.annotation.markers import Profiles
from gpuforest.tools.annotation.reference import ReferenceModel, branch_of, branch_votes

FLAT_TREES, NODE_TREES = 200, 50
TREE_CELLS = 200, 2_000  # the bounds on what one tree draws of one type
SAMPLE_ENTRIES = 2**26  # of the dense sample behind the linear models and the thresholds
NODE_CELLS = 500  # of each type


class Cutoff(NamedTuple):
    """A threshold that would stop a given share of the reference's own held-out cells."""

    share: float
    at_most: float  # or a very clean reference would set one that no other experiment meets

    def among(self, scores: np.ndarray) -> float:
        scores = scores[~np.isnan(scores)]
        return min(float(np.quantile(scores, self.share)) if len(scores) else np.inf, self.at_most)


VOTES = Cutoff(0.002, 0.8)
SCORE = Cutoff(0.01, 0.8)
LIKENESS = Cutoff(0.02, -3.0)
KINSHIP = Cutoff(0.005, -4.0)


@dataclass(frozen=True)
class Recipe:
    """The choices that `train` offers, which are described there."""

    classifier: Any
    linear: bool
    n_markers: int | None
    hierarchy: bool | Mapping[str, Any]
    random_state: int
    hardware: dict[str, Any]
    verbose: bool

    def forest(self, n_trees: int, codes: np.ndarray) -> Any:
        """A classifier that has not been fitted."""
        if self.classifier is None:
            forest = ExtraTreesClassifier(
                n_trees,
                bootstrap=False,
                max_samples=0.8,
                # More in a large atlas, so that each cell is drawn by several trees.
                max_samples_per_class=int(np.clip(np.bincount(codes).max() // 20, *TREE_CELLS)),
                class_weight="balanced",
                verbose=int(self.verbose),
            )
        else:
            forest = clone(self.classifier)
        for path, value in forest.get_params().items():  # a stack's members have theirs too
            name = path.rpartition("__")[2]
            if name == "random_state" and value is None:
                forest.set_params(**{path: self.random_state})
            elif name in self.hardware:
                forest.set_params(**{path: self.hardware[name]})
        return forest


def learn(
    expression: GeneMatrix, labels: pd.Categorical, genes: pd.Index, recipe: Recipe
) -> ReferenceModel:
    """Two passes over the matrix: one for the types' profiles, and one for the marker genes."""
    types, codes = list(labels.categories), labels.codes.astype(np.intp)
    # A gene that the reference never has may not have been measured, and is no part of a total.
    genes = genes[expression.n_cells_with(genes) > 0]
    blocks = expression.blocks(genes, "Finding markers", recipe.verbose)
    profiles = Profiles.of(blocks, codes, len(genes))
    if len(genes) < 2 or not profiles.mean.any():
        raise ValueError("The reference has only zeros in the genes that are used.")

    singly = list(np.arange(len(types))[:, None])
    flat_genes = profiles.markers(singly, recipe.n_markers)
    centroids = profiles.mean[:, flat_genes].astype(np.float32)
    hierarchy = _hierarchy(recipe.hierarchy, types, centroids)
    node_genes = {
        group: profiles.markers(hierarchy.branches(group, types), recipe.n_markers)
        for group in hierarchy.children
        if len(hierarchy.children) > 1  # else the root's ensemble would be the flat one again
    }
    markers = np.unique(np.concatenate([flat_genes, *node_genes.values()]))
    columns = np.searchsorted(markers, flat_genes)

    (cells,) = np.nonzero(codes >= 0)
    codes = codes[cells]
    sizes = np.bincount(codes)
    rank = rank_within_type(codes, np.random.default_rng(recipe.random_state))
    cells_a_type = _largest_cap(sizes, SAMPLE_ENTRIES // len(markers))
    (sample,) = np.nonzero(rank < cells_a_type)
    sampled: list[sp.csr_array] = []

    def flat_blocks() -> Iterator[sp.csr_array]:
        """The labelled cells by `columns`. On the way, `sampled` gets the sample by `markers`."""
        start = 0
        for counts in expression.blocks(genes, "Reading markers", recipe.verbose):
            block = log_normalise(counts)[:, markers]
            rows = np.arange(start, start := start + block.shape[0])
            sampled.append(block[np.isin(rows, cells[sample])])
            yield block[labels.codes[rows] >= 0][:, columns]

    with spooled(flat_blocks(), len(columns)) as all_values:
        values = sp.vstack(sampled, format="csr")
        sampled.clear()
        forest = recipe.forest(FLAT_TREES, codes)
        flat, held_out = Ensemble.fit(
            columns, all_values, codes, sample, values[:, columns], forest, recipe.linear
        )
    codes, rank = codes[sample], rank[sample]
    right = (held_out.argmax(axis=1) == codes) & ~np.isnan(held_out[:, 0])
    examples = right if right.any() else ~right
    likeness, z_scores = Likeness.fit(
        centroids, sizes, values[examples][:, columns].toarray(), codes[examples]
    )

    nodes, least_votes = {}, {}
    few = rank < NODE_CELLS
    values, codes = values[few], codes[few]
    for group, chosen in node_genes.items():
        nodes[group], least_votes[group] = _learn_node(
            values,
            codes,
            np.searchsorted(markers, chosen),
            hierarchy.branches(group, types),
            recipe,
        )

    checks = expression.checks()
    checks.append(f"Trained on {len(cells):,} cells of {len(types):,} types, {len(genes):,} genes.")
    if n_left_out := len(labels) - len(cells):
        checks.append(f"Left out {n_left_out:,} cells that have no label, or one of their own.")
    if rare := [name for name, size in zip(types, sizes, strict=True) if size < 10]:
        checks.append(f"These types have under ten cells, and may be missed: {', '.join(rare)}.")
    return ReferenceModel(
        types=types,
        genes=list(genes),
        shares=profiles.share.mean(axis=0).astype(np.float32),
        markers=markers,
        flat=flat,
        effects=profiles.effects(singly)[:, flat_genes].astype(np.float32),
        hierarchy=hierarchy,
        nodes=nodes,
        likeness=likeness,
        least_votes=least_votes,
        least_score=SCORE.among(held_out[right].max(axis=1)),
        least_likeness=LIKENESS.among(z_scores),
        least_kinship=KINSHIP.among(z_scores),
        checks=checks,
        depth=tuple(expression.surveyed.depth),
    )


def _hierarchy(
    choice: bool | Mapping[str, Any], types: list[str], centroids: np.ndarray
) -> Hierarchy:
    if not isinstance(choice, bool):
        return Hierarchy.given(choice, types)
    return Hierarchy.learn(types, centroids) if choice else Hierarchy.flat(types)


def _learn_node(
    values: sp.csr_array,
    codes: np.ndarray,
    columns: np.ndarray,
    branches: list[np.ndarray],
    recipe: Recipe,
) -> tuple[Ensemble, float]:
    """A group's ensemble and its threshold.

    The classes are the types and not the branches, so that a rare type is balanced too.
    """
    members = pd.Index(np.concatenate(branches))
    inside = np.isin(codes, members)
    branch = branch_of(branches, members.max() + 1)[codes[inside]]
    local = members.get_indexer(codes[inside])
    forest = recipe.forest(NODE_TREES, local)
    values = values[inside][:, columns]
    ensemble, held_out = Ensemble.fit(
        columns, values, local, np.arange(len(local)), values, forest, recipe.linear
    )
    votes = branch_votes(held_out, branches)[np.arange(len(branch)), branch]
    return ensemble, VOTES.among(votes)


def _largest_cap(sizes: np.ndarray, budget: int) -> int:
    """The most cells of each type that keep the total within `budget`, and at least 20."""
    ordered = np.sort(sizes)
    caps = (budget - (np.cumsum(ordered) - ordered)) // np.arange(len(sizes), 0, -1)
    return max(20, int(caps.max()))
