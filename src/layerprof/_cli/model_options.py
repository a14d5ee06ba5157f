"""Gives a command a flag for each option of a measurement."""

import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from layerprof_probe.protocol.options import DECLARED, Options, flag

from .._model.errors import InputError, unknown
from .flags import option, switch

Command = Callable[..., None]

_SWITCH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_TYPES = typing.get_type_hints(Options)


def with_model_options(axes_take_lists: bool = False) -> Callable[[Command], Command]:
    """The command takes them as `**options`, each None where it was not given."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [_parameter(name, axes_take_lists and declared.is_axis) for name, declared in DECLARED.items()]
        command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in own + added}
        return command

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
        name = key.strip().lstrip("-").replace("-", "_").replace("prompt_length", "sequence_length")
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


def _parameter(name: str, takes_list: bool) -> inspect.Parameter:
    declared = DECLARED[name]
    flags = (flag(name), *declared.other_flags)
    annotation: Any
    if takes_list:
        annotation = Annotated[str | None, option(f"{declared.metavar},...", declared.help, *flags)]
    elif _TYPES[name] is bool:
        annotation = Annotated[bool | None, switch(flag(name), declared.help)]
    else:
        annotation = Annotated[_value_type(name) | None, option(declared.metavar, declared.help, *flags)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _value_type(name: str) -> Any:
    if typing.get_origin(_TYPES[name]) is Sequence:
        return list[str]
    return next(iter(typing.get_args(_TYPES[name])), _TYPES[name])
