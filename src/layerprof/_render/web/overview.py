"""The page that a colleague sees first. It opens with the conclusion."""

from collections.abc import Mapping, Sequence

import polars as pl

from layerprof_probe.protocol.messages import Pass
from layerprof_probe.protocol.notes import Note

from ..._analysis.findings import findings
from ..._analysis.measures.device import device_steps, has_device_clock
from ..._analysis.measures.times import counted_steps
from ..._analysis.tables import layers, loop, ranges, relations, summary
from ..._analysis.text import conclusion, headline, warnings
from ..._analysis.text.headline import FigureKind
from ..._analysis.text.notes import pages_left_out
from ..._model.errors import MissingData
from ..._model.machine_text import as_texts
from ..._model.recording import Recording
from . import bars, charts, device_pages, findings_page, loop_page
from .blocks import Block, Card, Cards, Chart, Facts, Figures, Key, Lead, Notes, Page, Ref, Text, linked
from .colours import GREY, SLATE, Colours

MOST_CARDS = 3
_PART_COLOURS: dict[str, str] = {
    FigureKind.DATA: "#c9772e",
    FigureKind.USER_CODE: "#3f8f6b",
    FigureKind.LAYERS: SLATE,
    FigureKind.FRAMEWORK: "#8fa3bd",
    FigureKind.DEVICE_IDLE: "#c9772e",
    FigureKind.REMAINDER: "#b5a184",
    FigureKind.GRAPH_REPLAYS: "#8f7fc0",
}


def page(recording: Recording, palette: Colours, missing: Mapping[str, MissingData]) -> Page:
    figures, notes = summary.figures(recording), warnings.notes(recording)
    listed, cards = headline.figures(recording), findings_page.cards(recording)
    # A script's first note says what was taken as a step.
    first = 1 if recording.manifest.is_script else 0
    blocks: list[Block] = [
        _lead(recording, cards),
        Figures(
            [(each.label, each.value, _linked(recording, each.detail, each.subjects)) for each in listed if each.is_key]
        ),
        *([loop_page.shares(recording)] if loop.steps_pct(recording) < loop.MOSTLY_STEPS_PCT else []),
        *_division(recording),
        _notes(recording, [*notes[:first], *(each for each in notes[first:] if each.warning)]),
        _first_findings(recording, cards),
        *_slowest(recording, palette, has_layers="Layer Information" not in missing),
        Facts("Phases", [(each.label, each.text) for each in headline.phases(recording)]),
    ]
    if figures.traced_us and figures.steps > 1:
        blocks.append(_samples(recording))
    remarks = [each for each in notes[first:] if not each.warning]
    for reason in dict.fromkeys(map(str, missing.values())):
        titles = [title for title, error in missing.items() if str(error) == reason]
        remarks.append(pages_left_out(titles, reason))
    blocks += [
        Facts(
            "The step",
            [(each.label, _linked(recording, each.text, each.subjects)) for each in listed if not each.is_key],
        ),
        Facts("Model and machine", _facts(recording)),
        _notes(recording, remarks, "Notes"),
    ]
    return Page("overview", "Overview", "", blocks)


def _linked(recording: Recording, text: str, subjects: Sequence[str]) -> Text:
    return linked(text, [Ref(*each) for each in relations.rows_of_subjects(recording, subjects)])


def _notes(recording: Recording, notes: Sequence[Note], title: str = "") -> Notes:
    return Notes([(_linked(recording, each.text, relations.subjects_of(each)), each.warning) for each in notes], title)


def _lead(recording: Recording, cards: Sequence[Card]) -> Lead:
    sentences: list[Text] = [*conclusion.sentences(recording)]
    if slowest := conclusion.of_types(recording):
        rows = relations.first_rows(slowest.subjects["layer_type"], relations.type_names(recording))
        sentences.append(linked(slowest.text, [Ref(name, "types", row) for name, row in rows]))
    # The sentences are about time, and so must their advice be.
    if not cards or findings(recording).frame["cost_bytes"][0]:
        return Lead(sentences)
    stake = f" ({cards[0].stake})" if cards[0].stake else ""
    evidence = [cards[0].evidence] if isinstance(cards[0].evidence, str) else cards[0].evidence
    return Lead(sentences, [cards[0].title, f"{stake}: ", *evidence, f" {cards[0].advice}"])


def _division(recording: Recording) -> list[Block]:
    if on_device := device_pages.busy_and_idle(recording):
        return [on_device, *filter(None, [device_pages.by_rank(recording)])]
    parts = headline.step_parts(recording)
    if summary.figures(recording).framework_us is None:
        return []
    caption = "Framework time is inside the model but in no layer."
    if not recording.manifest.is_live:
        caption = "Framework time is between layers. In a trace, it includes any code of yours that no range marks."
    if FigureKind.REMAINDER in parts:
        caption += " The remainder is the latency less the other parts, and may be negative: nothing is scaled to fit."
    traced_us = summary.figures(recording).traced_us
    if (
        FigureKind.REMAINDER not in parts
        and traced_us
        and (rest_us := traced_us - sum(parts.values())) > traced_us / 100
    ):
        parts[FigureKind.REMAINDER] = rest_us
        caption += " The remainder is time that falls in another part in each step."
    by_label = {kind.value: time for kind, time in parts.items()}
    return [bars.divided("Where a step's time goes", by_label, _PART_COLOURS, caption)]


def _first_findings(recording: Recording, cards: Sequence[Card]) -> Cards:
    caption: Text = findings(recording).lack
    if len(cards) > MOST_CARDS:
        caption = [Ref(f"All {len(cards)} findings", address="#page=findings")]
    return Cards("Findings", cards[:MOST_CARDS], caption)


def _slowest(recording: Recording, palette: Colours, has_layers: bool) -> list[Block]:
    found: list[Block] = []
    own = ranges.ranges(recording).frame
    if not recording.manifest.on_accelerator and own["self_us"].sum() > conclusion.in_layers_us(recording) / 10:
        found.append(bars.ranking("Slowest in your code", own, "name", "self_us", "ranges", most=6))
    if not has_layers:
        types = layers.types(recording).frame
        types = types.with_columns(row=relations.rows_named(types["type"], relations.type_names(recording)))
        return [*found, bars.ranking("Slowest types", types, "type", "duration_us", "types", palette)]
    rows, left_out = conclusion.true_layers(recording)
    left_out = f"{left_out} {conclusion.of_decoding(recording)}".strip()
    return [*found, bars.ranking("Slowest layers", rows, "name", "duration_us", "layers", palette, caption=left_out)]


def _samples(recording: Recording) -> Chart:
    steps = counted_steps(recording).sort("process", "rank", "start_ns")
    on_device = has_device_clock(recording) and not recording.manifest.is_live
    if on_device:
        periods = device_steps(recording).select("step", duration_ns=pl.col("traced_us") * 1000)
        steps = steps.drop("duration_ns").join(periods, on="step", maintain_order="left")
    passes = {
        Pass.LATENCY: ("no instrumentation", SLATE, "circle"),
        Pass.LAYERS: ("timing layers", GREY, "x-thin-open"),
    }
    scale, unit = charts.scale(steps["duration_ns"] / 1000, "µs")
    traces, legend = [], []
    for name, (label, colour, symbol) in passes.items():
        own = steps.filter(pl.col("pass") == name)
        if own.height:
            times = (own["duration_ns"] / 1000 / scale).to_list()
            marker = {"color": colour, "symbol": symbol, "size": 7}
            hovers = [
                _step_hover(rank, phase, time, own)
                for rank, phase, time in own.select("rank", "phase", "duration_ns").rows()
            ]
            trace = {"type": "scatter", "mode": "markers", "x0": 1, "y": times, "marker": marker}
            traces.append(trace | {"hovertext": hovers, "hoverinfo": "text"})
            legend.append(Key(f"{label} ({'dots' if symbol == 'circle' else 'crosses'})", colour))
    ranks = ", rank after rank" if steps["rank"].n_unique() > 1 else ""
    longest = max(len(each["y"]) for each in traces)  # type: ignore[arg-type]
    layout = {
        "height": 220,
        "xaxis": {"title": {"text": f"step{ranks}"}, "fixedrange": True, **({"dtick": 1} if longest < 8 else {})},
        "yaxis": {
            "title": {"text": f"{unit} on the device" if on_device else unit},
            "rangemode": "tozero",
            "fixedrange": True,
        },
    }
    mean = "plain mean, since steps differ" if recording.manifest.steps_differ else "20% trimmed mean"
    return Chart("Every step's time", traces, layout, "", f"Figures are their {mean}.", "half", legend)


def _step_hover(rank: int, phase: str | None, duration_ns: int, steps: pl.DataFrame) -> str:
    parts = [
        f"rank {rank}" if steps["rank"].n_unique() > 1 else None,
        phase,
        charts.amount(duration_ns / 1000, "duration_us"),
    ]
    return charts.text(", ".join(filter(None, parts)))


def _facts(recording: Recording) -> list[tuple[str, str]]:
    manifest = recording.manifest
    facts = {
        "Model": manifest.model,
        "Inputs": "\n".join(manifest.inputs),
        "Ran on": headline.setting(recording),
        "Read from": "" if manifest.is_live else manifest.origin,
        **{name.capitalize() if name.islower() else name: value for name, value in as_texts(manifest.machine).items()},
        "Options": ", ".join(f"{name}={value}" for name, value in manifest.shown_settings.items()),
        "Recorded": manifest.created,
    }
    return [(label, text) for label, text in facts.items() if text]
