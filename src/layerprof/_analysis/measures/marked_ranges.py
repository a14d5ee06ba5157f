"""The time of the ranges that a trace has marked, step by step."""

import numpy as np
import polars as pl

from layerprof_probe.protocol.messages import OUTSIDE, PHASES, UNNAMED, RangeKind

from ..._correlate import nesting
from ..._model.recording import Recording, derived
from ..._model.schema import SCHEMAS, SpanKind, numbered
from ..._model.trace import end_ns, named, on_device
from ..._runtimes import runtime
from ..tables.layers import all_layers
from .intervals import Intervals, Times, bounds
from .times import counted_steps

SAMPLES = SCHEMAS["ranges"] | {"device_ns": pl.Int64, "in_module": pl.Boolean}
_MARKS = {
    **dict.fromkeys(("span", "step", "rank", "outer"), pl.Int32),
    **dict.fromkeys(("start_ns", "duration_ns"), pl.Int64),
    **dict.fromkeys(("lane", "name", "kind"), pl.String),
    "in_module": pl.Boolean,
}
#: A range that runs one of these outside modules is running a model, whose time between operators is the framework's.
_MODEL_CATEGORIES = ["convolution", "matmul", "attention", "recurrent", "communication"]


@derived
def marked_ranges(recording: Recording) -> pl.DataFrame:
    """As the stored `ranges`, with `device_ns`, and whether the range is `in_module`, as part of a model's own code."""
    marks = user_marks(recording)
    if not marks.height:
        return pl.DataFrame(schema=SAMPLES)
    host = _host_work(recording, marks.clear())
    within = _host_work(recording, marks) if marks["in_module"].any() else host
    launches = _launches(recording)
    main_lanes = host.filter(~pl.col("is_backward")).group_by("rank").agg(main=pl.col("lane").mode().sort().first())
    parts = []
    for (rank, lane, in_module), own in marks.group_by("rank", "lane", "in_module"):
        # The backward pass runs in a thread of its own, while the user's waits for it.
        is_theirs = (pl.col("rank") == rank) & ((pl.col("lane") == lane) | pl.col("is_backward"))
        work, launched = (within if in_module else host).filter(is_theirs), launches.filter(is_theirs)
        parts.append(
            own.with_columns(
                free=own["duration_ns"] - Intervals.of(work).within(*bounds(own)),
                model=Intervals.of(work.filter("is_model")).within(*bounds(own)),
                device_ns=_launched(launched, own),
            )
        )
    marks = pl.concat(parts).join(main_lanes, on="rank", how="left")
    inner = marks.group_by("in_module", span="outer").agg(
        inner_free=pl.col("free").sum(), inner_model=pl.col("model").sum()
    )
    marks = marks.join(inner, on=["span", "in_module"], how="left").with_columns(
        pl.col("inner_free", "inner_model").fill_null(0)
    )
    is_own = (pl.col("kind") == RangeKind.DATA) | (pl.col("model") <= pl.col("inner_model"))
    is_known = is_own & (pl.col("lane") == pl.col("main")).fill_null(True)
    is_outermost = pl.col("name").ne_missing(pl.col("outer_name"))
    outer_names = marks.select(outer="span", outer_name="name")
    return (
        marks.join(outer_names, on="outer", how="left")
        .group_by("step", "name", "kind")
        .agg(
            pl.col("in_module").all(),
            calls=pl.len(),
            duration_ns=pl.col("duration_ns").filter(is_outermost).sum(),
            self_ns=pl.when(is_known.all()).then((pl.col("free") - pl.col("inner_free")).clip(0).sum()),
            device_ns=pl.col("device_ns").filter(is_outermost).sum() if recording.manifest.on_accelerator else None,
        )
        .with_columns(location=None, within=None, hottest_line=None, host_ns=None, launched_ns=None)
        .cast(pl.Schema(SAMPLES))
    )


@derived
def kernels_outside_models(recording: Recording) -> pl.DataFrame:
    """For each `step` and range's `name`, the `device_ns` that a script launched there, and in no model."""
    phases = recording["spans"].filter(pl.col("name").is_in(PHASES), kind=SpanKind.ANNOTATION)
    phases = phases.select("step", "start_ns", is_outside=pl.col("name") == OUTSIDE).sort("start_ns")
    launches = _launches(recording).sort("start_ns").join_asof(phases, on="start_ns", by="step", check_sortedness=False)
    launches = numbered(launches.filter(pl.col("is_outside").fill_null(True)), "launch")
    marks = user_marks(recording).filter(~pl.col("in_module")).select("step", "name", begins="start_ns", ends=end_ns)
    around = launches.join(marks, on="step").filter(pl.col("start_ns").is_between("begins", "ends"))
    innermost = around.group_by("launch").agg(pl.col("name").sort_by("begins").last())
    named_launches = launches.join(innermost, on="launch", how="left").with_columns(pl.col("name").fill_null(UNNAMED))
    return named_launches.group_by("step", "name").agg(device_ns=pl.col("duration_ns").sum())


@derived
def user_marks(recording: Recording) -> pl.DataFrame:
    """The user's ranges in counted steps, cut off at the step's end, each with the `outer` one around it."""
    spans, source = recording["spans"], runtime(recording.manifest.runtime)
    marks = spans.filter(kind=SpanKind.ANNOTATION)
    if source.own_ranges:
        marks = marks.filter(~named(marks, source.own_ranges))
    if recording.manifest.is_live:
        marks = marks.filter(~pl.col("name").is_in(PHASES))
    steps = counted_steps(recording).select("step", "rank", step_start_ns="start_ns", step_end_ns=end_ns)
    if recording.manifest.is_script and recording.manifest.runs_on_device:
        # Its steps' lengths are on the device's clock, and say nothing of where the host's ranges end.
        steps = steps.with_columns(step_end_ns=pl.lit(None, pl.Int64))
    marks = marks.join(steps, on="step")
    is_step = (pl.col("start_ns") == pl.col("step_start_ns")) & end_ns.eq_missing(pl.col("step_end_ns"))
    marks = marks.filter(~is_step) if steps.height > 1 else marks
    if not marks.height:
        return pl.DataFrame(schema=_MARKS)
    is_data = named(marks, source.data_ranges) if source.data_ranges else pl.lit(False)
    outer = nesting.enclosing(nesting.indexes(spans["parent"]), nesting.among(spans, marks["span"]))
    module = nesting.enclosing(nesting.indexes(spans["parent"]), nesting.mask(spans, pl.col("kind") == SpanKind.MODULE))
    return marks.select(
        "span",
        "step",
        "rank",
        "start_ns",
        pl.col("lane").cast(pl.String),
        duration_ns=pl.min_horizontal(end_ns, "step_end_ns") - pl.col("start_ns"),
        name=pl.when(is_data).then(pl.lit(source.data_range_name)).otherwise(pl.col("name").cast(pl.String)),
        kind=pl.when(is_data).then(pl.lit(RangeKind.DATA.value)).otherwise(pl.lit(RangeKind.RANGE.value)),
        outer=nesting.nullable(outer[marks["span"].to_numpy()]),
        in_module=module[marks["span"].to_numpy()] >= 0,
    )


def _with_layer_facts(recording: Recording, spans: pl.DataFrame) -> pl.DataFrame:
    facts = all_layers(recording).select(
        "layer",
        is_backward=pl.col("phase") == "backward",
        is_model=pl.col("category").is_in(_MODEL_CATEGORIES) | pl.col("phase").is_in(["backward", "optimizer"]),
    )
    spans = spans.join(recording["steps"].select("step", "rank"), on="step").join(facts, on="layer", how="left")
    return spans.with_columns(pl.col("is_backward", "is_model").fill_null(False), pl.col("lane").cast(pl.String))


def _host_work(recording: Recording, marks: pl.DataFrame) -> pl.DataFrame:
    """The outermost calls of modules that hold none of the marks, and the executions of layers outside those."""
    spans = recording["spans"]
    is_module = pl.col("kind") == SpanKind.MODULE
    holds_mark = nesting.holding(nesting.indexes(spans["parent"]), nesting.among(spans, marks["span"]))
    timed = (nesting.mask(spans, is_module) & ~holds_mark) | nesting.mask(spans, nesting.starts_layer(spans))
    outermost = timed & (nesting.enclosing(nesting.indexes(spans["parent"]), timed) < 0)
    work = _with_layer_facts(
        recording, spans.select("step", "kind", "lane", "layer", "start_ns", "duration_ns").filter(outermost)
    )
    return work.with_columns(pl.col("is_model") & ~is_module)


def _launches(recording: Recording) -> pl.DataFrame:
    """Each piece of device work, at the time and on the thread of its launch."""
    spans = recording["spans"]
    work = spans.filter(on_device, pl.col("launched_by").is_not_null())
    where = spans.select("lane", "start_ns")[work["launched_by"]]
    return _with_layer_facts(recording, work.select("step", "layer", "duration_ns").hstack(where))


def _launched(launches: pl.DataFrame, ranges: pl.DataFrame) -> Times:
    launches = launches.sort("start_ns")
    totals = np.append(0, np.cumsum(launches["duration_ns"].to_numpy()))
    first, last = (np.searchsorted(launches["start_ns"].to_numpy(), each) for each in bounds(ranges))
    return totals[last] - totals[first]
