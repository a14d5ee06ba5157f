"""The findings."""

from ..._analysis import findings
from ..._model.recording import Recording
from ..._model.table import Table
from . import charts
from .blocks import Grid, Page


def findings_page(recording: Recording, palette: charts.Colours) -> Page:
    table = findings.findings(recording)
    if not table.frame.height:
        return Page("findings", "Findings", table.lack, [])
    shown = ["finding", "cost_us", "cost_bytes", "stake_pct", "evidence", "advice"]
    grid = Grid(Table(table.name, table.frame.select(*shown, "layers"), shown))
    return Page(
        "findings",
        "Findings",
        "Ranked by the most time that could be won, and then by memory. Select one to see its layers.",
        [grid],
    )
