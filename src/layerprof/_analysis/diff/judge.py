"""Compares two models' outputs, one example after another, keeping only sums and a row for each example."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from layerprof_probe.accuracy.parts import Part
from layerprof_probe.protocol.notes import Note
from layerprof_probe.protocol.values import END_OF_TEXT, TEXT, TOKENS, unreadable_type

from ..text import comparison_notes as notes
from . import generation_judge
from .accuracy import Accuracy, Closeness, Example, Kind, Output
from .estimates import Mean, Share
from .labels import Tally
from .output_judge import FEWEST_SAMPLES, Context, OutputJudge, closeness

Arrays = Mapping[str, Any]
#: An input's axis that is no longer than this may hold channels, and says nothing of an output's.
MOST_CHANNELS = 4
#: Positions that are taken for padding get a warning if their error is this large, in case they are not padding.
PADDING_ERROR = 0.2


class Judge:
    def __init__(self, is_generation: bool = False, batch: int | None = None, has_labels: bool = False) -> None:
        """An example of one row was repeated to fill any `batch`. `has_labels` is the accuracy's."""
        self._is_generation, self._batch, self._has_labels = is_generation, batch or 1, has_labels
        #: By output, where the positions that are taken for padding differ.
        self._in_padding: dict[str, Note] = {}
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
        generated, paddings = None, {output: _padding(inputs, output) for output in a}
        if self._is_generation:
            generated = generation_judge.generated(a, b, self._tokens)
            paddings = dict.fromkeys(a, a[TOKENS] == END_OF_TEXT)
            a, b = ({key: array for key, array in side.items() if key not in (TOKENS, TEXT)} for side in (a, b))
        pairs = paired(a, b)
        self._check_readable(a, b)
        for output in a:
            self._outputs.setdefault(output, None)
        are_all_paired = len(pairs) == len(a) == len(b)
        if not are_all_paired:
            self._faults.setdefault(("", ""), notes.outputs_differ_in_number(list(a), list(b), name))
        rows = [array for array in inputs.values() if array.ndim > 1]
        # A short row of floats holds features, which have no positions.
        spread_out = [
            each for each in rows if each.ndim > 2 or each.dtype.kind != "f" or each.shape[1] >= FEWEST_SAMPLES
        ]
        sizes = {size for array in spread_out for size in array.shape[1:] if size > MOST_CHANNELS}
        context = Context(len(self._examples), sizes, self._batch if all(len(each) == 1 for each in rows) else 1)
        seen = [
            self._add_output(name, ours, theirs, a[ours], b[theirs], paddings[ours], context)
            for ours, theirs in pairs.items()
        ]
        if metric is not None:
            self._metric.add(metric)
        example = _example(name, [part for parts in seen for part in parts or ()])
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
        accuracy = Accuracy(
            [Output(each.name, Closeness.DIFFERENT) if each.name in faulty else each for each in outputs],
            self._examples,
            faults=list(self._faults.values()),
            unchecked=unchecked,
            tokens=self._tokens.agreement(),
            notes=list(self._in_padding.values()),
            metric=self._metric.estimate(),
            has_labels=self._has_labels,
        )
        judges = [self._outputs[each.name] for each in accuracy.labelled()]
        tallies = [judge.tally for judge in judges if judge and judge.tally]
        return replace(accuracy, examples=[_with_labels(*each, tallies) for each in enumerate(self._examples)])

    def _check_readable(self, a: Arrays, b: Arrays) -> None:
        for letter, side in zip("AB", (a, b), strict=True):
            for output, array in side.items():
                if type_name := unreadable_type(array):
                    self._unreadable.setdefault(output, notes.output_unreadable(letter, output, type_name))

    def _add_output(
        self, example: str, name: str, other_name: str, a: Any, b: Any, padding: Any, context: Context
    ) -> list[Part] | None:
        """Its parts, or None if it has a fault."""
        if unreadable_type(a) or unreadable_type(b):
            return []
        self._a_values += a.size
        self._b_values += b.size
        judge = self._outputs[name] or OutputJudge(name, other_name)
        # Boxes are never one for each token, however many there are.
        is_counted = True if judge.named_kind is Kind.VALUES else _outside(padding, name, a)
        if fault := _fault(example, name, a, b, is_counted):
            self._faults.setdefault((name, fault.kind), fault)
            return None
        self._outputs[name], b = judge, b.reshape(a.shape)
        if not self._is_generation and name not in self._in_padding and _differ_in_padding(a, b, is_counted):
            self._in_padding[name] = notes.padding_differs(name, example)
        return judge.add(a, b, is_counted, context)


def _fault(example: str, name: str, a: Any, b: Any, is_counted: Any) -> Note | None:
    if a.shape != b.shape and (a.size, b.size) != (1, 1):
        return notes.outputs_differ_in_shape(name, list(a.shape), list(b.shape), example)
    if (a.dtype.kind == "U") != (b.dtype.kind == "U"):
        return notes.outputs_differ_in_type(name, "A" if a.dtype.kind == "U" else "B")
    for letter, array in zip("AB", (a, b), strict=True):
        # An infinity that both have is a mask.
        if array.dtype.kind == "f" and (~np.isfinite(array) & (a != b) & is_counted).any():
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


def _padding(inputs: Arrays, output: str) -> Any:
    """Where a model takes several sequences, an output's tokens are a decoder's, or else nothing says whose."""
    sequences = [name for name in inputs if name.endswith(("input_ids", "attention_mask"))]
    prefixes = {name.removesuffix("input_ids").removesuffix("attention_mask") for name in sequences}
    if not prefixes <= {"", "decoder_", "global_"}:
        return None
    is_decoders = "decoder_" in prefixes and not output.startswith("encoder")
    mask = inputs.get("decoder_attention_mask" if is_decoders else "attention_mask")
    return mask == 0 if mask is not None and mask.ndim == 2 and mask.dtype.kind in "iub" else None


def _outside(padding: Any, name: str, output: Any) -> Any:
    """A token that only pads a sequence has values that nobody reads, and that runtimes fill as they like."""
    if padding is None or output.ndim not in (2, 3) or not padding.any():
        return True
    if output.shape[1] != padding.shape[1] or len(padding) not in (1, len(output)):
        return True
    if output.ndim == 3:
        return ~padding[..., None]
    # A row of floats is more often a score for each class, of which there happen to be as many.
    return ~padding if output.dtype.kind != "f" or name.endswith(("start_logits", "end_logits")) else True


def _differ_in_padding(a: Any, b: Any, is_counted: Any) -> bool:
    is_padding = ~np.broadcast_to(is_counted, a.shape)
    ours, theirs = a[is_padding], b[is_padding]
    if a.dtype.kind != "f":
        return bool((ours != theirs).any())
    return not np.linalg.norm(theirs - ours) <= PADDING_ERROR * np.linalg.norm(ours)


def _example(name: str, parts: list[Part]) -> Example:
    return Example(
        name,
        # One example's few values say little about their spread.
        all(closeness(part, judges_spread=False) is not Closeness.DIFFERENT for part in parts),
        min((part.cosine for part in parts), default=None),
        min((part.sqnr_db for part in parts), default=None),
    )


def _with_labels(number: int, example: Example, tallies: list[Tally]) -> Example:
    """Those of its worst output."""
    counted = [each for tally in tallies if (each := tally.by_example.get(number)) and each.count]
    if not counted:
        return example
    worst = min(counted, key=lambda each: each.same / each.count)
    a_label, b_label = worst.only_label or (None, None)
    risks = [100 * each.expected_changes / each.count for each in counted if each.expected_changes is not None]
    return replace(
        example,
        top1_agreement_pct=100 * worst.same / worst.count,
        a_label=a_label,
        b_label=b_label,
        risk_pct=max(risks) if len(risks) == len(counted) else None,
    )
