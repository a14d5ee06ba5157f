"""Judges one output by what it is, over all the examples."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerprof_probe.accuracy.parts import Part, Parts, equality_part
from layerprof_probe.protocol.examination import SAME_DB

from .accuracy import Closeness, Kind, Output, worst_of
from .labels import Reading, ScoreLabels, Tally

#: From this cosine and SQNR a part is close. A cosine is blind to scale, so the error must be as small as it implies.
CLOSE_COSINE, CLOSE_DB = 0.99, 15
#: The error must also be this far below the values' spread, unless it is only float32's rounding.
CLOSE_SPREAD_DB, ROUNDING_DB = 10, 120
#: It must be this far below what the values vary by in their own places, or B may be ignoring its input.
CLOSE_VARIATION_DB = 3
#: Scores are not close if under this share of at least so many labels stay.
LEAST_KEPT_PCT, FEWEST_LABELS = 50, 8
#: Where this share of the labels stays, a class that is lost would go unseen.
HIDING_PCT = 90
#: The width of an embedding is nearly always a multiple of this, and that of classes seldom.
EMBEDDING_WIDTH = 64
#: An axis this long holds a signal's samples, if an input has one like it or the output's name says so.
FEWEST_SAMPLES, _SOUND = 2000, r"audio|wav|speech"
_KINDS_BY_NAME = {
    Kind.SCORES: r"logit|score|prob|softmax|sigmoid|class|mask|(?<![a-z])seg|pred(?!\w*_box)",
    Kind.EMBEDDING: r"embed|hidden|pool|feature|latent",
    Kind.VALUES: r"box|coord|point|depth|audio|wave",
}


def closeness(part: Part, judges_spread: bool = True) -> Closeness:
    if part.changed is not None:
        return Closeness.DIFFERENT if part.changed else Closeness.SAME
    if judges_spread and _is_lost_in_error(part):
        return Closeness.DIFFERENT
    if part.sqnr_db >= SAME_DB:
        return Closeness.SAME
    return Closeness.CLOSE if part.cosine >= CLOSE_COSINE and part.sqnr_db >= CLOSE_DB else Closeness.DIFFERENT


def _is_lost_in_error(part: Part) -> bool:
    return part.changed is None and part.spread_db < CLOSE_SPREAD_DB and part.sqnr_db < ROUNDING_DB


@dataclass(frozen=True)
class Context:
    """What is known of an example besides its outputs."""

    number: int
    #: The lengths of its inputs' axes.
    input_sizes: Collection[int] = ()
    #: How often it is repeated to fill a batch.
    repeats: int = 1


class OutputJudge:
    def __init__(self, name: str, other_name: str) -> None:
        self._name, both = name, f"{name} {other_name}".lower()
        self.named_kind = _kind_by_name(name) or _kind_by_name(other_name)
        self._is_sound = re.search(_SOUND, both) is not None
        self._parts, self._exact = Parts(), Tally(Reading())
        self._scores = ScoreLabels(is_mask="mask" in both, is_logits="logit" in both)
        self._kind: Kind | None = None
        self._rank = 0
        self._largest_error: float | None = None

    def add(self, a: Any, b: Any, is_counted: Any, context: Context) -> list[Part]:
        """Returns the example's parts. The two have one shape, and are both text or both not."""
        a, b = np.atleast_1d(a, b)
        is_counted = np.broadcast_to(is_counted, a.shape)
        if not is_counted.any():
            return []
        self._rank = a.ndim
        if a.dtype.kind != "U":
            self._note_largest_error(a, b, is_counted)
        if a.dtype.kind == "f":
            self._parts.sample_axes = {
                axis
                for axis, length in enumerate(a.shape)
                if length >= FEWEST_SAMPLES and (self._is_sound or length in context.input_sizes)
            }
            self._parts.add(a, b, is_counted)
            self._scores.add(context.number, a, b, is_counted, context.input_sizes, context.repeats)
            self._kind = self._kind_of_floats(a)
            return self._parts.of_latest_example()
        self._kind = {"U": Kind.TEXT, "b": Kind.MASK}.get(a.dtype.kind, Kind.WHOLE)
        self._exact.add(context.number, a, b, is_counted, context.repeats)
        counted = self._exact.by_example[context.number]
        return [equality_part("", counted.count, counted.count - counted.same)]

    @property
    def tally(self) -> Tally | None:
        return self._exact if self._kind and self._kind.is_exact else self._scores.worst()

    def result(self) -> Output:
        kind, parts = self._kind, self._parts.pooled()
        if self._parts.is_joined and kind is not Kind.EMBEDDING and self.named_kind is not Kind.SCORES:
            kind = Kind.JOINED
        tally = None if kind in (Kind.EMBEDDING, Kind.JOINED) else self.tally
        if kind is Kind.VALUES and tally and tally.is_vacuous:
            tally = None
        labels = tally.agreement() if tally else None
        if kind and kind.is_exact and labels:
            parts.append(equality_part("", labels.count, labels.changed))
        lost = tally.lost_class() if tally and labels and labels.pct.value >= HIDING_PCT else None
        if lost and kind is not Kind.VALUES:
            parts.append(equality_part(f" (class {lost.label})", lost.count, lost.count - lost.kept))
        if not parts:
            return Output(self._name)
        verdicts = [closeness(part) for part in parts]
        hidden_db = [part.spread_db for part in parts if _is_lost_in_error(part)]
        variation_db = self._parts.variation_db()
        if variation_db is not None and variation_db < CLOSE_VARIATION_DB and worst_of(verdicts) is not Closeness.SAME:
            hidden_db.append(variation_db)
            verdicts.append(Closeness.DIFFERENT)
        if kind is Kind.SCORES and labels and labels.count >= FEWEST_LABELS and labels.pct.value < LEAST_KEPT_PCT:
            verdicts.append(Closeness.DIFFERENT)
        # Labels that change while no judged value does have come from what was taken for padding.
        if kind is Kind.SCORES and labels and labels.changed and self._largest_error == 0:
            verdicts.append(Closeness.DIFFERENT)
        worst = min(
            parts, key=lambda part: (closeness(part) is not Closeness.DIFFERENT, part.sqnr_db, bool(part.where))
        )
        return Output(
            self._name,
            worst_of(verdicts),
            kind,
            worst.where or None,
            min(part.cosine for part in parts),
            min(part.sqnr_db for part in parts),
            self._largest_error,
            labels,
            tally.reading.described(self._rank) if tally else None,
            lost,
            min(hidden_db, default=None),
            bool(tally and tally.has_one_label),
        )

    def _kind_of_floats(self, a: Any) -> Kind:
        width = self._scores.width
        if width < 2:
            # One logit a row is as often a regression, or a rank.
            is_one_logit = a.ndim <= 2 and "logit" in self._name.lower()
            return Kind.SCORES if self.named_kind is Kind.SCORES and not is_one_logit else Kind.VALUES
        if self._parts.are_probabilities:
            return Kind.SCORES
        if self.named_kind:
            return self.named_kind
        if a.ndim > 2:
            return Kind.VALUES
        if np.allclose(np.linalg.norm(a.astype(np.float64), axis=-1), 1, atol=0.001):
            return Kind.EMBEDDING
        return Kind.VALUES if width % EMBEDDING_WIDTH == 0 else Kind.SCORES

    def _note_largest_error(self, a: Any, b: Any, is_counted: Any) -> None:
        is_finite = np.isfinite(a) & np.isfinite(b) & is_counted
        errors = np.abs(a[is_finite].astype(np.float64) - b[is_finite])
        self._largest_error = max(self._largest_error or 0, float(errors.max(initial=0)))


def _kind_by_name(name: str) -> Kind | None:
    return next((kind for kind, words in _KINDS_BY_NAME.items() if re.search(words, name.lower())), None)
