"""Sets a trace's start-up apart from its steps, and names its causes."""

from collections.abc import Mapping

import polars as pl

from .._model.kernel_names import START_UP
from .._model.manifest import Manifest, StartUp
from .._model.trace import named, on_device
from . import nesting, step_notes
from .repeats import FEWEST_TRIMMED

#: A first step is cold if it takes this many times the middle one of the rest, or the second figure where the evidence
#: is weak: only one step follows, or the difference is within a scheduler's jitter.
COLD_RATIO, CLEAR_COLD_RATIO, JITTER_NS = 2, 5, 1_000_000
#: A step is cold, too, if it has named causes for this share of its time.
COLD_SHARE = 0.05
#: From this share of the counted time, such causes leave a trace with no steady state.
UNSTEADY_SHARE = 0.1
#: The same calls take microseconds once the device is ready.
SHORTEST_NS = 200_000


def set_apart(steps: pl.DataFrame, spans: pl.DataFrame, manifest: Manifest, causes: Mapping[str, str]) -> pl.DataFrame:
    """The steps, with those of start-up as `warmup`. `causes` has a pattern for each of the runtime's own."""
    whole = steps.filter("complete").drop_nulls("duration_ns")
    if not whole.height:
        return steps
    patterns = {name: "|".join(filter(None, (START_UP.get(name), causes.get(name)))) for name in {**causes, **START_UP}}
    events = _named_causes(spans, patterns)
    cold = max(_steps_with_causes(whole, events), _slow_first_steps(whole, spans, manifest))
    counted = whole.slice(cold)
    begins_ns = counted["start_ns"][0]
    within = events.join(counted, on="step", how="semi")
    is_usual = 2 * within["step"].n_unique() >= counted.height or counted.height < FEWEST_TRIMMED
    if is_usual and _busy_ns(within) > UNSTEADY_SHARE * int(counted["duration_ns"].sum()):
        manifest.start_up = StartUp(_busy_ns(within), _by_cause(within), is_in_steps=True)
        return steps.with_columns(warmup=pl.col("step").is_in(whole["step"].head(cold).implode()))
    before = events.filter(pl.col("start_ns") < begins_ns)
    length_ns = begins_ns - spans["start_ns"].min()
    is_notable = manifest.steps_inferred and 2 * length_ns > counted["duration_ns"].median()
    if cold or is_notable or _busy_ns(before) > JITTER_NS:
        manifest.start_up = StartUp(length_ns, _by_cause(before))
    return steps.with_columns(warmup=pl.col("step").is_in(whole["step"].head(cold).implode()))


def _named_causes(spans: pl.DataFrame, patterns: Mapping[str, str]) -> pl.DataFrame:
    events = spans.select("step", "kind", "name", "start_ns", "duration_ns")
    events = events.filter(pl.col("duration_ns") >= SHORTEST_NS)
    events = events.filter(~on_device & named(events, "|".join(patterns.values())))
    cause = pl.coalesce(pl.when(named(events, pattern)).then(pl.lit(name)) for name, pattern in patterns.items())
    return events.with_columns(cause=cause, all=0)


def _busy_ns(events: pl.DataFrame) -> int:
    return int(nesting.busy_ns(events, ["all"])["busy_ns"].sum()) if events.height else 0


def _by_cause(events: pl.DataFrame) -> dict[str, int]:
    """Longest first. One may lie within another, as autotuning does within compiling."""
    if not events.height:
        return {}
    return dict(nesting.busy_ns(events, ["cause"]).sort(-pl.col("busy_ns"), "cause").rows())


def _steps_with_causes(whole: pl.DataFrame, events: pl.DataFrame) -> int:
    """How many of the first steps have them, if a later step has not."""
    times = dict(nesting.busy_ns(events, ["step"]).rows()) if events.height else {}
    is_cold = (times.get(step, 0) > COLD_SHARE * length for step, length in whole.select("step", "duration_ns").rows())
    return next((place for place, cold in enumerate(is_cold) if not cold), 0)


def _slow_first_steps(whole: pl.DataFrame, spans: pl.DataFrame, manifest: Manifest) -> int:
    """How many there are, which is at most half of all."""
    if "phase" in whole:
        whole = whole.filter(pl.col("phase").eq_missing(whole["phase"][0]))
    if whole.height < 2:
        return 0
    times, usual = whole["duration_ns"], whole.select(pl.col("duration_ns").slice(1).median()).item()
    ratio = COLD_RATIO if whole.height > 2 and times[0] - usual > JITTER_NS else CLEAR_COLD_RATIO
    count = min((times > usual * ratio).arg_min() or 0, whole.height // 2)
    if not count or has_other_shapes(spans, whole["step"][0], whole["step"][count]):
        return 0
    manifest.notes.append(step_notes.cold_step_left_out(int(times[:count].sum()), usual, count))
    return count


def has_other_shapes(spans: pl.DataFrame, slow_step: int, usual_step: int) -> bool:
    """A step that is only slow may run more than a usual one, but it runs all that the usual one does."""
    if "call" not in spans:
        return False
    slow, usual = (set(spans["call"].filter(spans["step"] == step).drop_nulls()) for step in (slow_step, usual_step))
    return len(usual - slow) > len(usual) / 4
