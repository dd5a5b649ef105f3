"""The trained cell-type model: one or more references that vote together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpuforest.budget import slices
from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import Batches
from gpuforest.model.archive import Serializable, State, require
from gpuforest.tools.annotation.hierarchy import ROOT, Hierarchy
from gpuforest.tools.annotation.reference import ReferenceModel, Verdict
from gpuforest.tools.annotation.state import texts


class Prediction(NamedTuple):
    proba: np.ndarray  # (cells, classes) float32
    label: pd.Categorical


@dataclass(frozen=True, repr=False)
class CellTypeModel(Serializable):
    """What `gpuforest.train` returns and `gpuforest.annotate` applies.

    It holds forests and per-type summaries, and no cell of the reference. Keep it with
    `model.save(path)` and open it with `gpuforest.load(path)`.
    """

    references: list[ReferenceModel]
    params: dict[str, str | int | bool]

    @cached_property
    def classes(self) -> pd.Index:
        """The cell types, in the order of the columns of obsm["gpuforest_proba"]."""
        return _union(reference.types for reference in self.references)

    @cached_property
    def genes(self) -> pd.Index:
        """The genes over which cells are normalised. The markers are a part of them."""
        return _union(reference.genes for reference in self.references)

    @property
    def hierarchies(self) -> list[Hierarchy]:
        """The tree of cell types of each reference. Print one to see it."""
        return [reference.hierarchy for reference in self.references]

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The intermediate labels, and the cell types that each stands for."""
        members: dict[str, set[str]] = {}
        for hierarchy in self.hierarchies:
            for group in hierarchy.children.keys() - {ROOT}:
                members.setdefault(group, set()).update(hierarchy.types_under[group])
        return {group: sorted(members[group]) for group in sorted(members)}

    def markers(self, n_genes: int | None = 10) -> pd.DataFrame:
        """The `n_genes` that do most to decide each type, strongest first.

        `direction` says whether the gene is "up" or "down" in the type, `effect` by how many
        standard deviations, and `mean` is its log-normalised value there. `importance` is the
        gene's share of the forest's decrease in impurity. Genes rank by effect² x importance, and
        a type in several references gets the mean over those that chose the gene.
        """
        table = pd.concat(reference.marker_table() for reference in self.references)
        table = table.groupby(["type", "gene"], as_index=False).mean()
        table.insert(2, "direction", np.where(table["effect"] > 0, "up", "down"))
        strength = table["effect"] ** 2 * table["importance"]
        table = table.iloc[np.lexsort([-strength, table["type"]])]
        return table.groupby("type").head(n_genes or len(table)).reset_index(drop=True)

    def predict(
        self, expression: GeneMatrix, batches: Batches, hardware: dict[str, Any], verbose: bool
    ) -> Prediction:
        """Judge every cell, a block at a time. `gpuforest.annotate` is the way in for users."""
        labels = pd.Index([*self.classes, *self.groups, ROOT], dtype=object).unique()
        known = [
            self.genes.isin(expression.genes.difference(lacks)) for lacks in batches.unmeasured
        ]
        width = max(len(self.classes), *(len(reference.markers) for reference in self.references))

        proba = np.empty((expression.n_cells, len(self.classes)), np.float32)
        codes, done = np.empty(len(proba), np.int32), 0
        for block in expression.blocks(self.genes, "Annotating", verbose):
            own = batches.of_cell[done : done + block.shape[0]]
            for batch in np.unique(own):
                (members,) = np.nonzero(own == batch)
                for rows in (members[some] for some in slices(len(members), width, 1 / 2)):
                    proba[done + rows], label = self.judge(block[rows], known[batch], hardware)
                    codes[done + rows] = labels.get_indexer(label)
            done += block.shape[0]
        return Prediction(proba, pd.Categorical.from_codes(codes, labels))

    def judge(
        self, counts: sp.csr_array, known: np.ndarray, hardware: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and labels of cells by `genes`, of which those `known` were measured."""
        verdicts = [
            reference.judge(counts[:, own], known[own], hardware)
            for reference, own in zip(self.references, self._columns, strict=True)
        ]
        return self._combine(verdicts)

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        return [self.genes.get_indexer(reference.genes) for reference in self.references]

    def _combine(self, verdicts: list[Verdict]) -> tuple[np.ndarray, np.ndarray]:
        """A reference has a say only on its own types, and less the stranger a cell is to it."""
        n_cells = len(verdicts[0].label)
        proba, voters = np.zeros((n_cells, len(self.classes))), np.zeros(len(self.classes))
        choices = []
        for reference, verdict in zip(self.references, verdicts, strict=True):
            own = self.classes.get_indexer(reference.types)
            weight = 1 / (1 + (np.minimum(verdict.likeness, 0) / 2) ** 2)
            proba[:, own] += weight[:, None] * verdict.proba
            voters[own] += 1
            choices.append(own[verdict.proba.argmax(axis=1)])
        proba /= voters
        proba = (proba / proba.sum(axis=1, keepdims=True)).astype(np.float32)

        # Of the references that chose the winner, the one with the narrowest label gives it.
        best = proba.argmax(axis=1)
        label, breadth = np.full(n_cells, ROOT, object), np.full(n_cells, np.inf)
        for hierarchy, verdict, choice in zip(self.hierarchies, verdicts, choices, strict=True):
            sizes = {name: len(types) for name, types in hierarchy.types_under.items()}
            size = pd.Series(verdict.label).map(sizes | {ROOT: np.inf}).to_numpy()
            narrower = (choice == best) & (size < breadth)
            label[narrower], breadth[narrower] = verdict.label[narrower], size[narrower]
        return proba, label

    def __repr__(self) -> str:
        markers = _union(np.array(r.genes, object)[r.markers] for r in self.references)
        return (
            f"CellTypeModel({len(self.classes)} types, {len(markers):,} markers of "
            f"{len(self.genes):,} genes, {len(self.references)} reference(s))"
        )

    def _state(self) -> State:
        return {"references": self.references, "params": self.params}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        self = cls(**state)
        kinds = {type(reference) for reference in self.references}
        require(kinds == {ReferenceModel}, "it holds no reference")
        require(all(key.isidentifier() for key in texts(list(self.params))), "a name is invalid")
        require(all(isinstance(v, str | int) for v in self.params.values()), "a value is invalid")
        return self


def _union(lists: Any) -> pd.Index:
    return pd.Index(sorted(set().union(*lists)), dtype=object)
