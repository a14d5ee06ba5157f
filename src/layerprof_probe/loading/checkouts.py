"""Makes a model's code import the packages of its own checkout, though another checkout of them is on the path.

Putting the checkout first on the path would do more: its folder `datasets` would hide the library of that name.
"""

from __future__ import annotations

import importlib.metadata
import json
import sys
import sysconfig
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

#: One of these is at the top of a checkout.
MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")


def prefer_own(first: Path, above_packages: Path) -> None:
    """`first` is at the front of the path already. The checkout is the one that `above_packages` lies in."""
    upward = [above_packages, *above_packages.parents]
    top = next((each for each in upward if any((each / name).exists() for name in MARKERS)), above_packages)
    folders = [folder for each in upward[: upward.index(top) + 1] for folder in (each, each / "src")]
    sys.meta_path.insert(0, _OwnCheckout(top, [str(each) for each in (first, *folders) if each.is_dir()]))


class _OwnCheckout:
    def __init__(self, top: Path, folders: list[str]) -> None:
        self._top, self._folders = top, folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        own = PathFinder.find_spec(name, self._folders) if path is None else None
        if own is None:
            return None
        # The folders of a package with no __init__.py would otherwise follow the path.
        if own.submodule_search_locations is not None:
            own.submodule_search_locations = list(own.submodule_search_locations)
        usual = self._usual(name)
        # A folder with no __init__.py may be mere data, so it stands only for another like it.
        if usual is None or (own.origin is None and usual.origin is not None):
            return None
        place = _place(usual)
        if place is None or place == _place(own) or not self._is_another_checkout(name, place):
            return None
        return own

    def _usual(self, name: str) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, None) for finder in later if hasattr(finder, "find_spec"))
        return next(filter(None, specs), None)

    def _is_another_checkout(self, name: str, place: Path) -> bool:
        """An installed library is none, unless it was installed from a folder, and not from this one."""
        in_packages = not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
        if in_packages:
            return _installed_from(name) not in (None, self._top)
        return not place.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())


def _place(spec: ModuleSpec) -> Path | None:
    """None for a module that is built into Python."""
    where = spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)
    return Path(where).resolve() if where else None


def _installed_from(name: str) -> Path | None:
    for distribution in importlib.metadata.distributions():
        source = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "dir_info" in source and any(file.parts[0] in (name, f"{name}.py") for file in distribution.files or ()):
            return Path(unquote(urlparse(source["url"]).path)).resolve()
    return None
