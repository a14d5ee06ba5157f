"""Findings about work whose result could have been kept."""

import polars as pl

from ..._correlate import nesting
from ..._model.categories import PRODUCTS
from ..._model.schema import LayerKind
from ..._model.topics import FindingKind
from ..measures.shaped_calls import shaped_calls
from ..text import evidence
from .diagnosis import Diagnosis

NOTABLE_PCT = 10
#: Inputs must grow so many times in a step, each time by as much.
FEWEST_GROWTHS = 4
#: Once they are converted, the weights must still be read.
CONVERSION_SHARE = 0.8
_CHOOSES_A_TOKEN = r"(?i)argmax|multinomial|topk"


def recomputation(diagnosis: Diagnosis) -> None:
    layers = diagnosis.layers.filter("recomputed")
    needed_bytes, free_bytes = int(layers["output_bytes"].sum()), diagnosis.situation.usage.free_bytes
    if not diagnosis.manifest.is_live or (free_bytes is not None and 2 * needed_bytes > free_bytes):
        return
    time_us = diagnosis.time_us(layers)
    seen = evidence.time_in_recomputation(diagnosis.pct(time_us), diagnosis.basis, needed_bytes, free_bytes)
    diagnosis.claim(FindingKind.RECOMPUTATION, seen, time_us, layers, gain_us=time_us)


def no_cache(diagnosis: Diagnosis) -> None:
    """With a cache, each matrix of weights meets as many rows for every token. Without, the rows grow."""
    if diagnosis.situation.is_training or not diagnosis.all_layers.filter(diagnosis.running(_CHOOSES_A_TOKEN)).height:
        return
    calls = _products_by_weights(diagnosis)
    if diagnosis.manifest.steps_inferred:
        # Each token is then a step.
        calls = calls.with_columns(step=0)
    growth = pl.col("rows").diff().over("step", "weights")
    grown = calls.with_columns(growth=growth).filter(pl.col("growth") > 0)
    even = grown.group_by("step", "weights").agg(pl.col("growth").first(), pl.len(), sizes=pl.col("growth").n_unique())
    even = even.filter(pl.col("sizes") == 1, pl.col("len") >= FEWEST_GROWTHS)
    if not even.height:
        return
    growing = calls.join(even.select("weights", "growth").unique("weights"), on="weights")
    tokens = growing["rows"] // growing["growth"]
    # Where each call is a layer of its own, the first token's are in `growing` too.
    layers = diagnosis.layers.filter(pl.col("layer").is_in(growing["layer"].implode()))
    if diagnosis.pct_of(layers) < NOTABLE_PCT:
        return
    layers = diagnosis.layers.filter(pl.col("phase").ne_missing("prefill"))
    seen = evidence.prefix_runs_again(diagnosis.pct_of(layers), diagnosis.basis, min(tokens), max(tokens))
    diagnosis.claim(FindingKind.NO_KV_CACHE, seen, diagnosis.time_us(layers), layers)


def _products_by_weights(diagnosis: Diagnosis) -> pl.DataFrame:
    """Each matmul of activations by a matrix, in order: the matrix's shape as `weights`, and the `rows` that it met."""
    shapes = pl.col("input_shapes").list.eval(pl.element().filter(pl.element().list.len() >= 2))
    calls = shaped_calls(diagnosis.recording).filter(category="matmul").with_columns(shapes=shapes)
    calls = calls.filter(pl.col("shapes").list.len() >= 2).with_columns(
        left=pl.col("shapes").list.get(-2), weights=pl.col("shapes").list.last()
    )
    rows = _elements(pl.col("left")) // pl.col("left").list.last().clip(1)
    return calls.filter(pl.col("weights").list.len() == 2).select(
        "step", "layer", pl.col("weights").cast(pl.List(pl.String)).list.join("x"), rows=rows
    )


def converted_weights(diagnosis: Diagnosis) -> None:
    """In training the weights change, and mixed precision must convert them again."""
    if diagnosis.situation.is_training:
        return
    modules = diagnosis.layers.filter(pl.col("kind") == LayerKind.MODULE, pl.col("category").is_in(PRODUCTS))
    if not modules.height:
        return
    given = modules.select("layer", given=pl.col("input_shapes").list.first())
    first = pl.col("input_shapes").list.first()
    # A weight may be a buffer, so it is known as a matrix that is larger than the layer's input.
    is_weight = (first.list.len() == 2) & (_elements(first) > 2 * _elements(pl.col("given")))
    is_weight &= first.list.min() > pl.col("given").list.first()
    converting = pl.col("duration_ns").filter(pl.col("category") == "conversion", is_weight).sum()
    outermost = shaped_calls(diagnosis.recording).filter("is_outermost").join(given, on="layer")
    if diagnosis.manifest.on_accelerator:
        outermost = _with_device_times(diagnosis.recording["spans"], outermost)
    shares = outermost.group_by("layer").agg(share=converting / pl.col("duration_ns").sum().clip(1))
    parts = modules.join(shares.filter(pl.col("share") > 0.25), on="layer")
    time_us = diagnosis.time_us(parts.with_columns(pl.col("duration_us") * pl.col("share")))
    seen = evidence.time_converting_weights(diagnosis.pct(time_us), diagnosis.basis, parts.height)
    layers = modules.join(parts, on="layer", how="semi")
    diagnosis.claim(FindingKind.WEIGHTS_CONVERTED, seen, time_us, layers, NOTABLE_PCT, None, CONVERSION_SHARE * time_us)


def _with_device_times(spans: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Each call's `duration_ns` becomes that of the work which it launched."""
    call = nesting.nearest(nesting.indexes(spans["parent"]), nesting.among(spans, calls["span"]))
    launcher = nesting.nullable(nesting.take(call, nesting.indexes(spans["launched_by"])))
    work = spans.select("duration_ns", span=launcher).drop_nulls().group_by("span").sum()
    return calls.drop("duration_ns").join(work, on="span")


def _elements(shape: pl.Expr) -> pl.Expr:
    return shape.list.eval(pl.element().cum_prod()).list.last()
