"""Rankings, and wholes divided into parts."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from layerprof_probe.protocol.amounts import duration

from ..cells import elide
from .blocks import Bar, Bars, Key, Measure, Ref, Segment, Width
from .charts import amount, with_rows
from .colours import GREY, PHASES, SLATE, Colours

MOST_BARS = 10
#: The table has the whole of a longer name.
LONGEST_NAME = 140
#: A narrower segment, in percent, has no room for its figure.
LEAST_LABELLED = 16


def ranking(
    title: str,
    frame: pl.DataFrame,
    label: str,
    value: str,
    selects: str,
    palette: Colours | None = None,
    *,
    most: int = MOST_BARS,
    caption: str = "",
    width: Width = "half",
) -> Bars:
    """The largest rows. Where the frame has their time by phase, the bars are divided by it."""
    known = with_rows(frame).filter(pl.col(value) > 0)
    top = known.sort(value, descending=True, maintain_order=True).head(most).to_dicts()
    phases = [phase for phase in PHASES if f"{phase}_us" in frame and frame[f"{phase}_us"].count()]
    longest = max((row[value] for row in top), default=1)
    bars = []
    for row in top:
        if len(phases) > 1:
            segments = _stacked({phase: row[f"{phase}_us"] or 0 for phase in phases}, PHASES, longest)
        else:
            colour = palette.get(row.get("type") or "", GREY) if palette else PHASES.get(row.get("phase") or "", SLATE)
            segments = [Segment(0, 100 * row[value] / longest, colour)]
        name = Ref(elide(row[label] or "(no name)", LONGEST_NAME, is_name=True), selects, row["row"])
        tags = _tags(row, label, frame)
        if (
            "index" in row
            and sum((each[label], each.get("phase")) == (row[label], row.get("phase")) for each in top) > 1
        ):
            tags.append(f"layer {row['index']}")
        bars.append(Bar(name, [Measure(amount(row[value], value), segments)], tags))
    count = f"The {len(top)} largest of {known.height:,}." if known.height > len(top) else ""
    legend = [Key(phase, PHASES[phase]) for phase in phases] if len(phases) > 1 else []
    return Bars(title, bars, legend, f"{count} {caption}".strip(), width)


def _tags(row: Mapping[str, Any], label: str, frame: pl.DataFrame) -> list[str]:
    tags = [row["type"]] if row.get("type") and row["type"] not in (row[label] or "") else []
    if label != "phase" and row.get("phase") and frame["phase"].n_unique() > 1:
        tags.append(row["phase"])
    return [*tags, *(row.get("phases") or ())]


def divided(title: str, parts: Mapping[str, float], colours: Colours, caption: str = "") -> Bars:
    """One time in its parts. A negative part is in the legend alone."""
    segments = _stacked(parts, colours, sum(max(0, time) for time in parts.values()))
    legend = [Key(f"{label} {duration(time)}", colours.get(label, GREY)) for label, time in parts.items()]
    return Bars(title, [Bar(Ref(""), [Measure("", segments)])], legend, caption, "whole", "stacks")


def stacks(
    title: str, rows: Sequence[tuple[Ref, Sequence[str], Mapping[str, float]]], colours: Colours, caption: str = ""
) -> Bars:
    """Several times on one scale. Each has a name, tags and parts."""
    longest = max((sum(parts.values()) for _, _, parts in rows), default=0)
    bars = [
        Bar(name, [Measure(duration(sum(parts.values())), _stacked(parts, colours, longest))], tags)
        for name, tags, parts in rows
    ]
    legend = [Key(label, colour) for label, colour in colours.items() if any(parts[label] > 0 for *_, parts in rows)]
    return Bars(title, bars, legend, caption, "whole", "stacks")


def _stacked(parts: Mapping[str, float], colours: Colours, whole: float) -> list[Segment]:
    segments, start = [], 0.0
    for label, time in parts.items():
        if time > 0:
            width = 100 * time / whole
            figure = duration(time) if width >= LEAST_LABELLED else ""
            segments.append(Segment(start, width, colours.get(label, GREY), f"{label}: {duration(time)}", figure))
            start += width
    return segments
