"""`load`, which knows every kind of model that a file can hold."""

from importlib import import_module
from typing import Any

from gpuforest.files import StrPath
from gpuforest.model import archive

_MODULES = (
    "estimators.adaboost",
    "estimators.forests",
    "estimators.gradient_boosting",
    "estimators.stacking",
    "older_formats.cell_types",
    "older_formats.forests",
    "tools.annotation.model",
)


def load(path: StrPath) -> Any:
    """Open a model that was written with `save`. No code in the file is run.

    Parameters
    ----------
    path
        The file, from this or any earlier version of gpuforest.

    Returns
    -------
    estimator, CellTypeModel or Forest
        What was saved.

    Raises
    ------
    ModelFileError
        If the file is damaged, or comes from a later version of gpuforest.

    Examples
    --------
    >>> import gpuforest, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gpuforest.ExtraTreesClassifier(5).fit([[0], [1]], ["B", "T"]).save(f"{folder}/a.gpf")
    ...     gpuforest.load(f"{folder}/a.gpf")
    ExtraTreesClassifier(n_estimators=5)
    """
    for module in _MODULES:
        import_module(f"gpuforest.{module}")
    return archive.read(path)
