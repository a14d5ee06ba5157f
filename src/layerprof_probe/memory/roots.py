"""The names from which a script reaches its objects."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from types import FrameType

from ..loading.frames import frames_from, is_in_library, is_library, is_our_file, is_ours, variables
from ..protocol.memory import OPEN_FIGURES
from ..runtimes import specs
from ..runtimes.base import Inspector


def inspectors() -> list[Inspector]:
    return [spec.inspector() for spec in specs() if spec.inspector and spec.packages[0].name in sys.modules]


def stack(frame: FrameType | None) -> list[FrameType]:
    """Outermost first. One of ours that held the list would be a cycle, and keep the script's variables alive."""
    return [each for each in frames_from(frame) if not is_ours(each.f_code)][::-1]


def users_modules() -> list[tuple[str, str]]:
    """Each one's name and file."""
    return _users_among(tuple(sys.modules), id(sys.modules.get("__main__")))


@functools.lru_cache(1)
def _users_among(names: tuple[str, ...], main_id: int) -> list[tuple[str, str]]:
    """A framework has thousands of modules, which seldom change from one look to the next."""
    found = []
    for name in names:
        module = sys.modules.get(name)
        file = vars(module).get("__file__") if type(module) is type(sys) else None
        if isinstance(file, str) and file.endswith(".py") and not is_in_library(file) and not is_our_file(file):
            found.append((name, file))
    return found


def roots(frames: Sequence[FrameType]) -> list[tuple[str, object]]:
    """The user's own come first, from the outermost frame inward. A name that is taken gains its function's."""
    found: dict[str, object] = {}
    own = [frame for frame in frames if not is_library(frame.f_code) and not is_ours(frame.f_code)]
    for frame in own:
        for name, value in variables(frame).items():
            if found.setdefault(name, value) is not value:
                found[f"{frame.f_code.co_name}.{name}"] = value
    for module, _ in users_modules():
        prefix = "" if module == "__main__" else f"{module}."
        for name, value in list(vars(sys.modules[module]).items()):
            found.setdefault(prefix + name, value)
    for frame in frames:
        if is_library(frame.f_code):
            for name, value in variables(frame).items():
                found.setdefault(f"{frame.f_code.co_name}.{name}", value)
    if figures := sys.modules.get("matplotlib._pylab_helpers"):
        found[OPEN_FIGURES] = figures.Gcf.figs
    return [(name, value) for name, value in found.items() if not name.rpartition(".")[2].startswith("__")]
