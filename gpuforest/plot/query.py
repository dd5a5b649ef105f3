"""Figures of an annotated query: its embedding, its samples, and the markers that it expresses."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import chi2_contingency

from gpuforest.data.labels import UNASSIGNED, obs_column
from gpuforest.data.matrix import log_normalise
from gpuforest.plot.style import axes, documented, literal, room_for
from gpuforest.tools.annotation.results import annotated_counts, annotation_info

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

EMBEDDINGS = "X_umap", "X_tsne", "spatial", "X_spatial", "X_pca"
MAX_POINTS = 50_000
MAX_DOTS = 2_000  # that are drawn one by one in a file. Each takes most of a kilobyte
MAX_COLOURS = 36  # types. Rarer ones share a colour
IN_A_GROUP, OTHER_TYPES = "a group of types", "other types"
WITHHELD = " (withheld)"


@documented
def embedding(
    adata: "AnnData", *, basis: str | None = None, key: str = "gpuforest", ax: "Axes | None" = None
) -> "Axes":
    """The cells on an embedding that they already have, coloured by label.

    Parameters
    ----------
    {adata}
    basis
        An entry of obsm. By default the first there is of UMAP, t-SNE, spatial positions and PCA.
    {key} {ax}

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> gpuforest.annotate(cells, reference=cells[::2], labels="bulk_labels")
    >>> gpuforest.plot.embedding(cells).get_xlabel()
    'UMAP 1'
    """
    labels, colours = _coloured_labels(adata, key)
    basis = basis or find_embedding(adata)
    if basis is None or basis not in adata.obsm:
        lacking = "such as 'X_umap', which scanpy.tl.umap makes" if basis is None else repr(basis)
        raise ValueError(f"obsm has no embedding {lacking}. It has {list(adata.obsm)}.")
    shown = np.random.default_rng(0).permutation(adata.n_obs)[:MAX_POINTS]
    x, y = np.asarray(adata.obsm[basis])[shown, :2].T
    ax = axes(ax, 6.5 + _legend_width(colours), max(5.5, 0.2 * min(len(colours), 20)))
    size = np.clip(15_000 / len(shown), 1, 25)
    palette = np.array(list(colours.values()))
    ax.scatter(x, y, size, palette[labels.codes[shown]], linewidths=0, rasterized=True)
    (name,) = literal([basis.removeprefix("X_").upper()])
    ax.set(xticks=[], yticks=[], xlabel=f"{name} 1", ylabel=f"{name} 2")
    _legend(ax, colours)
    return ax


@documented
def composition(
    adata: "AnnData", sample_key: str, *, key: str = "gpuforest", ax: "Axes | None" = None
) -> "Axes":
    """A bar for each sample, with the share of its cells that has each label.

    Where a type's label is withheld more in one sample than another, those cells are drawn hatched
    beside that type, so that it does not seem to fall.

    Parameters
    ----------
    {adata}
    sample_key
        The column of obs with the samples.
    {key} {ax}

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> gpuforest.annotate(cells, reference=cells[::2], labels="bulk_labels")
    >>> ax = gpuforest.plot.composition(cells, "phase")
    """
    samples = obs_column(adata, sample_key).array
    labels, colours = _coloured_labels(adata, key, moved=_unevenly_withheld(adata, key, samples))
    table = pd.crosstab(samples, labels)
    names = [f"{sample} ({n_cells:,})" for sample, n_cells in table.sum(axis=1).items()]
    height = max(1 + 0.28 * len(names), 0.6 + 0.2 * min(len(colours), 20))
    ax = axes(ax, 5 + room_for(names) + _legend_width(colours), height)
    shares = table.div(table.sum(axis=1), axis=0)
    starts = shares.cumsum(axis=1) - shares
    for label in shares:
        ax.barh(range(len(names)), shares[label], left=starts[label], **_fill(label, colours))
    ax.set_yticks(range(len(names)), literal(names))
    ax.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel="Share of the cells")
    ax.set_ylabel(f"{literal([sample_key])[0]} (cells)")
    _legend(ax, colours)
    return ax


@documented
def marker_expression(
    adata: "AnnData", *, n_genes: int = 3, key: str = "gpuforest", ax: "Axes | None" = None
) -> "Axes":
    """A dot plot of the reference's markers in the query's cells, by label.

    Where the labels are right, the large dark dots lie on the diagonal.

    Parameters
    ----------
    {adata}
    n_genes
        The markers to show for each type, up to five.
    {key} {ax}

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> gpuforest.annotate(cells, reference=cells[::2], labels="bulk_labels")
    >>> ax = gpuforest.plot.marker_expression(cells)
    """
    labels, _ = _coloured_labels(adata, key, max_types=None)
    markers = pd.DataFrame(annotation_info(adata, key)["markers"], columns=["type", "gene"])
    expression = annotated_counts(adata, key, wanted=pd.Index(markers["gene"]))
    markers = markers[markers["gene"].isin(expression.genes)]
    if markers.empty:
        raise ValueError("The query has none of the markers that are listed in its annotation.")
    if (is_shown := markers["type"].isin(labels.categories)).any():
        markers = markers[is_shown]
    row_of_type = labels.categories.get_indexer(markers["type"])
    markers = markers.iloc[np.argsort(row_of_type, kind="stable")]
    genes = markers.groupby("type").head(n_genes)["gene"].unique()

    sums, start = np.zeros((2, len(labels.categories), len(genes))), 0
    columns = expression.genes.get_indexer(genes)
    for block in expression.blocks(expression.genes):
        own = labels.codes[start : (start := start + block.shape[0])]
        members = sp.eye_array(len(labels.categories), format="csc")[:, own]
        values = log_normalise(block)[:, columns]
        sums += [(members @ values).toarray(), (members @ (values > 0)).toarray()]
    mean, detected = sums / np.bincount(labels.codes)[:, None]

    names = [f"{name} ({n_cells:,})" for name, n_cells in labels.value_counts().items()]
    width = 2 + 0.22 * len(genes) + room_for(names)
    ax = axes(ax, width, max(3, 0.8 + 0.26 * len(names) + room_for([*genes, ""])))
    y, x = np.indices(mean.shape)
    relative = mean / np.maximum(mean.max(axis=0), 1e-6)
    dots = ax.scatter(
        x, y, 130 * detected, relative, cmap="Blues", vmin=0, vmax=1, edgecolors="#999", lw=0.4
    )
    dots.set_rasterized(mean.size > MAX_DOTS)
    ax.set_xticks(range(len(genes)), literal(genes), rotation=90, style="italic")
    ax.set_yticks(range(len(names)), literal(names))
    ax.set(xlim=(-0.7, len(genes) - 0.3), ylim=(len(names) - 0.4, -0.6))
    ax.set_title("A dot's area is the share of the cells that have the gene", size="medium")
    ax.figure.colorbar(dots, ax=ax, label="Mean, relative to\nthe highest label", pad=0.02)
    return ax


def find_embedding(adata: "AnnData") -> str | None:
    """The entry of obsm that is best to look at, in any letter case and with or without "X_"."""
    present = {name.casefold().removeprefix("x_"): name for name in adata.obsm}
    found = (present.get(name.removeprefix("X_")) for name in EMBEDDINGS)
    return next((name for name in found if name and np.shape(adata.obsm[name])[1:] >= (2,)), None)


def _unevenly_withheld(adata: "AnnData", key: str, samples: Any) -> np.ndarray:
    """The cells without a type, if their likeliest type has more of such in some samples."""
    best, label = (
        obs_column(adata, f"{key}_{part}").to_numpy(object) for part in ("best", "label")
    )
    cells = pd.DataFrame({"best": best, "sample": samples, "withheld": best != label})
    uneven = [
        name
        for name, own in cells.groupby("best")
        if (table := pd.crosstab(own["sample"], own["withheld"])).size
        and chi2_contingency(table.loc[table.any(axis=1)]).pvalue < 0.05
    ]
    return (cells["withheld"] & cells["best"].isin(uneven)).to_numpy()


def _fill(label: str, colours: dict[str, str]) -> dict[str, Any]:
    hatching = {"hatch": "////", "edgecolor": "white"} if label.endswith(WITHHELD) else {}
    return {"facecolor": colours[label], "linewidth": 0, **hatching}


def _coloured_labels(
    adata: "AnnData", key: str, max_types: int | None = MAX_COLOURS, moved: np.ndarray | None = None
) -> tuple[pd.Categorical, dict[str, str]]:
    """The labels with the commonest type first and all groups as one, and a colour for each.

    Cells that are `moved` stand after their likeliest type, in its colour.
    """
    from matplotlib import colormaps
    from matplotlib.colors import to_hex

    classes = annotation_info(adata, key)["classes"]
    best, label = (
        obs_column(adata, f"{key}_{part}").to_numpy(object) for part in ("best", "label")
    )
    moved = np.zeros(len(best), bool) if moved is None else moved
    labels = pd.Categorical(np.where(moved, best, label))
    sizes = labels.value_counts().sort_values(ascending=False, kind="stable")
    types = [name for name in sizes.index[sizes > 0] if name in classes]
    names = dict.fromkeys(types[max_types:] if max_types else [], OTHER_TYPES)
    names |= {name: name for name in (*types[:max_types], UNASSIGNED)}
    merged = pd.Series(labels).map(lambda name: names.get(name, IN_A_GROUP)).astype(object)
    merged[moved] += WITHHELD

    paired = [colormaps["tab20"](number) for number in (*range(0, 20, 2), *range(1, 20, 2))]
    palette = [to_hex(c) for c in (*paired, *colormaps["tab20b"](range(20))) if len(set(c[:3])) > 1]
    colours: dict[str, Any] = dict(zip(types[:max_types], palette * len(types), strict=False))
    colours |= {OTHER_TYPES: "#e8dfc0", IN_A_GROUP: "#b5b5b5", UNASSIGNED: "#222222"}
    colours = {name + end: colour for name, colour in colours.items() for end in ("", WITHHELD)}
    ordered = pd.Categorical(merged, list(colours)).remove_unused_categories()
    return ordered, {name: colours[name] for name in ordered.categories}


def _legend_width(colours: dict[str, str]) -> float:
    return (0.5 + 0.8 * room_for(colours)) * -(len(colours) // -20)


def _legend(ax: "Axes", colours: dict[str, str]) -> None:
    from matplotlib.patches import Patch

    ax.legend(
        [Patch(**_fill(label, colours)) for label in colours],
        literal(colours),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=-(len(colours) // -20),
        frameon=False,
        fontsize="small",
    )
