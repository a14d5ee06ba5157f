"""Whether a plain function is JAX's. It has no class to go by."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from ..base import Live

PACKAGES = ("jax", "jaxlib", "flax")


def is_of_jax(live: Live) -> bool:
    """It is if it is given, is bound to, or itself names anything of JAX's."""
    jax = sys.modules.get("jax")
    if jax is None or not callable(live.model):
        return False
    function, given = live.model, [live.inputs]
    while isinstance(function, functools.partial):
        given += [function.args, function.keywords]
        function = function.func
    owners = [function, getattr(function, "__self__", None)]
    try:
        leaves = jax.tree.leaves([owners, given])
    except (TypeError, ValueError):
        # JAX sorts a dict's keys, so it could not take these arguments either.
        return False
    named = _named_by(function) if inspect.isfunction(function) else ()
    return any(map(_is_own, [*owners, *leaves, *named]))


def _named_by(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            yield cell.cell_contents
    yield from (function.__globals__.get(name) for name in _names(function.__code__))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)


def _is_own(value: Any) -> bool:
    modules = [value.__name__] if inspect.ismodule(value) else [kind.__module__ for kind in type(value).__mro__]
    return any(str(module).partition(".")[0] in PACKAGES for module in modules)
