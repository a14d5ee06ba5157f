"""The findings."""

from ..._analysis import findings, layers
from ..._model.recording import Recording
from ..._model.table import Table
from . import charts
from .blocks import Grid, Page


def findings_page(recording: Recording, palette: charts.Colours) -> Page:
    layers.single_layers(recording)
    table = findings.findings(recording)
    if not table.frame.height:
        return Page("findings", "Findings", "Nothing stands out in this profile.", [])
    shown = ["finding", "cost_us", "cost_bytes", "stake_pct", "evidence", "advice"]
    grid = Grid(Table(table.name, table.frame.select(*shown, "layers"), shown))
    return Page(
        "findings", "Findings", "Ranked by the share of time or memory at stake. Select one to see its layers.", [grid]
    )
