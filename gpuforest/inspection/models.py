"""From what a user passes as a model to its `Description`, or to the reason for a refusal."""

from typing import Any

from gpuforest.engine.description import Description
from gpuforest.estimators.tree_model import TreeModel

Model = TreeModel | Description


def describe(model: Any) -> Description:
    if isinstance(model, Description):
        return model
    if not isinstance(model, TreeModel):
        raise TypeError(
            f"Expected one of gpuforest's tree estimators, not {type(model).__name__}. Of a stack "
            "or a pipeline, pass a forest inside it: see docs/inspecting.md. A CellTypeModel has "
            "the methods `explain` and `markers`."
        )
    return model.describe()


def require_averaging(model: Model, what: str) -> Description:
    if (model := describe(model)).in_bag is None:
        raise ValueError(
            f"{what} is for trees that were grown apart from each other, and those of "
            f"{model.name} were boosted."
        )
    return model


def require_classifier(model: Model, what: str) -> Description:
    if (model := describe(model)).classes is None:
        raise ValueError(f"{what} needs a classifier, not {model.name}.")
    return model
