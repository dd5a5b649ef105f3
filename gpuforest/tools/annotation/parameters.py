"""The parameters that the calls of annotation share: their descriptions, and their checks."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuforest.docstrings import shared_parameters
from gpuforest.model.archive import Serializable
from gpuforest.tools.annotation.hardware import hardware
from gpuforest.tools.annotation.learning import Settings

N_MARKERS = 100

documented = shared_parameters(
    query="The cells to annotate, in memory or backed. Their matrices are never changed.",
    key="The prefix of the annotation, which was `key_added` in `annotate`.",
    batch_key="""The column of the reference's obs that holds donors or batches, or one for each
        reference. Whole batches are then held out to fit the blend and the thresholds, so that both
        allow for the differences between donors.""",
    mapping="""New names for some of the reference's labels, such as `{"B cells": "B"}`. Types that
        get the same name become one, also across references.""",
    classifier="A gpuforest classifier to use in place of the random forest of 100 trees.",
    linear="Whether to blend the forest with a linear discriminant and a logistic regression.",
    n_markers="The number of marker genes that each type chooses, or None to use all genes.",
    hierarchy="""True learns a tree of the types, and False does without groups. Or give a tree, as
        a mapping from groups to members: `{"lymphoid": ["B", {"T": ["CD4 T", "CD8 T"]}]}`.""",
    strictness="""From 0 to 1. A higher value catches more cells of types that the reference lacks,
        and takes their label from more cells that were right. At 0 every cell keeps its type.""",
)


def settings_from(
    classifier: Any,
    linear: bool,
    n_markers: int | None,
    hierarchy: bool | Mapping[str, Any],
    random_state: int | None,
    backend: str | None,
    n_jobs: int | None,
    verbose: bool,
) -> Settings:
    """The arguments of `train`, checked."""
    is_ours = isinstance(classifier, Serializable) and is_classifier(classifier)
    if classifier is not None and not is_ours:
        raise TypeError(f"classifier must be a gpuforest classifier, not {classifier!r}.")
    if n_markers is not None and not (isinstance(n_markers, Integral) and n_markers > 0):
        raise ValueError(f"n_markers must be a positive integer or None, not {n_markers!r}.")
    seed = int(np.random.randint(2**31) if random_state is None else random_state)  # noqa: NPY002
    return Settings(
        classifier, bool(linear), n_markers, hierarchy, seed, hardware(backend, n_jobs), verbose
    )


def summary_of(settings: Settings) -> dict[str, str | int | bool]:
    """The settings as plain values, which an .h5ad file can hold."""
    tree = settings.hierarchy
    return {
        "classifier": "default" if settings.classifier is None else repr(settings.classifier),
        "linear": settings.linear,
        "n_markers": "all" if settings.n_markers is None else int(settings.n_markers),
        "hierarchy": "learned" if tree is True else "none" if tree is False else "given",
        "random_state": settings.random_state,
    }
