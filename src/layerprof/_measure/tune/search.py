"""Chooses what to try next, from the profile and from what has been tried."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.notes import Note

from ..._analysis.diff.accuracy import Estimate
from ..._analysis.text import tuning_notes as says
from ..._analysis.tuning.result import ORIGINAL, Status, Trial
from ..._model.ideas import Idea, Subject
from ..._runtimes.base.runtime import Tuner
from . import mixed
from .bench import LEAST_STEP, Bench, speedup_of
from .examples import Sizes
from .mixed import Harmful
from .reference import VariantFailed

#: Ranking a variant's layers takes about this long, and is worth it if that variant leads by this much.
RANKING_SECONDS, WORTH_MIXING = 10, 1.08
MOST_MIXTURES = 4
#: None is tried if this many times as many layers seem to be needed in float as it can afford.
HOPELESS = 1.5
#: A graph's runtime has fused and laid out what it can, so options in the model's own framework seldom beat it by more.
OVER_GRAPHS = 1.25
#: A trial takes about this many of the original's steps, besides its building.
STEPS_IN_A_TRIAL = 30
#: With time for this many, it is not short.
AMPLE_TRIALS = 8


@dataclass
class Learnt:
    """What a second run goes on from."""

    sizes: Sizes
    trials: dict[str, Trial] = field(default_factory=dict)
    #: By a quantised variant's name: its layers, most harmful first, and those that it slows.
    rankings: dict[str, list[Harmful]] = field(default_factory=dict)
    slowed: dict[str, list[Harmful]] = field(default_factory=dict)
    #: The criteria's, after misses on the held-out examples.
    floors: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Scope:
    subject: Subject
    #: Those that the winner may use, and all that can tune.
    runtimes: Collection[str]
    tuners: dict[str, Tuner]
    #: Whether the original is itself a graph that other forms can be made of.
    is_graph: bool
    #: The most that anything can win in float32.
    float32_ceiling: float
    #: What stands in an idea's way, whatever its speed.
    obstacle: Callable[[Idea], Note | None]


class Search:
    def __init__(self, bench: Bench, scope: Scope, learnt: Learnt, save: Callable[[], None]) -> None:
        self._bench, self._scope, self._learnt, self._save = bench, scope, learnt, save
        manifest = scope.subject.manifest
        is_float32 = scope.subject.precision == "float32" and not manifest.runs_on_device
        self._original = Idea("", str(manifest.runtime), is_float32=is_float32)
        self.trials = learnt.trials
        self.trials[ORIGINAL] = Trial(ORIGINAL, self._original.runtime, Status.OK, speedup=Estimate(1.0))
        #: Those of the latest pass, in order, and the most that each could win, where that is known.
        self.ideas: dict[str, Idea] = {}
        self._ceilings: dict[str, float] = {}

    def explore(self) -> str:
        """Returns the leader's name. What has been tried is not tried again, so a later pass only fills gaps."""
        self.ideas, self._ceilings = {ORIGINAL: self._original}, {}
        if graph := self._graph():
            # Another runtime seldom wins as much as another type, so where time is short it must wait.
            if self._has_time(AMPLE_TRIALS * STEPS_IN_A_TRIAL * self._bench.step_seconds):
                for idea in self._ways_to_run(graph):
                    self._consider(idea)
            forms = [form for tuner in self._scope.tuners.values() for form in tuner.forms(self._scope.subject, graph)]
            for _, family in itertools.groupby(forms, lambda form: form.family):
                self._try_family([idea for form in family for idea in self._ways_to_run(form)])
            for idea in self._ways_to_run(graph):
                self._consider(idea)
            self._mend_slowed()
        for name in self._scope.runtimes:
            for addition in self._scope.tuners[name].additions(self._scope.subject):
                self._add(addition, name)
        self._add_threads()
        return self.leader()

    def leader(self, among: Callable[[str], bool] = lambda name: True) -> str:
        best = ORIGINAL
        for name in filter(among, self.ideas):
            trial = self.trials.get(name)
            if trial and trial.status is Status.OK and (self._beats(speedup_of(trial), best) or not among(best)):
                best = name
        return best

    def learn_from_miss(self, searched: Trial, allowed_noise: float) -> None:
        """Of a variant that passed the search, as it was then, and failed on the held-out examples."""
        if searched.sqnr_db is not None:
            self._bench.criteria.raise_floor(searched.name, searched.sqnr_db, allowed_noise)
        for name, trial in self.trials.items():
            is_open = trial.status is Status.OK or trial.is_dropped
            if is_open and (below := self._bench.criteria.below_floor(trial.sqnr_db)):
                rejected = replace(trial, status=Status.REJECTED, reason=below.breach, is_dropped=False)
                self.trials[name] = replace(rejected, allowed_noise=below.allowed_noise)
        self._save()

    def _beats(self, speedup: float, name: str) -> bool:
        return speedup > LEAST_STEP * speedup_of(self.trials[name])

    def _graph(self) -> Idea | None:
        """The model as a graph in float, which has been seen to be right."""
        subject, original = self._scope.subject, self._original
        if self._scope.is_graph:
            return replace(original, name=subject.precision or "as it is", is_portable=True)
        for export in self._scope.tuners[original.runtime].exports(subject):
            graph = replace(export, is_float32=original.is_float32)
            trials = []
            for idea in self._ways_to_run(graph):
                trials.append(trial := self._consider(idea, is_needed=True))
                if trial.status is Status.OK or trial.is_dropped:
                    return graph
                if trial.status is not Status.SKIPPED and (trial.file_bytes is None or trial.speedup):
                    # The export itself is at fault, and not this runtime.
                    break
            if all(trial.status is Status.SKIPPED for trial in trials):
                break
        return None

    def _ways_to_run(self, form: Idea) -> list[Idea]:
        names = [name for name in self._scope.runtimes if form.is_portable or name == form.runtime]
        ideas = [self._scope.tuners[name].running(self._scope.subject, form) for name in names]
        is_original = self._scope.is_graph and not form.builds and not form.why_not
        return [each for each in ideas if each and not (is_original and each.runtime == self._original.runtime)]

    def _consider(self, idea: Idea, is_needed: bool = False) -> Trial:
        leader, name = self.leader(), idea.title
        self.ideas[name] = idea
        known = self.trials.get(name)
        ceiling = self._ceiling(idea)
        if not known or known.status is Status.SKIPPED or (known.is_dropped and self._beats(speedup_of(known), leader)):
            if why_not := self._why_not(idea, math.inf if is_needed else ceiling, leader):
                is_known = known and known.speedup
                self.trials[name] = known if known and is_known else Trial(name, idea.runtime, Status.SKIPPED, why_not)
            else:
                self.trials[name] = self._bench.tried(idea, self.ideas[leader], self.trials[leader])
                self._save()
        self._ceilings[name] = speedup_of(self.trials[name]) or ceiling
        return self.trials[name]

    def _ceiling(self, idea: Idea) -> float:
        if idea.is_float32:
            graphs = [name for name in self._ceilings if self.ideas[name].is_float32 and self.ideas[name].builds]
            best = max([0, *(speedup_of(self.trials[name]) for name in graphs)])
            by_graphs = OVER_GRAPHS * best if best > 1 and not idea.builds else math.inf
            return min(self._scope.float32_ceiling, by_graphs)
        earlier = [name for name in self._ceilings if self.ideas[name].name == idea.no_faster_than]
        own = [name for name in earlier if self.ideas[name].runtime == idea.runtime]
        return max((self._ceilings[name] for name in own or earlier), default=math.inf)

    def _why_not(self, idea: Idea, ceiling: float, leader: str) -> Note | None:
        if why_not := idea.why_not or self._scope.obstacle(idea):
            return why_not
        if not self._beats(ceiling, leader):
            named = "the original" if leader == ORIGINAL else leader
            return says.cannot_beat_in_float(named) if idea.is_float32 else says.cannot_beat(named)
        if better := self._better_setting(idea):
            return says.another_setting_is_better(better)
        return None if self._has_time(idea.seconds) else says.time_ran_out()

    def _has_time(self, seconds: float) -> bool:
        return self._bench.budget.left_to_search > seconds + STEPS_IN_A_TRIAL * self._bench.step_seconds

    def _add(self, addition: Idea, runtime_name: str) -> None:
        """On top of the best in its runtime that has made no such change yet."""

        def is_a_base(name: str) -> bool:
            return (
                self.ideas[name].runtime == runtime_name
                and (addition.family or addition.name) not in self.ideas[name].added
            )

        if is_a_base(base := self.leader(is_a_base)):
            self._consider(self.ideas[base].plus(addition))

    def _add_threads(self) -> None:
        subject = self._scope.subject
        if subject.options.threads or subject.manifest.runs_on_device or not subject.manifest.machine:
            return
        cores, name = subject.manifest.machine.cores or 1, self.ideas[self.leader()].runtime
        for count in sorted({1, max(1, cores // 2), cores} - {subject.manifest.threads}, reverse=True):
            if name in self._scope.runtimes:
                self._add(Idea(plural(count, "thread"), name, options={"threads": count}, family="threads"), name)

    def _try_family(self, ideas: Sequence[Idea]) -> None:
        """In each runtime, the most accurate that breaks a rule then gets its most harmful layers left in float."""
        for idea in ideas:
            self._consider(idea)
        broken = [each.title for each in ideas if each.quantisers and self.trials[each.title].allowed_noise is not None]
        nearest = {self.ideas[name].runtime: name for name in sorted(broken, key=self._first_sqnr_db)}
        for name in sorted(nearest.values(), key=lambda name: -speedup_of(self.trials[name])):
            if speedup_of(self.trials[name]) > WORTH_MIXING * speedup_of(self.trials[self.leader()]):
                self._mix(name)

    def _first_sqnr_db(self, name: str) -> float:
        found = self.trials[name].first_sqnr_db
        return -math.inf if found is None else found

    def _better_setting(self, idea: Idea) -> str | None:
        """The variant that has shown, in another family, that this idea's setting is not the best."""
        others = [name for name, each in self.ideas.items() if each.setting and each.family != idea.family]
        best = max(others, key=self._first_sqnr_db, default=None)
        if not idea.setting or best is None or self.trials[best].first_sqnr_db is None:
            return None
        return None if self.ideas[best].setting == idea.setting else best

    def _mix(self, name: str) -> None:
        """Looks for the fewest layers that will do, between a count that is too few and one that is enough."""
        idea, trial = self.ideas[name], self.trials[name]
        ranked = self._layers(self._learnt.rankings, name, lambda: mixed.ranking(self._bench, idea, trial))
        too_few, enough, allowed_noise = 0, len(ranked), trial.allowed_noise
        for _ in range(MOST_MIXTURES):
            leader = self.leader()
            counts = [
                count
                for count in range(too_few + 1, enough)
                if self._beats(speedup_of(trial) / (1 + mixed.cost_of(ranked[:count])), leader)
            ]
            if not counts:
                return
            wanted = (
                (too_few + enough) // 2 if allowed_noise is None else mixed.count_for(ranked, too_few, allowed_noise)
            )
            count = min(counts, key=lambda each: abs(each - wanted))
            if wanted > HOPELESS * (count + 1):
                return
            found = self._consider(idea.leaving_in_float(mixed.nodes_of(ranked[:count], idea), f"{count} in float"))
            if found.status in (Status.FAILED, Status.SKIPPED):
                return
            allowed_noise = found.allowed_noise
            if allowed_noise is not None and self._beats(speedup_of(found), leader):
                too_few = count
            elif allowed_noise is not None:
                return
            else:
                enough = count

    def _mend_slowed(self) -> None:
        """The leader, or else the fastest that lost only on speed, gets the layers that int8 slows left in float."""
        names = [
            name
            for name, idea in self.ideas.items()
            if idea.quantisers
            and idea.runtime == idea.builds[idea.quantisers[0]].runtime
            and (self.trials[name].status is Status.OK or self.trials[name].is_dropped)
        ]
        name = max(names, key=lambda name: speedup_of(self.trials[name]), default=None)
        leader = self.leader()
        if name is None or not self.trials[name].speedup or (name != leader and self.ideas[leader].quantisers):
            return
        idea = self.ideas[name]
        slowed = self._layers(self._learnt.slowed, name, lambda: mixed.slowed(self._bench, idea))
        if slowed and self._beats(speedup_of(self.trials[name]) / (1 + mixed.cost_of(slowed)), leader):
            self._consider(idea.leaving_in_float(mixed.nodes_of(slowed, idea), f"{len(slowed)} slow in float"))

    def _layers(
        self, known: dict[str, list[Harmful]], name: str, find: Callable[[], list[Harmful]]
    ) -> Sequence[Harmful]:
        """Empty if they cannot be found, or if there is no time to. That is then a row."""
        if name in known:
            return known[name]
        idea = self.ideas[name].leaving_in_float([], "some in float")
        trial = Trial(idea.title, idea.runtime, Status.SKIPPED, says.time_ran_out())
        self.trials.pop(idea.title, None)
        try:
            if self._has_time(RANKING_SECONDS):
                with self._bench.failures_noted():
                    known[name] = find()
                self._save()
                return known[name]
        except VariantFailed as error:
            trial = self._bench.failed(trial, error)
        finally:
            self._bench.tidy()
        self.trials[idea.title] = trial
        return []
