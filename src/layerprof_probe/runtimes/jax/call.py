"""The user's function with its arguments, and which of those are its inputs."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from ...inputs import described
from ...protocol.errors import Refusal
from ..base import Arrays, Context, Live
from . import flax_modules
from .notes import module_has_no_variables

#: A pytree holds weights or state, unless its argument has such a name.
_DATA_NAME = re.compile(r"batch|inputs?|data|examples?")
#: The ids in an input that is made up are below this, so that they fit almost any table.
_ID_BOUND = 10


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    #: By name. An argument is a pytree, in which an NNX object counts as a leaf.
    positional: dict[str, Any]
    keywords: dict[str, Any] = field(default_factory=dict)

    def inputs(self) -> dict[str, Any]:
        """The arguments that are arrays, and the arrays in one that is named as data is."""
        found = {}
        for name, argument in {**self.positional, **self.keywords}.items():
            if is_array(argument) or _DATA_NAME.fullmatch(name):
                found.update(named_arrays(name, argument))
        return found

    def with_inputs(self, given: Arrays) -> Call:
        def changed(name: str, argument: Any) -> Any:
            def leaf(path: Any, own: Any) -> Any:
                array = given.get(_leaf_name(name, path))
                return own if array is None else _typed_as(array, own)

            return jax.tree.map_with_path(leaf, argument, is_leaf=flax_modules.is_stateful)

        return replace(
            self,
            positional={name: changed(name, each) for name, each in self.positional.items()},
            keywords={name: changed(name, each) for name, each in self.keywords.items()},
        )


def is_array(value: Any) -> bool:
    return isinstance(value, (jax.Array, np.ndarray))


def is_deleted(value: Any) -> bool:
    return isinstance(value, jax.Array) and value.is_deleted()


def named_arrays(name: str, tree: Any) -> dict[str, Any]:
    """Random keys are left out: NumPy has no type for them."""
    leaves = jax.tree.leaves_with_path(tree, is_leaf=flax_modules.is_stateful)
    return {
        _leaf_name(name, path): leaf
        for path, leaf in leaves
        if is_array(leaf) and not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    }


def on_host(arrays: Mapping[str, Any]) -> Arrays:
    """In NumPy's own types, so bfloat16 and its like become float32."""
    return {name: np.array(each, np.float32 if _is_small_float(each) else None) for name, each in arrays.items()}


def _is_small_float(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, np.floating) and not np.issubdtype(array.dtype, np.floating)


def _typed_as(array: Any, own: Any) -> Any:
    return array.astype(own.dtype) if _is_small_float(own) and array.dtype == np.float32 else array


def _leaf_name(name: str, path: Any) -> str:
    return f"{name}.{jax.tree_util.keystr(path, simple=True, separator='.')}" if path else name


def of(live: Live, context: Context) -> Call:
    if live.loss is not None or live.optimizer is not None:
        raise Refusal(
            "A JAX factory returns only the function and its arguments, as in: return step, (params, batch). "
            "For training, make the function the whole step."
        )
    model, given = live.model, _described(context) if live.inputs is None else live.inputs
    if any(map(is_deleted, jax.tree.leaves(given))):
        raise Refusal(
            "An argument has been deleted, as one is when it is donated to a jitted function. Give the arrays that "
            "its last call returned."
        )
    if flax_modules.is_linen(model):
        return _of_linen(model, given, context)
    if isinstance(model, functools.partial):
        return _of_partial(model, given)
    owner = getattr(model, "__self__", None)
    if _holds_weights(model):
        return _of_method(model, "__call__", given)
    if _holds_weights(owner):
        return _of_method(owner, model.__name__, given)
    return _bound(model, given)


def _holds_weights(value: Any) -> bool:
    """An NNX module does, and so does one of any library whose modules are pytrees."""
    return flax_modules.is_stateful(value) or any(map(is_array, jax.tree.leaves(value)))


def _of_partial(partial: functools.partial[Any], given: Any) -> Call:
    """What it holds become arguments. Compiled as a whole, it would have them as constants, and donate nothing."""
    call = _bound(partial, given)
    args = [*partial.args, *call.positional.values()]
    return Call(partial.func, _named(_parameters(partial.func), args), {**partial.keywords, **call.keywords})


def _described(context: Context) -> Any:
    """For a model that came with no arguments."""
    specs = context.request.inputs
    arrays = [described.from_spec(each.name or "", each, context.request, "float32", _ID_BOUND) for each in specs]
    is_named = specs and all(each.name for each in specs)
    return {each.name: array for each, array in zip(specs, arrays)} if is_named else tuple(arrays)


def _of_method(module: Any, method: str, given: Any) -> Call:
    """The module is an argument, so that its weights are not compiled in as constants."""

    def run(module: Any, /, *args: Any, **keywords: Any) -> Any:
        return getattr(module, method)(*args, **keywords)

    call = _bound(getattr(module, method), given)
    return Call(run, {"self": module, **call.positional}, call.keywords)


def _of_linen(module: Any, given: Any, context: Context) -> Call:
    if isinstance(given, (tuple, list)) and given and isinstance(given[0], Mapping) and "params" in given[0]:
        return _bound(module.apply, given)
    call = _bound(module.__call__, given)
    if module.scope is not None:
        module, variables = module.unbind()
    else:
        variables = module.init(jax.random.key(context.request.seed), *call.positional.values(), **call.keywords)
        context.notes.append(module_has_no_variables())
    return Call(module.apply, {"variables": variables, **call.positional}, call.keywords)


def _bound(function: Callable[..., Any], given: Any) -> Call:
    """A tuple is the arguments. So is a list, and a dict is keywords, unless the function takes the whole of it."""
    forms: list[tuple[Any, Any]] = [] if type(given) is tuple else [((given,), {})]
    if isinstance(given, Mapping):
        forms.insert(0, ((), given))
    elif type(given) in (tuple, list):
        forms.insert(0, (given, {}))
    faults = []
    for args, keywords in forms:
        try:
            inspect.signature(function).bind(*args, **keywords)
        except TypeError as error:
            faults.append(error)
            continue
        except ValueError:
            pass  # it has no signature to check against
        return Call(function, _named(_parameters(function), args), dict(keywords))
    raise Refusal(
        f"The arguments do not fit the function: {faults[0]}. Give them as a tuple, as in (function, (params, x)), "
        "or describe arrays with --input."
    )


def _parameters(function: Any) -> list[str]:
    """The names of those that can be given by position."""
    function = inspect.unwrap(function, stop=inspect.ismethod)
    if flax_modules.is_linen(module := getattr(function, "__self__", None)) and function.__name__ == "apply":
        # It passes its later arguments on, so only the module knows their names.
        return ["variables", *(_parameters(module.__call__) if callable(module) else ())]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _named(names: list[str], args: Any) -> dict[str, Any]:
    return {names[place] if place < len(names) else f"arg{place}": each for place, each in enumerate(args)}
