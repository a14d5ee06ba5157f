"""Finds the layers among PyTorch's modules and operators, and the phase of each."""

import numpy as np
import polars as pl

from .._model.kernel_names import short
from . import nesting
from .identity import with_occurrence
from .nesting import indexes, mask, named, nullable

#: Filed as operators, but only frames around the real ones.
_FRAMES = (
    r"^(forward$|fallback_function$|Torch-Compiled Region|## Call Compiled|CompiledFunction|CompiledFxGraph"
    r"|TorchDynamo|Pregraph |AOTDispatcher )"
)
MOST_PATH = 2000
_ENGINE = "autograd::engine::evaluate_function: "
_COLLECTIVE = r"^(c10d::|record_param_comms|nccl:|gloo:)"


def find_layers(
    spans: pl.DataFrame, modules: pl.DataFrame, marks: pl.DataFrame | None = None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The executions of layers, and the calls of parent modules, as `assemble` takes them.

    `modules` has the `span`, `path`, `type` and `leaf` of each call of a module. A layer is a call of a leaf module,
    or an outermost operator outside any. Whatever has a module call inside it is neither. `marks` has the `start_ns`
    of each `phase`, where the probe marked them.
    """
    parent = indexes(spans["parent"])
    is_module = mask(spans, pl.col("kind") == "module")
    container = nesting.holding(parent, is_module)
    modules = modules.with_columns(leaf=pl.col("leaf") & pl.Series(~container[modules["span"].to_numpy()]))
    leaves = modules.filter("leaf").with_columns(
        name=pl.when(pl.col("path") == "").then("type").otherwise("path"),
        kind=pl.col("kind").fill_null("module") if "kind" in modules else pl.lit("module"),
    )
    is_operator = mask(spans, (pl.col("kind") == "operator") & ~named(spans, _FRAMES)) & ~container
    chosen = is_operator & (nesting.enclosing(parent, is_operator | nesting.among(spans, leaves["span"])) < 0)
    # A collective is a layer wherever it is, so that waiting for other ranks is not charged to a layer's arithmetic.
    collective = mask(spans, named(spans, _COLLECTIVE) & ~nesting.on_device) & ~container
    chosen |= collective & (nesting.enclosing(parent, collective) < 0)

    holder = nesting.nearest(parent, is_module)
    operators = spans.select("span", type="name").filter(chosen).with_columns(pl.col("type").cast(pl.String))
    if is_module.any():
        in_no_layer = nesting.nearest(parent, chosen | nesting.among(spans, leaves["span"])) < 0
        operators = pl.concat([operators, _direct_launches(spans, in_no_layer & (holder >= 0))])
    operators = (
        operators.with_columns(holder=nullable(holder[operators["span"].to_numpy()]))
        .join(modules.select(holder="span", parent="path"), on="holder", how="left", maintain_order="left")
        .with_columns(pl.col("parent").fill_null(""), pl.col("type").str.strip_prefix(_ENGINE))
        .with_columns(
            name=pl.when(pl.col("parent") == "").then("type").otherwise(pl.format("{}/{}", "parent", "type")),
            kind=pl.lit("operator"),
        )
    )
    runs = nesting.in_order(
        pl.concat([leaves, operators], how="diagonal_relaxed").drop("holder", "path", "leaf"), spans
    )
    node = nesting.nearest(parent, _is_autograd_node(spans))
    runs = with_occurrence(_with_phases(runs, spans, node, marks), "segment")
    # An optimizer runs the same few operators for each weight, which together are one layer.
    runs = runs.with_columns(occurrence=pl.when(pl.col("phase") == "optimizer").then(0).otherwise("occurrence"))
    # What ran inside a module that ran inside the backward pass is recomputation, and no gradient.
    gradient = np.where((node > holder) & ~collective, node, -1)
    if (gradient >= 0).any() and "sequence" in spans:
        runs = _tie_to_forward(runs, spans, gradient)
    return runs, modules.filter(~pl.col("leaf")).select("span", module="path")


def _direct_launches(spans: pl.DataFrame, loose: nesting.Mask) -> pl.DataFrame:
    """A module may launch a kernel with no operator, as Triton does. That launch is a layer, named after the kernel."""
    loose = loose & ~mask(spans, named(spans, "GraphLaunch"))
    work = spans.filter(np.append(loose, False)[indexes(spans["launched_by"])])
    work = work.unique("launched_by", keep="first", maintain_order=True)
    return work.select(span="launched_by", type=pl.Series([short(name) for name in work["name"]], dtype=pl.String))


def nested_modules(spans: pl.DataFrame, label: pl.Expr, separator: str) -> pl.DataFrame:
    """Modules as `find_layers` takes them, where a trace has only each call's label: the path is how they nest."""
    is_module = mask(spans, pl.col("kind") == "module")
    above = nesting.enclosing(indexes(spans["parent"]), is_module)[is_module]
    calls = spans.filter(is_module).select("span", type=label, leaf=True)
    paths: dict[int, str] = {}
    for span, name, holder in zip(calls["span"], calls["type"], above.tolist(), strict=True):
        paths[span] = name if holder < 0 else (paths[holder] + separator + name)[-MOST_PATH:]
    return calls.with_columns(path=pl.Series(paths.values(), dtype=pl.String))


def _is_autograd_node(spans: pl.DataFrame) -> nesting.Mask:
    by_name = named(spans, rf"^{_ENGINE}|Backward\d*$|AccumulateGrad$")
    return mask(
        spans, (pl.col("kind") == "operator") & (by_name | pl.col("backward") if "backward" in spans else by_name)
    )


def _with_phases(
    runs: pl.DataFrame, spans: pl.DataFrame, node: nesting.Indexes, marks: pl.DataFrame | None
) -> pl.DataFrame:
    """Each mark also begins a `segment`, within which layers are counted anew: a decode layer is summed over tokens."""
    if marks is not None and marks.height:
        place = marks["start_ns"].search_sorted(runs["start_ns"], side="right").cast(pl.Int64) - 1
        return runs.with_columns(phase=marks["phase"].gather(place.clip(0)), segment=place)
    optimizer = nesting.nearest(indexes(spans["parent"]), mask(spans, named(spans, r"^Optimizer\.\w+#")))
    at = runs["span"].to_numpy()
    phase = pl.Series(["forward", "optimizer", "backward"]).gather(np.where(node[at] >= 0, 2, optimizer[at] >= 0))
    return runs.with_columns(phase=phase, segment=0)


def _tie_to_forward(runs: pl.DataFrame, spans: pl.DataFrame, gradient: nesting.Indexes) -> pl.DataFrame:
    """Backward work takes the name of the layer that caused it.

    An autograd node has the sequence number of the last operator to have had it before: the one that made the node.
    """
    root = nesting.nearest(indexes(spans["parent"]), nesting.among(spans, runs["span"]))
    makers = (
        spans.select("sequence", "start_ns")
        .with_columns(cause=root)
        .filter(pl.col("sequence").is_not_null() & pl.Series((gradient < 0) & (root >= 0)))
        .sort("start_ns")
    )
    node = nullable(gradient[runs["span"].to_numpy()])
    backward = (
        runs.select("span", "step", "start_ns")
        .with_columns(spans["sequence"].gather(node), node=node, node_name=spans["name"].gather(node).cast(pl.String))
        .drop_nulls("node")
        .sort("start_ns")
        .join_asof(makers, on="start_ns", by="sequence", check_sortedness=False)
    )
    # Adding a gradient to its weight has no number. The engine runs it straight after the node that computed it.
    accumulates = pl.col("node_name").str.ends_with("AccumulateGrad")
    before = pl.when(~accumulates).then(pl.col("cause").fill_null(-1)).forward_fill().over("step")
    identity = ["name", "type", "parent", "occurrence"]
    tied = backward.select("span", cause=before).join(runs.select(*identity, cause="span"), on="cause")
    rest = runs.join(tied, on="span", how="anti")
    return pl.concat(
        [rest, tied.with_columns(kind=pl.lit("gradient"), phase=pl.lit("backward"))], how="diagonal_relaxed"
    )
