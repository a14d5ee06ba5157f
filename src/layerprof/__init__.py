"""A per-layer profiler for neural networks. The names in `__all__` are the whole public interface."""

import importlib
from typing import TYPE_CHECKING, Any

from ._model.errors import InputError, ModelError
from ._model.version import __version__

if TYPE_CHECKING:
    from ._api.diffs import compare, diff
    from ._api.fits import fit
    from ._api.profiles import Profile, load, profile
    from ._api.records import record
    from ._api.tunings import tune

__all__ = [
    "InputError",
    "ModelError",
    "Profile",
    "__version__",
    "compare",
    "diff",
    "fit",
    "load",
    "profile",
    "record",
    "tune",
]


def __getattr__(name: str) -> Any:
    # Polars takes a quarter of a second to import, which `layerprof --help` should not wait for.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = {"diff": "diffs", "compare": "diffs", "fit": "fits", "record": "records", "tune": "tunings"}
    module = modules.get(name, "profiles")
    return getattr(importlib.import_module(f"._api.{module}", __name__), name)


def __dir__() -> list[str]:
    return __all__
