"""The report: one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import pandas as pd

from gpuforest.data.labels import UNASSIGNED, obs_column
from gpuforest.files import StrPath, replacing
from gpuforest.plot import cell_types, query, results
from gpuforest.plot.style import documented
from gpuforest.tools.annotation.curve import LearningCurve
from gpuforest.tools.annotation.evaluation import evaluate
from gpuforest.tools.annotation.model import CellTypeModel
from gpuforest.tools.annotation.results import WARNING, annotation_info

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes


SAMPLE_COLUMNS = "sample", "sample_id", "orig.ident", "donor", "donor_id", "patient", "batch"
MOST_SAMPLES = 120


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

    It has the warnings and checks, the cells of each label and why others were rejected, the
    embedding, the composition of the samples, and the markers as the query expresses them.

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
    best, score, similarity, reason = (
        obs_column(adata, f"{key}_{part}") for part in ("best", "score", "similarity", "reason")
    )
    counts = pd.DataFrame({"score": score, "similarity": similarity}).groupby(
        adata.obs[f"{key}_label"].array, observed=True
    )
    counts = counts.median().assign(size=counts.size())
    reasons = pd.crosstab(best.array, reason.array)
    named = info["files"] if files is None else [(r, Path(f).name) for r, f in files.items()]
    sample_key, basis = sample_key or _sample_column(adata), basis or query.find_embedding(adata)
    counts["kind"] = [
        "type" if name in info["classes"] else "unassigned" if name == UNASSIGNED else "group"
        for name in counts.index
    ]
    evaluation = None if labels is None else evaluate(adata, labels, key=key, mapping=mapping)
    clusters = None
    if cluster_markers is not None:
        clusters = cluster_markers.groupby("cluster")["gene"].agg(", ".join).to_frame()
        clusters["cells"] = adata.obs[f"{key}_cluster"].value_counts()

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
        warnings=[
            line.removeprefix(WARNING) for line in info["checks"] if line.startswith(WARNING)
        ],
        checks=[line for line in info["checks"] if not line.startswith(WARNING)],
        reasons=reasons.loc[reasons.sum(axis=1).sort_values(ascending=False, kind="stable").index],
        embedding=basis and _picture(query.embedding(adata, basis=basis, key=key)),
        composition=sample_key and _picture(query.composition(adata, sample_key, key=key)),
        marker_expression=_picture(query.marker_expression(adata, key=key)),
        n_cells=adata.n_obs,
        counts=counts.sort_values("size", ascending=False),
        kinds=counts.groupby("kind")["size"].sum().to_dict(),
        evaluation=evaluation,
        clusters=clusters,
        scores=_picture(results.scores(adata, key=key)),
        confusion=evaluation and _picture(results.confusion(evaluation)),
        curve=curve and _picture(results.learning_curve(curve)),
        markers=model and _picture(cell_types.markers(model)),
        hierarchies=[
            _picture(cell_types.hierarchy(model, reference=number))
            for number in range(len(model.references))
        ]
        if model
        else [],
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _sample_column(adata: "AnnData") -> str | None:
    columns = {str(name).casefold(): name for name in adata.obs.columns}
    found = (columns[name] for name in SAMPLE_COLUMNS if name in columns)
    return next(
        (name for name in found if 1 < obs_column(adata, name).nunique() <= MOST_SAMPLES), None
    )


def _picture(ax: "Axes") -> str:
    """The figure of `ax` as a data URL. The figure is closed."""
    from matplotlib import pyplot

    content = io.BytesIO()
    figure = ax.get_figure(root=True)
    assert figure is not None
    figure.savefig(content, format="svg", dpi=150)
    pyplot.close(figure)
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
