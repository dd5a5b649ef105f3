"""An annotation as it stands in an AnnData: writing it, and reading it back."""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuforest.data.genes import in_memory
from gpuforest.data.labels import obs_column
from gpuforest.data.matrix import GeneMatrix
from gpuforest.data.padding import PaddedBatches
from gpuforest.tools.annotation import checks
from gpuforest.tools.annotation.inputs.options import MatrixOptions
from gpuforest.tools.annotation.markers import marker_table
from gpuforest.tools.annotation.model import CellTypeModel
from gpuforest.tools.annotation.populations.table import Populations
from gpuforest.tools.annotation.prediction import REASONS, Prediction, labels_of

if TYPE_CHECKING:
    from anndata import AnnData

N_LISTED_MARKERS = 5  # of each type
WARNING_PREFIX = "Warning: "  # starts those of the checks that call the labels into doubt
COLUMNS = "best", "label", "score", "similarity", "reason", "population"  # of obs, after the key

SAMPLE_COLUMNS = "sample", "sample_id", "orig.ident", "donor", "donor_id", "patient", "batch"
MAX_SAMPLES = 120  # in a column that nobody named
SHARE_PREFIX = "share in "  # starts the name of a sample's column in the table of populations


def sample_column(adata: "AnnData") -> str | None:
    """The column of obs whose name says that it holds samples, if there is one."""
    columns = {str(name).casefold(): name for name in adata.obs.columns}
    found = (columns[name] for name in SAMPLE_COLUMNS if name in columns)
    return next((n for n in found if 1 < obs_column(adata, n).nunique() <= MAX_SAMPLES), None)


def samples_of(adata: "AnnData", sample_key: str | None) -> pd.Categorical | None:
    column = sample_key or sample_column(adata)
    return None if column is None else pd.Categorical(obs_column(adata, column))


def with_shares(
    table: pd.DataFrame, populations: pd.Categorical, samples: pd.Categorical | None
) -> pd.DataFrame:
    """The table of populations, with the share of each sample's cells that is in each."""
    table = table.loc[:, ~table.columns.str.startswith(SHARE_PREFIX)]
    if samples is None:
        return table
    counts = pd.crosstab(populations, samples).reindex(table.index, fill_value=0)
    shares = counts / samples.value_counts()[counts.columns].to_numpy()
    shares.columns = [SHARE_PREFIX + str(name).replace("/", "_") for name in shares]  # for .h5ad
    return pd.concat([table, shares], axis=1).rename_axis(table.index.name)


def require_free(adata: "AnnData", key: str, parts: Iterable[str] = COLUMNS) -> None:
    """Refuse to write results over anything that an earlier annotation did not write."""
    ours = _written_parts(adata, key)
    taken = [f"obs['{key}_{p}']" for p in parts if f"{key}_{p}" in adata.obs and p not in ours]
    taken += [f"obsm['{key}_proba']"] * (f"{key}_proba" in adata.obsm and not ours)
    taken += [f"uns[{key!r}]"] * (key in adata.uns and not _is_annotation(adata.uns[key]))
    if taken:
        raise ValueError(
            f"The results would replace {', '.join(taken)}, which no annotation wrote. Choose "
            "another key_added (--key-added)."
        )


def add_column(adata: "AnnData", key: str, part: str, values: pd.Categorical) -> None:
    """Write a later result, which the next annotation under this key will remove."""
    require_free(adata, key, [part])
    adata.obs[f"{key}_{part}"] = values
    added = {*annotation_info(adata, key).get("added", []), part}
    adata.uns[key] = {**adata.uns[key], "added": np.array(sorted(added), object)}


def _is_annotation(info: Any) -> bool:
    return isinstance(info, Mapping) and "classes" in info


def _written_parts(adata: "AnnData", key: str) -> list[str]:
    """The ends of the columns that annotations wrote. `anndata.concat` keeps those, but not uns."""
    if key == "gpuforest":
        return [*COLUMNS, "majority", "cluster"]
    if _is_annotation(info := adata.uns.get(key)):
        own = COLUMNS if "populations" in info else COLUMNS[:-1]
        return [*own, *np.asarray(info.get("added", []))]
    return list(COLUMNS) if all(f"{key}_{part}" in adata.obs for part in COLUMNS[:-1]) else []


def write_annotation(
    query: "AnnData",
    key: str,
    model: CellTypeModel,
    expression: GeneMatrix,
    batches: PaddedBatches,
    prediction: Prediction,
    populations: Populations | None,
    samples: pd.Categorical | None,
) -> None:
    """Put the results in place of earlier ones. `expression` is the query's."""
    doubts = checks.label_warnings(model, prediction, populations and populations.table)
    if unlike := checks.unlike_reference(model, expression, prediction):
        warnings.warn(unlike, stacklevel=3)
        doubts.insert(0, unlike)

    if not isinstance(query.obs, pd.DataFrame):
        query.obs = in_memory(query.obs)
    for part in _written_parts(query, key):
        query.uns.pop(f"{key}_{part}_colors", None)
        if part not in COLUMNS[:-1] and f"{key}_{part}" in query.obs:
            del query.obs[f"{key}_{part}"]
    label = pd.Categorical.from_codes(prediction.label, labels_of(model.references))
    query.obs[f"{key}_best"] = pd.Categorical.from_codes(prediction.best, model.classes)
    query.obs[f"{key}_label"] = label.remove_unused_categories()
    query.obs[f"{key}_score"] = prediction.score
    query.obs[f"{key}_similarity"] = prediction.similarity
    query.obs[f"{key}_reason"] = pd.Categorical.from_codes(
        prediction.reason, pd.Index(REASONS, object)
    )
    query.obsm[f"{key}_proba"] = prediction.proba

    # Labels are only ever values here: as keys, one with a "/" would break an .h5ad file.
    pairs = [(group, name) for group, types in model.groups.items() for name in types]
    markers = marker_table(model.references, N_LISTED_MARKERS, False).query("direction == 'up'")
    lines = checks.input_checks(model.references, expression, batches) + checks.matches(model)
    query.uns[key] = {
        "classes": model.classes.to_numpy(object),
        "groups": np.array(pairs, object).reshape(-1, 2),
        "mapping": np.array(list(model.mapping.items()), object).reshape(-1, 2),
        "markers": markers[["type", "gene"]].to_numpy(object),
        "n_cells": query.n_obs,
        "params": dict(model.params),
        "overlap": checks.gene_overlap(model.references, expression.genes),
        "matrix": expression.source,
        "scale": expression.scale_names().index[0],
        "checks": np.array(lines + [WARNING_PREFIX + line for line in doubts], object),
    }
    if len(model.references) > 1:
        query.uns[key]["matches"] = model.matches
    if populations is not None:
        query.obs[f"{key}_population"] = populations.of_cell
        query.uns[key]["populations"] = with_shares(populations.table, populations.of_cell, samples)


def record_inputs(
    query: "AnnData",
    key: str,
    reading: MatrixOptions,
    strictness: float,
    references: list["AnnData"],
) -> None:
    """Note how the query was read, and the names of the files that are known, without folders."""
    info = query.uns[key]
    info["params"]["strictness"] = float(strictness)
    info["reading"] = reading.stated()
    roles = [("Query", query), *(("Reference", adata) for adata in references)]
    files = [(role, Path(adata.filename).name) for role, adata in roles if adata.filename]
    info["files"] = np.array(files, object).reshape(-1, 2)


def annotation_info(adata: "AnnData", key: str) -> dict[str, Any]:
    """uns[key], or an error if `annotate` has not written it."""
    if key not in adata.uns or f"{key}_label" not in adata.obs:
        raise ValueError(f"There is no annotation under the key {key!r}: run annotate first.")
    if not adata.n_obs:
        raise ValueError("The annotated data has no cells.")
    return {name: _loaded(value) for name, value in adata.uns[key].items()}


def _loaded(value: Any) -> Any:
    """An entry of uns, which `anndata.experimental.read_lazy` leaves on disk."""
    if hasattr(value, "to_memory"):
        return value.to_memory()
    return value.compute() if hasattr(value, "compute") else value


def annotated_counts(
    adata: "AnnData", key: str, reading: MatrixOptions | None = None, wanted: pd.Index | None = None
) -> GeneMatrix:
    """The query's counts, read as for its annotation unless `reading` says something else."""
    info = annotation_info(adata, key)
    reading = (reading or MatrixOptions()).or_as_annotated(adata, key)
    expression = reading.counts(adata, "query", wanted)
    if info["scale"] in expression.scale.rivals:
        return expression.on_scale(info["scale"], "as in the annotation")
    return expression
