"""The arguments of PyTorch's operators that are not tensors, which a trace has as text."""

import json
from contextlib import suppress
from typing import Any

from ..base.call import Call, Incomplete, need, whole_numbers


def are_recorded(call: Call) -> bool:
    return "args" in call.attributes


def flag(call: Call, place: int) -> bool:
    """False where it was not recorded."""
    return _texts(call)[place : place + 1] == ["True"]


def number(call: Call, place: int) -> int:
    return whole_numbers([_value(call, place)])[0]


def numbers(call: Call, place: int) -> list[int]:
    return whole_numbers(_value(call, place))


def for_each_axis(call: Call, place: int, axes: int) -> list[int]:
    values = numbers(call, place)
    need(len(values) in (1, axes))
    return values * axes if len(values) == 1 else values


def _value(call: Call, place: int) -> Any:
    need(place < len(_texts(call)))
    with suppress(ValueError, RecursionError):
        return json.loads(_texts(call)[place].lower())
    raise Incomplete


def _texts(call: Call) -> list[str]:
    texts = call.attributes.get("args", [])
    need(isinstance(texts, list) and all(isinstance(text, str) for text in texts))
    return texts
