"""Findings about the layers' arithmetic: its precision, what bounds it, and how near it comes to that bound."""

import polars as pl

from ..._costs import peaks
from ..._model import kernel_names
from ..._model.categories import PRODUCTS, category
from ..._model.schema import LayerKind, SpanKind
from ..._model.situation import LESS_WORK
from ..._model.topics import FindingKind
from ..tables.category_parts import by_category
from ..tables.layers import is_quantised
from ..text import advice, evidence
from .diagnosis import CONVERTS_TO_INTEGERS, LEAST_PCT, Diagnosis, by_time, most_time, slowest, total_us

#: Shares of a step, in percent, from which each finding is worth a reader's attention.
SLIGHT_PCT = 3
NOTABLE_PCT = 10
LARGE_PCT = 20
DOMINANT_PCT = 25
MOST_PCT = 40
#: A layer is far below its roof if it reaches less of it than this, and is not too quick to tell.
FAR_BELOW_ROOF_PCT = 10
TINY_US = 20
#: Layers are said to have one bound if it holds for this much of their time.
ONE_BOUND_SHARE = 0.75
#: The most that a lower precision is taken to divide a product's time by.
MOST_GAIN = 16
#: What a model's matmuls usually reach of the rate that large ones were measured at.
USUAL_SHARE_OF_PEAK = 0.5
#: Up to this many tokens in a step, decoding reads weights for longer than it computes, on any GPU.
FEW_TOKENS = 64
#: A layer with less of its time than this in float32 is left to other findings.
LEAST_WIDE_SHARE = 0.2
#: A type is named as an example of its category from this share of it.
NAMED_TYPE_SHARE = 0.1
_WIDE = ["float32", "tf32"]


def emulated(diagnosis: Diagnosis) -> None:
    device = peaks.of(diagnosis.manifest)
    if device is None:
        return
    for dtype in device.emulated:
        parts = by_category(diagnosis.recording, diagnosis.layers)
        layers = parts.filter(pl.col("precision") == dtype, pl.col("category").is_in(PRODUCTS))
        time_us = diagnosis.time_us(layers)
        in_float_us = float(layers.unique("layer")["flops"].sum()) / device.flops_per_s["float32"] * 1e6
        gain_us = time_us - in_float_us / USUAL_SHARE_OF_PEAK
        seen = evidence.time_in_emulated_products(diagnosis.pct(time_us), diagnosis.basis, dtype)
        diagnosis.claim(FindingKind.EMULATED_PRECISION, seen, time_us - in_float_us, layers, NOTABLE_PCT, None, gain_us)


def quantisation(diagnosis: Diagnosis) -> None:
    """Leaving a layer in float also saves converting to it and from it."""
    converting = diagnosis.layers.filter(CONVERTS_TO_INTEGERS)
    is_light = ~pl.col("category").is_in([*PRODUCTS, "conversion", "movement"])
    is_slow = is_light & (pl.col("pct_of_roof").fill_null(0) < 2 * FAR_BELOW_ROOF_PCT)
    slow = diagnosis.layers.filter(is_quantised(), is_slow | (pl.col("type") == "ConvInteger"))
    slow_us, converting_us = diagnosis.time_us(slow), diagnosis.time_us(converting)
    if slow_us > converting_us and diagnosis.pct(slow_us + converting_us) >= LARGE_PCT:
        types = by_time(slow, "type")[:3]
        seen = evidence.time_in_slow_int8(diagnosis.pct(slow_us), diagnosis.basis, types, diagnosis.pct(converting_us))
        diagnosis.claim(FindingKind.SLOW_ONCE_QUANTISED, seen, slow_us + converting_us, pl.concat([slow, converting]))
    elif diagnosis.pct(converting_us) >= NOTABLE_PCT:
        _quantisation_overhead(diagnosis, converting, slow)


def _quantisation_overhead(diagnosis: Diagnosis, converting: pl.DataFrame, slow: pl.DataFrame) -> None:
    in_float = diagnosis.layers.filter(pl.col("category").is_in(PRODUCTS), precision="float32")
    layers, float32_pct, slow_pct = converting, None, None
    if diagnosis.pct_of(in_float) >= LARGE_PCT:
        float32_pct = diagnosis.pct_of(in_float)
        layers = pl.concat([layers, in_float])
    if diagnosis.pct_of(slow) >= LEAST_PCT:
        slow_pct = diagnosis.pct_of(slow)
        layers = pl.concat([layers, slow])
    seen = evidence.time_in_quantising(
        diagnosis.pct_of(converting), diagnosis.basis, converting.height, float32_pct, most_time(slow, "type"), slow_pct
    )
    diagnosis.claim(FindingKind.QUANTISATION_OVERHEAD, seen, diagnosis.time_us(layers), layers)


def decoding(diagnosis: Diagnosis) -> None:
    steps = diagnosis.recording["steps"].filter(phase="decode")
    most_tokens = steps.select(pl.col("query_tokens").max()).item()
    has_few_tokens = most_tokens is not None and most_tokens <= FEW_TOKENS
    # A replay's kernels have no phase of their own.
    in_decode = pl.col("phase").fill_null("decode" if steps.height == diagnosis.summary.steps else "") == "decode"
    is_bound = (pl.col("bound") == "memory") | (pl.col("bound").is_null() & has_few_tokens)
    bound = by_category(diagnosis.recording, diagnosis.layers).filter(
        in_decode, pl.col("category") == "matmul", is_bound
    )
    if diagnosis.pct_of(bound) < LARGE_PCT:
        return
    seen = evidence.time_in_decoding(diagnosis.pct_of(bound), diagnosis.basis, *_on_roofline(bound))
    diagnosis.claim(FindingKind.MEMORY_BOUND_DECODING, seen, _most_saved_us(diagnosis, bound), bound)


def float32_products(diagnosis: Diagnosis) -> None:
    faster_type = diagnosis.situation.fast_half
    if not diagnosis.manifest.on_accelerator or not faster_type:
        return
    # A row of kernels that are grouped by their names may have several precisions.
    is_wide = pl.col("precision").is_in(_WIDE) & pl.col("category").is_in(PRODUCTS) & ~pl.col("inferred")
    known = by_category(diagnosis.recording, diagnosis.layers).filter(is_wide)
    others = diagnosis.layers.join(known, on="layer", how="anti")
    layers = pl.concat([known, _in_wide_kernels(diagnosis, others)])
    if diagnosis.pct_of(layers) >= LARGE_PCT:
        seen = evidence.time_in_float32(diagnosis.pct_of(layers), diagnosis.basis, faster_type)
        diagnosis.claim(FindingKind.FLOAT32_PRODUCTS, seen, _most_saved_us(diagnosis, layers), layers)


def _in_wide_kernels(diagnosis: Diagnosis, layers: pl.DataFrame) -> pl.DataFrame:
    """The layers with only that part of their time which kernels' names show to be float32 products."""
    kernels = diagnosis.recording["spans"].select("kind", "layer", "name", "duration_ns").filter(kind=SpanKind.KERNEL)
    times = kernels.group_by("layer", "name").agg(pl.col("duration_ns").sum())
    wide = [
        name
        for name in times["name"].unique().drop_nulls()
        if kernel_names.precision(name) in _WIDE and category(kernel_names.family(name) or "") in PRODUCTS
    ]
    wide_ns = pl.col("duration_ns").filter(pl.col("name").is_in(wide)).sum()
    shares = times.group_by("layer").agg(wide_share=wide_ns / pl.col("duration_ns").sum().clip(1))
    parts = layers.join(shares.filter(pl.col("wide_share") > LEAST_WIDE_SHARE), on="layer", maintain_order="left")
    return parts.with_columns(pl.col("duration_us") * pl.col("wide_share")).drop("wide_share")


def _most_saved_us(diagnosis: Diagnosis, layers: pl.DataFrame) -> float:
    """By a lower precision."""
    return diagnosis.time_us(layers) * (1 - 1 / MOST_GAIN)


def dominant(diagnosis: Diagnosis) -> None:
    """A layer's forward and backward passes count as one."""
    manifest = diagnosis.manifest
    is_module = pl.col("kind").is_in([LayerKind.MODULE, LayerKind.GRADIENT]) & (pl.col("name") != pl.col("type"))
    occurrence = pl.lit(diagnosis.recording["layers"]["occurrence"]).gather("layer")
    own = pl.when(is_module).then("name").otherwise(pl.format("{}#{}", "name", occurrence)).alias("own")
    shares = diagnosis.all_layers.group_by(own, maintain_order=True).agg(pl.col("share_pct").sum())
    second_pct = shares["share_pct"].top_k(2).min() if shares.height else 0
    mean_pct = 100 / max(1, shares.height)
    is_large = pl.col("share_pct") >= pl.max_horizontal(DOMINANT_PCT, 3 * mean_pct, pl.lit(second_pct) * 1.5)
    # A kernel's time is the same on its first run. The host's is not.
    may_be_start_up = diagnosis.is_one_traced_step and not manifest.marks_steps and not manifest.on_accelerator
    for name in shares.filter(is_large)["own"]:
        layer = diagnosis.layers.filter(own == name, ~pl.col("inferred"))
        if not layer.height:
            continue
        has_namesakes = diagnosis.all_layers.filter(name=layer["name"][0]).height > layer.height
        index = layer.sort("duration_us")["index"][-1] if has_namesakes else None
        seen = evidence.time_in_one_layer(
            diagnosis.pct_of(layer), diagnosis.basis, layer["name"][0], index, *_on_roofline(layer), may_be_start_up
        )
        diagnosis.claim(FindingKind.DOMINANT_LAYER, seen, diagnosis.time_us(layer), layer, LARGE_PCT)


def below_roof(diagnosis: Diagnosis) -> None:
    """An activation or a dropout is counted as one FLOP for each element, and really takes dozens."""
    is_counted_truly = pl.col("category").is_in([*PRODUCTS, "pooling", "normalization", "movement", "embedding"])
    slow = diagnosis.layers.filter(
        is_counted_truly,
        # An embedding's gradient is as large as all of its weights, and that is not counted.
        (pl.col("category") != "embedding") | pl.col("phase").ne_missing("backward"),
        pl.col("pct_of_roof") < FAR_BELOW_ROOF_PCT,
        pl.col("duration_us") > TINY_US * pl.col("runs").fill_null(1),
    )
    for (layer_type,), layers in slow.group_by("type", maintain_order=True):
        bound, roof_pct = _on_roofline(layers)
        seen = evidence.time_below_roof(
            diagnosis.pct_of(layers), diagnosis.basis, layer_type, _distinct(layers), bound, roof_pct
        )
        cost_us = diagnosis.time_us(layers) * (1 - (roof_pct or 0) / 100)
        remedy = diagnosis.advice(FindingKind.FAR_BELOW_ROOF, layers)
        is_easy = remedy.is_for_script_tune and layers["category"][0] == "pooling"
        diagnosis.claim(
            FindingKind.FAR_BELOW_ROOF, seen, cost_us, layers, SLIGHT_PCT if is_easy else NOTABLE_PCT, remedy
        )


def _distinct(layers: pl.DataFrame) -> int:
    """A layer has a row for each phase, and another if it is computed again."""
    return int(layers.group_by("phase", "recomputed").len().select(pl.col("len").max()).item())


def where_the_time_is(diagnosis: Diagnosis) -> None:
    """No fault, but the largest kind of work that is left. It has a cost only where a lower precision could win one."""
    parts = by_category(diagnosis.recording, diagnosis.layers)
    largest = most_time(parts, "category")
    layers = parts.filter(pl.col("category") == largest) if largest else parts
    precision = most_time(layers, "precision") if largest in PRODUCTS else None
    if precision:
        layers = layers.filter((pl.col("precision") == precision).fill_null(True))
    pct = diagnosis.pct_of(layers)
    has_notable_finding = any(each.stake_pct >= NOTABLE_PCT for each in diagnosis.findings)
    if pct < 1 or (pct < MOST_PCT and has_notable_finding):
        return
    is_large = pl.col("duration_us").sum().over("type") >= NAMED_TYPE_SHARE * pl.col("duration_us").sum()
    types = by_time(layers.filter(is_large, ~pl.col("inferred")), "type")[:2]
    bound, roof_pct = _on_roofline(layers)
    unknown = _what_is_unknown(diagnosis, layers, roof_pct)
    has_attention = "attention" in parts["category"]
    seen = evidence.time_in_category(
        pct, diagnosis.basis, largest or "other", precision, types, bound, roof_pct, unknown, has_attention
    )
    remedy, cost_us = diagnosis.advice(FindingKind.WHERE_THE_TIME_IS, layers), None
    if precision == "float32" and remedy is not LESS_WORK and pct >= MOST_PCT:
        cost_us = _most_saved_us(diagnosis, layers)
        pct = diagnosis.pct(cost_us)
    moves_activations = 0 < layers["parameter_bytes"].sum() < layers["output_bytes"].sum()
    if precision and bound == "memory" and not moves_activations:
        remedy = advice.with_larger_batch(remedy)
    diagnosis.add(FindingKind.WHERE_THE_TIME_IS, seen, remedy, slowest(layers), pct, cost_us)


def _what_is_unknown(diagnosis: Diagnosis, layers: pl.DataFrame, roof_pct: float | None) -> evidence.Unknown | None:
    if (layers["kind"] == LayerKind.TOTAL).any():
        return evidence.Unknown.LAYERS
    if roof_pct is not None:
        return None
    if layers["flops"].count() and not peaks.of(diagnosis.manifest):
        return evidence.Unknown.PEAKS
    return None


def _on_roofline(layers: pl.DataFrame) -> tuple[str | None, float | None]:
    """What bounds the layers, and their share of the roof if that is known for most of their time."""
    bound, known = most_time(layers, "bound"), layers.drop_nulls("pct_of_roof")
    if bound and total_us(layers.filter(bound=bound)) < ONE_BOUND_SHARE * total_us(layers.drop_nulls("bound")):
        bound = None
    if 2 * total_us(known) <= total_us(layers):
        return bound, None
    return bound, known.select(pl.col("pct_of_roof").dot("duration_us") / pl.col("duration_us").sum()).item()
