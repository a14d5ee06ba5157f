"""Checks the search's leader on examples that it never saw, and times it anew against the original."""

from dataclasses import replace

from layerprof_probe.protocol.notes import Note

from ..._analysis.diff import gates, speed
from ..._analysis.diff.accuracy import Accuracy, Estimate
from ..._analysis.diff.compare import compare
from ..._analysis.diff.verdicts import FEWEST_PROCESSES
from ..._analysis.text import tuning_notes as says
from ..._analysis.tuning.criteria import FEWEST_TO_PASS, MARGIN, Criteria
from ..._analysis.tuning.result import LAYER_COLUMNS, ORIGINAL, LayerPair, Status, Trial, Winner
from ..._model.errors import InputError, ModelError
from ..._model.recording import Recording
from ..runner import Need, Plan
from ..variant import Variant
from .bench import Bench
from .reference import Judged, VariantFailed
from .search import Search

#: A smaller gain is not worth another form of a model.
LEAST_SPEED_UP = 1.05
TIMING_SECONDS = 20
#: A set of processes spends about this long on bursts and on loading the winner, or else this many steps.
SET_SECONDS, SET_STEPS = 3.5, 14
MOST_LAYERS = 500


def seconds_needed(bench: Bench, load_seconds: float, profile_seconds: float) -> float:
    held_out = 1.8 * len(bench.split.held_out) * bench.reference.example_seconds
    sets = FEWEST_PROCESSES * max(SET_SECONDS, SET_STEPS * bench.step_seconds)
    return held_out + sets + FEWEST_PROCESSES * load_seconds + profile_seconds


def winner_of(search: Search, bench: Bench) -> tuple[Winner | None, list[Note]]:
    """With any warnings about it. A leader that fails is rejected, and the search goes on."""
    # The first leader is judged as `compare` would. A later one is another chance to be lucky, so it needs a margin.
    margin = MARGIN if bench.criteria.floors else 0
    while (name := search.explore()) != ORIGINAL:
        searched = trial = search.trials[name]
        criteria = bench.criteria_for(search.ideas[name])
        try:
            variant = _fresh(bench, search, name)
            found = _on_held_out(bench, variant, replace(criteria, floors={}), margin)
            trial = replace(bench.with_figures(trial, found), held_out=bool(bench.split.held_out))
            if found.standing.breach:
                search.trials[name] = replace(trial, reason=says.failed_on_held_out(found.standing.breach.text))
                search.learn_from_miss(searched, found.standing.allowed_noise)
                margin = MARGIN
                continue
            recordings = _timed_anew(bench, variant)
        except VariantFailed as error:
            search.trials[name] = replace(trial, status=Status.FAILED, reason=says.variant_failed(error.failure.reason))
            continue
        finally:
            bench.tidy()
        return _if_clearly_faster(search, trial, recordings, found.accuracy, criteria)
    return None, []


def _fresh(bench: Bench, search: Search, name: str) -> Variant:
    try:
        return bench.workshop.variant(search.ideas[name])
    except (InputError, ModelError) as error:
        raise VariantFailed(error) from None


def _on_held_out(bench: Bench, variant: Variant, criteria: Criteria, margin: float) -> Judged:
    examples = bench.split.held_out or bench.split.search

    for found in bench.reference.judged(variant, examples, criteria, margin):
        accuracy, standing = found.accuracy, found.standing
        has_only_rounding = criteria.only_rounds(accuracy) and len(accuracy.examples) >= 2 * FEWEST_TO_PASS
        if standing.is_settled and (standing.breach or has_only_rounding):
            break
    return found


def _timed_anew(bench: Bench, variant: Variant) -> list[Recording]:
    def need(recordings: list[Recording]) -> Need:
        found = speed.between(*recordings)
        return Need.NOTHING if found and found.is_clear else Need.LATENCY

    original = bench.original
    plan = Plan(
        latency=True,
        layers=True,
        examples=[each.file for each in bench.split.held_out or bench.split.search],
        processes=original.options.processes if original.options.processes >= FEWEST_PROCESSES else None,
        need=need,
        seconds=max(1, min(TIMING_SECONDS, bench.budget.left)),
        may_overrun=True,
        sets_with_layers=1,
        has_peaks=False,
        counts_live_rounds=True,
        title="Timing the winner anew",
    )
    try:
        return bench.runner.measure([original, variant], plan)
    except (InputError, ModelError) as error:
        raise VariantFailed(error) from None


def _if_clearly_faster(
    search: Search, trial: Trial, recordings: list[Recording], accuracy: Accuracy, criteria: Criteria
) -> tuple[Winner | None, list[Note]]:
    found = speed.between(*recordings)
    assert found
    search.trials[trial.name] = trial = replace(trial, speedup=Estimate(found.speed_up, found.interval))
    if not found.interval or found.interval[0] <= 1 or found.speed_up < LEAST_SPEED_UP:
        search.trials[trial.name] = replace(trial, reason=says.not_clearly_faster_when_timed_anew())
        return None, []
    outcomes = [gates.of_accuracy(rule, accuracy) for rule in criteria.rules]
    checks = [(str(each.rule), each.note) for each in outcomes]
    worst = accuracy.worst("sqnr_db")
    if worst and not any(each.rule.metric in ("cosine", "sqnr") for each in outcomes):
        checks.append(("", says.outputs_are_close(worst.title, worst.cosine or 0, worst.sqnr_db or 0)))
    warnings = [each.warning for each in outcomes if each.warning and not criteria.only_rounds(accuracy)]
    return Winner(trial.name, found, checks, _layers(*recordings)), warnings


def _layers(a: Recording, b: Recording) -> list[LayerPair]:
    try:
        rows = compare(a, b, "layers").table.frame
    except InputError:
        return []
    rows = rows.sort("a_us", "b_us", descending=True, nulls_last=True).head(MOST_LAYERS)
    return [LayerPair(*row) for row in rows.select(LAYER_COLUMNS).iter_rows()]
