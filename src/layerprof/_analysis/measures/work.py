"""FLOPs and bytes moved, from shapes: for each call of an operator, and for each layer in a step."""

import msgspec
import numpy as np
import polars as pl

from layerprof_probe.protocol.messages import Pass

from ..._correlate import nesting
from ..._costs.formulas import cost
from ..._model.columns import known_sum
from ..._model.kernel_names import TF32
from ..._model.recording import Recording, derived
from ..._model.schema import LayerKind, SpanKind
from ..._model.signatures import Signature
from ..._model.trace import named, on_device
from ..._runtimes import runtime
from .statistics import trimmed
from .times import RAN, layer_times, trim, weighted, working_steps

_COST = {"flops": pl.Float64, "product_flops": pl.Float64, "moved_bytes": pl.Float64, "precision": pl.String}
_AMOUNTS = ["flops", "product_flops", "moved_bytes"]
_SERVED_ATTENTION = r"(?i)attention|attn|mha"
_PRODUCTS = ("convolution", "matmul", "attention", "recurrent")


@derived
def counted_operators(recording: Recording) -> nesting.Mask:
    """The pass that records CPU kernels has operators too, but only to tie those kernels to."""
    apart = recording["steps"].filter(pl.col("pass") == Pass.KERNELS)["step"].implode()
    return nesting.mask(recording["spans"], (pl.col("kind") == SpanKind.OPERATOR) & ~pl.col("step").is_in(apart))


def _priced(recording: Recording, calls: pl.DataFrame) -> pl.DataFrame:
    """The cost of each row's `name` and `call`, worked out once for each distinct pair."""
    signatures = [
        Signature(**row | {"attributes": msgspec.json.decode(row["attributes"] or "{}")})
        for row in recording["calls"].drop("call", "runtime").iter_rows(named=True)
    ]
    distinct = calls.select("name", "call").unique()
    runtimes = recording["calls"]["runtime"].to_list()
    rows = []
    for name, call in distinct.iter_rows():
        describe = runtime((call is not None and runtimes[call]) or recording.manifest.runtime).describe
        operation = describe(name or "", Signature() if call is None else signatures[call])
        found = cost(operation)
        facts = {"free": operation.is_free, "has_products": operation.category in _PRODUCTS}
        rows.append(vars(found) | facts if found else facts)
    costs = pl.DataFrame(rows, schema=_COST | {"free": pl.Boolean, "has_products": pl.Boolean})
    return calls.join(distinct.hstack(costs), on=["name", "call"], how="left", nulls_equal=True, maintain_order="left")


@derived
def operator_costs(recording: Recording) -> pl.DataFrame:
    """In a nest of operators the outermost with a formula has the cost, and the others none.

    One with no formula is `unknown`, unless it only wraps others that have one.
    """
    spans = recording["spans"]
    is_operator = counted_operators(recording) & bool(recording["calls"].height)
    frame = _priced(recording, spans.select("span", "step", "layer", "name", "call").filter(is_operator))
    if not frame.height:
        return frame.with_columns(unknown=pl.lit(False))
    parent, at = nesting.indexes(spans["parent"]), frame["span"].to_numpy()
    frame = _with_served_attention(recording, frame)

    def of_spans(condition: pl.Expr) -> nesting.Mask:
        return nesting.among(spans, frame.filter(condition)["span"])

    def holds(condition: pl.Expr) -> pl.Series:
        return pl.Series(nesting.holding(parent, of_spans(condition))[at])

    sparse = holds(pl.col("name").is_in(list(runtime(recording.manifest.runtime).sparse_operators)))
    # Autocast calls an operator again, from within itself, with the types in which it really runs.
    around = nesting.enclosing(parent, is_operator)[at]
    repeats = spans["name"].gather(nesting.nullable(around)).eq_missing(frame["name"]) & (frame["product_flops"] > 0)
    is_repeated = pl.Series(np.isin(at, around[repeats.fill_null(False).to_numpy()]))
    frame = frame.with_columns(pl.when(~sparse & ~is_repeated).then(pl.col(*_COST)))
    inside = pl.Series(nesting.enclosing(parent, of_spans(pl.col("flops").is_not_null() & ~pl.col("free")))[at] >= 0)
    wraps = pl.when("has_products").then(holds(pl.col("product_flops") > 0)).otherwise(holds(pl.col("flops") > 0))
    return frame.with_columns(
        pl.when(~inside).then(pl.col(*_COST)), unknown=~inside & pl.col("flops").is_null() & (~wraps | sparse)
    )


def _with_served_attention(recording: Recording, operators: pl.DataFrame) -> pl.DataFrame:
    """A server's attention reads a pool of pages, so only its step's mark has the lengths."""
    steps = recording["steps"].drop_nulls("query_key_pairs").select("step", "query_tokens", "query_key_pairs")
    if not steps.height:
        return operators
    queries = recording["calls"].select(
        "call", query=pl.col("input_shapes").list.first(), precision=pl.col("input_types").list.first()
    )
    found = (
        operators.filter(pl.col("flops").is_null(), named(operators, _SERVED_ATTENTION))
        .select("span", "step", "call")
        .join(steps, on="step")
        .join(queries, on="call")
        .filter(pl.col("query").list.len() == 3, pl.col("query").list.first() >= pl.col("query_tokens"))
    )
    spans = recording["spans"]
    wraps_another = nesting.holding(nesting.indexes(spans["parent"]), nesting.among(spans, found["span"]))
    width = pl.col("query").list.get(1).cast(pl.Float64) * pl.col("query").list.get(2)
    costs = found.filter(~wraps_another[found["span"].to_numpy()]).select(
        "span", "precision", flops=4 * width * pl.col("query_key_pairs"), free=False
    )
    return operators.update(costs.with_columns(product_flops="flops"), on="span")


@derived
def step_costs(recording: Recording) -> pl.DataFrame:
    """Each layer in each step. One with any operator of unknown cost has none, as a part would pass for the whole."""
    operators = operator_costs(recording).drop_nulls("layer")
    steps = weighted(working_steps(recording).join(operators, on="step", how="semi"), "pass")
    known = ~pl.col("unknown").any()
    all_bytes_known = pl.col("moved_bytes").null_count() == pl.col("flops").null_count()
    costs = operators.group_by("step", "layer").agg(
        pl.when(known).then(pl.col("flops", "product_flops").sum()),
        moved_bytes=pl.when(known & all_bytes_known).then(known_sum(pl.col("moved_bytes"))),
        precision=pl.col("precision")
        .sort_by(pl.col("flops").fill_null(-1), pl.col("moved_bytes").fill_null(-1))
        .last(),
    )
    return costs.join(steps.select("step", "rank", "weight"), on="step")


@derived
def layer_costs(recording: Recording) -> pl.DataFrame:
    """Per step, and trimmed as times are, so that the two go together where shapes vary."""
    layers = recording["layers"]
    if layers["signature"].count():
        return _priced(recording, layers.select("layer", name="type", call="signature")).select("layer", *_COST)
    samples = step_costs(recording)
    costs = samples.group_by("layer").agg(pl.col(_AMOUNTS).null_count() == 0, pl.col("precision").max(), ran=RAN)
    if recording.manifest.steps_differ:
        # Other steps gave the times, and a layer may have run in another share of those.
        costs = costs.update(layer_times(recording).select("layer", "ran"), on="layer")
    for name in _AMOUNTS:
        means = trimmed(samples, ["layer"], name, trim(recording.manifest))
        costs = costs.join(means.select("layer", "mean"), on="layer", how="left")
        costs = costs.with_columns(pl.when(name).then(pl.col("mean") * pl.col("ran")).alias(name)).drop("mean")
    costs = costs.drop("ran")
    passive = list(runtime(recording.manifest.runtime).passive_modules)
    idle = (
        layers.filter(pl.col("kind") == LayerKind.MODULE, pl.col("type").is_in(passive))
        if samples.height
        else layers.clear()
    )
    idle = idle.join(costs, on="layer", how="anti").select("layer", flops=0.0, product_flops=0.0, moved_bytes=0.0)
    spans = recording["spans"].select("kind", "name", "layer").filter(on_device)
    on_matrix_units = pl.col("layer").is_in(spans.filter(named(spans, TF32))["layer"].implode())
    precision = (
        pl.when(on_matrix_units & (pl.col("precision") == "float32")).then(pl.lit("tf32")).otherwise("precision")
    )
    return pl.concat([costs.with_columns(precision=precision), idle], how="diagonal")
