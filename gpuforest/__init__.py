"""Random forests and their relatives for single-cell expression matrices."""

import lazy_loader

# The public names are listed in __init__.pyi, and each is imported when it is first used.
_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name != "__version__":
        return _public(name)
    from importlib.metadata import version  # slower to import than all of this package's top

    return version("gpuforest")
