"""Finds attention that runs as a softmax between two products of activations, as layers of their own or within one."""

from typing import Any

import polars as pl

from ..._model.recording import Recording
from ..._model.schema import SpanKind
from ..._model.topics import FindingKind
from ..._model.trace import end_ns, named
from ..._runtimes import runtime
from ..text import evidence
from .diagnosis import Diagnosis

NOTABLE_PCT = 15
#: The most layers between a softmax and the products on either side of it.
REACH = 12
_SOFTMAX = "(?i)softmax"
_SOFTMAX_OF_LOSS = "(?i)log_?softmax|SoftmaxCrossEntropy"
_OUTPUT_SHAPE = pl.col("output_shapes").list.first()
_IS_FORWARD = pl.col("phase") != "backward"


def unfused_attention(diagnosis: Diagnosis) -> None:
    products = runtime(diagnosis.manifest.runtime).attention_products
    if not products:
        return
    has_softmax = diagnosis.running(_SOFTMAX) & ~diagnosis.running(_SOFTMAX_OF_LOSS)
    has_product = diagnosis.running(products)
    whole = diagnosis.layers.filter(has_softmax, has_product)
    apart, places = _in_layers_of_their_own(diagnosis.layers, has_softmax & ~has_product, has_product & ~has_softmax)
    places += whole.filter(_IS_FORWARD).height
    if not places:
        return
    suspects = diagnosis.layers.filter(pl.col("layer").is_in([*whole["layer"], *apart]))
    rest_share = 1 - _share_in_attention(diagnosis.recording, whole["layer"], products) if whole.height else 0
    cost_us = diagnosis.time_us(suspects) - rest_share * diagnosis.time_us(whole)
    seen = evidence.time_in_unfused_attention(diagnosis.pct(cost_us), diagnosis.basis, places)
    diagnosis.claim(FindingKind.UNFUSED_ATTENTION, seen, cost_us, suspects, NOTABLE_PCT)


def _in_layers_of_their_own(layers: pl.DataFrame, is_softmax: pl.Expr, has_product: pl.Expr) -> tuple[list[int], int]:
    """The layers from each first product to its second, and in how many places the forward pass has such."""
    # A classifier's softmax follows a product too, but of a matrix by weights.
    is_batched = _OUTPUT_SHAPE.list.len().fill_null(3) >= 3
    is_product = has_product & (pl.col("parameter_bytes").fill_null(0) < 64) & is_batched
    place, product_place = pl.col("place"), pl.when(is_product).then("place")
    marked = layers.with_row_index("place").with_columns(
        first=product_place.forward_fill().over("phase"),
        last=product_place.backward_fill().over("phase"),
        size=_OUTPUT_SHAPE.list.eval(pl.element().product()).list.first(),
    )
    cores = marked.filter(is_softmax, place - pl.col("first") <= REACH, pl.col("last") - place <= REACH)
    # A gate's softmax may lie between products too, but is of no earlier product's result.
    products = marked.filter(is_product, _IS_FORWARD)
    if not products["size"].has_nulls():
        cores = cores.join(products.group_by("size").agg(made_at=place.min()), on="size", how="left")
        cores = cores.filter(~_IS_FORWARD | pl.col("size").is_null() | (pl.col("made_at") < place))
    stretches = [marked["layer"][first : last + 1] for first, last in cores.select("first", "last").rows()]
    return [layer for stretch in stretches for layer in stretch], cores.filter(_IS_FORWARD).height


def _share_in_attention(recording: Recording, layers: pl.Series, products: str) -> float:
    """Such a layer may have projections too, or be a whole block. Attention runs from one product to the next."""
    spans = recording["spans"].filter(pl.col("layer").is_in(layers.implode()))
    operators = spans.filter(kind=SpanKind.OPERATOR).sort("start_ns")
    edges = operators.filter(named(operators, products)).select(
        "step", "layer", "start_ns", begin="start_ns", end=end_ns
    )
    nearest: dict[str, Any] = {"on": "start_ns", "by": ["step", "layer"], "check_sortedness": False}
    stretches = (
        operators.filter(named(operators, _SOFTMAX))
        .select("step", "layer", "start_ns")
        .join_asof(edges.drop("end"), **nearest)
        .join_asof(edges.drop("begin"), strategy="forward", **nearest)
        .drop_nulls()
        .unique(["step", "layer", "begin"])
    )
    if not recording.manifest.on_accelerator:
        outermost = operators.filter(~pl.col("parent").is_in(operators["span"].implode()).fill_null(False))
        return min(1, int((stretches["end"] - stretches["begin"]).sum()) / int(outermost["duration_ns"].sum() or 1))
    work = spans.drop_nulls("launched_by")
    work = work.with_columns(recording["spans"]["start_ns"].gather(work["launched_by"])).sort("start_ns")
    stretches = stretches.select("step", "layer", "end", start_ns="begin").sort("start_ns")
    within = work.join_asof(stretches, **nearest).filter(pl.col("start_ns") <= pl.col("end"))
    return int(within["duration_ns"].sum()) / int(work["duration_ns"].sum() or 1)
