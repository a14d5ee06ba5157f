"""The findings."""

import polars as pl

from ..._analysis import findings
from ..._analysis.tables import layers, ranges, relations
from ..._analysis.text import conclusion
from ..._model.recording import Recording
from ..._model.table import Table
from . import related
from .blocks import Card, Grid, Page, Ref, linked
from .colours import Colours


def findings_page(recording: Recording, palette: Colours) -> Page:
    table = findings.findings(recording)
    if not table.frame.height:
        return Page("findings", "Findings", table.lack, [])
    shown = ["finding", "gain_us", "cost_us", "cost_bytes", "stake_pct", "evidence", "advice"]
    pairs = relations.finding_pairs(recording)
    by_time = pairs.with_columns(time=pl.lit(layers.all_layers(recording)["duration_us"]).gather("layers"))
    grid = Grid(
        Table(table.name, table.frame.select(*shown, "layers"), shown),
        "Finding",
        "finding",
        "cost_us",
        sentences=table.frame["evidence"],
        key_figures=["gain_us", "cost_us", "cost_bytes"],
        related=[
            related.of_pairs("Layers", by_time, "findings", "layers", table.frame.height),
            related.of_pairs("Ranges", pairs, "findings", "ranges", table.frame.height),
        ],
        cards=cards(recording),
        basis="Its figures are for one step, without the time that another finding has.",
    )
    return Page(
        "findings",
        "Findings",
        "Ranked by what each is likely to win. A gain is given only where a measurement supports it.",
        [grid],
    )


def cards(recording: Recording) -> list[Card]:
    every, pairs = layers.all_layers(recording), relations.finding_pairs(recording)
    own_code = ranges.ranges(recording).frame["name"]
    found = []
    for number, finding in enumerate(findings.diagnose(recording)):
        own = pairs.filter("is_first", findings=number)
        rows = own["layers"].drop_nulls()
        names = every["name"].gather(rows)
        named = [Ref(name, "layers", row) for name, row in zip(names, rows, strict=True)]
        code = [Ref(own_code[row], "ranges", row) for row in own["ranges"].drop_nulls()]
        title = Ref(finding.kind[:1].upper() + finding.kind[1:], "findings", number)
        in_evidence = [ref for ref, name in zip(named, names, strict=True) if name in finding.layers_in_evidence]
        evidence = linked(finding.evidence.text, [*in_evidence, *code])
        if layers.has_phases(recording):
            named = [ref._replace(text=_with_phase(ref.text, every["phase"][ref.row or 0])) for ref in named]
        stake = conclusion.stake(finding.gain_us, finding.cost_bytes)
        found.append(Card(title, stake, evidence, finding.advice, finding.trial or "", named))
    return found


def _with_phase(name: str, phase: str | None) -> str:
    return f"{name} ({phase})" if phase else name
