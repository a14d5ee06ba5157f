"""A note is a kind, with its subjects and figures. Its sentence is made from those, and only people read it."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing import ParamSpec

    Values = ParamSpec("Values")


@dataclass(frozen=True)
class Note:
    """A choice made for the user or, as a warning, something lost, repaired or doubtful."""

    text: str
    warning: bool = False
    #: Empty in a profile from before 0.3.
    kind: str = ""
    #: The names that it is about, and its numbers, each by its role.
    subjects: dict[str, list[str]] = field(default_factory=dict, hash=False)
    figures: dict[str, float] = field(default_factory=dict, hash=False)

    def is_a(self, *kinds: Callable[..., Note]) -> bool:
        return any(self.kind == kind.__name__ for kind in kinds)


def note(sentence: Callable[Values, str]) -> Callable[Values, Note]:
    """Declares a kind of note. The function's name is the kind, and its arguments are the subjects and figures."""
    return _kind(sentence, is_warning=False)


def warning(sentence: Callable[Values, str]) -> Callable[Values, Note]:
    """Declares a kind of warning, as `note` does."""
    return _kind(sentence, is_warning=True)


def _kind(sentence: Callable[Values, str], is_warning: bool) -> Callable[Values, Note]:
    @functools.wraps(sentence)
    def make(*args: Values.args, **kwargs: Values.kwargs) -> Note:
        subjects, figures = _sorted_values(inspect.signature(sentence).bind(*args, **kwargs).arguments)
        return Note(sentence(*args, **kwargs), is_warning, sentence.__name__, subjects, figures)

    return make


def _sorted_values(values: dict[str, Any]) -> tuple[dict[str, list[str]], dict[str, float]]:
    subjects, figures = {}, {}
    for role, value in values.items():
        if isinstance(value, numbers.Real):
            # JSON has no NaN or infinity.
            if abs(float(value)) < float("inf"):
                figures[role] = float(value)
        elif isinstance(value, (list, tuple)):
            subjects[role] = [str(each) for each in value]
        elif value is not None:
            subjects[role] = [str(value)]
    return subjects, figures
