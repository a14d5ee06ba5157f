"""A tuning as a web page: the answer, every variant's speed against its accuracy, and the winner's layers."""

import polars as pl

from layerprof_probe.protocol.amounts import duration

from ..._analysis.tuning import answer, result
from ..._analysis.tuning.result import ORIGINAL, Tuning, Winner
from ..._model.table import Table
from ..cells import elide
from . import charts, private
from .bars import LONGEST_NAME
from .blocks import (
    Bar,
    Bars,
    Block,
    Chart,
    Document,
    Facts,
    Figures,
    Grid,
    Key,
    Lead,
    Measure,
    Notes,
    Page,
    Ref,
    Segment,
    Text,
)
from .colours import FASTER, GREY, PALETTE, SLATE, SLOWER

MOST_BARS = 12
#: Outputs that are this close are the same but for rounding, and are drawn here.
SAME_DB = 60


def document(tuning: Tuning) -> Document:
    table = result.table(tuning)
    row_of = {name: row for row, name in enumerate(table.frame["name"])}
    reasons: list[tuple[Text, bool]] = [
        ([Ref(each.name, table.name, row_of[each.name]), f" ({each.status.value}): {each.reason.text}"], False)
        for each in tuning.trials
        if each.reason and each.status is not result.Status.SKIPPED and each.name != tuning.chosen
    ]
    untried = [(f"{names} {why}", False) for names, why in answer.reasons(tuning, [result.Status.SKIPPED])]
    shown = ["name", "status", "chosen", "speedup", "latency_us", "cosine", "top1_agreement_pct", "metric", "examples"]
    key_figures = ["status", "speedup", "cosine", "top1_agreement_pct"]
    caption = "The winner's speed was measured anew. The others' is from a few bursts in turns with the original."
    if tuning.is_script:
        shown, key_figures = [*table.brief, "loss_error_pct", "alters"], [*table.brief[1:3], *table.brief[4:7]]
        caption = "Each took turns with the original. Latency is the whole loop's time for each step."
    edits = [Facts("What to change", [], "\n".join(answer.code(tuning)))] if tuning.is_script and tuning.winner else []
    blocks: list[Block] = [
        Lead([answer.sentence(tuning)]),
        Figures(list(answer.figures(tuning))),
        *edits,
        Facts("What was checked", list(answer.conditions(tuning))),
        Notes([(note.text, note.warning) for note in tuning.notes]),
        *(_speed_ups(table) if tuning.is_script else _speed_and_accuracy(table)),
        Grid(
            Table(table.name, table.frame, shown),
            "Variant",
            "name",
            "speedup",
            "Variants, in the order tried",
            caption,
            filters=["status", "runtime"],
            sentences=table.frame["reason"],
            key_figures=key_figures,
        ),
        Notes(reasons, "Why the others were not chosen"),
        Notes(untried, "Not tried"),
        *(_layers(tuning.winner) if tuning.winner and tuning.winner.layers else []),
    ]
    if tuning.winner and not tuning.is_script:
        blocks.append(Facts("To use the winner", [], "\n".join(answer.code(tuning))))
    page = Page("tune", "Tuning", "", blocks)
    return Document(f"Tuning of {tuning.model}", tuning.machine, [page], private.of_values([tuning.model]))


def _speed_ups(table: Table) -> list[Bars]:
    rows = table.frame.with_row_index("row").drop_nulls("latency_us")
    longest = max(rows["latency_us"], default=0) or 1
    keys = {"chosen": Key("chosen", FASTER), "ok": Key("not chosen", GREY), "rejected": Key("rejected", SLOWER)}
    bars = []
    for row in rows.iter_rows(named=True):
        colour = keys.get("chosen" if row["chosen"] else row["status"], keys["rejected"]).colour
        measure = Measure(duration(row["latency_us"]), [Segment(0, 100 * row["latency_us"] / longest, colour)])
        bars.append(Bar(Ref(row["name"], table.name, row["row"]), [measure], [f"{row['speedup']:.2f}×"]))
    return [Bars("The whole loop's time for each step", bars, list(keys.values()), width="whole")] if bars[1:] else []


def _speed_and_accuracy(table: Table) -> list[Chart]:
    is_original = pl.col("name") == ORIGINAL
    rows = charts.with_rows(table.frame).filter(
        pl.col("speedup").is_not_null(), is_original | pl.col("sqnr_db").is_not_null()
    )
    if rows.height < 2:
        return []
    rows = rows.with_columns(x=pl.col("sqnr_db").fill_null(SAME_DB).clip(0, SAME_DB))
    groups = [
        (Key("chosen", PALETTE[2]), pl.col("chosen"), "star", 18),
        (Key("original", SLATE), is_original & ~pl.col("chosen"), "square", 11),
        (Key("ok", FASTER), (pl.col("status") == "ok") & ~pl.col("chosen") & ~is_original, "circle", 11),
        (Key("rejected", SLOWER), pl.col("status") != "ok", "x", 10),
    ]
    traces, legend = [], []
    for key, is_member, symbol, size in groups:
        if (own := rows.filter(is_member)).height:
            marker = {"size": size, "color": key.colour, "symbol": symbol, "opacity": 0.85}
            trace = {"type": "scatter", "mode": "markers", "x": own["x"].to_list(), "y": own["speedup"].to_list()}
            shown = ["status", "speedup", "sqnr_db", "cosine", "top1_agreement_pct", "metric"]
            traces.append(trace | {"marker": marker} | charts.marks(own, "name", shown))
            legend.append(key)
    layout = {
        "height": 340,
        "hovermode": "closest",
        "xaxis": {"title": {"text": "SQNR of the worst output, dB"}},
        "yaxis": {"title": {"text": "speed-up over the original"}, "rangemode": "tozero"},
    }
    caption = f"Higher is faster, and further right is closer to the original. All above {SAME_DB} dB are drawn there."
    return [Chart("Speed against accuracy", traces, layout, table.name, caption, legend=legend)]


def _layers(winner: Winner) -> list[Block]:
    table = result.layers(winner)
    longest = max(time for each in winner.layers for time in (each.a_us or 0, each.b_us or 0)) or 1

    def measure(time_us: float | None, colour: str) -> Measure:
        return (
            Measure("unknown")
            if time_us is None
            else Measure(duration(time_us), [Segment(0, 100 * time_us / longest, colour)])
        )

    bars = [
        Bar(
            Ref(elide(each.name or "", LONGEST_NAME), table.name, row),
            [measure(each.a_us, GREY), measure(each.b_us, FASTER)],
            [each.b_precision] if each.b_precision and each.b_precision != each.a_precision else [],
        )
        for row, each in enumerate(winner.layers[:MOST_BARS])
    ]
    caption = "Their time in one step, on an example of middle size."
    return [
        Bars("The original's slowest layers", bars, [], caption, "whole", "columns", ["Original", "Winner"]),
        Grid(table, "Layer", "name", "delta_us", "Layers of the original (A) and the winner (B)", filters=["category"]),
    ]
