"""Tries one idea: builds it, races it against the original, and judges its outputs as far as its speed deserves."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from layerprof_probe.protocol.commands import FailureKind

from ..._analysis.diff import speed
from ..._analysis.diff.accuracy import Estimate
from ..._analysis.text import tuning_notes as says
from ..._analysis.tuning.criteria import MARGIN, Criteria
from ..._analysis.tuning.result import ORIGINAL, Status, Trial
from ..._model.errors import InputError, ModelError
from ..._model.ideas import Idea
from ..runner import Runner
from ..variant import Variant
from .budget import Budget
from .examples import Split
from .reference import Judged, Reference, VariantFailed
from .workshop import Workshop

#: A variant must be this much faster than the leader to take its place, since the earlier one is the simpler.
LEAST_STEP = 1.03
#: Within this ratio of the leader, a few bursts cannot tell, and the two race for longer.
NEAR, LONGER = 1.15, 3
RACE_SECONDS, FEWEST_STEPS, MOST_STEPS, MOST_RACED_EXAMPLES = 0.35, 3, 2000, 24
#: Layers are ranked on the examples that a variant changes most, since those are the ones that break a rule.
WORST_EXAMPLES = 4
#: One variant may take this share of the time to be built and loaded, or else these seconds.
LARGEST_SHARE, LEAST_PATIENCE_SECONDS = 0.4, 30


@dataclass(frozen=True)
class Bench:
    runner: Runner
    original: Variant
    workshop: Workshop
    reference: Reference
    split: Split
    criteria: Criteria
    budget: Budget
    step_seconds: float

    def tried(self, idea: Idea, leader: Idea, leading: Trial) -> Trial:
        trial = Trial(idea.title, idea.runtime, Status.OK)
        try:
            with self.failures_noted():
                self.runner.report(f"{idea.title}: Building", 0, 0)
                variant = self.workshop.variant(idea)
                trial = replace(trial, file_bytes=self._file_bytes(idea))
                trial = replace(trial, speedup=self._race(self.original, variant, self.step_seconds))
            return self._judged(idea, variant, trial, leader, leading)
        except VariantFailed as error:
            return self.failed(trial, error)
        finally:
            self.tidy()

    @contextmanager
    def failures_noted(self) -> Iterator[None]:
        patience = max(LEAST_PATIENCE_SECONDS, LARGEST_SHARE * self.budget.seconds)
        try:
            with self.runner.processes.deadline.within(min(patience, self.budget.left_to_search)):
                yield
        except (InputError, ModelError) as error:
            raise VariantFailed(error) from None

    def failed(self, trial: Trial, error: VariantFailed) -> Trial:
        if error.failure.kind is FailureKind.TIMED_OUT and self.budget.left_to_search <= 0:
            return Trial(trial.name, trial.runtime, Status.SKIPPED, says.time_ran_out())
        return replace(trial, status=Status.FAILED, reason=says.variant_failed(error.failure.reason))

    def criteria_for(self, idea: Idea) -> Criteria:
        return replace(self.criteria, loses_precision=idea.loses_precision, is_float32=idea.is_float32)

    def tidy(self) -> None:
        """That one variant did not fit beside the original says nothing of the next."""
        self.runner.close_all()
        self.runner.processes.one_at_a_time = False

    def with_figures(self, trial: Trial, found: Judged) -> Trial:
        accuracy, standing = found.accuracy, found.standing
        cosine, sqnr = accuracy.worst("cosine"), accuracy.worst("sqnr_db")
        labelled = accuracy.worst_labels()
        return replace(
            trial,
            status=Status.REJECTED if standing.breach else Status.OK,
            reason=standing.breach,
            allowed_noise=standing.allowed_noise if standing.breach else None,
            cosine=cosine.cosine if cosine else None,
            sqnr_db=sqnr.sqnr_db if sqnr else None,
            top1_agreement_pct=labelled.labels.pct.value if labelled and labelled.labels else None,
            metric=accuracy.metric.value if accuracy.metric else None,
            examples=len(accuracy.examples),
        )

    def _judged(self, idea: Idea, variant: Variant, trial: Trial, leader: Idea, leading: Trial) -> Trial:
        is_near = 1 / NEAR < speedup_of(trial) / speedup_of(leading) < NEAR
        for found in self.reference.judged(variant, self.split.search, self.criteria_for(idea), MARGIN):
            if is_near and not (found.standing.breach and found.standing.is_settled):
                trial, is_near = replace(trial, speedup=self._against_the_leader(variant, leader, leading)), False
            trial = self.with_figures(trial, found)
            first_sqnr_db = trial.sqnr_db if trial.first_sqnr_db is None else trial.first_sqnr_db
            trial = replace(trial, first_sqnr_db=first_sqnr_db, worst_examples=_worst_examples(found))
            if found.standing.is_settled or trial.examples == len(self.split.search):
                break
            if speedup_of(trial) <= LEAST_STEP * speedup_of(leading):
                reason = says.not_faster_than("the original" if leading.name == ORIGINAL else leading.name)
                return replace(trial, status=Status.REJECTED, reason=reason, allowed_noise=None, is_dropped=True)
            if self.budget.left_to_search <= 0:
                return replace(trial, status=Status.SKIPPED, reason=says.time_ran_out(), allowed_noise=None)
        return trial

    def _against_the_leader(self, variant: Variant, leader: Idea, leading: Trial) -> Estimate:
        """Its speed-up over the original, by way of a longer race with the leader."""
        assert leading.speedup
        with self.failures_noted():
            rival = self.original if leading.name == ORIGINAL else self.workshop.variant(leader)
            ratio = self._race(rival, variant, self.step_seconds / speedup_of(leading), LONGER)
        return speed.product(leading.speedup, ratio)

    def _race(self, a: Variant, b: Variant, step_seconds: float, length: int = 1) -> Estimate:
        steps = max(FEWEST_STEPS, min(MOST_STEPS, round(RACE_SECONDS / step_seconds)))
        files = [each.file for each in self.split.calibration[-min(steps, MOST_RACED_EXAMPLES) :]]
        return speed.of_one_pair(*self.runner.race([a, b], files, length * steps))

    def _file_bytes(self, idea: Idea) -> int | None:
        return sum(file.stat().st_size for file in self.workshop.built(idea.builds).files) if idea.builds else None


def speedup_of(trial: Trial) -> float:
    return trial.speedup.value if trial.speedup else 0


def _worst_examples(found: Judged) -> list[int]:
    known = [(each.sqnr_db, place) for place, each in enumerate(found.accuracy.examples) if each.sqnr_db is not None]
    return [place for _, place in sorted(known)[:WORST_EXAMPLES]]
