"""The lines at which a model's Python code decides by its inputs. A traced export keeps only one of the outcomes."""

from __future__ import annotations

import ast
import linecache
import os
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from . import tensors
from .call import Call

#: A tensor's methods that hand its values to Python.
_READERS = {"__bool__", "__int__", "__float__", "__index__", "__contains__", "__array__", "item", "tolist", "numpy"}
_READERS |= {"equal", "allclose", "is_nonzero"}
_TORCH_FOLDER = f"{Path(torch.__file__).parent}{os.sep}"


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.number}"


def frozen_by_tracer(caught: Iterable[warnings.WarningMessage]) -> list[Line]:
    """The tracer warns wherever a value or a size became Python's. A check that only raises changes no output."""
    warned = [each for each in caught if issubclass(each.category, torch.jit.TracerWarning)]
    lines = dict.fromkeys(
        Line(each.filename, each.lineno)
        for each in warned
        if "Converting" in str(each.message) or "Python type" in str(each.message)
    )
    return [line for line in lines if not line.file.startswith(_TORCH_FOLDER) and not _is_a_check(line)]


def reading_values(model: Any, call: Call) -> dict[Line, bool]:
    """Where a plain run reads a tensor's values, and whether they come from the inputs. Sizes are no tensors there."""
    call = call.convert(torch.clone)
    with _Following(call.tensors().values()) as following:
        call.run(model)
    return following.lines


class _Following(torch.overrides.TorchFunctionMode):
    def __init__(self, inputs: Iterable[Any]) -> None:
        super().__init__()
        self.lines: dict[Line, bool] = {}
        self._from_inputs = WeakIdKeyDictionary()
        self._add(inputs)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        is_from_inputs = any(tensor in self._from_inputs for tensor in tensors.within((args, kwargs)))
        if is_from_inputs:
            self._add(tensors.within(args[0] if name == "__setitem__" else result))
        if name in _READERS:
            frame: Any = sys._getframe(1)
            while frame.f_code.co_filename.startswith(_TORCH_FOLDER):
                frame = frame.f_back
            line = Line(frame.f_code.co_filename, frame.f_lineno)
            self.lines[line] = self.lines.get(line, False) or is_from_inputs
        return result

    def _add(self, made: Iterable[Any]) -> None:
        for tensor in made:
            self._from_inputs[tensor] = None


def _is_a_check(line: Line) -> bool:
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(line.file)))):
            if isinstance(node, (ast.Assert, ast.If)) and node.lineno <= line.number <= (node.test.end_lineno or 0):
                return isinstance(node, ast.Assert) or (isinstance(node.body[-1], ast.Raise) and not node.orelse)
    return False
