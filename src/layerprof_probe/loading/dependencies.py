"""What a measurement depends on, so that it is not reused once any of that has changed."""

from __future__ import annotations

import builtins
import io
import os
import re
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .. import machine
from ..protocol.commands import Dependencies, Environment
from ..runtimes import specs
from . import hub

_PROBE = Path(__file__).parent.parent.parent


def environment(model: str) -> Environment:
    import importlib.metadata

    versions = {_normalised(each.metadata["Name"] or ""): each.version for each in importlib.metadata.distributions()}
    return Environment(machine.describe(), machine.hardware(), versions, hub.commit(model))


def so_far(files_read: Collection[str]) -> Dependencies:
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), str(_PROBE))
    folders = tuple(f"{Path(folder).resolve()}{os.sep}" for folder in installed)
    modules = dict(sys.modules)
    # A lazy module imports more when it is asked for an attribute.
    imported = [getattr(module, "__dict__", {}).get("__file__") for module in modules.values()]
    named = {file for file in (*imported, *files_read) if isinstance(file, str) and not file.startswith(folders)}
    files = {os.path.realpath(file) for file in named if Path(file).is_file()}
    packages = {_normalised(name) for name in modules if "." not in name}
    for spec in specs():
        packages.update(name for each in spec.packages if each.name in modules for name in each.distributions)
    return Dependencies(sorted(file for file in files if not file.startswith(folders)), sorted(packages))


@contextmanager
def noting_files_read(files: set[str]) -> Iterator[None]:
    """Such as a configuration or a checkpoint. An audit hook would see them too, but would stay, and slow each step."""
    plain = builtins.open
    builtins.open = io.open = _NotingOpen(plain, files)
    try:
        yield
    finally:
        builtins.open = io.open = plain


class _NotingOpen:
    """Not a function, which would become a method in a class that keeps `open` as an attribute."""

    def __init__(self, plain: Any, files: set[str]) -> None:
        self._plain, self._files = plain, files

    def __call__(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if not isinstance(file, int) and set(mode) <= set("rbt"):
            self._files.add(str(Path(os.fsdecode(file)).absolute()))
        return self._plain(file, mode, *args, **kwargs)


def _normalised(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()
