"""The report: one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING

import jinja2
import pandas as pd

from gpuforest.data.labels import UNASSIGNED
from gpuforest.files import StrPath, replacing
from gpuforest.plot import cell_types, results
from gpuforest.tools.annotation.curve import LearningCurve
from gpuforest.tools.annotation.evaluation import evaluate
from gpuforest.tools.annotation.model import CellTypeModel
from gpuforest.tools.annotation.results import annotation_info

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes


def report(
    adata: "AnnData",
    path: StrPath,
    *,
    model: CellTypeModel | None = None,
    labels: str | None = None,
    mapping: Mapping[str, str] | None = None,
    curve: LearningCurve | None = None,
    cluster_markers: pd.DataFrame | None = None,
    key: str = "gpuforest",
    title: str = "Cell-type annotation",
) -> None:
    """Write a page about an annotated AnnData: counts per label, scores, and checks on the input.

    `model` adds its hierarchy and markers, and `labels`, a column of obs with the true types, an
    evaluation, with `mapping` as in `evaluate`. `curve` and `cluster_markers` come from
    `learning_curve` and `cluster_unassigned`.
    """
    info = annotation_info(adata, key)
    counts = adata.obs.groupby(f"{key}_label", observed=True)[f"{key}_score"].agg(
        ["size", "median"]
    )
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


def _picture(ax: "Axes") -> str:
    """The figure of `ax` as a data URL. The figure is closed."""
    from matplotlib import pyplot

    content = io.BytesIO()
    figure = ax.get_figure(root=True)
    assert figure is not None
    figure.savefig(content, format="svg")
    pyplot.close(figure)
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
