"""The user's own measure of a pair of outputs. It runs in this process."""

import math
import numbers
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from layerprof_probe.protocol.errors import first_line

from .._analysis.diff.judge import Arrays, paired
from .._model.errors import InputError

Metric = Callable[[Any, Any, Any], Any]


def load(given: str | Metric) -> Metric:
    if callable(given):
        return given
    where, _, name = given.rpartition(":")
    file = Path(where)
    if file.suffix.lower() != ".py" or not name.isidentifier():
        raise InputError(f"--metric {given} is not of the form FILE.py:NAME.")
    if not file.is_file():
        raise InputError(f"There is no file {file}. Check --metric.")
    sys.path.insert(0, str(file.resolve().parent))
    try:
        function = runpy.run_path(str(file)).get(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"The metric's file {file} failed with {_described(error)}.") from error
    finally:
        sys.path.pop(0)
    if not callable(function):
        raise InputError(f"{file} has no function {name}. Define {name}(a_outputs, b_outputs, example) there.")
    return function


def measured(metric: Metric, name: str, a: Arrays, b: Arrays, example: Arrays) -> float:
    """It is given copies, which it may change."""
    ours, theirs, inputs = ({key: array.copy() for key, array in each.items()} for each in (a, b, example))
    where = f" on {name}" if name else ""
    try:
        value = metric(ours, _AlsoByOtherNames(theirs, paired(a, b)), inputs)
    except (Exception, SystemExit) as error:
        given = f"A gives {', '.join(a)}; B gives {', '.join(b)}; the example has {', '.join(example)}"
        raise InputError(f"The metric failed{where} with {_described(error)}. {given}.") from error
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"The metric gave {value!r:.60}{where}. It must return one finite number.")
    return float(value)


class _AlsoByOtherNames(dict[str, Any]):
    """B's outputs, each of which also answers to the name of its counterpart in A."""

    def __init__(self, outputs: Arrays, own_names: Mapping[str, str]) -> None:
        super().__init__(outputs)
        self._own_names = own_names

    def __missing__(self, name: str) -> Any:
        return self[self._own_names[name]]


def _described(error: BaseException) -> str:
    return f"{type(error).__name__} ({first_line(error)})"
