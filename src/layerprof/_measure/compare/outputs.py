"""Compares two variants' outputs, example by example."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from layerprof_probe.accuracy.error import Error, channel_axis
from layerprof_probe.inputs import shared_inputs
from layerprof_probe.protocol.amounts import plural
from layerprof_probe.runtimes.base import Arrays

from ..._analysis.diff.accuracy import Output
from ..runner import Runner
from ..variant import Variant


class Outputs:
    def __init__(self, runner: Runner, sides: Sequence[Variant], examples: Sequence[Path]) -> None:
        self.files = examples
        #: Differences in the number or the shapes of the outputs, in words.
        self.mismatches: dict[str, None] = {}
        #: For each side with NaN or infinity, the first output that has it.
        self.not_finite: dict[str, str] = {}
        #: Where there are several examples, the figures of each one's worst output.
        self.examples: list[Output] = []
        self._errors: dict[str, Error] = defaultdict(Error)
        self._agreeing: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        self._names: dict[str, None] = {}
        for example, files in zip(examples, runner.outputs(sides, examples), strict=True):
            a, b = (shared_inputs.read(str(file)) for file in files)
            if example == examples[0]:
                #: A's, to hold against those of another process.
                self.first = a
            self._add(a, b)
            if len(examples) > 1 and (worst := _worst_error(a, b)):
                self.examples.append(Output(Path(example).name, worst.cosine, worst.sqnr_db))

    def listed(self) -> list[Output]:
        """One that has no counterpart has no figures."""
        return [self._output(name) if name in self._errors else Output(name) for name in self._names]

    def _output(self, name: str) -> Output:
        error, (same, count) = self._errors[name], self._agreeing[name]
        if error.not_finite:
            return Output(name)
        return Output(name, error.cosine, error.sqnr_db, error.largest, 100 * same / count if count else None)

    def _add(self, a: Arrays, b: Arrays) -> None:
        self._names |= dict.fromkeys(a)
        if len(a) != len(b):
            sides = (f"{plural(len(side), 'output')} ({', '.join(list(side)[:6])})" for side in (a, b))
            self.mismatches["A has {}, and B has {}.".format(*sides)] = None
        for letter, side in zip("AB", (a, b), strict=True):
            for name in (name for name, array in side.items() if not np.isfinite(array).all()):
                self.not_finite.setdefault(letter, name)
        for name, other in _paired(a, b).items():
            if a[name].shape != b[other].shape:
                shapes = ("×".join(map(str, array.shape)) or "a scalar" for array in (a[name], b[other]))
                if not any(text.startswith(f"The output {name} is") for text in self.mismatches):
                    self.mismatches["The output {} is {} in A, and {} in B.".format(name, *shapes)] = None
                continue
            self._errors[name].add(a[name], b[other])
            if (same := _agreement(a[name], b[other])) is not None:
                self._agreeing[name][0] += int(same.sum())
                self._agreeing[name][1] += same.size


def _worst_error(a: Arrays, b: Arrays) -> Error | None:
    errors = []
    for name, other in _paired(a, b).items():
        if a[name].shape == b[other].shape:
            errors.append(Error())
            errors[-1].add(a[name], b[other])
    return min((each for each in errors if not each.not_finite), key=lambda each: each.sqnr_db or 0, default=None)


def _paired(a: Arrays, b: Arrays) -> dict[str, str]:
    """By name, else by order among those of one shape, else by order. A name that is a number says only the order."""
    pairs = {name: name for name in a if name in b and not name.isdecimal()}
    for needs_shape in (True, False) if len(a) == len(b) else (True,):
        for name in (name for name in a if name not in pairs):
            free = (
                each for each in b if each not in pairs.values() and (not needs_shape or b[each].shape == a[name].shape)
            )
            if (other := next(free, None)) is not None:
                pairs[name] = other
    return pairs


def _agreement(a: Any, b: Any) -> Any | None:
    if a.dtype.kind != "f":
        return a == b
    axis = channel_axis(a)
    return a.argmax(axis) == b.argmax(axis) if a.ndim and a.size and a.shape[axis] > 1 else None
