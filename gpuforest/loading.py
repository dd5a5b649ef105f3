"""`load`, which knows every kind of model that a file can hold."""

from importlib import import_module
from typing import Any

from gpuforest.files import StrPath
from gpuforest.model import archive

_MODULES = (
    "estimators.adaboost",
    "estimators.gradient_boosting",
    "estimators.stacking",
    "tools.annotation.model",
)


def load(path: StrPath) -> Any:
    """Open a model that was written with `save`. No code in the file is run.

    Raises `ModelFileError` if the file is damaged, or comes from a later version of gpuforest.
    """
    for module in _MODULES:
        import_module(f"gpuforest.{module}")
    return archive.read(path)
