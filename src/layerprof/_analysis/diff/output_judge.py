"""Judges one output by what it is, over all the examples."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from layerprof_probe.accuracy.parts import Part, Parts, equality_part
from layerprof_probe.protocol.examination import SAME_DB

from .accuracy import Closeness, Kind, Output, worst_of
from .estimates import Share

#: From this cosine and SQNR a part is close. A cosine is blind to scale, so the error must be as small as it implies.
CLOSE_COSINE, CLOSE_DB = 0.99, 15
#: The error must also be this far below the values' spread, unless it is only float32's rounding.
CLOSE_SPREAD_DB, ROUNDING_DB = 10, 120
#: Scores are not close if under this share of at least so many labels stay.
LEAST_KEPT_PCT, FEWEST_LABELS = 50, 8
#: The width of an embedding is nearly always a multiple of this, and that of classes seldom.
EMBEDDING_WIDTH = 64
_KINDS_BY_NAME = {
    Kind.SCORES: r"logit|score|prob|softmax|class|pred(?!\w*_(box|mask))",
    Kind.EMBEDDING: r"embed|hidden|pool|feature|latent",
    Kind.VALUES: r"box|coord|point|depth|audio|wave",
}


@dataclass(frozen=True)
class Seen:
    """An output on one example."""

    parts: list[Part] = field(default_factory=list)
    #: Its labels that stayed, and all of them. None unless it is known to have labels.
    labels: tuple[int, int] | None = None
    #: Each side's, where it has only one.
    only_label: tuple[int, int] | None = None


def closeness(part: Part, judges_spread: bool = True) -> Closeness:
    if part.changed is not None:
        return Closeness.DIFFERENT if part.changed else Closeness.SAME
    if judges_spread and part.spread_db < CLOSE_SPREAD_DB and part.sqnr_db < ROUNDING_DB:
        return Closeness.DIFFERENT
    if part.sqnr_db >= SAME_DB:
        return Closeness.SAME
    return Closeness.CLOSE if part.cosine >= CLOSE_COSINE and part.sqnr_db >= CLOSE_DB else Closeness.DIFFERENT


class OutputJudge:
    def __init__(self, name: str, other_name: str) -> None:
        self._name = name
        self._named_kind = _kind_by_name(name) or _kind_by_name(other_name)
        self._parts, self._labels = Parts(), Share()
        self._kind: Kind | None = None
        self._largest_error: float | None = None

    def add(self, a: Any, b: Any, is_counted: Any = True) -> Seen:
        """The two have one shape, and are both text or both not."""
        a, b = np.atleast_1d(a, b)
        is_counted = np.broadcast_to(is_counted, a.shape)
        if not is_counted.any():
            return Seen()
        if a.dtype.kind != "U":
            self._note_largest_error(a, b, is_counted)
        if a.dtype.kind == "f":
            return self._add_floats(a, b, is_counted)
        self._kind = {"U": Kind.TEXT, "b": Kind.MASK}.get(a.dtype.kind, Kind.WHOLE)
        same, count = int(((a == b) & is_counted).sum()), int(is_counted.sum())
        self._labels.add(same, count)
        only = (int(a.item()), int(b.item())) if a.size == 1 and b.dtype.kind in "iub" else None
        return Seen([equality_part("", count, count - same)], (same, count), only)

    def result(self) -> Output:
        labels, kind = self._labels.agreement(), self._kind
        parts = self._parts.pooled()
        if kind and kind.is_exact and labels:
            parts = [*parts, equality_part("", labels.count, labels.changed)]
        if not parts:
            return Output(self._name)
        if self._parts.is_joined and kind is not Kind.EMBEDDING and self._named_kind is not Kind.SCORES:
            kind = Kind.JOINED
        verdicts = [closeness(part) for part in parts]
        if kind is Kind.SCORES and labels and labels.count >= FEWEST_LABELS and labels.pct.value < LEAST_KEPT_PCT:
            verdicts.append(Closeness.DIFFERENT)
        worst = min(parts, key=lambda part: (closeness(part) is not Closeness.DIFFERENT, part.sqnr_db))
        cosine, sqnr_db = min(part.cosine for part in parts), min(part.sqnr_db for part in parts)
        return Output(
            self._name, worst_of(verdicts), kind, worst.where or None, cosine, sqnr_db, self._largest_error, labels
        )

    def _add_floats(self, a: Any, b: Any, is_counted: Any) -> Seen:
        self._parts.add(a, b, is_counted)
        self._kind = self._kind_of_floats(a)
        parts, axis = self._parts.of_latest_example(), _class_axis(a)
        if a.shape[axis] < 2:
            return Seen(parts)
        has_label, a_labels, b_labels = is_counted.any(axis), a.argmax(axis), b.argmax(axis)
        same, count = int(((a_labels == b_labels) & has_label).sum()), int(has_label.sum())
        self._labels.add(same, count)
        if self._kind is Kind.EMBEDDING:
            return Seen(parts)
        return Seen(parts, (same, count), (a_labels.item(), b_labels.item()) if a_labels.size == 1 else None)

    def _kind_of_floats(self, a: Any) -> Kind:
        width = a.shape[_class_axis(a)]
        if width < 2:
            return Kind.VALUES
        if self._parts.are_probabilities:
            return Kind.SCORES
        if self._named_kind:
            return self._named_kind
        if a.ndim > 2:
            return Kind.VALUES
        if np.allclose(np.linalg.norm(a.astype(np.float64), axis=-1), 1, atol=0.001):
            return Kind.EMBEDDING
        return Kind.VALUES if width % EMBEDDING_WIDTH == 0 else Kind.SCORES

    def _note_largest_error(self, a: Any, b: Any, is_counted: Any) -> None:
        is_finite = np.isfinite(a) & np.isfinite(b) & is_counted
        errors = np.abs(a[is_finite].astype(np.float64) - b[is_finite])
        self._largest_error = max(self._largest_error or 0, float(errors.max(initial=0)))


def _class_axis(array: Any) -> int:
    """Images have their channels second."""
    return 1 if array.ndim > 3 else -1


def _kind_by_name(name: str) -> Kind | None:
    return next((kind for kind, words in _KINDS_BY_NAME.items() if re.search(words, name.lower())), None)
