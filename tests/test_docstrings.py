"""Every public call describes each of its parameters, and has an example that runs as written."""

import doctest
import inspect
import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import gpuforest
from gpuforest import distributed, plot

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (gpuforest, plot)
    for name in module.__all__
    if callable(getattr(module, name))
} | {"distributed.fit": distributed.fit, "distributed.growing_on": distributed.growing_on}
METHODS = {
    method.__qualname__: method
    for owner in filter(inspect.isclass, PUBLIC.values())
    for name, method in inspect.getmembers(owner, inspect.isroutine)
    if not name.startswith("_")
    and callable(method)  # since Python 3.14, a cached property passes for a routine
    and (getattr(method, "__module__", None) or "").startswith("gpuforest")
}
EVERYTHING = PUBLIC | METHODS
PASS_ON = {"distributed.fit", "Stacking.set_params"}  # keywords of an estimator that they are given


def described(docstring):
    """The names in its section of parameters."""
    section = re.search(r"^Parameters\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)", docstring, re.M | re.S)
    entries = re.findall(r"^\*{0,2}\w[\w, ]*", section[1], re.M) if section else []
    return {name for entry in entries for name in re.findall(r"\w+", entry)}


@pytest.mark.parametrize("name", EVERYTHING)
def test_every_parameter_is_described(name):
    call = EVERYTHING[name]
    docstring = inspect.getdoc(call)
    assert docstring and not re.search(r"^\{\w+\}", docstring, re.M)
    if inspect.isclass(call) and issubclass(call, Exception):
        return
    parameters = inspect.signature(call).parameters
    assert described(docstring) == parameters.keys() - {"self"}
    if name not in PASS_ON:
        assert inspect.Parameter.VAR_KEYWORD not in {each.kind for each in parameters.values()}


@pytest.mark.parametrize(
    "name", [*PUBLIC, *(n for n in METHODS if ">>>" in str(METHODS[n].__doc__))]
)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(EVERYTHING[name]), {}, name, "", 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    pyplot.close("all")
    assert attempted and not failed


def test_the_api_reference_lists_every_public_name():
    listed = (Path(__file__).parents[1] / "docs/api.rst").read_text("utf-8").split()
    assert {name.removeprefix("gpuforest.") for name in PUBLIC} <= set(listed)
