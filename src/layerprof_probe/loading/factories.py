"""Calls the function or the class that a MODEL names, with the user's keywords."""

from __future__ import annotations

import ast
import functools
import inspect
import operator
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

from ..protocol.errors import WEIGHTS_ONLY, Refusal, first_line, suggestion
from ..runtimes import specs
from ..runtimes.base import Context, Live
from . import model_code
from .imports import when_imported
from .model_code import Reference
from .notes import argument_is_text
from .packages import install_commands, require

MUST_RETURN = "It must return a model or (model, inputs), and for training may add a loss and an optimizer."
#: Other languages' literals. As text, each of them is true.
MISSPELLED = {"true": True, "false": False, "none": None, "null": None}
MOST_LISTED = 20


def from_factory(reference: Reference, context: Context) -> Live:
    try:
        with _seeded(context.request.seed):
            factory = _find(model_code.load(reference, context.folder), reference)
            return _call(factory, reference.name, context)
    except ModuleNotFoundError as error:
        if error.name in install_commands():
            require(error.name)
        raise


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """So that a model with random weights has the same ones in every process."""
    random.seed(seed)
    seeders = {spec.packages[0].name: spec.seed for spec in specs() if spec.seed}
    seeders["numpy"] = lambda seed: sys.modules["numpy"].random.seed(seed % 2**32)
    with ExitStack() as stack:
        for name, seeder in seeders.items():
            stack.enter_context(when_imported(name, functools.partial(seeder, seed)))
        yield


def _find(module: ModuleType, reference: Reference) -> Any:
    try:
        factory = operator.attrgetter(reference.name)(module)
    except AttributeError:
        factory = None
    if callable(factory):
        return factory
    own = [
        name
        for name, value in vars(module).items()
        if callable(value) and f"{getattr(value, '__module__', '')}.".startswith(f"{module.__name__}.")
    ]
    listed = ", ".join(own[:MOST_LISTED]) + (" and more" if len(own) > MOST_LISTED else "")
    raise Refusal(
        f"{reference.where} has no function or class {reference.name}. It defines: {listed or 'nothing'}."
        + suggestion(reference.name, own)
    )


def _call(factory: Any, name: str, context: Context) -> Live:
    # A model is callable too, but calling it would run it.
    packages = {kind.__module__.partition(".")[0] for kind in type(factory).__mro__}
    if not inspect.isclass(factory) and any(packages.intersection(spec.class_packages) for spec in specs()):
        raise Refusal(f"{name} is a model that is already built. Name its class, or a function that returns it.")
    parameters = inspect.signature(factory).parameters
    keywords, batch = _keywords(context), context.request.batch
    # A class makes no inputs, so a batch_size of its own means something else.
    is_sized = "batch_size" in parameters and not inspect.isclass(factory)
    if is_sized:
        size = keywords.setdefault("batch_size", batch or 1)
        if type(size) is not int or size != (batch or size):
            raise Refusal(f"{name} is passed its batch_size from --batch. Leave out --arg batch_size={size}.")
    _check_keywords(name, parameters, keywords)
    try:
        made = factory(**keywords)
    except TypeError as error:
        # One that takes **kwargs passes them on, so a wrong keyword shows only further in.
        if any(f"unexpected keyword argument '{keyword}'" in str(error) for keyword in keywords):
            raise Refusal(f"{first_line(error)}. Correct --arg. {_takes(name, parameters)}") from None
        raise
    if isinstance(made, Mapping):
        raise Refusal(f"What {name} returned {WEIGHTS_ONLY}")
    if isinstance(made, (tuple, list)) and 2 <= len(made) <= 4:
        live = Live(made[0], made[1], keywords["batch_size"] if is_sized else None, *made[2:])
    elif callable(made):
        live = Live(made)
    else:
        raise Refusal(f"{name} returned a {type(made).__name__}. {MUST_RETURN}")
    if inspect.isfunction(live.model) and not any(spec.claims(live) for spec in specs()):
        raise Refusal(
            f"{name} returned a plain function, and nothing shows which framework runs it. Return a model, or the "
            "function compiled by its framework. For any other code, use layerprof record."
        )
    code = getattr(inspect.unwrap(factory.__init__ if inspect.isclass(factory) else factory), "__code__", None)
    return replace(live, keywords=keywords, location=code and f"{code.co_filename}:{code.co_firstlineno}")


def _keywords(context: Context) -> dict[str, Any]:
    keywords = {}
    for given in context.request.arg:
        name, _, text = given.partition("=")
        keywords[name.strip()] = value = _literal(text)
        if value == text and text.lower() in MISSPELLED:
            meant = MISSPELLED[text.lower()]
            context.notes.append(argument_is_text(given, text, meant))
    return keywords


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, TypeError, SyntaxError):
        return text


def _check_keywords(name: str, parameters: Mapping[str, inspect.Parameter], keywords: Mapping[str, Any]) -> None:
    named = {key: each for key, each in parameters.items() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    unknown = [key for key in keywords if key not in named and not takes_any]
    missing = [key for key, each in named.items() if each.default is each.empty and key not in keywords]
    if unknown:
        hint = suggestion(unknown[0], list(named))
        raise Refusal(f"{name} has no parameter {', '.join(unknown)}.{hint} {_takes(name, parameters)}")
    if missing:
        flags = " ".join(f"--arg {key}=VALUE" for key in missing)
        raise Refusal(f"{name} needs {flags}. {_takes(name, parameters)}")


def _takes(name: str, parameters: Mapping[str, inspect.Parameter]) -> str:
    listed = ", ".join(str(each.replace(annotation=each.empty)) for each in parameters.values())
    return f"{name} takes: {listed or 'nothing'}."
