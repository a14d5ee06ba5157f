"""A script's own file may have the name of a standard module that the probe uses. Each side must get its own."""

from __future__ import annotations

import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import BuiltinImporter, FrozenImporter
from pathlib import Path
from types import ModuleType


class Shadows:
    def __init__(self, folder: Path) -> None:
        """From now on the script finds its own modules, as it does under `python`."""
        self._folder = str(folder)
        own, standard = (
            {each.name for each in pkgutil.iter_modules([path])}
            for path in (self._folder, sysconfig.get_path("stdlib"))
        )
        # These are found before any folder is looked in.
        finders = (BuiltinImporter, FrozenImporter)
        self._names = {name for name in own & standard if not any(finder.find_spec(name) for finder in finders)}
        self._aside = self._take()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """For the probe's own imports."""
        if not self._names:
            yield
            return
        path = sys.path
        sys.path = [each for each in path if each != self._folder]
        self._swap()
        try:
            yield
        finally:
            self._swap()
            sys.path = path

    def _swap(self) -> None:
        coming, self._aside = self._aside, self._take()
        sys.modules.update(coming)

    def _take(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in self._names}
