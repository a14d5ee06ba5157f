"""Tells a training step's own calls of models from those of a rollout, a validation or a sampling loop."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType

from ..loading.frames import function_name, is_library, location
from ..protocol.amounts import plural
from ..runtimes import specs
from .calls import Call, Signal, Site

#: A call that also came in one of so many turns before is part of the step, as a frozen teacher's is.
RECENT_TURNS = 2
#: Any other is apart from the step if it comes before the step's work, or this often with no backward pass between.
STREAK = 3
#: Calls that come this often in a turn are a loop of their own, even if every step has them.
INNER_LOOP = 8
#: That must show within so many turns, since their row would lack the calls that came before.
FIRST_TURNS = 4
MOST_KEYS = 1000
_TELLING_NAME = re.compile(r"val|^test|sampl|collect|rollout|predict")
_PLUMBING = {"forward", "generate", *(name for spec in specs() for name in spec.wrapper_functions)}


@dataclass(eq=False)
class Activity:
    number: int
    name: str
    location: str | None
    #: The functions on its stack that a training step's lacks.
    functions: set[CodeType]
    #: The titles of its calls.
    titles: set[str] = field(default_factory=set)
    is_inner_loop: bool = False
    calls: int = 0
    #: Those of them that were a step's own.
    calls_in_steps: int = 0
    #: The turns in which it was apart from the step.
    turns: list[int] = field(default_factory=list)
    #: The signals that have ended its own steps.
    boundaries: list[Signal] = field(default_factory=list)

    @property
    def is_part_of_steps(self) -> bool:
        """A row for its other calls would pass for all of them."""
        return 2 * self.calls_in_steps > self.calls

    @property
    def full_name(self) -> str:
        """Its count of calls has those of all its models."""
        others = len(self.titles) - 1
        return f"{self.name}, and of {plural(others, 'other model')}" if others > 0 else self.name


class Activities:
    def __init__(self) -> None:
        self.listed: list[Activity] = []
        #: Whether the latest call was apart from the step.
        self.is_apart = False
        self._turn = 0
        self._training_site: Site = ()
        self._by_key: dict[Hashable, Activity] = {}
        self._by_line: dict[Hashable, Activity] = {}
        #: For each signal, the latest turn that had it.
        self._seen: dict[Hashable, int] = {}
        self._first_seen: dict[Hashable, int] = {}
        #: In this turn: the calls since the last backward pass, and the activities in the order of their calls.
        self._streaks: Counter[Hashable] = Counter()
        self._keys: set[Hashable] = set()
        self._order: list[Activity] = []
        self._has_trained = False

    @property
    def awaits_any(self) -> bool:
        """Whether models were called before the first step, in a way that has not come again since."""
        return any(turn == 0 for turn in self._seen.values())

    def of(self, call: Call) -> Activity | None:
        """None for a call that is the step's own. Only a call with a signal, or a backward pass, says anything."""
        if call.signal is None or call.is_training:
            self._streaks.clear()
            self._note_training(call)
            return None
        key = call.signal.key
        self._keys.add(key)
        self._streaks[key] += 1
        is_regular = self._turn < RECENT_TURNS or self._seen.get(key, -RECENT_TURNS) >= self._turn - RECENT_TURNS
        is_before_work = call.is_evaluation and not self._has_trained
        is_known = key in self._by_key and bool(self._by_key[key].turns)
        if not is_regular and self._training_site and (is_before_work or is_known or self._streaks[key] >= STREAK):
            activity, self.is_apart = self._activity(call), True
            if activity.turns[-1:] != [self._turn]:
                activity.turns.append(self._turn)
            return activity
        if not call.is_evaluation:
            self._note_training(call)
            return None
        self.is_apart = False
        is_early = self._turn - self._first_seen.setdefault(key, self._turn) < FIRST_TURNS
        is_loop = is_early and self._streaks[key] >= INNER_LOOP
        if self._training_site and (is_loop or key in self._by_key):
            activity = self._activity(call)
            activity.is_inner_loop |= is_loop
            activity.calls_in_steps += not activity.is_inner_loop
            return activity if activity.is_inner_loop else None
        return None

    def end_turn(self) -> None:
        if len(self._seen) > MOST_KEYS:
            self._seen.clear()
            self._first_seen.clear()
            self._by_key.clear()
        self._seen.update(dict.fromkeys(self._keys, self._turn))
        self._turn += 1
        self._streaks, self._keys, self._order = Counter(), set(), []
        self._has_trained = self.is_apart = False

    def _note_training(self, call: Call) -> None:
        self._has_trained, self.is_apart, self._order = True, False, []
        self._training_site = call.site or self._training_site

    def _activity(self, call: Call) -> Activity:
        """Calls that take turns with each other, as an actor's and a critic's do, are one activity."""
        assert call.signal
        if call.signal.key not in self._by_key:
            self._by_key[call.signal.key] = self._at_branch(call)
        activity = self._by_key[call.signal.key]
        activity.calls += 1
        activity.titles.add(call.signal.title.removesuffix(" for a token"))
        if activity in self._order:
            place = self._order.index(activity)
            for other in self._order[place + 1 :]:
                self._join(other, activity)
            del self._order[place + 1 :]
        else:
            self._order.append(activity)
        return activity

    def _join(self, other: Activity, into: Activity) -> None:
        if other.calls > into.calls:
            into.name, into.location = other.name, other.location
        into.calls += other.calls
        into.functions |= other.functions
        into.titles |= other.titles
        for table in (self._by_key, self._by_line):
            table.update({key: into for key, each in table.items() if each is other})
        self.listed[other.number] = into

    def _at_branch(self, call: Call) -> Activity:
        """It goes by the line at which its stack leaves a training step's, and by the function called there."""
        assert call.signal
        own, training = call.site[::-1], self._training_site[::-1]
        depth = next((at for at, pair in enumerate(zip(own, training)) if pair[0] != pair[1]), 0)
        shared = {code for code, _ in training}
        functions = [code for code, _ in own[depth + 1 :] if code not in shared]
        named = [code for code in functions if _is_worth_naming(code)]
        # What calls the function that says what it does is often only a list of callbacks.
        function = next((code for code in named if _TELLING_NAME.search(code.co_name)), named[0] if named else None)
        branch = (*own[depth], function)
        if branch not in self._by_line:
            name = call.signal.title.replace("call of", "calls of", 1).removesuffix(" for a token")
            name += f" in {function_name(function)}" if function else ""
            where = next((each for each in own[depth::-1] if not is_library(each[0])), own[depth])
            # Where a library does the branching, the user's line above it is training's too, and a callback's is not.
            if is_library(own[depth][0]):
                where = next((each for each in own[depth:] if not is_library(each[0])), where)
            if any(each.name == name for each in self.listed):
                name += f", line {own[depth][1]}"
            inner = functions[functions.index(function) :] if function else functions
            self._by_line[branch] = Activity(len(self.listed), name, location(*where), set(inner))
            self.listed.append(self._by_line[branch])
        return self._by_line[branch]


def _is_worth_naming(code: CodeType) -> bool:
    if code.co_name.startswith("<"):
        return False
    is_plumbing = code.co_name.startswith("_") or code.co_name in _PLUMBING or code.co_name.endswith("_handler")
    return not (is_library(code) and (is_plumbing or code.co_name == "wrapper"))
