"""The page that a colleague sees first."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from ..._analysis import doubts, layers, roofline, summary
from ..._analysis.times import counted_steps
from ..._model.amounts import duration, quantity, size
from ..._model.errors import MissingData
from ..._model.manifest import Manifest, Note
from ..._model.recording import Recording
from .. import headline
from . import charts, why_pages
from .blocks import Block, Chart, Facts, Figures, Notes, Page


def page(recording: Recording, palette: charts.Colours, missing: Mapping[str, MissingData]) -> Page:
    figures, notes = summary.figures(recording), doubts.notes(recording)
    blocks: list[Block] = [
        Figures(_headline(recording.manifest, figures)),
        Notes([each for each in notes if each.warning]),
    ]
    if figures["framework_us"] is not None:
        blocks.append(_parts(figures))
    if "Layer Information" in missing:
        types = layers.types(recording).frame
        blocks.append(charts.ranking("Slowest types", types, "type", "duration_us", palette, "", most=10))
    else:
        every = layers.all_layers(recording)
        blocks.append(charts.ranking("Slowest layers", every, "name", "duration_us", palette, "layers", most=10))
    blocks.append(Facts("Phases", headline.phases(roofline.phases(recording))))
    blocks.append(Facts("Findings", why_pages.advice(recording, 3)))
    if figures["traced_us"] and figures["steps"] > 1:
        blocks.append(_samples(recording))
    remarks = [each for each in notes if not each.warning]
    for reason in dict.fromkeys(map(str, missing.values())):
        titles = [title for title, error in missing.items() if str(error) == reason]
        remarks.append(Note(f"No page for {', '.join(titles)}. {reason}"))
    return Page(
        "overview",
        "Overview",
        "",
        [*blocks, Facts("Model and machine", _facts(recording.manifest)), Notes(remarks, "Notes")],
    )


def _headline(manifest: Manifest, figures: dict[str, Any]) -> list[tuple[str, str, str]]:
    found = []
    if figures["attributed_pct"] is not None:
        found.append(("Attributed", f"{figures['attributed_pct']:.1f}%", "of device time is tied to a layer"))
    if latency := figures["latency_us"]:
        found.append(("Latency", duration(latency), headline.spread(figures)))
    elif figures["traced_us"]:
        found.append(
            (
                "Traced step",
                duration(figures["traced_us"]),
                headline.steps(figures),
            )
        )
    if figures["native_latency_us"]:
        found.append(("In your form", duration(figures["native_latency_us"]), f"with {manifest.native_form}"))
    if figures["throughput_per_s"]:
        found.append(("Throughput", f"{figures['throughput_per_s']:,.1f} /s", f"at batch {manifest.batch_size}"))
    if figures["layer_sum_us"] is not None:
        explained = f"with framework time, {figures['explained_pct']:.0f}% of the latency" if latency else "per step"
        found.append(("In layers", duration(figures["layer_sum_us"]), explained))
    if figures["first_token_us"]:
        later = f"then one each {duration(figures['per_token_us'])}; {figures['tokens_per_s']:,.1f} a second in all"
        found.append(("First token", duration(figures["first_token_us"]), later))
    if figures["kv_cache_bytes"]:
        found.append(
            ("KV cache", size(figures["kv_cache_bytes"]), f"{size(figures['kv_cache_bytes_per_token'] or 0)} a token")
        )
    if figures["compile_us"]:
        found.append(("Compiling", duration(figures["compile_us"]), "in no other figure"))
    if figures["peak_memory_bytes"] is not None:
        found.append(("Peak memory", size(figures["peak_memory_bytes"]), "weights apart"))
    if figures["flops"]:
        found.append(
            ("FLOPs", quantity(figures["flops"]), f"known for {figures['flops_coverage_pct']:.0f}% of layer time")
        )
    elif figures["convolution_pct"]:
        found.append(("Convolutions", f"{figures['convolution_pct']:.0f}%", "of layer time"))
    return found


def _parts(figures: dict[str, Any]) -> Chart:
    names = {"Layers": "layer_sum_us", headline.between(figures): "framework_us", "Remainder": "unattributed_us"}
    parts = {label: figures[name] for label, name in names.items() if figures[name] is not None}
    scale, unit = charts.scale(pl.Series(parts.values(), dtype=pl.Float64), "µs")
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "x": [value / scale],
            "y": [0],
            "name": f"{label} {duration(value)}",
            "marker": {"color": colour},
            "hoverinfo": "name",
            "hoverlabel": {"namelength": -1},
        }
        for (label, value), colour in zip(parts.items(), (charts.SLATE, "#a9b8cc", "#c9b79c"), strict=False)
    ]
    layout = {
        "height": 125,
        "barmode": "relative",
        "xaxis": {"title": {"text": unit}, "fixedrange": True},
        "yaxis": {"visible": False, "fixedrange": True},
    }
    caption = "Framework time is inside the model but in no layer."
    if figures["busy_us"] is not None:
        caption = f"Layers are the sum over all streams. The device was busy for {duration(figures['busy_us'])}."
    if figures["overhead_ratio"]:
        caption += (
            " The remainder is the latency less both, and may be negative: nothing is scaled to fit. "
            f"Timing the layers made a step {figures['overhead_ratio']:.2f} times as long."
        )
    return Chart("Where a step's time goes", traces, layout, caption=caption)


def _samples(recording: Recording) -> Chart:
    steps = counted_steps(recording).sort("process", "rank", "start_ns")
    passes = {
        "latency": ("no instrumentation", charts.SLATE, "circle"),
        "layers": ("timing layers", charts.GREY, "x-thin-open"),
    }
    scale, unit = charts.scale(steps["duration_ns"] / 1000, "µs")
    traces = []
    for name, (label, colour, symbol) in passes.items():
        if len(times := steps.filter(pl.col("pass") == name)["duration_ns"] / 1000 / scale):
            marker = {"color": colour, "symbol": symbol, "size": 7}
            traces.append(
                {"type": "scatter", "mode": "markers", "name": label, "x0": 1, "y": times.to_list(), "marker": marker}
            )
    layout = {
        "height": 290,
        "showlegend": True,
        "xaxis": {"title": {"text": "step"}, "fixedrange": True},
        "yaxis": {"title": {"text": unit}, "rangemode": "tozero", "fixedrange": True},
    }
    return Chart(
        "Every step's time", traces, layout, caption="Figures are the 20% trimmed mean of these.", width="third"
    )


def _facts(manifest: Manifest) -> list[tuple[str, str]]:
    facts = {
        "Model": manifest.model,
        "Inputs": "\n".join(manifest.inputs),
        "Ran on": headline.setting(manifest),
        "Read from": "" if manifest.origin == "run" else manifest.origin,
        "Host": manifest.host,
        **{name.capitalize() if name.islower() else name: value for name, value in manifest.machine.items()},
        "Options": ", ".join(f"{name}={value}" for name, value in manifest.settings.items()),
        "Recorded": manifest.created,
    }
    return [(label, text) for label, text in facts.items() if text]
