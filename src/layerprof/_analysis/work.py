"""FLOPs and bytes moved, from shapes: for each call of an operator, and for each layer in a step."""

from dataclasses import astuple

import msgspec
import polars as pl

from .._correlate import nesting
from .._costs.formulas import FREE
from .._costs.operators import cost
from .._model.categories import category
from .._model.columns import known_sum
from .._model.recording import Recording, derived
from .._model.signatures import Signature
from .statistics import trimmed
from .times import RAN, counted_steps, weighted

_COST = {"flops": pl.Float64, "product_flops": pl.Float64, "moved_bytes": pl.Float64, "precision": pl.String}
_AMOUNTS = ["flops", "product_flops", "moved_bytes"]
#: A trace gives a sparse tensor's full shape, and only these calls show that it is sparse.
_SPARSE = ["aten::_nnz", "aten::sparse_dim"]
_PRODUCTS = ("convolution", "matmul", "attention", "recurrent")
#: Signs in a kernel's name that float32 products ran on matrix units.
TF32 = r"tf32|tensorop_s\d+|_s1688"


@derived
def counted_operators(recording: Recording) -> nesting.Mask:
    """The pass that records CPU kernels has operators too, but only to tie those kernels to."""
    apart = recording["steps"].filter(pl.col("pass") == "kernels")["step"].implode()
    return nesting.mask(recording["spans"], (pl.col("kind") == "operator") & ~pl.col("step").is_in(apart))


def _priced(recording: Recording, calls: pl.DataFrame) -> pl.DataFrame:
    """The cost of each row's `name` and `call`, worked out once for each distinct pair."""
    signatures = [
        Signature(*[*sides, msgspec.json.decode(attributes or "{}")])
        for *sides, attributes in recording["calls"].drop("call").iter_rows()
    ]
    distinct = calls.select("name", "call").unique()
    rows = []
    for name, call in distinct.iter_rows():
        found = cost(recording.manifest.runtime, name or "", Signature() if call is None else signatures[call])
        rows.append(
            (*(astuple(found) if found else [None] * len(_COST)), found is FREE, category(name or "") in _PRODUCTS)
        )
    costs = pl.DataFrame(rows, schema=_COST | {"free": pl.Boolean, "has_products": pl.Boolean}, orient="row")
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

    def of_spans(condition: pl.Expr) -> nesting.Mask:
        return nesting.among(spans, frame.filter(condition)["span"])

    def holds(condition: pl.Expr) -> pl.Series:
        return pl.Series(nesting.holding(parent, of_spans(condition))[at])

    sparse = holds(pl.col("name").is_in(_SPARSE))
    frame = frame.with_columns(pl.when(~sparse).then(pl.col(*_COST)))
    inside = pl.Series(nesting.enclosing(parent, of_spans(pl.col("flops").is_not_null() & ~pl.col("free")))[at] >= 0)
    wraps = pl.when("has_products").then(holds(pl.col("product_flops") > 0)).otherwise(holds(pl.col("flops") > 0))
    return frame.with_columns(
        pl.when(~inside).then(pl.col(*_COST)), unknown=~inside & pl.col("flops").is_null() & (~wraps | sparse)
    )


@derived
def step_costs(recording: Recording) -> pl.DataFrame:
    """Each layer in each step. One with any operator of unknown cost has none, as a part would pass for the whole."""
    operators = operator_costs(recording).drop_nulls("layer")
    steps = weighted(counted_steps(recording).join(operators, on="step", how="semi"))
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
    for name in _AMOUNTS:
        costs = costs.join(trimmed(samples, ["layer"], name).select("layer", "mean"), on="layer", how="left")
        costs = costs.with_columns(pl.when(name).then(pl.col("mean") * pl.col("ran")).alias(name)).drop("mean")
    costs = costs.drop("ran")
    # A module that ran no operator did no work if it is an Identity, but may be a call to native code if it is not.
    idle = (
        layers.filter(pl.col("kind") == "module", pl.col("type").is_in(["Identity", "Sequential"]))
        if samples.height
        else layers.clear()
    )
    idle = idle.join(costs, on="layer", how="anti").select("layer", flops=0.0, product_flops=0.0, moved_bytes=0.0)
    spans = recording["spans"].filter(nesting.on_device)
    on_matrix_units = pl.col("layer").is_in(spans.filter(nesting.named(spans, TF32))["layer"].implode())
    precision = (
        pl.when(on_matrix_units & (pl.col("precision") == "float32")).then(pl.lit("tf32")).otherwise("precision")
    )
    return pl.concat([costs.with_columns(precision=precision), idle], how="diagonal")
