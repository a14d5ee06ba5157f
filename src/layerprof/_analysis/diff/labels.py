"""Counts the labels that change in one output. Where it could be read in several ways, the worst of them stands."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .accuracy import Agreement, LostClass
from .estimates import Share

#: A class is lost if it keeps under this share of at least so many labels, and at least this share of all.
LOST_BELOW, FEWEST_IN_A_CLASS, LEAST_CLASS_SHARE = 0.5, 20, 0.001
#: So is one of this many that keeps none.
FEWEST_WIPED_OUT = 5
#: Whole numbers with more values than this in one example are no classes.
MOST_CLASSES = 10_000
#: A label is at risk if an error this many times its own, in either direction, would change it.
RISK_FACTOR = 4
#: Of softmaxes that are joined in one output: how many there may be, and how far from 1 each may sum.
MOST_HEADS, HEAD_ROUNDING = 64, 0.002


@dataclass(frozen=True)
class Reading:
    """A way to get labels from scores."""

    #: That of the classes. With None, each value is a label of its own.
    axis: int | None = None
    #: With None, the label is the class with the largest score. Otherwise it is the set of those above this.
    threshold: float | None = None
    #: Whether several softmaxes are joined along the last axis, and the label is the set of each one's largest.
    has_heads: bool = False

    @property
    def is_set(self) -> bool:
        return self.has_heads or (self.axis is not None and self.threshold is not None)

    def labels(self, array: Any, reference: Any) -> Any:
        if self.has_heads:
            return array == _largest_in_head(array, reference)
        if self.threshold is not None:
            return array > self.threshold
        return array if self.axis is None else array.argmax(self.axis)

    def at_risk(self, a: Any, b: Any) -> Any:
        """None for whole numbers, which show no margin."""
        if self.has_heads:
            return np.any(
                [self.labels(a + sign * RISK_FACTOR * (b - a), a) != self.labels(a, a) for sign in (1, -1)], (0, -1)
            )
        if self.threshold is not None:
            is_near = RISK_FACTOR * np.abs(b - a) > np.abs(a - self.threshold)
            return is_near if self.axis is None else is_near.any(self.axis)
        if self.axis is None:
            return None
        best = a.argmax(self.axis, keepdims=True)
        ours, theirs = (np.take_along_axis(each, best, self.axis) - each for each in (a, b))
        return (RISK_FACTOR * np.abs(theirs - ours) > ours).any(self.axis)

    def described(self, rank: int) -> str | None:
        """None where it goes without saying."""
        if self.has_heads:
            return "the largest of each softmax in it"
        if self.threshold is not None:
            return f"{'each value' if self.axis is None else 'the set of scores'} above {self.threshold:g}"
        return f"the largest along axis {self.axis % rank}" if self.axis is not None and rank > 2 else None


@dataclass(frozen=True)
class Counted:
    """In one example."""

    same: int
    count: int
    #: Each side's, where it has only one.
    only_label: tuple[int, int] | None
    #: How many are expected to change, by the size of the errors. Changes are rare, and grow in proportion to the
    #: error, so counting those at risk tells their rate from fewer examples.
    expected_changes: float | None


@dataclass
class Tally:
    reading: Reading
    share: Share = field(default_factory=Share)
    by_example: dict[int, Counted] = field(default_factory=dict)
    _in_class: Counter[int] = field(default_factory=Counter)
    _kept_in_class: Counter[int] = field(default_factory=Counter)

    def add(self, example: int, a: Any, b: Any, is_counted: Any, repeats: int) -> None:
        """The first axis has `repeats` copies of the example, which are one example all the same."""
        axis, ours, theirs = self.reading.axis, self.reading.labels(a, a), self.reading.labels(b, a)
        is_set = self.reading.is_set
        stays = (ours == theirs).all(axis) if is_set else ours == theirs
        counted = is_counted if axis is None else is_counted.any(axis)
        with np.errstate(invalid="ignore", over="ignore"):
            at_risk = self.reading.at_risk(a, b)
        if repeats > 1 and stays.ndim and len(stays) == repeats:
            at_risk = None if at_risk is None else at_risk[:1]
            stays, counted, ours, theirs = stays.all(0, keepdims=True), counted[:1], ours[:1], theirs[:1]
        same, count = int((stays & counted).sum()), int(counted.sum())
        self.share.add(same, count)
        are_classes = not is_set and ours.dtype.kind in "iub" and theirs.dtype.kind in "iub"
        only = (int(ours.item()), int(theirs.item())) if are_classes and ours.size == 1 else None
        expected = None if at_risk is None else int((at_risk & counted).sum()) / (2 * RISK_FACTOR)
        self.by_example[example] = Counted(same, count, only, expected)
        if are_classes:
            self._count_classes(ours[counted], ours[counted & stays])

    def agreement(self) -> Agreement | None:
        return self.share.agreement()

    @property
    def is_vacuous(self) -> bool:
        """Whether every value is on one side of the threshold in both models, as a price is above 0."""
        return self.reading.axis is None and self.has_one_label

    @property
    def has_one_label(self) -> bool:
        """Whether both models give the same one to everything."""
        return len(self._in_class) == 1 and self._kept_in_class == self._in_class

    def lost_class(self) -> LostClass | None:
        """The many labels of a background would hide it."""
        fewest = max(FEWEST_WIPED_OUT, LEAST_CLASS_SHARE * self._in_class.total())
        large = [
            LostClass(label, self._kept_in_class[label], count)
            for label, count in self._in_class.items()
            if count >= fewest
        ]
        lost = list(filter(_is_lost, large))
        return min(lost, key=lambda each: each.kept / each.count) if lost and len(large) > 1 else None

    def _count_classes(self, every: Any, kept: Any) -> None:
        for counter, labels in ((self._in_class, every), (self._kept_in_class, kept)):
            classes, counts = np.unique(labels, return_counts=True)
            if len(self._in_class) + len(classes) <= 2 * MOST_CLASSES:
                counter.update(dict(zip(map(int, classes), counts.tolist(), strict=True)))


def _is_lost(label: LostClass) -> bool:
    if label.count < FEWEST_IN_A_CLASS:
        return label.kept == 0
    return label.kept < LOST_BELOW * label.count


class ScoreLabels:
    """Of an output of floats. Each example may rule out an axis, or a threshold."""

    def __init__(self, is_mask: bool, is_logits: bool) -> None:
        self._is_mask, self._is_logits = is_mask, is_logits
        self._axes: list[int | None] = []
        self._shape: tuple[int, ...] = ()
        self._tallies: dict[Reading, Tally] = {}
        self._are_fractions = self._sum_to_one = True

    @property
    def width(self) -> int:
        """The number of classes, which is 1 where each value stands alone."""
        return max(1 if axis is None else self._shape[axis] for axis in self._axes)

    def add(self, example: int, a: Any, b: Any, is_counted: Any, input_sizes: Collection[int], repeats: int) -> None:
        is_first = not self._axes
        self._axes = self._likely_axes(a, input_sizes)
        self._shape = a.shape
        self._are_fractions = self._are_fractions and bool(a.min() >= 0 and a.max() <= 1)
        self._sum_to_one = self._sum_to_one and any(_sums_to_one(a, axis) for axis in self._axes)
        if is_first:
            self._tallies = {reading: Tally(reading) for reading in self._readings()}
        for reading, tally in list(self._tallies.items()):
            if _has_heads(a) if reading.has_heads else reading.axis in self._axes:
                tally.add(example, a, b, is_counted, repeats)
            else:
                del self._tallies[reading]

    def worst(self) -> Tally | None:
        counted = [each for each in self._tallies.values() if each.agreement() and self._is_likely(each.reading)]
        return min(counted, key=lambda each: each.share.fraction, default=None)

    def _readings(self) -> Iterator[Reading]:
        yield Reading(-1, has_heads=True)
        for axis in self._axes:
            yield Reading(axis, 0.5)
            yield Reading(axis) if axis is not None else Reading(None, 0)

    def _is_likely(self, reading: Reading) -> bool:
        if reading.axis is None:
            return (reading.threshold == 0.5) == self._are_fractions
        # Scores that each have a sigmoid of their own may be used by a threshold, or by their rank.
        return reading.threshold is None or (self._are_fractions and not self._sum_to_one)

    def _likely_axes(self, a: Any, input_sizes: Collection[int]) -> list[int | None]:
        shape = a.shape
        if not self._axes:
            axes = _first_axes(shape, self._is_mask)
        elif len(shape) != len(self._shape):
            return [each for each in self._axes if each != 1] or [-1]
        else:
            axes = _those(self._axes, [each for each in self._axes if each and shape[each] == self._shape[each]])
        if len(axes) == 1:
            return axes
        axes = _those(axes, [each for each in axes if _sums_to_one(a, each)])
        if len(shape) > 3 and (shape[1] == shape[2]) != (shape[-1] == shape[-2]):
            axes = _those(axes, [-1 if shape[1] == shape[2] else 1])
        # An axis that is as long as one of an input holds positions, unless that is chance. So this sign comes late.
        axes = _those(axes, [each for each in axes if each and shape[each] not in input_sizes])
        return _those(axes, [-1]) if self._is_logits and len(shape) == 3 else axes


def _first_axes(shape: tuple[int, ...], is_mask: bool) -> list[int | None]:
    if len(shape) > 2 and shape[1] > 1 and set(shape[2:]) == {1} and len(shape) != 3:
        return [1]
    if shape[-1] == 1 or (len(shape) > 3 and shape[1] == 1) or (is_mask and len(shape) == 3):
        return [None]
    return [-1, 1] if len(shape) > 2 and shape[1] > 1 else [-1]


def _those(axes: list[int | None], likely: Collection[int | None]) -> list[int | None]:
    return [each for each in axes if each in likely] or axes


def _sums_to_one(a: Any, axis: int | None) -> bool:
    """As probabilities do, or their logarithms."""
    if axis is None:
        return False
    if a.max() <= 0:
        return bool(np.allclose(np.exp(a).sum(axis), 1, atol=0.01))
    return bool(a.min() >= 0 and np.allclose(a.sum(axis), 1, atol=0.01))


def _has_heads(a: Any) -> bool:
    """Whether each row's running sum meets each whole number up to its total, of which there are several."""
    heads = round(float(a.sum() / a.size * a.shape[-1])) if a.min() >= 0 and a.max() <= 1 else 0
    if not 2 <= heads <= min(MOST_HEADS, a.shape[-1] // 2):
        return False
    sums = a.cumsum(-1, np.float64)
    meets_each = all((np.abs(sums - total) < HEAD_ROUNDING).any(-1).all() for total in range(1, heads))
    return meets_each and bool((np.abs(sums[..., -1] - heads) < HEAD_ROUNDING).all())


def _largest_in_head(array: Any, reference: Any) -> Any:
    """For each score, the largest of its softmax. The reference's running sum shows where each of those ends."""
    head = np.floor(reference.cumsum(-1, np.float64) - reference / 2)
    head = head.clip(0, np.round(reference.sum(-1, keepdims=True)) - 1)
    largest = np.zeros(array.shape, array.dtype)
    for number in np.unique(head):
        largest = np.where(head == number, np.where(head == number, array, -np.inf).max(-1, keepdims=True), largest)
    return largest
