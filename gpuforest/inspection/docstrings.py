"""The descriptions of the parameters that the functions of inspection share, each written once."""

from gpuforest.docstrings import shared_parameters
from gpuforest.estimators.docstrings import DESCRIPTIONS

documented = shared_parameters(
    X=DESCRIPTIONS["X"],
    model="A fitted tree, forest or booster of gpuforest's.",
    y="""Each row's true class or target. For an AnnData, it may be the name of a column of
        `obs`.""",
    sample_weight="The weights that the fit was given, if any. A row of weight zero is left out.",
    groups="""Each row's donor or other group, as for `fit`. By default those of the fit, which a
        loaded model knows only if they were a column of `obs`.""",
    held_out="""Whether the model has never seen these rows, so that every tree is tested on all of
        them. Otherwise X, y and `sample_weight` must be those of the fit, in the same order, and
        each tree is tested on the rows that it did not draw.""",
    feature_names="""A name for each feature. By default, those that the model was fitted with, or
        else x0, x1 and so on.""",
    tree="The position of a tree among the model's `estimators_`.",
    row="A row of X, by its position or by its name, such as a cell's barcode.",
)
