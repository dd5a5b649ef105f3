"""The trained cell-type model, as users hold it."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from gpuforest.data.choice import require_anndata
from gpuforest.data.genes import GeneList, shared_genes
from gpuforest.inspection.names import position
from gpuforest.model.archive import Serializable, State, require
from gpuforest.tools.annotation.explanation import Explanation, explain_cell
from gpuforest.tools.annotation.hardware import blas_threads, hardware
from gpuforest.tools.annotation.hierarchy import ROOT, Hierarchy
from gpuforest.tools.annotation.holding_out import held_out_predictions
from gpuforest.tools.annotation.labelling import has_var_column, labelled_references
from gpuforest.tools.annotation.learning import Settings
from gpuforest.tools.annotation.matching import require_scale
from gpuforest.tools.annotation.parameters import documented
from gpuforest.tools.annotation.query import Reading, prepared, read_for
from gpuforest.tools.annotation.reference import ReferenceModel
from gpuforest.tools.annotation.rejection import STRICTNESS, Thresholds
from gpuforest.tools.annotation.state import texts
from gpuforest.tools.annotation.voting import Committee, union

if TYPE_CHECKING:
    from anndata import AnnData

LARGEST_FOLD_CHANGE = 4  # in log2. A marker's rank gains nothing from more


@dataclass(frozen=True, repr=False)
class CellTypeModel(Serializable, tag="CellTypeModel"):
    """What `gpuforest.train` returns and `gpuforest.annotate` applies.

    It holds trees, linear models and the means of the types, and no cell of the reference. Keep it
    with `model.save(path)`, and open it with `gpuforest.load(path)`.

    Parameters
    ----------
    references
        What `train` learned from each reference.
    params
        The options that `train` was given.
    mapping, reading
        The new names for the reference's labels, and what was said about its matrix, such as its
        `layer`. With these, `held_out_proba` reads the reference again as `train` did.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> model = gpuforest.train(cells[::2], "bulk_labels")
    >>> query = cells[1::2].copy()
    >>> model.predict_proba(query).shape
    (350, 10)
    >>> model.explain(query, 0).best
    'CD14+ Monocyte'
    >>> markers = model.markers(3)
    >>> "CD79A" in set(markers.loc[markers["type"] == "CD19+ B", "gene"])
    True
    """

    references: list[ReferenceModel]
    params: dict[str, str | int | bool]
    mapping: dict[str, str] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def classes(self) -> pd.Index:
        """The cell types, in the order of the columns of obsm["gpuforest_proba"]."""
        return union(reference.types for reference in self.references)

    @cached_property
    def genes(self) -> pd.Index:
        """The genes over which a cell's depth is counted. The markers are a part of them."""
        return union(reference.genes for reference in self.references)

    @property
    def hierarchies(self) -> list[Hierarchy]:
        """The tree of cell types of each reference. Print one to see it."""
        return [reference.hierarchy for reference in self.references]

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The labels that are groups, and the cell types that each stands for."""
        members: dict[str, set[str]] = {}
        for hierarchy in self.hierarchies:
            for group in hierarchy.children.keys() - {ROOT}:
                members.setdefault(group, set()).update(hierarchy.types_under[group])
        return {group: sorted(members[group]) for group in sorted(members)}

    def markers(self, n_genes: int | None = 10) -> pd.DataFrame:
        """The genes that mark each type: first those that are up in it, then those that are down.

        Parameters
        ----------
        n_genes
            How many to list for each type, or None for all of the model's markers.

        Returns
        -------
        DataFrame
            A row for each `type` and `gene`, the strongest first. `direction` is "up" or "down",
            `effect` says by how many standard deviations, and `log2_fold_change` by what factor.
            Genes rank by the product of the two. `mean` is the gene's log-normalised value in the
            type, and `importance` its share of the forest's decrease in impurity. A type that is in
            several references gets the mean over those that chose the gene.
        """
        if n_genes is not None and not (isinstance(n_genes, Integral) and n_genes > 0):
            raise ValueError(f"n_genes must be a positive integer or None, not {n_genes!r}.")
        table = pd.concat(reference.marker_table() for reference in self.references)
        table = table.groupby(["type", "gene"], as_index=False).mean()
        is_up = table["effect"] > 0
        table.insert(2, "direction", np.where(is_up, "up", "down"))
        fold_change = table["log2_fold_change"] * np.sign(table["effect"])
        strength = table["effect"].abs() * fold_change.clip(0.01, LARGEST_FOLD_CHANGE)
        table = table.iloc[np.lexsort([-strength, ~is_up, table["type"]])]
        return table.groupby("type").head(n_genes or len(table)).reset_index(drop=True)

    @documented
    def explain(
        self,
        query: "AnnData",
        cell: str | int,
        *,
        versus: str | None = None,
        strictness: float | None = None,
        key: str = "gpuforest",
        layer: str | None = None,
        use_raw: bool | None = None,
        gene_symbols: str | None = None,
        scale: str | None = None,
    ) -> Explanation:
        """The genes that speak for and against one cell's likeliest type, in all members.

        If the query has been annotated, it is read and judged as it was then, unless an option here
        says otherwise.

        Parameters
        ----------
        query
            The AnnData that has the cell. It need not have been annotated.
        cell
            The cell's barcode, or its position.
        versus
            The type to weigh the likeliest one against. By default, the second likeliest.
        {strictness} {key} {layer} {use_raw} {gene_symbols} {scale}

        Returns
        -------
        Explanation
            It prints as a summary, and its `genes` is the whole table.
        """
        require_anndata(query, "query")
        chosen = np.zeros(query.n_obs, bool)
        chosen[row := position(cell, query.obs_names)] = True
        if strictness is None:
            strictness = query.uns.get(key, {}).get("params", {}).get("strictness", STRICTNESS)
        committee = committee_of(self, strictness, "cpu")
        reading = Reading(layer, use_raw, gene_symbols, scale).or_as_annotated(query, key)
        expression = read_for(committee, query, reading)
        ((_, counts, measured),) = committee.blocks(*prepared(committee, expression), chosen, False)
        return explain_cell(committee, query.obs_names[row], counts, measured, versus)

    @documented
    def predict_proba(
        self,
        query: "AnnData",
        *,
        key: str = "gpuforest",
        layer: str | None = None,
        use_raw: bool | None = None,
        gene_symbols: str | None = None,
        scale: str | None = None,
        backend: str | None = None,
        n_jobs: int | None = None,
        verbose: bool = True,
    ) -> pd.DataFrame:
        """The probability of each type, as from `annotate`, with nothing written to the query.

        If the query has been annotated, it is read as it was then, unless an option here says
        otherwise.

        Parameters
        ----------
        {query} {key} {layer} {use_raw} {gene_symbols} {scale} {backend} {n_jobs} {verbose}

        Returns
        -------
        DataFrame
            Cells by types.
        """
        require_anndata(query, "query")
        committee = committee_of(self, STRICTNESS, backend, n_jobs)
        reading = Reading(layer, use_raw, gene_symbols, scale).or_as_annotated(query, key)
        expression = read_for(committee, query, reading)
        with blas_threads(n_jobs):
            prediction = committee.predict(*prepared(committee, expression), verbose=verbose)
        return pd.DataFrame(prediction.proba, query.obs_names, self.classes)

    @documented
    def held_out_proba(
        self,
        reference: "AnnData",
        labels: str,
        *,
        batch_key: str | None = None,
        layer: str | None = None,
        use_raw: bool | None = None,
        gene_symbols: str | None = None,
        scale: str | None = None,
        backend: str | None = None,
        n_jobs: int | None = None,
        verbose: bool = True,
    ) -> pd.DataFrame:
        """As `predict_proba` for cells that the model was trained on, whose labels it has learned.

        It is trained again with the same options, once without each of five folds of the cells.
        The reference is read and renamed as it was for training, unless an option says otherwise.

        Parameters
        ----------
        reference
            The AnnData that the model was trained on, or one of them.
        labels
            The column of obs with the cell types.
        batch_key
            A column of obs with donors or batches, each of which is held out in place of a fold.
        {layer} {use_raw} {gene_symbols} {scale} {backend} {n_jobs} {verbose}

        Returns
        -------
        DataFrame
            Cells by types. A row is NaN if the cell has no label, or its type has only two cells.
        """
        require_anndata(reference, "reference")
        stated = self.reading
        if not has_var_column(reference, stated.get("gene_symbols")):  # another reference had it
            stated = stated | {"gene_symbols": None}
        reading = Reading(layer, use_raw, gene_symbols, scale).or_as_before(stated, reference)
        (labelled,) = labelled_references(reference, labels, reading, batch_key, self.mapping)
        if len(unknown := labelled.types.categories.difference(self.classes)):
            raise ValueError(f"The model was not trained on the types {list(unknown)}.")
        require_scale(labelled.expression)
        genes = shared_genes(labelled.expression.gene_list, GeneList("the model", self.genes))
        ensemble, n_markers = self.references[0].ensemble, self.params["n_markers"]
        settings = Settings(
            classifier=None if self.params["classifier"] == "default" else ensemble.forest,
            linear=bool(ensemble.linear),
            n_markers=None if n_markers == "all" else int(n_markers),
            hierarchy=False,
            random_state=int(self.params["random_state"]),
            hardware=hardware(backend or "auto", n_jobs or -1),
            verbose=verbose,
        )
        proba = np.full((reference.n_obs, len(self.classes)), np.nan, np.float32)
        for _, inside, committee, prediction in held_out_predictions(
            labelled, genes, settings, Thresholds.at(STRICTNESS)
        ):
            proba[inside] = 0
            proba[np.ix_(inside, self.classes.get_indexer(committee.classes))] = prediction.proba
        return pd.DataFrame(proba, reference.obs_names, self.classes)

    def __repr__(self) -> str:
        markers = union(reference.marker_names for reference in self.references)
        return (
            f"CellTypeModel({len(self.classes)} types, {len(markers):,} markers of "
            f"{len(self.genes):,} genes, {len(self.references)} reference(s))"
        )

    def _state(self) -> State:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        self = cls(**state)
        kinds = {type(reference) for reference in self.references}
        require(kinds == {ReferenceModel}, "it holds no reference")
        require(all(key.isidentifier() for key in texts(list(self.params))), "a name is invalid")
        require(all(isinstance(v, str | int) for v in self.params.values()), "a value is invalid")
        texts([*self.mapping, *self.mapping.values()])
        require(all(isinstance(v, str | bool) for v in self.reading.values()), "a value is invalid")
        return self


def committee_of(
    model: CellTypeModel, strictness: float, backend: str | None = None, n_jobs: int | None = None
) -> Committee:
    """The model at work on this machine's hardware, and not on that of the one that trained it."""
    chosen = hardware(backend or "auto", n_jobs or -1)
    return Committee(model.references, chosen, Thresholds.at(strictness))
