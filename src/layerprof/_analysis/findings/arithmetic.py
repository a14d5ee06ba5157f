"""Findings about the layers' arithmetic: its precision, what bounds it, and how near it comes to that bound."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from layerprof_probe.protocol.amounts import plural

from ..._costs import peaks
from ..._model.categories import PRODUCTS
from ..._model.kernel_names import FLOAT32_PRODUCT
from ..._model.schema import LayerKind, SpanKind
from ..._model.situation import LESS_WORK, Advice
from ..tables.layers import is_quantised
from .case import CONVERTS_TO_INTEGERS, LEAST_PCT, Case, Finding, by_time, main, names

#: Shares of a step, in percent, from which each finding is worth a reader's attention.
DOMINANT_PCT, NOTABLE_PCT, LARGE_PCT, MOST_PCT = 25, 10, 20, 40
FAR_BELOW_ROOF_PCT, TINY_US = 10, 20
#: The most that a lower precision is taken to divide a product's time by.
MOST_GAIN = 16
#: Up to this many tokens in a step, decoding reads weights for longer than it computes, on any GPU.
FEW_TOKENS = 64
_WORDS = {
    "matmul": "matrix products",
    "convolution": "convolutions",
    "recurrent": "recurrent layers",
    "movement": "moving data",
    "elementwise": "element-wise layers",
    "activation": "activations",
    "other": "layers of no known category",
}
_ADVICE = {
    **dict.fromkeys(
        PRODUCTS, "If it is in float32, use a lower precision. Otherwise do less work here: fewer channels or tokens."
    ),
    **dict.fromkeys(
        ("movement", "conversion"), "It only moves data, or waits for a copy. Keep the data where it is used."
    ),
    "communication": "Overlap it with computation, or send less.",
}
_OTHERWISE = "Have it fused with its neighbours, replace it with something simpler, or give it smaller inputs."


def emulated(case: Case) -> Iterator[Finding]:
    device = peaks.of(case.manifest)
    for dtype in device.emulated if device else ():
        found = case.layers.filter(pl.col("precision") == dtype, pl.col("category").is_in(PRODUCTS))
        time_us = case.time_us(found)
        in_float_us = float(found["flops"].sum()) / device.flops_per_s["float32"] * 1e6 if device else 0
        evidence = f"{case.share(time_us)} is in {dtype} products, which this CPU only emulates, slower than float32."
        yield from case.claim(
            "emulated precision", evidence, "Run it in float32.", time_us - in_float_us, found, NOTABLE_PCT
        )


def quantisation(case: Case) -> Iterator[Finding]:
    """Leaving a layer in float also saves converting to it and from it."""
    converting = case.layers.filter(CONVERTS_TO_INTEGERS)
    is_light = ~pl.col("category").is_in([*PRODUCTS, "conversion", "movement"])
    is_slow = is_light & (pl.col("pct_of_roof").fill_null(0) < 2 * FAR_BELOW_ROOF_PCT)
    slow = case.layers.filter(is_quantised(), is_slow | (pl.col("type") == "ConvInteger"))
    slow_us, converting_us = case.time_us(slow), case.time_us(converting)
    if slow_us > converting_us and case.pct(slow_us + converting_us) >= LARGE_PCT:
        kinds = ", ".join(by_time(slow, "type")[:3])
        evidence = f"{case.share(slow_us)} is in layers that gain nothing from int8 ({kinds})."
        if case.pct(converting_us) >= 1:
            evidence += f" Quantising and dequantising take {case.pct(converting_us):.0f}% more."
        advice, both = "Quantise only the products, and leave these in float.", pl.concat([slow, converting])
        yield from case.claim("slow once quantised", evidence, advice, slow_us + converting_us, both)
    elif case.pct(converting_us) >= NOTABLE_PCT:
        evidence = (
            f"{case.share(converting_us)} only quantises and dequantises, in {plural(converting.height, 'layer')}."
        )
        in_float = case.layers.filter(pl.col("category").is_in(PRODUCTS), precision="float32")
        if case.pct(case.time_us(in_float)) >= LARGE_PCT:
            evidence += f" Products that still run in float32 take {case.pct(case.time_us(in_float)):.0f}% more."
            converting = pl.concat([converting, in_float])
        if case.pct(slow_us) >= LEAST_PCT:
            evidence += f" {main(slow, 'type')} and the like take {case.pct(slow_us):.0f}%, and gain nothing from int8."
            converting = pl.concat([converting, slow])
        advice = "Quantise longer runs of layers, so that values stay in int8 between them."
        yield from case.claim("quantisation overhead", evidence, advice, case.time_us(converting), converting)


def decoding(case: Case) -> Iterator[Finding]:
    steps = case.recording["steps"].filter(phase="decode")
    has_few_tokens = (
        steps["query_tokens"].count() > 0 and steps.select(pl.col("query_tokens").max()).item() <= FEW_TOKENS
    )
    # A replay's kernels have no phase of their own.
    in_decode = pl.col("phase").fill_null("decode" if steps.height == case.figures.steps else "") == "decode"
    is_bound = (pl.col("bound") == "memory") | (pl.col("bound").is_null() & has_few_tokens)
    found = case.layers.filter(in_decode, pl.col("category") == "matmul", is_bound)
    time_us = case.time_us(found)
    evidence = (
        f"{case.share(time_us)} is decoding's matrix products, which read every weight for a few tokens{_place(found)}."
    )
    advice = "Decode more sequences at once, or quantise the weights."
    if case.pct(time_us) >= LARGE_PCT:
        # Smaller weights speed up the prompt's products too.
        found = case.layers.filter(category="matmul")
        yield from case.claim(
            "memory-bound decoding", evidence, advice, case.time_us(found) * (1 - 1 / MOST_GAIN), found
        )


def float32_products(case: Case) -> Iterator[Finding]:
    faster = [each for each in ("bfloat16", "float16") if each in case.situation.faster_types]
    if not case.manifest.on_accelerator or not faster:
        return
    is_wide = pl.col("precision").is_in(["float32", "tf32"]) & pl.col("category").is_in(PRODUCTS)
    found = case.layers.filter(is_wide | case.running(FLOAT32_PRODUCT, SpanKind.KERNEL))
    time_us = case.time_us(found)
    evidence = f"{case.share(time_us)} is in float32 products, and this device has faster units for {faster[0]}."
    if case.pct(time_us) >= LARGE_PCT:
        yield from case.claim(
            "float32 products", evidence, f"Compute in {faster[0]}.", time_us * (1 - 1 / MOST_GAIN), found
        )


def dominant(case: Case) -> Iterator[Finding]:
    second = case.all_layers["share_pct"].fill_null(0).top_k(2).min() if case.all_layers.height else 0
    is_large = pl.col("share_pct") >= pl.max_horizontal(
        DOMINANT_PCT, 300 / max(1, case.all_layers.height), pl.lit(second) * 1.5
    )
    # A kernel's time is the same on its first run. The host's is not.
    is_doubtful = case.is_one_traced_step and not case.manifest.marks_steps and not case.manifest.on_accelerator
    caveat = " The trace marks no steps, so that may include start-up." if is_doubtful else ""
    for layer in case.layers.filter(is_large, ~pl.col("inferred")).iter_slices(1):
        time_us, advice = case.time_us(layer), _ADVICE.get(layer["category"][0], _OTHERWISE)
        evidence = f"{case.share(time_us)} is in the one layer {layer['name'][0]}{_place(layer)}.{caveat}"
        yield from case.claim("dominant layer", evidence, advice, time_us, layer, LARGE_PCT)


def below_roof(case: Case) -> Iterator[Finding]:
    """An activation or a dropout is counted as one FLOP for each element, and really takes dozens."""
    is_counted_truly = pl.col("category").is_in([*PRODUCTS, "pooling", "normalization", "movement", "embedding"])
    slow = case.layers.filter(
        is_counted_truly,
        pl.col("pct_of_roof") < FAR_BELOW_ROOF_PCT,
        pl.col("duration_us") > TINY_US * pl.col("runs").fill_null(1),
    )
    for (kind,), group in slow.group_by("type", maintain_order=True):
        time_us, category = case.time_us(group), group["category"][0]
        advice = (
            "Use a larger batch, or merge small layers." if category in PRODUCTS else _ADVICE.get(category, _OTHERWISE)
        )
        evidence = f"{case.share(time_us)} is in {plural(group.height, f'{kind} layer')}{_place(group)}."
        cost = time_us * (1 - (_reached(group) or 0) / 100)
        yield from case.claim("far below its roof", evidence, advice, cost, group, NOTABLE_PCT)


def where_the_time_is(case: Case, is_alone: bool) -> Iterator[Finding]:
    """No fault, but the largest kind of work that is left. It has a cost only where a lower precision could win one."""
    category = main(case.layers, "category")
    found = case.layers.filter(pl.col("category") == category) if category else case.layers
    precision = main(found, "precision") if category in PRODUCTS else None
    if precision:
        found = found.filter((pl.col("precision") == precision).fill_null(True))
    time_us = case.time_us(found)
    if not time_us or (case.pct(time_us) < MOST_PCT and not is_alone):
        return
    what = " ".join(filter(None, [precision, _WORDS.get(category or "other", f"{category}")]))
    if types := ", ".join(by_time(found.filter(~pl.col("inferred")), "type")[:2]):
        what += f" ({types})"
    evidence = f"{case.share(time_us)} is in {what}{_place(found)}."
    evidence += _what_is_unknown(case, found)
    advice = case.advice("where the time is", Advice(_ADVICE.get(category or "", _OTHERWISE)), found)
    can_win = precision == "float32" and advice != LESS_WORK and case.pct(time_us) >= MOST_PCT
    cost = time_us * (1 - 1 / MOST_GAIN) if can_win else None
    if precision and main(found, "bound") == "memory":
        advice = replace(
            advice, text=f"{advice.text} A larger batch would cost little more, since it reads each weight once."
        )
    yield Finding("where the time is", names(found), evidence, case.spelt_out(advice), case.pct(cost or time_us), cost)


def _what_is_unknown(case: Case, found: pl.DataFrame) -> str:
    if (found["kind"] == LayerKind.TOTAL).any():
        return " With only totals by type, this source cannot tell more: give the table of layers."
    if _reached(found) is not None:
        return ""
    if found["flops"].count() and not peaks.of(case.manifest):
        return " The device's peaks are unknown, so this cannot tell what bounds it: give --gpu, or --peak-tflops."
    return "" if case.manifest.is_live else " This source lacks the shapes to tell what bounds it: record them too."


def _reached(layers: pl.DataFrame) -> float | None:
    """The share of the roof, where it is known for most of the time."""
    known = layers.drop_nulls("pct_of_roof")
    if 2 * float(known["duration_us"].sum()) <= float(layers["duration_us"].sum()):
        return None
    return known.select(pl.col("pct_of_roof").dot("duration_us") / pl.col("duration_us").sum()).item()


def _place(layers: pl.DataFrame) -> str:
    reached = _reached(layers)
    return "" if reached is None else f", {main(layers, 'bound')}-bound at {reached:.{int(reached < 10)}f}% of the roof"
