"""A call that can be run again and again, and that leaves the user's arguments as they were."""

from __future__ import annotations

import functools
import gc
import inspect
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from . import flax_modules
from .call import Call, is_array, is_deleted


class Program:
    """The arguments are kept as a list of leaves, so that donated ones can be replaced."""

    def __init__(self, call: Call, device: Any | None) -> None:
        self._function: Any = call.function
        self._device = device
        self._take(call)
        self.has_modules = any(map(flax_modules.is_stateful, self._originals))
        self.is_jitted = _is_jitted(call.function)
        #: Makes a function of no arguments from the leaves.
        self._bind: Callable[[list[Any]], Callable[[], Any]] = self._as_given
        self._may_donate = True
        self._run: Callable[[], Any]

    def start(self) -> Any:
        """The first run of the function as it came."""
        if self.is_jitted:
            jitted = getattr(self._function, "jitted_fn", self._function)
            if self.has_modules and hasattr(jitted, "clear_cache"):
                # An earlier trace would have no scopes for the modules.
                jitted.clear_cache()
            self._may_donate = self._donates()
        return self._first_run()

    def start_jitted(self) -> Any:
        """The first run of a plain function as one program."""
        self._bind, self._may_donate = self._jitted(), False
        return self._first_run()

    def run_on(self, call: Call) -> Any:
        """With other arrays in the same arguments."""
        self._take(call)
        return self._first_run()

    def run(self) -> Any:
        result = self._run()
        arrays = arrays_in(result)
        # A step that only updates its arguments returns nothing to wait for.
        jax.block_until_ready(arrays or jax.live_arrays())
        return result

    def keeps_arrays(self, before: list[Any]) -> bool:
        """Whether any array that is not among those is still held, other than by the arguments."""
        gc.collect()
        known = {id(array) for array in (*before, *jax.tree.leaves(self._leaves))}
        return any(id(array) not in known for array in jax.live_arrays())

    def replace_donated(self) -> None:
        if not self._may_donate:
            return
        if places := [place for place, leaf in enumerate(self._leaves) if is_deleted(leaf)]:
            for place in places:
                self._leaves[place] = _copied(self._originals[place])
            jax.block_until_ready([self._leaves[place] for place in places])
            self._run = self._bind(self._leaves)

    def _take(self, call: Call) -> None:
        arguments = (tuple(call.positional.values()), call.keywords)
        leaves, self._structure = jax.tree.flatten(arguments, is_leaf=flax_modules.is_stateful)
        self._originals = _changed(leaves, functools.partial(_placed, self._device))

    def _first_run(self) -> Any:
        self._leaves = _changed(self._originals, _copied) if self._may_donate else self._originals
        self._run = self._bind(self._leaves)
        return self.run()

    def _as_given(self, leaves: list[Any]) -> Callable[[], Any]:
        args, keywords = jax.tree.unflatten(self._structure, leaves)
        return functools.partial(self._function, *args, **keywords)

    def _donates(self) -> bool:
        lowered = self._function
        if hasattr(lowered, "lower"):
            args, keywords = jax.tree.unflatten(self._structure, self._originals)
            lowered = lowered.lower(*args, **keywords)
        return any(each.donated for each in jax.tree.leaves(lowered.args_info))

    def _jitted(self) -> Callable[[list[Any]], Callable[[], Any]]:
        """Python's own values stay static, since the function may branch on them."""
        leaves = self._originals
        places = [place for place, leaf in enumerate(leaves) if is_array(leaf) or flax_modules.is_stateful(leaf)]

        def step(*traced: Any) -> Any:
            given = dict(zip(places, traced))
            return self._as_given([given.get(place, leaf) for place, leaf in enumerate(leaves)])()

        if self.has_modules:
            jitted = sys.modules["flax.nnx"].jit(step)
        else:
            jitted = _jit_without_constants(step, [leaves[place] for place in places], self._device)
        return lambda current: functools.partial(jitted, *(current[place] for place in places))


def arrays_in(result: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(result) if isinstance(leaf, jax.Array)]


def _jit_without_constants(function: Callable[..., Any], args: list[Any], device: Any | None) -> Callable[..., Any]:
    """The arrays in its closure become arguments. As constants, XLA would do the work on them while compiling."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    held = [jax.device_put(each, device) for each in traced.consts]

    def step(held: list[Any], *args: Any) -> Any:
        return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(traced.jaxpr, held, *args))

    return functools.partial(jax.jit(step), held)


def _is_jitted(function: Any) -> bool:
    """By jax.jit, jax.pmap or nnx.jit, or compiled ahead of time."""
    return inspect.isroutine(getattr(function, "lower", None)) or isinstance(function, jax.stages.Compiled)


def _changed(leaves: list[Any], change: Callable[[Any], Any]) -> list[Any]:
    clones = iter(flax_modules.cloned([leaf for leaf in leaves if flax_modules.is_stateful(leaf)], change))
    return [next(clones) if flax_modules.is_stateful(leaf) else change(leaf) for leaf in leaves]


def _placed(device: Any | None, leaf: Any) -> Any:
    """NumPy's arrays would otherwise be sent to the device in every step."""
    if isinstance(leaf, jax.Array) and device is not None:
        # One that is already on devices of that kind keeps its sharding.
        is_there = all(each.platform == device.platform for each in leaf.devices())
        return leaf if is_there else jax.device_put(leaf, device)
    return jax.device_put(leaf, device) if isinstance(leaf, np.ndarray) else leaf


def _copied(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, jax.Array) else leaf
