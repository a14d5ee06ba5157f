"""The page that a colleague sees first."""

from collections.abc import Mapping

import polars as pl

from layerprof_probe.protocol import Pass

from ..._analysis import doubts, findings, headline, layers, ranges, summary
from ..._analysis.times import counted_steps
from ..._model.amounts import duration
from ..._model.errors import MissingData
from ..._model.manifest import Note
from ..._model.recording import Recording
from . import charts
from .blocks import Block, Chart, Facts, Figures, Notes, Page

_PART_COLOURS = {
    "Data": "#d98f4e",
    "Your code": "#6fae8f",
    "Layers": charts.SLATE,
    "Remainder": "#c9b79c",
    "Graph replays": "#8f7fc0",
    "In no layer": charts.GREY,
}


def page(recording: Recording, palette: charts.Colours, missing: Mapping[str, MissingData]) -> Page:
    figures, notes = summary.figures(recording), doubts.notes(recording)
    listed = headline.figures(recording)
    blocks: list[Block] = [
        Figures([(each.label, each.value, each.detail) for each in listed if each.is_key]),
        # A script's first note says what was taken as a step.
        Notes([*notes[: recording.manifest.is_script], *(each for each in notes if each.warning)]),
    ]
    if figures["framework_us"] is not None:
        blocks.append(_parts(headline.step_parts(recording), on_device=figures["busy_us"] is not None))
    if (own := ranges.ranges(recording).frame)["self_us"].sum() > (figures["layer_sum_us"] or 0) / 10:
        blocks.append(charts.ranking("Slowest outside models", own, "name", "self_us", {}, "ranges", most=6))
    if "Layer Information" in missing:
        types = layers.types(recording).frame
        blocks.append(charts.ranking("Slowest types", types, "type", "duration_us", palette, "", most=10))
    else:
        every = layers.all_layers(recording)
        if every["phase"].n_unique() > 1:
            every = every.with_columns(name=pl.coalesce(pl.format("{} ({})", "name", "phase"), "name"))
        blocks.append(charts.ranking("Slowest layers", every, "name", "duration_us", palette, "layers", most=10))
    blocks.append(Facts("Phases", [(each.label, each.text) for each in headline.phases(recording)]))
    blocks.append(Facts("Findings", _first_findings(recording)))
    if figures["traced_us"] and figures["steps"] > 1:
        blocks.append(_samples(recording))
    lesser = [(each.label, each.text) for each in listed if not each.is_key]
    remarks = [each for each in notes[recording.manifest.is_script :] if not each.warning]
    for reason in dict.fromkeys(map(str, missing.values())):
        titles = [title for title, error in missing.items() if str(error) == reason]
        remarks.append(Note(f"No page for {', '.join(titles)}. {reason}"))
    return Page(
        "overview",
        "Overview",
        "",
        [
            *blocks,
            Facts("The step", lesser),
            Facts("Model and machine", _facts(recording)),
            Notes(remarks, "Notes"),
        ],
    )


def _first_findings(recording: Recording) -> list[tuple[str, str]]:
    rows = findings.findings(recording).frame.head(3).select("finding", "evidence", "advice").rows()
    return [(finding[0].upper() + finding[1:], f"{evidence}\n{advice}") for finding, evidence, advice in rows]


def _parts(parts: dict[str, float], on_device: bool) -> Chart:
    scale, unit = charts.scale(pl.Series(parts.values(), dtype=pl.Float64), "µs")
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "x": [value / scale],
            "y": [0],
            "name": f"{label} {duration(value)}",
            "marker": {"color": _PART_COLOURS.get(label, "#a9b8cc")},
            "hoverinfo": "name",
            "hoverlabel": {"namelength": -1},
        }
        for label, value in parts.items()
    ]
    layout = {
        "height": 125,
        "barmode": "relative",
        "xaxis": {"title": {"text": unit}, "fixedrange": True},
        "yaxis": {"visible": False, "fixedrange": True},
    }
    caption = "Framework time is inside the model but in no layer."
    if on_device:
        caption = "Layers are the sum over all streams."
    if "Remainder" in parts:
        caption += " The remainder is the latency less the other parts, and may be negative: nothing is scaled to fit."
    return Chart("Where a step's time goes", traces, layout, caption=caption)


def _samples(recording: Recording) -> Chart:
    steps = counted_steps(recording).sort("process", "rank", "start_ns")
    passes = {
        Pass.LATENCY: ("no instrumentation", charts.SLATE, "circle"),
        Pass.LAYERS: ("timing layers", charts.GREY, "x-thin-open"),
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
    mean = "plain mean, since steps differ" if recording.manifest.steps_differ else "20% trimmed mean"
    return Chart("Every step's time", traces, layout, caption=f"Figures are their {mean}.", width="third")


def _facts(recording: Recording) -> list[tuple[str, str]]:
    manifest = recording.manifest
    facts = {
        "Model": manifest.model,
        "Inputs": "\n".join(manifest.inputs),
        "Ran on": headline.setting(recording),
        "Read from": "" if manifest.is_live else manifest.origin,
        "Host": manifest.host,
        **{name.capitalize() if name.islower() else name: value for name, value in manifest.machine.items()},
        "Options": ", ".join(f"{name}={value}" for name, value in manifest.settings.items()),
        "Recorded": manifest.created,
    }
    return [(label, text) for label, text in facts.items() if text]
