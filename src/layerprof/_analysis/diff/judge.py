"""Compares two models' outputs, one example after another, keeping only sums and a row for each example."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from layerprof_probe.protocol.notes import Note
from layerprof_probe.protocol.values import END_OF_TEXT, TEXT, TOKENS, unreadable_type

from ..text import comparison_notes as notes
from . import generation_judge
from .accuracy import Accuracy, Closeness, Example, Output
from .estimates import Mean, Share
from .output_judge import OutputJudge, Seen, closeness

Arrays = Mapping[str, Any]


class Judge:
    def __init__(self, is_generation: bool = False) -> None:
        self._is_generation = is_generation
        self._outputs: dict[str, OutputJudge | None] = {}
        self._examples: list[Example] = []
        #: The first of each kind for each output.
        self._faults: dict[tuple[str, str], Note] = {}
        self._unreadable: dict[str, Note] = {}
        self._tokens, self._metric = Share(counts_examples=True), Mean()
        self._a_values = self._b_values = 0

    @property
    def output_share(self) -> float | None:
        """The number of B's values over A's, in the outputs that both have."""
        return self._b_values / self._a_values if self._a_values else None

    def add(self, name: str, a: Arrays, b: Arrays, inputs: Arrays, metric: float | None = None) -> None:
        generated, padding = None, _padding(inputs)
        if self._is_generation:
            generated, padding = generation_judge.generated(a, b, self._tokens), a[TOKENS] == END_OF_TEXT
            a, b = ({key: array for key, array in side.items() if key not in (TOKENS, TEXT)} for side in (a, b))
        pairs = paired(a, b)
        self._check_readable(a, b)
        for output in a:
            self._outputs.setdefault(output, None)
        are_all_paired = len(pairs) == len(a) == len(b)
        if not are_all_paired:
            self._faults.setdefault(("", ""), notes.outputs_differ_in_number(list(a), list(b), name))
        seen = [self._add_output(name, ours, theirs, a[ours], b[theirs], padding) for ours, theirs in pairs.items()]
        if metric is not None:
            self._metric.add(metric)
        example = _example(name, [each for each in seen if each])
        is_close = example.is_close and None not in seen and are_all_paired
        self._examples.append(replace(example, is_close=is_close, metric=metric, generated=generated))

    def result(self) -> Accuracy:
        outputs = [judge.result() if judge else Output(name) for name, judge in self._outputs.items()]
        faulty = {output for output, _ in self._faults}
        unchecked = list(self._unreadable.values())
        empty = [each.name for each in outputs if each.kind is None and each.name not in {*faulty, *self._unreadable}]
        if empty and "" not in faulty:
            unchecked.append(notes.outputs_empty(empty))
        if not outputs and not faulty:
            unchecked.append(notes.no_outputs())
        return Accuracy(
            [Output(each.name, Closeness.DIFFERENT) if each.name in faulty else each for each in outputs],
            self._examples,
            faults=list(self._faults.values()),
            unchecked=unchecked,
            tokens=self._tokens.agreement(),
            metric=self._metric.estimate(),
        )

    def _check_readable(self, a: Arrays, b: Arrays) -> None:
        for letter, side in zip("AB", (a, b), strict=True):
            for output, array in side.items():
                if type_name := unreadable_type(array):
                    self._unreadable.setdefault(output, notes.output_unreadable(letter, output, type_name))

    def _add_output(self, example: str, name: str, other_name: str, a: Any, b: Any, padding: Any) -> Seen | None:
        """None if it has a fault."""
        if unreadable_type(a) or unreadable_type(b):
            return Seen()
        self._a_values += a.size
        self._b_values += b.size
        if fault := _fault(example, name, a, b, padding):
            self._faults.setdefault((name, fault.kind), fault)
            return None
        judge = self._outputs[name] = self._outputs[name] or OutputJudge(name, other_name)
        return judge.add(a, b.reshape(a.shape), _outside(padding, a))


def _fault(example: str, name: str, a: Any, b: Any, padding: Any) -> Note | None:
    if a.shape != b.shape and (a.size, b.size) != (1, 1):
        return notes.outputs_differ_in_shape(name, list(a.shape), list(b.shape), example)
    if (a.dtype.kind == "U") != (b.dtype.kind == "U"):
        return notes.outputs_differ_in_type(name, "A" if a.dtype.kind == "U" else "B")
    for letter, array in zip("AB", (a, b), strict=True):
        # An infinity that both have is a mask.
        if array.dtype.kind == "f" and (~np.isfinite(array) & (a != b) & _outside(padding, a)).any():
            return notes.output_not_finite(letter, name, example)
    return None


def paired(a: Arrays, b: Arrays) -> dict[str, str]:
    """By name, else by order among those of one shape, else by order. A name that is a number says only the order."""
    pairs = {name: name for name in a if name in b and not name.isdecimal()}
    for needs_shape in (True, False) if len(a) == len(b) else (True,):
        for name in [name for name in a if name not in pairs]:
            free = [each for each in b if each not in pairs.values()]
            fitting = [each for each in free if not needs_shape or b[each].shape == a[name].shape]
            if fitting:
                pairs[name] = fitting[0]
    return pairs


def _padding(inputs: Arrays) -> Any:
    mask = inputs.get("attention_mask")
    return mask == 0 if mask is not None and mask.ndim == 2 and mask.dtype.kind in "iub" else None


def _outside(padding: Any, output: Any) -> Any:
    """A token that only pads a sequence has values that nobody reads, and that runtimes fill as they like."""
    if padding is None or output.ndim != 3 or output.shape[:2] != padding.shape:
        return True
    return ~padding[..., None]


def _example(name: str, seen: list[Seen]) -> Example:
    parts = [part for each in seen for part in each.parts]
    labelled = [each for each in seen if each.labels]
    worst = min(labelled, key=lambda each: each.labels[0] / each.labels[1] if each.labels else 1, default=Seen())
    a_label, b_label = worst.only_label or (None, None)
    return Example(
        name,
        # One example's few values say little about their spread.
        all(closeness(part, judges_spread=False) is not Closeness.DIFFERENT for part in parts),
        min((part.cosine for part in parts), default=None),
        min((part.sqnr_db for part in parts), default=None),
        100 * worst.labels[0] / worst.labels[1] if worst.labels else None,
        a_label,
        b_label,
    )
