"""The steps of one loop, and the recorders that watch them."""

from __future__ import annotations

import math
import tempfile
import time
from collections import Counter
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..protocol.messages import Pass, RangeTime, Request, ScriptStep
from ..runtimes.base import Context
from ..timing.session import PLAIN_PASSES, Session
from .calls import Call, Signal, Subject
from .ledger import Ledger
from .sampler import Sampler, Samples
from .schedule import Needs, Schedule

#: Why a step was not counted.
VALIDATION = "they ran a validation loop"


@dataclass
class Turn:
    """One turn of the loop."""

    #: None for one that is not to be counted.
    pass_: Pass | None
    start_ns: int
    #: How many of the loop's iterations came before it.
    number: int = 0
    duration_ns: int = 0
    ranges: list[RangeTime] = field(default_factory=list)
    samples: Samples = field(default_factory=Counter)
    #: The title of each call's signal, or else its phase, with its inputs' shapes.
    calls: list[tuple[str, tuple[tuple[int, ...], ...]]] = field(default_factory=list)
    evaluations: set[Hashable] = field(default_factory=set)


class Take:
    """A recorder is switched on only at its first call in a step, so none is on while a script winds up."""

    def __init__(self, signal: Signal, folder: Path, ledger: Ledger, schedule: Schedule, skip: int) -> None:
        self.signal, self.schedule, self.skip = signal, schedule, skip
        #: Those that are counted.
        self.turns: list[Turn] = []
        #: How many turns have ended, and when the last counted one did.
        self.ended = self.ended_ns = 0
        #: Steps whose recording was stopped part of the way through.
        self.interrupted: list[ScriptStep] = []
        self.sessions: dict[Subject, Session] = {}
        self.contexts: dict[Subject, Context] = {}
        self.is_complete = self.is_training = self.has_model = False
        self._folder, self._ledger, self._sampler = folder, ledger, Sampler(ledger)
        self._origin = time.perf_counter_ns()
        self._turn = Turn(None, 0)
        self._evaluations: Counter[Hashable] = Counter()
        self._needs = Needs()
        #: What is switched on: for the step, and for a pass, which may go on into the next step.
        self._step, self._pass = ExitStack(), ExitStack()
        self._stepping: list[Subject] = []
        self._recording: list[Subject] = []
        self._last_pass: Pass | None = None

    @property
    def is_instrumented(self) -> bool:
        return bool(self._stepping)

    @property
    def is_profiling(self) -> bool:
        return any(self.sessions[each].recorder.uses_profiler for each in self._recording)

    def begin_call(self, call: Call, is_outermost: bool) -> None:
        turn, subject = self._turn, call.subject
        if self.is_complete:
            return
        if is_outermost:
            self._note(call)
        if subject not in self._stepping and is_outermost:
            session = self._session(subject)
            if turn.pass_ is Pass.LATENCY and len(turn.calls) == 1 and session.recorder.takes_turns:
                turn.pass_ = self.schedule.balanced(sum(map(math.prod, call.shapes)), self._ledger.elapsed_ns)
            self._switch_on(subject)
        self.mark(subject, call.phase)

    def mark(self, subject: Subject, phase: str) -> None:
        if subject in self._stepping:
            self.sessions[subject].recorder.mark_phase(phase)

    def abandon(self, reason: str | None = None) -> None:
        """The step under way is not counted, and nothing stays switched on."""
        if reason and self._turn.pass_:
            turn, elapsed_ns = self._turn, self._now() - self._turn.start_ns
            step = ScriptStep(turn.number, self._turn.pass_, turn.start_ns, elapsed_ns, interruption=reason)
            self.interrupted.append(step)
        is_recorded, self._turn.pass_ = self._turn.pass_ is not None, None
        stepping = [self.sessions[subject] for subject in self._stepping] if is_recorded else []
        self._end_step()
        for session in stepping:
            if session.recorder.takes_turns:
                session.recorder.forget()
                session.steps.pop()
            else:
                session.steps[-1] = replace(session.steps[-1], warmup=True)
        self._end_pass()

    def end_turn(self, workers: int) -> None:
        """The next begins."""
        turn = self._turn
        turn.duration_ns, turn.ranges = self._ledger.turn()
        turn.samples = self._sampler.take()
        self.ended += 1
        self._evaluations.update(turn.evaluations)
        self._end_step()
        if self._needs.takes_turns and turn.pass_ is not Pass.FUNCTIONS:
            self._end_pass()
        if turn.pass_:
            self.turns.append(turn)
            self.ended_ns = self._now()
            self.schedule.count(turn.pass_, self.ended_ns - turn.start_ns)
        self._begin_turn(workers)

    def restart_turn(self) -> None:
        """The time since the last turn was spent waiting, and is no part of this one."""
        self._ledger.turn()
        self._turn.start_ns = self._now()

    def _begin_turn(self, workers: int) -> None:
        recorders = [session.recorder for session in self.sessions.values()]
        self._needs = Needs(
            any(each.times_operators for each in recorders),
            [pass_ for each in recorders for pass_ in each.single],
            all(each.takes_turns for each in recorders),
            workers,
        )
        pass_ = self.schedule.next(self._needs) if self.ended >= self.skip else None
        self.is_complete = pass_ is None and self.ended >= self.skip
        if pass_ is not self._last_pass:
            self._end_pass()
        if pass_ is Pass.FUNCTIONS and self._last_pass is None:
            self._pass.enter_context(self._sampler.sampling())
        self._last_pass = pass_
        self._sampler.take()
        self._turn = Turn(pass_, self._now(), self.ended)
        # On a GPU the pass goes on, and its steps are whole turns.
        for subject in self._recording:
            self._switch_on(subject)

    def _note(self, call: Call) -> None:
        self._turn.calls.append((call.signal.title if call.signal else call.phase, call.shapes))
        self.is_training |= call.phase == "backward"
        self.has_model |= bool(call.site)
        if call.is_evaluation and call.signal:
            self._turn.evaluations.add(call.signal.key)
            # A frozen teacher runs in every turn, and validation in few.
            if self.is_training and 2 * self._evaluations[call.signal.key] < self.ended - 1:
                self.abandon(VALIDATION)

    def _session(self, subject: Subject) -> Session:
        if subject not in self.sessions:
            context = Context(Request(), Path(tempfile.mkdtemp(dir=self._folder)), ExitStack())
            self.contexts[subject] = context
            self.sessions[subject] = Session(subject.recorder(context), origin=self._origin)
        return self.sessions[subject]

    def _switch_on(self, subject: Subject) -> None:
        pass_, session = self._turn.pass_, self.sessions[subject]
        if pass_ is None and self.ended == self.skip - 1:
            self._step.enter_context(session.recorder.watching())
            self._stepping.append(subject)
        elif pass_ and pass_ not in PLAIN_PASSES and session.recorder.has(pass_):
            is_first = subject not in self._recording
            if is_first:
                self._pass.enter_context(session.recording(pass_))
                self._recording.append(subject)
            # A profiler loses the first kernels after it starts.
            loses_kernels = is_first and pass_ is Pass.LAYERS and not session.recorder.takes_turns
            self._step.enter_context(session.step(warmup=loses_kernels))
            self._stepping.append(subject)

    def _end_step(self) -> None:
        self._stepping = []
        self._step.close()

    def _end_pass(self) -> None:
        self._recording, self._last_pass = [], None
        self._pass.close()

    def _now(self) -> int:
        return time.perf_counter_ns() - self._origin
