"""Keeps all of a loop's time, turn by turn, whichever steps are profiled."""

from __future__ import annotations

import itertools
import math
import statistics
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from types import CodeType

from .. import machine
from ..protocol.messages import IN_CODE, IN_DATA, OUTSIDE_MODELS, Cause, Share, Turn
from ..protocol.variation import sizes_vary
from .activities import Activity
from .device_time import Clock, Device, Gap, Mark, Queue, queued_mark, read_marks, unseen_wait_ns, waits_for_device
from .sampler import Stack
from .sightings import Glimpse, beyond_usual_code, name_together, sampled_times, sightings, with_device_idle
from .step_timer import StepTimer

#: A turn is overdue from this many times the usual one, and this much more.
OVERDUE_RATIO, OVERDUE_NS = 1.5, 5_000_000
#: The usual turn is the median of the last so many.
RECENT_TURNS = 15
#: Rare work is foreseen from the last so many slow turns, and so long ahead, for the lookout to wake.
#: The first is at least OCCURRENCES, which they are also counted against.
SLOW_TURNS, NOTICE_NS = 4, 20_000_000
#: What has come this often has shown two whole cycles.
OCCURRENCES = 3
#: Code between two calls of an activity is other work if it takes this long, and as long as so many calls.
OTHER_WORK_NS, OTHER_WORK_CALLS = 60_000_000, 10
#: Our own work lets a device's queue run down if it takes this long.
DRAINING_NS = 5_000_000
#: A wait that cannot be seen matters from this share of a turn.
UNSEEN_SHARE = 0.03
#: Where inputs vary, it takes this many turns to know the mean one.
VARIED_TURNS = 200
#: Each mark holds one of a device's events.
MOST_TURNS, MOST_MARKS = 5000, 40_000


@dataclass
class _Piece:
    """The time up to a mark."""

    #: The script's time on the host.
    places: dict[str, int]
    mark: Mark | None
    #: How many came before it in its turn.
    position: int
    owner: Turn | Share | None = None
    #: Where it is a call of another activity, whether a profiler slowed that.
    is_profiled: bool | None = None
    #: Whether it is a turn's, and came before that turn's other activities.
    is_leading: bool = False

    def add(self, place: str, time_ns: int) -> None:
        owner = self.owner
        if owner:
            owner.duration_ns += time_ns
        if isinstance(owner, Turn):
            owner.places[place] = owner.places.get(place, 0) + time_ns
            if self.is_leading:
                owner.leading[place] = owner.leading.get(place, 0) + time_ns
        elif owner and self.is_profiled is None:
            owner.code_ns += time_ns if place == IN_CODE else 0
        elif owner and self.is_profiled:
            owner.profiled_ns += time_ns
        elif owner:
            owner.plain_ns += time_ns


class LoopLog:
    def __init__(self, timer: StepTimer, device: Device | None) -> None:
        self.turns: list[Turn] = []
        #: When the turn under way will be overdue. None within another activity's call.
        self.overdue_ns: int | None = None
        #: Another thread adds to this while a turn is overdue.
        self._glimpses: list[Glimpse] = []
        #: The script's time up to which they, or the other activities, account for the turn.
        self._seen_until_ns = 0
        #: How many of them came before the latest call of another activity.
        self._glimpses_kept = 0
        self._timer, self._device = timer, device
        self._turn: Turn | None = None
        self._activity: Activity | None = None
        self._is_profiled = False
        self._pieces: list[_Piece] = []
        self._pieces_read = self._position = 0
        #: On a device, those of the user's code that have been read, by their position.
        self._gaps: dict[int, list[Gap]] = defaultdict(list)
        #: Those whose owner is not yet known.
        self._waiting: list[_Piece] = []
        self._sampled: list[tuple[Turn, list[Glimpse], int]] = []
        self._recent: deque[int] = deque(maxlen=RECENT_TURNS)
        self._recent_code_ns: deque[int] = deque(maxlen=RECENT_TURNS)
        self._code_began_ns = self._long_holds = self._page_faults = 0
        self._traced_from_ns: int | None = None
        self._latest_slow: deque[int] = deque(maxlen=SLOW_TURNS)
        #: Whether rare work is due in this turn or very soon, by its period so far.
        self.expects_rare_work = False
        self._input_sizes: Counter[int] = Counter()
        self._core_wait_ns: int | None = None

    @property
    def is_full(self) -> bool:
        return len(self.turns) >= MOST_TURNS or len(self._pieces) + len(self._waiting) >= MOST_MARKS

    @property
    def awaits_more_turns(self) -> bool:
        inputs_vary = sizes_vary(self._input_sizes)
        return 0 < len(self._latest_slow) < OCCURRENCES or (inputs_vary and len(self.turns) < VARIED_TURNS)

    @property
    def unseen_wait_ns(self) -> float:
        """The longest wait for a device that our own work may hide in each turn, if it matters. Otherwise 0."""
        if not self._device or self._device.may_share_cores or not self.turns:
            return 0
        usual = [alike for alike in self._gaps.values() if 2 * len(alike) > len(self.turns)]
        wait_ns = max(map(unseen_wait_ns, usual), default=0)
        return wait_ns if wait_ns > UNSEEN_SHARE * statistics.median(turn.duration_ns for turn in self.turns) else 0

    def begin_turn(self, number: int) -> None:
        """Whatever came since the last turn's end is in no turn."""
        if self._turn is not None or not self.turns or self.turns[-1].number != number - 1:
            self._give(None)
        self._turn, self._activity, self._glimpses = Turn(number), None, []
        self._core_wait_ns, self._seen_until_ns = machine.core_wait_ns(), self._timer.script_ns()
        self._code_began_ns, self._traced_from_ns, self._position = self._timer.code_ns(), None, 0
        self._page_faults = machine.page_faults()
        self._note_tracing()
        self.overdue_ns = self._timer.clock() + _overdue_after_ns(self._recent) if self._recent else None
        if len(self._latest_slow) > 1:
            ahead = math.ceil(NOTICE_NS / max(1, min(self._recent)))
            due = (2 * later - earlier for earlier, later in itertools.combinations(self._latest_slow, 2))
            self.expects_rare_work = any(0 <= each - number <= ahead for each in due)

    def is_overdue(self) -> bool:
        """Another thread asks. Rare work in the user's code may be over before the whole turn is late."""
        timer, overdue_ns = self._timer, self.overdue_ns
        if overdue_ns is None or not timer.is_running:
            return False
        if timer.clock() > overdue_ns:
            return True
        recent_ns = self._recent_code_ns.copy()
        if timer.place != IN_CODE or not recent_ns:
            return False
        return self._code_ns > _overdue_after_ns(recent_ns) - (OVERDUE_NS if self.expects_rare_work else 0)

    @property
    def _code_ns(self) -> int:
        return self._timer.code_ns() - self._code_began_ns

    def begin_call(self, activity: Activity | None, is_apart: bool) -> None:
        """The time between two calls of an activity is its own. That before its first is not yet known to be."""
        if self._turn is None or (activity is None and self._activity is None):
            return
        if activity:
            share = self._turn.shares.setdefault(activity.number, Share())
            self.overdue_ns = None
            if activity is not self._activity:
                self._give(self._turn, is_leading=True)
            elif self._was_interrupted(share):
                self._give(self._turn)
            else:
                self._give(share)
                del self._glimpses[self._glimpses_kept :]
            self._glimpses_kept = len(self._glimpses)
            share.is_apart |= is_apart
        self._activity = activity

    def _was_interrupted(self, share: Share) -> bool:
        """By other work since its last call, such as a metric between two passes over validation sets."""
        self._cut()
        code_ns = sum(piece.places.get(IN_CODE, 0) for piece in self._waiting)
        is_long = code_ns > OTHER_WORK_NS and code_ns * share.calls > OTHER_WORK_CALLS * share.duration_ns
        return share.is_apart and share.calls >= OCCURRENCES and is_long

    def mark_device(self) -> None:
        """At each end of a call or a range, so that the device's time goes to the place that launched its work."""
        if self._device and self._turn and not self.is_full:
            self._cut()

    def note_profiling(self) -> None:
        """A profiler is on in the call under way."""
        if self._turn and self._activity:
            self._is_profiled = self._turn.has_profiled_activity = True
        elif self._turn:
            self._turn.is_profiled = True
            self._note_tracing()

    def _note_tracing(self) -> None:
        if self._traced_from_ns is None and sys.gettrace():
            self._traced_from_ns = sum(self._timer.own_ns().values())

    def end_call(self) -> None:
        if self._turn is None or self._activity is None:
            return
        share = self._turn.shares[self._activity.number]
        self._give(share, self._is_profiled)
        share.calls += 1
        if self._is_profiled:
            share.profiled_calls += 1
        self._is_profiled = False
        # If this was its last call, whatever follows is not the usual beginning of a turn.
        self.overdue_ns, self._seen_until_ns = self._timer.clock(), self._timer.script_ns()

    def add_stack(self, stack: Stack) -> None:
        """Of an overdue turn."""
        script_ns = self._timer.script_ns()
        span_ns, self._seen_until_ns = max(1, script_ns - self._seen_until_ns), script_ns
        self._glimpses.append(Glimpse(self._timer.clock(), span_ns, self._timer.place, stack, self._code_ns))

    def add(self, cause: Cause, elapsed_ns: int) -> None:
        if self._turn and self._activity is None:
            self._turn.causes[cause] = self._turn.causes.get(cause, 0) + elapsed_ns
        elif self._turn and self._activity and cause is Cause.COMPILING and self.overdue_ns is None:
            self._is_profiled = self._turn.shares[self._activity.number].has_compiled = True

    def end_turn(self, input_size: int) -> None:
        turn, self._turn, self.overdue_ns = self._turn, None, None
        if turn is None:
            return
        self._give(turn)
        turn.input_size, turn.page_faults = input_size, machine.page_faults() - self._page_faults
        turn.was_held, self._long_holds = self._timer.long_holds > self._long_holds, self._timer.long_holds
        if self._traced_from_ns is not None and not turn.shares:
            turn.traced_ns = sum(self._timer.own_ns().values()) - self._traced_from_ns
        self._input_sizes[input_size] += 1
        if self._device:
            turn.host_outside_ns = sum(turn.places.get(place, 0) for place in OUTSIDE_MODELS)
        if self._core_wait_ns is not None and not turn.shares:
            turn.causes[Cause.NO_CORE] = (machine.core_wait_ns() or 0) - self._core_wait_ns
        if self._recent and not turn.is_profiled and turn.duration_ns > _overdue_after_ns(self._recent):
            self._latest_slow.append(turn.number)
        if self._glimpses and self._recent:
            self._keep_glimpses(turn)
        self._recent.append(turn.duration_ns)
        self._recent_code_ns.append(self._code_ns)
        self.turns.append(turn)

    def drop_turn(self) -> None:
        self._turn = self.overdue_ns = None

    def finished(self, loop: Collection[CodeType], activities: Sequence[Activity]) -> list[Turn]:
        """With what came after the last step. It waits for a device."""
        self._move_to_device_clock()
        clock = Clock([piece.mark for piece in self._pieces if piece.mark])
        in_code_by_turn = []
        for turn, glimpses, usual_ns in self._sampled:
            in_activities = {code for number in turn.shares for code in activities[number].functions}
            by_place = sampled_times(with_device_idle(glimpses, clock), loop, in_activities)
            turn.sightings = list(sightings(by_place, usual_ns))
            in_code_by_turn.append((turn, by_place.get(IN_CODE, {})))
        name_together(in_code_by_turn)
        if self._turn is None:
            return self.turns
        # The script has ended, perhaps with the same checkpoint as it saves after each epoch.
        in_code = [each for each in self._glimpses if each.place == IN_CODE]
        in_activities = {code for number in self._turn.shares for code in activities[number].functions}
        last = replace(self._turn, has_step=False, duration_ns=0, leading={}, causes={})
        last.places = {IN_CODE: sum(each.span_ns for each in in_code)}
        last.sightings = list(sightings(sampled_times(in_code, loop, in_activities), 0))
        return [*self.turns, last] if last.shares or last.sightings else self.turns

    def _keep_glimpses(self, turn: Turn) -> None:
        """After another activity, the turn ends with the work of a usual one, which is no cause of its length."""
        usual_ns = round(statistics.median(self._recent))
        if turn.shares:
            kept = [each for each in self._glimpses if each.time_ns <= self._timer.paused_ns - usual_ns]
            self._sampled.append((turn, kept, 0))
        else:
            first, *others = self._glimpses
            glimpses = [first._replace(span_ns=max(1, first.span_ns - usual_ns)), *others]
            usual_code_ns = round(statistics.median(self._recent_code_ns))
            self._sampled.append((turn, list(beyond_usual_code(glimpses, self._code_ns, usual_code_ns)), usual_ns))

    def _cut(self) -> None:
        if places := self._timer.take_places():
            mark = queued_mark(self._device, self._timer) if self._device else None
            self._waiting.append(_Piece(places, mark, self._position))
            self._position += 1

    def _give(self, owner: Turn | Share | None, is_profiled: bool | None = None, is_leading: bool = False) -> None:
        self._cut()
        for piece in self._waiting:
            piece.owner, piece.is_profiled, piece.is_leading = owner, is_profiled, is_leading
            for place, time_ns in piece.places.items():
                piece.add(place, time_ns)
        if self._device:
            self._pieces += self._waiting
        self._waiting = []

    def _move_to_device_clock(self) -> None:
        """A piece is longer than on the host by what the device's backlog grew in it."""
        pieces = self._pieces[max(0, self._pieces_read - 1) :]
        if self._device is None or len(pieces) < 2:
            return
        marks = [piece.mark for piece in pieces if piece.mark]
        read_marks(self._device, marks)
        gaps = list(map(Gap, marks, marks[1:], (sum(piece.places.values()) for piece in pieces[1:])))
        for gap, piece in zip(gaps, pieces[1:]):
            if piece.places.keys() == {IN_CODE}:
                self._gaps[piece.position].append(gap)
        waiting = {position for position, alike in self._gaps.items() if waits_for_device(alike)}
        queue = Queue(self._device.may_share_cores)
        for gap, piece in zip(gaps, pieces[1:]):
            if gap.ours_ns > DRAINING_NS and isinstance(piece.owner, Turn):
                piece.owner.is_profiled = True
            only_loads = piece.places.keys() == {IN_DATA}
            on_device_ns = queue.time_of(gap, only_loads, waits=IN_CODE in piece.places and piece.position in waiting)
            for place, time_ns in piece.places.items():
                piece.add(place, on_device_ns * time_ns // max(1, gap.script_ns) - time_ns)
        self._pieces_read = len(self._pieces)


def _overdue_after_ns(recent_ns: Iterable[int]) -> int:
    return round(OVERDUE_RATIO * statistics.median(recent_ns)) + OVERDUE_NS
