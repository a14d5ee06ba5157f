"""Gives a command a flag for each option of a measurement."""

import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from layerprof_probe.protocol.options import DECLARED, Options, flag

from .._model.errors import InputError, unknown
from .flags import option, switch

Command = Callable[..., None]

_SWITCH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_TYPES = typing.get_type_hints(Options)
#: Each option's name by its earlier names, all written as keywords.
_ALIASES = {
    other.lstrip("-").replace("-", "_"): name for name, declared in DECLARED.items() for other in declared.other_flags
}


def with_model_options(axes_take_lists: bool = False) -> Callable[[Command], Command]:
    """The command takes them as `**options`, each None where it was not given."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [_parameter(keyword, axes_take_lists) for keyword in (*DECLARED, *_ALIASES)]

        @functools.wraps(command)
        def with_aliases(**given: Any) -> None:
            for alias, name in _ALIASES.items():
                value = given.pop(alias, None)
                if given.get(name) is None:
                    given[name] = value
            command(**given)

        with_aliases.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        with_aliases.__annotations__ = {each.name: each.annotation for each in own + added}
        return with_aliases

    return decorate


def listed_values(name: str, text: str) -> list[Any]:
    """Those of an axis, as a sweep takes it."""
    try:
        return [_value_type(name)(word.strip()) for word in text.split(",")]
    except ValueError:
        raise InputError(f"{flag(name)} {text} is not a list of whole numbers, such as 1,2,4.") from None


def parsed_settings(texts: Sequence[str]) -> dict[str, Any]:
    """From OPTION=VALUE, where a switch may stand alone."""
    settings: dict[str, Any] = {}
    for text in texts:
        key, has_value, value = text.partition("=")
        name = key.strip().lstrip("-").replace("-", "_")
        name = _ALIASES.get(name, name)
        if name not in DECLARED:
            raise unknown("option", key, [flag(each)[2:] for each in DECLARED])
        if DECLARED[name].default == ():
            settings.setdefault(name, []).append(value)
        elif _TYPES[name] is bool and (not has_value or value.lower() in _SWITCH):
            settings[name] = _SWITCH.get(value.lower(), True)
        elif _TYPES[name] is bool or not value:
            raise InputError(
                f"--with {text} needs a value: {'true or false' if has_value and value else DECLARED[name].metavar}."
            )
        else:
            try:
                settings[name] = _value_type(name)(value)
            except ValueError:
                raise InputError(f"--with {text} needs a number.") from None
    return settings


def _parameter(keyword: str, axes_take_lists: bool) -> inspect.Parameter:
    name = _ALIASES.get(keyword, keyword)
    declared = DECLARED[name]
    takes_list = axes_take_lists and declared.is_axis
    value_type = str if takes_list else _value_type(name)
    if keyword in _ALIASES:
        shown = typer.Option(flag(keyword), hidden=True)
    elif value_type is bool:
        shown = switch(flag(name), declared.help)
    else:
        shown = option(f"{declared.metavar},..." if takes_list else declared.metavar, declared.help, flag(name))
    annotation = Annotated[value_type | None, shown]  # type: ignore[valid-type]
    return inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _value_type(name: str) -> Any:
    if typing.get_origin(_TYPES[name]) is Sequence:
        return list[str]
    return next(iter(typing.get_args(_TYPES[name])), _TYPES[name])
