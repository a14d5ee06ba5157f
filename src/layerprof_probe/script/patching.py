"""Replaces a framework's function for a while."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

Function = Callable[..., Any]


class Unpickled:
    """Holds a patch's own state. A class that is pickled by value takes its patched methods along, but not this."""

    def __init__(self, **state: Any) -> None:
        vars(self).update(state)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(None), ()


@contextmanager
def patched(owner: Any, name: str, wrap: Callable[[Function], Function]) -> Iterator[None]:
    """If something else has patched it meanwhile, ours stays beneath that, and must then only pass calls on."""
    was_own, original = name in vars(owner), inspect.getattr_static(owner, name)
    # A native method may have None for its name.
    copied = [each for each in functools.WRAPPER_ASSIGNMENTS if getattr(original, each, None) is not None]
    wrapper = functools.wraps(original, copied)(wrap(original))
    # `inspect.getfullargspec`, which a framework may call on its own classes, does not look through a wrapper.
    with suppress(TypeError, ValueError):
        wrapper.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    setattr(owner, name, wrapper)
    try:
        yield
    finally:
        if vars(owner).get(name) is wrapper:
            setattr(owner, name, original) if was_own else delattr(owner, name)


def called_when_unpickled(function: Function, argument: str) -> object:
    """For a spawned process. It has the script's `sys.path`, which the probe is not on."""
    root = Path(__file__).parents[__name__.count(".")]
    module = f"__import__('importlib').import_module({function.__module__!r})"
    found = f"__import__('sys').path.append({str(root)!r}) or {module}"
    return _Evaluated(f"({found}).{function.__name__}({argument!r})")


class _Evaluated:
    def __init__(self, expression: str) -> None:
        self._expression = expression

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, (self._expression,)
