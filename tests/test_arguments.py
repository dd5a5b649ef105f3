"""One argument has one default and one meaning, in Python and on the command line."""

import inspect
from collections import defaultdict

import click
import pytest

import gpuforest
from gpuforest.cli import main
from tests.test_docstrings import EVERYTHING

ESTIMATORS = {name for name, call in EVERYTHING.items() if hasattr(call, "get_params")}
STACKS = {name for name in ESTIMATORS if "Stacking" in name}
FIGURES = {name for name in EVERYTHING if name.startswith("gpuforest.plot.")}
NETWORK, PANELS = "gpuforest.infer_network", "gpuforest.marker_panels"

# By argument, the calls that may have a default of their own.
OWN_DEFAULT = {
    # scikit-learn's defaults, so that an estimator can stand in for its namesake.
    **dict.fromkeys(["bootstrap", "criterion", "loss", "random_state", "verbose"], ESTIMATORS),
    **dict.fromkeys(["learning_rate", "max_features", "min_samples_leaf"], ESTIMATORS),
    "max_depth": ESTIMATORS | {"gpuforest.export_text"},
    "n_jobs": STACKS,
    # scanpy's, which stores neighbours without a prefix.
    "key_added": {"gpuforest.store_neighbors"},
    # Part of a method: NS-Forest, GRNBoost2 and GENIE3.
    "n_estimators": ESTIMATORS | {NETWORK, PANELS},
    "n_folds": {PANELS},
    **dict.fromkeys(["max_bins", "method"], frozenset([NETWORK])),
    # As many as fit the figure.
    **dict.fromkeys(["n_features", "n_genes"], FIGURES),
    # As in the annotation that is being explained.
    "strictness": {"CellTypeModel.explain"},
    # Not options for training, but what a model learned, a figure shows, or a file may name.
    "mapping": {"gpuforest.CellTypeModel"},
    "reference": FIGURES,
    "genes": {"gpuforest.read_cells"},
}
COMMANDS = {
    "train": gpuforest.train,
    "predict": gpuforest.annotate,
    "annotate": gpuforest.annotate,
    "network": gpuforest.infer_network,
    "panels": gpuforest.marker_panels,
    "prioritize": gpuforest.prioritize_cell_types,
}


def defaults_of(call):
    parameters = inspect.signature(call).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def options_of(command):
    return {each.name: each for each in main.commands[command].params if each.expose_value}


def test_an_argument_has_one_default():
    found = defaultdict(dict)
    for name, call in EVERYTHING.items():
        if not (inspect.isclass(call) and issubclass(call, Exception)):
            for argument, default in defaults_of(call).items():
                if name not in OWN_DEFAULT.get(argument, ()):
                    found[argument][repr(default)] = name
    assert {argument: calls for argument, calls in found.items() if len(calls) > 1} == {}
    assert list(found["n_jobs"]) == ["-1"] and list(found["random_state"]) == ["0"]


def test_learning_curve_takes_what_cross_validate_does():
    curve, validation = map(defaults_of, (gpuforest.learning_curve, gpuforest.cross_validate))
    assert validation.items() <= curve.items()


@pytest.mark.parametrize("command", COMMANDS)
def test_an_option_has_the_default_of_its_argument(command):
    given = main.commands[command].make_context(command, [], resilient_parsing=True).params
    wanted = defaults_of(COMMANDS[command])
    translated = {"hierarchy", "verbose"}  # "learn" is True, and a long command logs its progress
    shared = given.keys() & wanted.keys() - translated
    assert "n_jobs" in shared
    assert {name: None if given[name] == () else given[name] for name in shared} == {
        name: wanted[name] for name in shared
    }


def test_a_flag_sets_the_same_argument_in_every_command():
    names = defaultdict(set)
    for command in COMMANDS:
        for name, option in options_of(command).items():
            if isinstance(option, click.Option):
                names[option.opts[-1]].add(name)
    assert {flag: some for flag, some in names.items() if len(some) > 1} == {}


@pytest.mark.parametrize(
    "call",
    [
        lambda **options: gpuforest.annotate(None, **options),
        lambda **options: gpuforest.train(None, "type", **options),
        lambda **options: gpuforest.cross_validate(None, "type", **options),
        lambda **options: gpuforest.infer_network(None, **options),
        lambda **options: gpuforest.marker_panels(None, "type", **options),
        lambda **options: gpuforest.prioritize_cell_types(None, "type", "condition", **options),
    ],
)
def test_all_tools_take_the_same_values(call):
    for name, value in [("n_jobs", 0), ("backend", None), ("random_state", -1), ("verbose", "no")]:
        with pytest.raises(ValueError, match=name):
            call(**{name: value})
    with pytest.raises(TypeError, match="AnnData"):  # which is checked after the options
        call(n_jobs=None, random_state=None, verbose=True)
