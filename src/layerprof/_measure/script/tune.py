"""Tries changes on a script, and finds the fastest set of them under which it still computes the same."""

import functools
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from layerprof_probe.protocol.commands import FailureKind
from layerprof_probe.protocol.messages import ScriptRequest
from layerprof_probe.protocol.notes import Note
from layerprof_probe.protocol.trials import CHECKED_STEPS, TrialRequest, TrialResult

from ..._analysis.diff import training
from ..._analysis.diff.accuracy import Estimate
from ..._analysis.diff.speed import Speed
from ..._analysis.tables import loop
from ..._analysis.text import script_notes as says
from ..._analysis.tuning import loop_speed
from ..._analysis.tuning.result import ORIGINAL, ScriptCosts, Status, Trial, Tuning, Winner
from ..._analysis.tuning.script_subject import subject_of
from ..._model.errors import InputError
from ..._model.ideas import Effect, ScriptIdea
from ..._model.recording import Recording
from ..._runtimes import all_runtimes, runtime
from ..tune.budget import Budget
from . import result
from .trials import Job, TrialProcess, Trials, check_ran

#: A trial times this many seconds of the loop, in at least and at most so many steps.
SECONDS, FEWEST_STEPS, MOST_STEPS = 2, 8, 2000
#: The shares of all the time that the recording, and the steps of one trial, may take.
RECORDING_SHARE, TRIAL_SHARE = 0.12, 1 / 25
#: From this share of the loop, its other work must be in a trial too.
LEAST_OTHER_SHARE = 0.05
#: A change must win this much, and its interval must lie above the second figure.
CLEAR, CLEAR_LOW = 1.05, 1.02
FEWEST_ROUNDS, MOST_ROUNDS = 3, 5
#: A trial hangs if it takes this many times as long as the plain one, and this much more.
HUNG_RATIO, HUNG_SECONDS = 4, 20


@dataclass
class _Candidate:
    idea: ScriptIdea
    #: For each round: the plain script's result, and its own.
    pairs: list[tuple[TrialResult, TrialResult]] = field(default_factory=list)
    speed: Speed | None = None
    #: Set once it is out.
    status: Status | None = None
    reason: Note | None = None

    @property
    def gain(self) -> float:
        return self.speed.speed_up if self.speed else 0

    @property
    def interval(self) -> tuple[float, float]:
        return (self.speed and self.speed.interval) or (0, math.inf)

    @property
    def is_clear(self) -> bool:
        is_sure = len(self.pairs) >= FEWEST_ROUNDS or (len(self.pairs) > 1 and self.interval[0] > 1.2)
        return not self.status and is_sure and self.gain >= CLEAR and self.interval[0] > CLEAR_LOW

    @property
    def needs_rounds(self) -> bool:
        return not self.status and len(self.pairs) < (FEWEST_ROUNDS if self.is_clear else MOST_ROUNDS)


def tune(trials: Trials, command: Sequence[str], steps: int | None, budget: Budget) -> Tuning:
    script = command[0]
    request = ScriptRequest(stop=True, command=list(command), seconds=RECORDING_SHARE * budget.seconds)
    job = Job(request, most_seconds=max(budget.left, HUNG_SECONDS))
    (process,) = trials.round([job], lambda: budget.report("Recording the script", 0, 0))
    first = check_ran(process, script)
    recording = result.read(process.folder, script)
    ideas = runtime(recording.manifest.runtime).script_ideas
    if ideas is None:
        able = " and ".join(each.title for each in all_runtimes() if each.script_ideas)
        raise InputError(
            f"tune can change only {able} scripts, and {script} runs {runtime(recording.manifest.runtime).title}. "
            f"Change a copy yourself, and run: layerprof compare {script} COPY.py"
        )
    search = _Search(trials, replace(request, seconds=None), recording, first, steps, budget)
    search.run(list(ideas(subject_of(recording, first))))
    return search.tuning()


class _Search:
    def __init__(
        self,
        trials: Trials,
        request: ScriptRequest,
        recording: Recording,
        first: TrialResult,
        steps: int | None,
        budget: Budget,
    ) -> None:
        self._trials, self._request, self._recording, self._budget = trials, request, recording, budget
        self._asked, self._unseen_us = _trial_size(recording, steps, budget.seconds)
        self._other_us = self._unseen_us
        self._candidates: list[_Candidate] = []
        self._plain: list[TrialResult] = []
        #: The recording's values, which tell whether the script is repeatable before it has had a second trial.
        self._first = first
        steps_ns = 1000 * _turn_us(recording) * ((self._asked.timed_steps or 0) + (self._asked.warm_steps or 0))
        self._trial_seconds = ((first.startup_ns or 0) + steps_ns) / 1e9 + 1
        self._best: _Candidate | None = None

    def run(self, ideas: Sequence[ScriptIdea]) -> None:
        for idea in ideas:
            self._candidates.append(
                _Candidate(idea, status=Status.SKIPPED if idea.why_not else None, reason=idea.why_not)
            )
        singles = [each for each in self._candidates if not each.idea.compiles]
        compiling = [each for each in self._candidates if each.idea.compiles and not each.status]
        # Half of the time is kept for the later rounds.
        affordable = max(1, int(self._budget.left / 2 / self._trial_seconds) - 1)
        for candidate in [each for each in singles if not each.status][affordable:]:
            candidate.status, candidate.reason = Status.SKIPPED, says.no_time_for_trial()
        self._settle(singles)
        for candidate in compiling:
            self._add_on_top(candidate)

    def _settle(self, singles: list[_Candidate]) -> None:
        """The winners so far are combined at once, so that their combination has its rounds beside theirs."""
        while True:
            combined = self._combination(singles)
            waiting = [each for each in (*filter(None, [combined]), *singles) if each.needs_rounds]
            affordable = int(self._budget.left / self._trial_seconds) - 1
            if not waiting or affordable < 1:
                break
            self._round(sorted(waiting, key=lambda each: -each.gain if each.pairs else -math.inf)[:affordable])
        clear = [each for each in (*singles, *filter(None, [combined])) if each.is_clear]
        self._best = max(clear, key=lambda each: each.gain, default=None)

    def _combination(self, singles: list[_Candidate]) -> _Candidate | None:
        members: list[ScriptIdea] = []
        for each in sorted(singles, key=lambda each: -each.gain):
            is_winning = each.is_clear or (each.needs_rounds and each.gain >= CLEAR)
            if is_winning and not any(each.idea.families & other.families for other in members):
                members.append(each.idea)
        if len(members) < 2:
            return None
        idea = functools.reduce(ScriptIdea.plus, [each.idea for each in singles if each.idea in members])
        if not any(each.idea == idea for each in self._candidates):
            for earlier in self._candidates:
                if len(earlier.idea.edits) > 1 and earlier not in singles and earlier.needs_rounds:
                    earlier.reason = says.combination_replaced()
            self._candidates.append(_Candidate(idea))
        return next(each for each in self._candidates if each.idea == idea)

    def _add_on_top(self, candidate: _Candidate) -> None:
        best = self._best
        if best:
            candidate.idea = best.idea.plus(candidate.idea)
        self._candidates.append(self._candidates.pop(self._candidates.index(candidate)))
        while candidate.needs_rounds and self._budget.left > 3 * self._trial_seconds:
            self._round([candidate])
            bar = best.gain if best else 1
            if not candidate.status and candidate.gain < CLEAR * bar and best:
                candidate.status, candidate.reason = Status.OK, says.no_gain_on_top(best.idea.name)
        if candidate.is_clear and candidate.interval[0] > (CLEAR * best.gain if best else 1):
            self._best = candidate

    def _round(self, candidates: Sequence[_Candidate]) -> None:
        patience = HUNG_RATIO * self._trial_seconds + HUNG_SECONDS
        jobs = [Job(self._request, self._asked, max(patience, self._budget.left))]
        for each in candidates:
            seconds = self._budget.left - 2 * self._trial_seconds if each.idea.compiles else patience
            jobs.append(Job(self._request, replace(self._asked, changes=dict(each.idea.changes)), seconds))
        stage, began = f"Trying {', '.join(each.idea.name for each in candidates)}", time.monotonic()
        plain, *others = self._trials.round(jobs, lambda: self._budget.report(stage, 0, 0))
        self._plain.append(check_ran(plain, self._request.command[0]))
        self._unseen_us = min(self._unseen_us, self._not_seen_us())
        if len(self._plain[-1].turns_ns) < 2:
            raise InputError(
                f"{self._request.command[0]} has too few steps to time. Run it for at least "
                f"{(self._asked.warm_steps or 0) + FEWEST_STEPS}."
            )
        if not any(each.failure or candidate.idea.compiles for each, candidate in zip(others, candidates, strict=True)):
            self._trial_seconds = (time.monotonic() - began) / len(jobs)
        for candidate, process in zip(candidates, others, strict=True):
            self._judge(candidate, process)

    def _not_seen_us(self) -> float:
        """The plain trial's steps may have had some of the loop's other work after all."""
        turns_ns = self._plain[-1].turns_ns or [0]
        return max(0, self._other_us - (statistics.mean(turns_ns) - statistics.median(turns_ns)) / 1000)

    def _judge(self, candidate: _Candidate, process: TrialProcess) -> None:
        plain, own = self._plain[-1], process.result
        if own is None:
            candidate.status, candidate.reason = _why_failed(candidate.idea, process)
            return
        if len(own.turns_ns) != len(plain.turns_ns):
            candidate.status = Status.REJECTED
            candidate.reason = says.trial_ended_early(len(own.turns_ns), len(plain.turns_ns))
            return
        candidate.pairs.append((plain, own))
        sides = ([pair[side].turns_ns for pair in candidate.pairs] for side in range(2))
        candidate.speed = loop_speed.of_rounds(next(sides), next(sides), self._unseen_us)
        itself = training.distance(plain.steps, (self._plain[-2] if len(self._plain) > 1 else self._first).steps)
        if harm := training.harm(training.distance(plain.steps, own.steps), candidate.idea.effect, itself):
            candidate.status, candidate.reason = Status.REJECTED, harm
        elif candidate.gain < CLEAR_LOW + 0.01 * (len(candidate.pairs) - 1) or candidate.interval[1] < CLEAR:
            candidate.status, candidate.reason = Status.OK, says.gain_is_not_clear()

    def tuning(self) -> Tuning:
        manifest, best = self._recording.manifest, self._best
        turns_us = [statistics.mean(each.turns_ns) / 1000 + self._unseen_us for each in self._plain]
        original = Trial(ORIGINAL, manifest.runtime or "", Status.OK, speedup=Estimate(1))
        tuning = Tuning(
            model=manifest.model,
            machine=manifest.machine_title(),
            rules=[],
            original_us=statistics.mean(turns_us) if turns_us else _turn_us(self._recording),
            trials=[original, *map(self._row, self._candidates)],
            winner=None,
            notes=[says.loop_partly_timed(self._asked.timed_steps or 0, self._unseen_us)] if self._unseen_us else [],
            is_script=True,
        )
        unsure = [each for each in self._candidates if each.pairs and each.needs_rounds and not each.is_clear]
        fastest = max(unsure, key=lambda each: each.gain, default=None)
        if fastest and fastest.gain > CLEAR * (best.gain if best else 1):
            tuning.notes.append(says.faster_change_unconfirmed(fastest.idea.name, fastest.gain))
        if best and best.speed:
            edited = {edit.location for edit in best.idea.edits}
            tuning.lines = {place: code for place, code in self._recording["lines"].rows() if place in edited}
            found, costs = _distance(best), _costs(best)
            what = "gradients" if found.is_training else "outputs"
            checked = says.trial_checked(what, _pct(found.first), _pct(found.worst_loss), found.loss_steps)
            tuning.winner, tuning.original_us = Winner(best.idea.name, best.speed, [("", checked)]), best.speed.a_us
            if (costs.startup_us or 0) > 2e6:
                saved_us = best.speed.a_us - best.speed.b_us
                tuning.notes.append(says.cost_is_repaid(costs.startup_us or 0, (costs.startup_us or 0) / saved_us))
        return tuning

    def _row(self, candidate: _Candidate) -> Trial:
        status, reason, speed = candidate.status, candidate.reason, candidate.speed
        if status is None and not candidate.is_clear:
            has_had_rounds = len(candidate.pairs) >= FEWEST_ROUNDS
            status = Status.OK if candidate.pairs else Status.SKIPPED
            reason = reason or (says.gain_is_not_clear() if has_had_rounds else says.no_time_for_trial())
        return Trial(
            candidate.idea.name,
            self._recording.manifest.runtime or "",
            status or Status.OK,
            reason,
            Estimate(speed.speed_up, speed.interval) if speed else None,
            edits=list(candidate.idea.edits),
            costs=_costs(candidate) if candidate.pairs else None,
        )


def _why_failed(idea: ScriptIdea, process: TrialProcess) -> tuple[Status, Note]:
    assert process.failure
    if process.failure.kind is not FailureKind.TIMED_OUT:
        return Status.FAILED, says.trial_failed(process.failure.reason[:300])
    if idea.compiles:
        return Status.SKIPPED, says.no_time_for_trial()
    return Status.FAILED, says.trial_hung(process.job.most_seconds or 0)


def _turn_us(recording: Recording) -> float:
    return float(loop.activities(recording)["total_us"].sum()) / loop.step_count(recording) or 1


def _trial_size(recording: Recording, steps: int | None, seconds: float) -> tuple[TrialRequest, float]:
    """With the time in a turn of the loop that so few steps will not see."""
    turn_us, turns = _turn_us(recording), loop.step_count(recording)
    other_share = 1 - loop.steps_pct(recording) / 100
    affordable = max(FEWEST_STEPS, int(1e6 * TRIAL_SHARE * seconds / turn_us))
    variation = recording.manifest.variation
    # The recorded stretch has whole cycles of whatever else the loop does.
    period = turns if other_share > LEAST_OTHER_SHARE else (variation and variation.period) or 1
    wanted = min(MOST_STEPS, max(FEWEST_STEPS, min(affordable, math.ceil(1e6 * SECONDS / turn_us))))
    whole_periods = period * math.ceil(wanted / period)
    timed = steps or (whole_periods if whole_periods <= 2 * affordable else wanted)
    loader = recording.manifest.usage and recording.manifest.usage.loader
    # Workers get ahead while the first steps are slow.
    warm = CHECKED_STEPS + min(2 + (4 if loader else 0), max(2, turns // 8))
    request = TrialRequest(warm, timed, burst_steps=max(1, timed // 16))
    return request, other_share * turn_us if timed < period else 0


def _distance(candidate: _Candidate) -> training.Distance:
    plain, own = candidate.pairs[0]
    return training.distance(plain.steps, own.steps)


def _pct(share: float | None) -> float | None:
    return 100 * share if share is not None and math.isfinite(share) else None


def _costs(candidate: _Candidate) -> ScriptCosts:
    """A compiler's first start is the slow one, and its cache may be gone next time."""
    found, idea = _distance(candidate), candidate.idea
    peaks = [own.peak_bytes - plain.peak_bytes for plain, own in candidate.pairs if own.peak_bytes and plain.peak_bytes]
    starts = [(own.startup_ns or 0) - (plain.startup_ns or 0) for plain, own in candidate.pairs]
    alters = ["the precision"] if idea.effect is Effect.PRECISION else []
    return ScriptCosts(
        gradient_error_pct=_pct(found.first),
        loss_error_pct=_pct(found.worst_loss),
        extra_bytes=round(statistics.median(peaks)) if peaks else None,
        startup_us=(max(starts) if idea.compiles else statistics.median(starts)) / 1000,
        alters=[*alters, "the random stream"] if idea.alters_random_stream else alters,
    )
