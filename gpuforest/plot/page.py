"""The report: one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jinja2
import pandas as pd

from gpuforest.data.labels import UNASSIGNED, obs_column
from gpuforest.files import StrPath, replacing
from gpuforest.plot import cell_types, query, results
from gpuforest.plot.style import documented
from gpuforest.tools.annotation.curve import LearningCurve
from gpuforest.tools.annotation.evaluation import evaluate
from gpuforest.tools.annotation.model import CellTypeModel
from gpuforest.tools.annotation.results import (
    SHARE_PREFIX,
    WARNING_PREFIX,
    annotation_info,
    sample_column,
    samples_of,
    with_shares,
)

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes


MAX_GENES = 100  # in a figure of markers, unless there are more types than that
PAGE_INCHES = 13  # a wider figure is too small to read until it is enlarged
MAX_PIXELS = 3_000  # along a figure, in the parts of it that are not drawn as lines


class Picture(NamedTuple):
    url: str
    is_wide: bool


@documented
def report(
    adata: "AnnData",
    path: StrPath,
    *,
    model: CellTypeModel | None = None,
    labels: str | None = None,
    mapping: Mapping[str, str] | None = None,
    curve: LearningCurve | None = None,
    cluster_markers: pd.DataFrame | None = None,
    sample_key: str | None = None,
    basis: str | None = None,
    files: Mapping[str, StrPath] | None = None,
    key: str = "gpuforest",
    title: str = "Cell-type annotation",
) -> None:
    """Write one HTML file about an annotation, to hand to a colleague.

    It starts with any new populations. Then come the warnings, the cells of each label and why
    others were rejected, the embedding, the composition of the samples, all populations, the
    markers as the query expresses them, and the checks.

    Parameters
    ----------
    {adata}
    path
        The file to write.
    model
        The model that was used, to add its hierarchy and its markers in the reference.
    labels
        A column of obs with the true types, to add an evaluation.
    mapping
        From those true types to the model's names for them, as in `evaluate`.
    curve
        From `learning_curve`.
    cluster_markers
        From `cluster_unassigned`.
    sample_key
        The column of obs with the samples. By default one named like "sample", "donor" or "batch".
    basis
        The embedding in obsm, as in `plot.embedding`.
    files
        The files to name, such as `{"Query": "pbmc.h5ad"}`. By default those of backed data.
    {key}
    title
        The page's heading.

    Examples
    --------
    >>> import gpuforest, scanpy
    >>> cells = scanpy.datasets.pbmc68k_reduced()
    >>> gpuforest.annotate(cells, reference=cells[::2], labels="bulk_labels")
    >>> gpuforest.plot.report(cells, "report.html", sample_key="phase")
    """
    info = annotation_info(adata, key)
    counts = _label_table(adata, key)
    named = info["files"] if files is None else [(r, Path(f).name) for r, f in files.items()]
    sample_key, basis = sample_key or sample_column(adata), basis or query.find_embedding(adata)
    evaluation = None if labels is None else evaluate(adata, labels, key=key, mapping=mapping)
    clusters = None
    if cluster_markers is not None:
        clusters = cluster_markers.groupby("cluster")["gene"].agg(", ".join).to_frame()
        clusters["cells"] = obs_column(adata, f"{key}_cluster").value_counts()
    n_genes = min(max(MAX_GENES // len(info["classes"]), 1), 3)
    dot_plot, no_dot_plot = None, ""
    try:
        dot_plot = _picture(query.marker_expression(adata, n_genes=n_genes, key=key))
    except ValueError as error:  # the matrix has been scaled or dropped since, say
        no_dot_plot = str(error)
    warned = [line for line in info["checks"] if line.startswith(WARNING_PREFIX)]
    trees = range(len(model.references) if model else 0)

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuforest.plot", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("report.html").render(
        title=title,
        version=version("gpuforest"),
        info=info,
        files=named,
        populations=_population_table(adata, key, sample_key),
        share=SHARE_PREFIX,
        warnings=[line.removeprefix(WARNING_PREFIX) for line in warned],
        checks=[line for line in info["checks"] if line not in warned],
        reasons=_reason_table(adata, key),
        embedding=basis and _picture(query.embedding(adata, basis=basis, key=key)),
        composition=sample_key and _picture(query.composition(adata, sample_key, key=key)),
        dot_plot=dot_plot,
        no_dot_plot=no_dot_plot,
        n_cells=adata.n_obs,
        counts=counts,
        kinds=counts.groupby("kind")["size"].sum().to_dict(),
        evaluation=evaluation,
        clusters=clusters,
        scores=_picture(results.scores(adata, key=key)),
        confusion=evaluation and _picture(results.confusion(evaluation)),
        curve=curve and _picture(results.learning_curve(curve)),
        markers=model and _picture(cell_types.markers(model, n_genes=n_genes)),
        hierarchies=model and [_picture(cell_types.hierarchy(model, reference=n)) for n in trees],
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _label_table(adata: "AnnData", key: str) -> pd.DataFrame:
    """Each label's `size` and `kind`, and its cells' medians. The commonest is first."""
    parts = "score", "similarity"
    values = pd.DataFrame({part: obs_column(adata, f"{key}_{part}").array for part in parts})
    by_label = values.groupby(obs_column(adata, f"{key}_label").array, observed=True)
    table = by_label.median().assign(size=by_label.size())
    kinds = dict.fromkeys(annotation_info(adata, key)["classes"], "type") | {
        UNASSIGNED: "unassigned"
    }
    table["kind"] = [kinds.get(name, "group") for name in table.index]
    return table.sort_values("size", ascending=False, kind="stable")


def _population_table(adata: "AnnData", key: str, sample_key: str | None) -> pd.DataFrame | None:
    """The populations, recounted in this data, which may be a part of what was annotated."""
    if (table := annotation_info(adata, key).get("populations")) is None:
        return None
    of_cell = pd.Categorical(obs_column(adata, f"{key}_population"), table.index)
    table = table.assign(cells=of_cell.value_counts().to_numpy())
    return with_shares(table, of_cell, samples_of(adata, sample_key)).query("cells > 0")


def _reason_table(adata: "AnnData", key: str) -> pd.DataFrame:
    """Cells by likeliest type and reason."""
    table = pd.crosstab(*(obs_column(adata, f"{key}_{part}").array for part in ("best", "reason")))
    return table.loc[table.sum(axis=1).sort_values(ascending=False, kind="stable").index]


def _picture(ax: "Axes") -> Picture:
    """The figure of `ax` as a data URL. The figure is closed."""
    from matplotlib import pyplot

    content = io.BytesIO()
    figure = ax.get_figure(root=True)
    assert figure is not None
    width, height = figure.get_size_inches()
    figure.savefig(content, format="svg", dpi=min(150, MAX_PIXELS / max(width, height)))
    pyplot.close(figure)
    url = "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
    return Picture(url, width > PAGE_INCHES)
