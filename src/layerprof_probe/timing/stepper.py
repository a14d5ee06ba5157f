"""Runs a workload's steps under a pass, and remembers what each of them ran."""

from __future__ import annotations

from collections import defaultdict

from ..protocol.collector import collector_paused
from ..protocol.messages import PLAIN_PASSES, Pass
from ..protocol.variation import times_are_suspect
from ..runtimes.base import Work, Workload
from .session import Session


class Stepper:
    def __init__(self, workload: Workload, session: Session) -> None:
        self.workload, self.session, self.recorder = workload, session, session.recorder
        #: By pass. That of warm-up is under the latency's.
        self.work: dict[Pass, list[Work]] = defaultdict(list)
        self._warmup_steps = 0

    def warm_up(self, watched: bool) -> int:
        self._warmup_steps += 1
        if not watched:
            return self._step(Pass.LATENCY, warmup=True)
        with self.recorder.watching():
            duration = self._step(Pass.LATENCY, warmup=True)
        self.work[Pass.LATENCY] += self.recorder.work
        return duration

    def visit(self, pass_: Pass, count: int = 1, uncounted: int = 0) -> int:
        """Consecutive steps. Returns the time that it all took, with switching the pass on and off."""
        start = self.session.now()
        with self.session.recording(pass_):
            for number in range(uncounted + count):
                self._step(pass_, warmup=number < uncounted)
        if pass_ not in PLAIN_PASSES:
            self.work[pass_] += self.recorder.work
        return self.session.now() - start

    def discard(self) -> None:
        self.session.discard()
        self.work.clear()

    def durations(self, pass_: Pass) -> list[int]:
        return [step.duration_ns for step in self.session.steps[self._warmup_steps :] if step.pass_ is pass_]

    def parts(self, pass_: Pass) -> set[int]:
        return {part for work in self.work[pass_] for part in work.parts}

    def work_differed(self) -> bool:
        return any(len({work.fingerprint for work in listed}) > 1 for listed in self.work.values())

    def times_are_suspect(self, is_finished: bool) -> bool:
        return times_are_suspect(self.session.steps[self._warmup_steps :], is_finished)

    def _step(self, pass_: Pass, warmup: bool) -> int:
        self.workload.prepare_step()
        # The garbage of instrumentation must not be collected at some layer's expense.
        with collector_paused(), self.session.step(warmup) as timing:
            if pass_ is Pass.NATIVE:
                timing.duration_ns = self.workload.native_step()
            else:
                self.workload.step()
            timing.first_token_ns = self.workload.first_token_ns
        return self.session.steps[-1].duration_ns
