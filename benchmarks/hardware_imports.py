"""Try each import that the cuda backend needs, and name the versions that do not fit together."""

import sys
import tomllib
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.metadata import PackageNotFoundError, requires, version

from packaging.requirements import Requirement

from benchmarks import ROOT

# Each module, with its package and the others whose versions most often make its import fail.
MODULES = {
    "numpy": ["numpy"],
    "scipy.sparse": ["scipy", "numpy"],
    "pandas": ["pandas", "numpy"],
    "sklearn": ["scikit-learn", "scipy", "numpy"],
    "numba": ["numba", "llvmlite", "numpy"],
    "cuda.bindings.driver": ["cuda-bindings"],
    "cuda.core": ["cuda-core", "cuda-bindings"],
    "cupy": ["cupy-cuda12x", "cupy-cuda13x", "cuda-bindings", "numpy"],
    "gpuforest_kernels.cuda": ["numba-cuda", "numba", "cuda-core", "cuda-bindings"],
    "gpuforest.estimators.forests": ["scikit-learn", "numba"],
}


def installed(package: str) -> str | None:
    """Its version, or None."""
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def mismatches(owner: str, requirements: Iterable[str]) -> Iterator[str]:
    """A sentence for each of a package's requirements that an installed version does not meet."""
    for needed in map(Requirement, requirements):
        found, applies = installed(needed.name), not needed.marker or needed.marker.evaluate()
        if found and applies and not needed.specifier.contains(found, prereleases=True):
            yield f"{owner} needs {needed.name}{needed.specifier}, and {found} is installed."


def main() -> int:
    """Its status is 1 if an import fails. A mismatch alone is only named."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = {"gpuforest": project["dependencies"] + project["optional-dependencies"]["cuda13"]}
    for package in filter(installed, sorted(set().union(*MODULES.values()))):
        needs[f"{package} {installed(package)}"] = requires(package) or []
    for owner, requirements in needs.items():
        for sentence in mismatches(owner, requirements):
            print(f"MISMATCH {sentence}")
    for module, packages in MODULES.items():
        try:
            import_module(module)
        except Exception as error:  # libraries that do not fit fail in ways of their own
            found = ", ".join(f"{name} {installed(name) or 'absent'}" for name in packages)
            print(f"import {module} fails with {found}: {type(error).__name__}: {error}")
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
