"""Finds the layers among nested modules and operators, and the phase of each."""

import numpy as np
import polars as pl

from layerprof_probe.protocol.messages import OUTSIDE

from .._model.kernel_names import GRAPH_LAUNCH, short
from .._model.schema import LayerKind, SpanKind
from .._model.trace import Trace, end_ns, named, on_device
from . import nesting
from .identity import with_occurrence
from .nesting import flagged, indexes, mask, nullable

MOST_PATH = 2000
_IS_OUTSIDE = pl.col("phase").eq_missing(OUTSIDE)


def find_layers(spans: pl.DataFrame, trace: Trace, phases: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The executions of layers, and the calls of parent modules, as `assemble` takes them.

    A layer is a call of a leaf module, or an outermost operator outside any. Whatever has a module call inside it is
    neither.
    """
    modules = _module_calls(spans, trace)
    parent = indexes(spans["parent"])
    is_module = mask(spans, pl.col("kind") == SpanKind.MODULE)
    container = nesting.holding(parent, is_module)
    modules = modules.with_columns(leaf=pl.col("leaf") & pl.Series(~container[modules["span"].to_numpy()]))
    leaves = modules.filter("leaf").with_columns(
        name=pl.when(pl.col("path") == "").then("type").otherwise("path"),
        kind=pl.col("kind").fill_null(LayerKind.MODULE) if "kind" in modules else pl.lit(LayerKind.MODULE),
    )
    is_operator = mask(spans, pl.col("kind") == SpanKind.OPERATOR) & ~flagged(spans, "is_frame") & ~container
    chosen = is_operator & (nesting.enclosing(parent, is_operator | nesting.among(spans, leaves["span"])) < 0)
    # A collective is a layer wherever it is, so that waiting for other ranks is not charged to a layer's arithmetic.
    collective = flagged(spans, "is_collective") & mask(spans, ~on_device) & ~container
    collective &= ~(flagged(spans, "wraps_collective") & nesting.holding(parent, collective))
    chosen |= collective & (nesting.enclosing(parent, collective) < 0)

    holder = nesting.nearest(parent, is_module)
    operators = spans.select("span", type="name").filter(chosen).with_columns(pl.col("type").cast(pl.String))
    operators = operators.with_columns(kind=pl.lit(LayerKind.OPERATOR.value))
    if spans["launched_by"].count():
        in_no_layer = nesting.nearest(nesting.callers(spans), chosen | nesting.among(spans, leaves["span"])) < 0
        operators = pl.concat([operators, _direct_launches(spans, in_no_layer, holder)])
    if "location" in spans:
        operators = operators.with_columns(spans["location"].gather(operators["span"]))
    operators = (
        operators.with_columns(holder=nullable(holder[operators["span"].to_numpy()]))
        .join(modules.select(holder="span", parent="path"), on="holder", how="left", maintain_order="left")
        .with_columns(pl.col("parent").fill_null(""), pl.col("type").replace(trace.layer_types))
        .with_columns(
            name=pl.when(pl.col("parent") == "").then("type").otherwise(pl.format("{}/{}", "parent", "type")),
        )
    )
    runs = nesting.in_order(
        pl.concat([leaves, operators], how="diagonal_relaxed").drop("holder", "path", "leaf"), spans
    )
    node = nesting.nearest(parent, flagged(spans, "is_gradient"))
    runs = with_occurrence(_with_phases(runs, spans, node, phases), "segment")
    runs = _counted_after_models(runs)
    # An optimizer runs the same few operators for each weight, which together are one layer. So are a range's launches.
    is_one = (pl.col("phase") == "optimizer") | (pl.col("kind") == LayerKind.RANGE)
    runs = runs.with_columns(occurrence=pl.when(is_one).then(0).otherwise("occurrence"))
    # What ran inside a module that ran inside the backward pass is recomputation, and no gradient.
    gradient = np.where((node > holder) & ~collective, node, -1)
    if (gradient >= 0).any() and "sequence" in spans:
        runs = _tie_to_forward(runs, spans, node, gradient)
    if runs.select(_IS_OUTSIDE.any()).item():
        runs = _with_outside_work(runs, spans, trace)
    return runs, modules.filter(~pl.col("leaf")).select("span", module="path")


def _counted_after_models(runs: pl.DataFrame) -> pl.DataFrame:
    """An operator that a script runs between its models is never the same layer as one in them, or as another."""
    if not runs.select(_IS_OUTSIDE.any()).item():
        return runs
    alike = ["step", "name", "type"]
    in_models = ((pl.col("occurrence") + 1).filter(~_IS_OUTSIDE).max().over(alike)).fill_null(0)
    outside = _IS_OUTSIDE.cum_sum().over(alike).cast(pl.Int32) - 1
    return runs.with_columns(occurrence=pl.when(_IS_OUTSIDE).then(in_models + outside).otherwise("occurrence"))


def _with_outside_work(runs: pl.DataFrame, spans: pl.DataFrame, trace: Trace) -> pl.DataFrame:
    """What a script does between its models is its own code, but a kernel is a layer's wherever it was launched.

    The pass that finds lines and memory has no kernels, so there the device's allocations stand for them.
    """
    launches = nesting.among(spans, spans["launched_by"].drop_nulls())
    uses_device = pl.Series((launches | nesting.holding(indexes(spans["parent"]), launches))[runs["span"].to_numpy()])
    if trace.manifest.on_accelerator and trace.has_all_allocations:
        moments, own = trace.allocations.filter(pl.col("bytes") > 0)["start_ns"].sort(), spans[runs["span"]]
        uses_device |= moments.search_sorted(own["start_ns"]) < moments.search_sorted(own.select(end_ns).to_series())
    runs = runs.filter(~_IS_OUTSIDE | uses_device)
    return runs.with_columns(phase=pl.when(_IS_OUTSIDE).then(pl.lit("forward")).otherwise("phase"))


def _direct_launches(spans: pl.DataFrame, in_no_layer: nesting.Mask, holder: nesting.Indexes) -> pl.DataFrame:
    """A launch with no operator is a layer. It is named after the range around it or, in a module, its kernel."""
    if not in_no_layer[spans["launched_by"].drop_nulls().to_numpy()].any():
        return pl.DataFrame(schema={"span": pl.Int32, "type": pl.String, "kind": pl.String})
    is_range = mask(spans, pl.col("kind") == SpanKind.ANNOTATION) & ~flagged(spans, "is_frame")
    around = nesting.nearest(nesting.callers(spans), is_range)
    loose = in_no_layer & (np.maximum(around, holder) >= 0) & ~mask(spans, named(spans, GRAPH_LAUNCH))
    work = spans.select("launched_by", "name").filter(np.append(loose, False)[indexes(spans["launched_by"])])
    work = work.unique("launched_by", keep="first", maintain_order=True)
    launch = work["launched_by"].to_numpy()
    in_range = pl.Series(around[launch] > holder[launch])
    kernels = pl.Series([short(name) for name in work["name"]], dtype=pl.String)
    return work.select(
        span="launched_by",
        type=pl.when(in_range).then(spans["name"].gather(nullable(around[launch])).cast(pl.String)).otherwise(kernels),
        kind=pl.when(in_range).then(pl.lit(LayerKind.RANGE.value)).otherwise(pl.lit(LayerKind.OPERATOR.value)),
    )


def _module_calls(spans: pl.DataFrame, trace: Trace) -> pl.DataFrame:
    """The `span`, `path` and `leaf` of each call of a module, with what else the source says about it."""
    is_module = mask(spans, pl.col("kind") == SpanKind.MODULE)
    if not is_module.any():
        return pl.DataFrame(schema={"span": pl.Int32, "path": pl.String, "type": pl.String, "leaf": pl.Boolean})
    calls = trace.subjects[spans["subject"].filter(is_module)].with_columns(spans["span"].filter(is_module))
    if "label" not in calls:
        return calls.rename({"name": "path", "is_layer": "leaf"})
    parent = indexes(spans["parent"])
    paths: dict[int, str] = {}
    holders = nesting.enclosing(parent, is_module)[is_module].tolist()
    for span, label, holder in zip(calls["span"], calls["label"], holders, strict=True):
        paths[span] = label if holder < 0 else (paths[holder] + trace.manifest.separator + label)[-MOST_PATH:]
    calls = calls.with_columns(path=pl.Series(paths.values(), dtype=pl.String))
    if "is_range" in calls:
        has_operators = nesting.holding(parent, mask(spans, pl.col("kind") == SpanKind.OPERATOR))
        return calls.with_columns(leaf=~has_operators[is_module])
    return _under_their_parents(calls).with_columns(leaf=pl.col("is_layer") if "is_layer" in calls else True)


def _under_their_parents(calls: pl.DataFrame) -> pl.DataFrame:
    """A recomputed module runs without its parents, so it takes the path that it has where they are present."""
    root = pl.col("path").str.extract(r"^([^.]*)")
    nested = calls.filter(root != pl.col("label")).sort(pl.col("path").str.len_bytes(), "path")
    homes = dict(nested.select("label", "path").unique(maintain_order=True).rows())
    return calls.with_columns(path=root.replace(homes) + pl.col("path").str.strip_prefix(root))


def _with_phases(runs: pl.DataFrame, spans: pl.DataFrame, node: nesting.Indexes, marks: pl.DataFrame) -> pl.DataFrame:
    """Each mark also begins a `segment`, within which layers are counted anew: a decode layer is summed over tokens."""
    if marks.height:
        place = marks["start_ns"].search_sorted(runs["start_ns"], side="right").cast(pl.Int64) - 1
        return runs.with_columns(phase=marks["phase"].gather(place.clip(0)), segment=place)
    parent, at = indexes(spans["parent"]), runs["span"].to_numpy()
    optimizer, data = (nesting.nearest(parent, flagged(spans, flag))[at] >= 0 for flag in ("is_optimizer", "is_data"))
    is_gradient = pl.col("is_gradient")
    # Where the backward pass has a thread of its own, that also adds up gradients between the nodes.
    others = (~is_gradient).sum().over("lane")
    in_backward_thread = (is_gradient.mean().over("lane") > 0.3) & (others < others.max())
    phase = (
        pl.when(is_gradient | in_backward_thread)
        .then(pl.lit("backward"))
        .when(pl.Series(optimizer))
        .then(pl.lit("optimizer"))
        .when(pl.Series(data))
        .then(None)
        .otherwise(pl.lit("forward"))
    )
    facts = spans.select("lane")[at].with_columns(is_gradient=node[at] >= 0)
    return runs.with_columns(facts.select(phase=phase).to_series(), segment=0)


def _tie_to_forward(
    runs: pl.DataFrame, spans: pl.DataFrame, in_backward: nesting.Indexes, gradient: nesting.Indexes
) -> pl.DataFrame:
    """Backward work takes the name of the layer that caused it.

    A gradient's node has the sequence number of the last operator to have had it before: the one that made the node.
    """
    parent = indexes(spans["parent"])
    root = nesting.nearest(parent, nesting.among(spans, runs["span"]))
    # Each thread counts by itself, so what checkpointing runs again, in the engine's thread, may repeat the numbers of
    # the forward pass. The nodes that it makes run, if at all, within another node. A node may be two spans that
    # have one number, so another node is known by its number, or by being a third.
    is_node = flagged(spans, "is_gradient")
    outer = nesting.enclosing(parent, is_node)
    numbers = spans["sequence"].fill_null(-1).to_numpy()
    begins_inner = is_node & (outer >= 0) & (numbers >= 0) & (numbers[outer] >= 0)
    begins_inner &= (numbers != numbers[outer]) | (outer[outer] >= 0)
    is_inner = nesting.nearest(parent, begins_inner) >= 0
    makers = (
        spans.select("sequence", "start_ns", maker="name")
        .with_columns(cause=root, is_recomputed=in_backward >= 0)
        .filter(pl.col("sequence").is_not_null() & pl.Series((gradient < 0) & (root >= 0)))
        .with_columns(goes_on=pl.col("sequence") < pl.col("sequence").max().over("cause"))
        .sort("start_ns")
    )
    node = nullable(gradient[runs["span"].to_numpy()])
    backward = (
        runs.select("span", "step", "start_ns")
        .with_columns(spans["sequence"].gather(node), spans["is_accumulation"].gather(node), node=node)
        .with_columns(is_recomputed=pl.Series(is_inner).gather(node))
        .drop_nulls("node")
        .sort("start_ns")
        .join_asof(makers, on="start_ns", by=["sequence", "is_recomputed"], check_sortedness=False)
    )
    # A function written in C++ may have no event, and then the last to have had its number is an earlier layer.
    is_custom = pl.Series(flagged(spans, "is_custom_gradient")).gather(backward["node"])
    if is_custom.any():
        is_named = pl.lit(spans["name"].gather(backward["node"]).cast(pl.String)).str.contains(
            pl.col("maker").cast(pl.String), literal=True
        )
        backward = backward.with_columns(cause=pl.when(~pl.lit(is_custom) | is_named | pl.col("goes_on")).then("cause"))
    # Adding a gradient to its weight has no number. The engine runs it straight after the node that computed it.
    # Compiled code computes the gradients of many layers in one node, so what is added after it is no one layer's.
    compiled = runs.filter(kind=LayerKind.COMPILED).select("span", "step", "start_ns", is_accumulation=False)
    backward = pl.concat([backward, compiled], how="diagonal_relaxed").sort("start_ns", maintain_order=True)
    before = pl.when(~pl.col("is_accumulation")).then(pl.col("cause").fill_null(-1)).forward_fill().over("step")
    identity = ["name", "type", "parent", "occurrence", *(["location"] if "location" in runs else [])]
    tied = backward.select("span", cause=before).join(runs.select(*identity, cause="span"), on="cause")
    rest = runs.join(tied, on="span", how="anti")
    return pl.concat(
        [rest, tied.with_columns(kind=pl.lit(LayerKind.GRADIENT), phase=pl.lit("backward"))], how="diagonal_relaxed"
    )
