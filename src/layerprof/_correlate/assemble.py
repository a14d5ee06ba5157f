"""From linked spans, and the executions of layers among them, to a recording."""

import numpy as np
import polars as pl

from .._model.kernel_names import GRAPH_LAUNCH, family
from .._model.manifest import Manifest
from .._model.recording import Recording
from .._model.schema import SCHEMAS, LayerKind, SpanKind, conform
from .._model.trace import TimerCost, named, on_device
from . import nesting
from .identity import identify, with_occurrence
from .nesting import indexes, nullable, take

NO_LAUNCH, GRAPH_REPLAY, NO_LAYER = "(no launch recorded)", "(graph replay)", "(launched outside any layer)"
NO_OPERATOR = "(copied outside any layer)"


def assemble(
    manifest: Manifest,
    steps: pl.DataFrame,
    spans: pl.DataFrame,
    runs: pl.DataFrame,
    parents: pl.DataFrame,
    timer: TimerCost,
) -> Recording:
    """`runs` has a row for each execution of a layer: its `span`, and the columns of `layers` that are known.

    `parents` has the `span` and `module` of each call of a module that is not itself a layer. `steps` also has
    `outside_ns`, the time in the user's own code.
    """
    parent, launch = nesting.callers(spans), indexes(spans["launched_by"])
    is_run = nesting.among(spans, runs["span"])
    root = nesting.nearest(parent, is_run)
    device = nesting.mask(spans, on_device)
    root = np.where(device & ~is_run, take(root, launch), root)
    strays = _strays(spans, device, root)
    root[strays["span"].to_numpy()] = strays["span"].to_numpy()

    runs = nesting.in_order(runs, spans)
    if "occurrence" not in runs.columns:
        runs = with_occurrence(runs)
    runs = pl.concat([runs, nesting.in_order(strays, spans)], how="diagonal_relaxed").sort("step", maintain_order=True)
    layers, layer = identify(runs)
    layer_of = np.full(spans.height, -1, dtype=np.int32)
    layer_of[runs["span"].to_numpy()] = layer.to_numpy()
    spans = spans.with_columns(layer=nullable(take(layer_of, root)))

    own = _own_times(spans, is_run & ~device, parents, timer)
    return Recording(
        manifest,
        steps=steps,
        layers=layers,
        spans=spans,
        timings=_timings(own.filter(pl.col("module").is_null()), spans.filter(on_device)),
        gaps=_gaps(steps, own, timer),
    )


def _strays(spans: pl.DataFrame, device: nesting.Mask, root: nesting.Indexes) -> pl.DataFrame:
    """Runs for device work that no layer can claim, under names that say why. They keep it in the totals.

    The kernels of a graph's replay are grouped by family, and so are all where no layer has any.
    """
    work = spans.select("span", "kind", "launched_by").with_columns(root=root).filter(device)
    is_replay = pl.Series(nesting.mask(spans, named(spans, GRAPH_LAUNCH))).gather(work["launched_by"])
    name = (
        pl.when(is_replay)
        .then(pl.lit(GRAPH_REPLAY))
        .when(pl.col("root") >= 0)
        .then(None)
        .when(pl.col("launched_by").is_null())
        .then(pl.lit(NO_LAUNCH))
        .when(pl.col("kind") == SpanKind.COPY)
        .then(pl.lit(NO_OPERATOR))
        .otherwise(pl.lit(NO_LAYER))
    )
    strays = work.with_columns(name=name).drop_nulls("name").select("span", "name")
    kernels = spans["name"].gather(strays["span"]).cast(pl.String)
    kernels = pl.select(pl.when((strays["name"] == GRAPH_REPLAY) | (work["root"] < 0).all()).then(kernels)).to_series()
    families = {each: family(each) for each in kernels.unique().drop_nulls()}
    inferred = pl.lit(kernels.replace_strict(families, default=None, return_dtype=pl.String))
    return strays.with_columns(
        name=pl.concat_str("name", inferred, separator="/", ignore_nulls=True),
        type=pl.coalesce(inferred, "name"),
        parent=pl.when(inferred.is_not_null()).then("name"),
        kind=pl.lit(LayerKind.UNATTRIBUTED),
        occurrence=pl.lit(0, pl.Int32),
    )


def _own_times(spans: pl.DataFrame, is_run: nesting.Mask, parents: pl.DataFrame, timer: TimerCost) -> pl.DataFrame:
    """Layers and parent modules, each with its time less that of those inside it."""
    timed = is_run | nesting.among(spans, parents["span"])
    above = nesting.enclosing(indexes(spans["parent"]), timed)
    children = np.bincount(above[timed & (above >= 0)], minlength=spans.height)
    own = spans.select("span", "step", "layer", "start_ns", "duration_ns").with_columns(
        host_ns=nesting.self_ns(spans, timed), children=children, outermost=above < 0
    )
    own = own.filter(timed).with_columns(timer_ns=timer.inside_ns + timer.outside_ns * pl.col("children"))
    return own.join(parents.select("span", "module"), on="span", how="left")


def _timings(runs: pl.DataFrame, work: pl.DataFrame) -> pl.DataFrame:
    key = ["step", "layer"]
    host = runs.group_by(key).agg(pl.col("start_ns").min(), pl.col("host_ns", "timer_ns").sum(), calls=pl.len())
    if not work.height:
        return host.sort(key)
    device = work.group_by(key).agg(
        first=pl.col("start_ns").min(),
        device_ns=pl.col("duration_ns").sum(),
        kernels=(pl.col("kind") == SpanKind.KERNEL).sum(),
    )
    has_host_times = pl.col("host_ns").sum() > 0
    both = host.join(device.join(nesting.busy_ns(work, key), on=key), on=key, how="full", coalesce=True)
    return both.with_columns(
        pl.col("device_ns", "busy_ns", "kernels").fill_null(0),
        start_ns=pl.coalesce("start_ns", "first"),
        # A source with no host events ties its work to operators of no length.
        host_ns=pl.when(has_host_times).then("host_ns"),
    ).sort(key)


def _gaps(steps: pl.DataFrame, own: pl.DataFrame, timer: TimerCost) -> pl.DataFrame:
    """Time in no layer: each parent module's own, and under the empty name what is left of the step."""
    outermost = own.filter("outermost")
    rest = (
        steps.drop_nulls("duration_ns")
        .join(nesting.busy_ns(outermost, ["step"]), on="step", how="left")
        .join(outermost.group_by("step").len(), on="step", how="left")
        .with_columns(
            module=pl.lit(""),
            calls=0,
            host_ns=(pl.col("duration_ns") - pl.col("outside_ns") - pl.col("busy_ns").fill_null(0)).clip(0),
            timer_ns=pl.col("len").fill_null(0) * timer.outside_ns,
        )
    )
    parts = [conform(part, SCHEMAS["gaps"]) for part in (rest, own.drop_nulls("module").with_columns(calls=1))]
    return pl.concat(parts).group_by("step", "module").sum().sort("step", "module")
