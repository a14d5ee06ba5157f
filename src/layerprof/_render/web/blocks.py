"""What a page is made of. A new page is one function that returns a `Page` of these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
import polars as pl

from ..._model.columns import COLUMNS
from ..._model.manifest import Note
from ..._model.schema import Names, Shapes
from ..._model.table import Table

#: Columns that get a bar in each cell.
BARS = {
    "duration_us",
    "layer_duration (us)",
    "duration (us)",
    "occurrences",
    "layer_allocated_bytes",
    "self_us",
    "total_us",
    "allocated memory (bytes)",
    "allocated_bytes",
    "device_us",
    "latency_us",
    "live_at_peak_bytes",
    "cost_us",
}


@dataclass(frozen=True)
class Figures:
    """Headline figures, large. Each has a label, a value and a line of detail."""

    items: Sequence[tuple[str, str, str]]
    kind = "figures"


@dataclass(frozen=True)
class Facts:
    title: str
    items: Sequence[tuple[str, str]]
    kind = "facts"


@dataclass(frozen=True)
class Notes:
    notes: Sequence[Note]
    title: str = ""
    kind = "notes"


@dataclass(frozen=True)
class Chart:
    """Plotly's traces and layout. A mark's `customdata` is a row of the table on the page `finds`."""

    title: str
    traces: list[dict[str, Any]]
    layout: dict[str, Any]
    finds: str = ""
    caption: str = ""
    #: How much of a wide screen it needs.
    width: Literal["whole", "half", "third"] = "whole"
    kind = "chart"

    def payload(self) -> bytes:
        return msgspec.json.encode({"traces": self.traces, "layout": self.layout, "finds": self.finds})


@dataclass(frozen=True)
class Grid:
    """A table to search, sort and download. Its brief columns show at first; a selected row shows all."""

    table: Table
    title: str = ""
    #: Columns with a list to choose one value from.
    filters: Sequence[str] = ()
    #: For each row, the address that its first column leads to.
    links: Sequence[str] | None = None
    colours: Mapping[str, str] = field(default_factory=dict)
    kind = "grid"

    def payload(self) -> bytes:
        frame = self.table.frame
        columns = [
            {
                "name": each.name,
                "label": COLUMNS[each.name].label,
                "unit": COLUMNS[each.name].unit,
                "meaning": COLUMNS[each.name].meaning,
                "kind": "number"
                if COLUMNS[each.name].numeric
                else "shapes"
                if each.dtype == Shapes
                else "list"
                if each.dtype == Names
                else "flag"
                if each.dtype == pl.Boolean
                else "text",
                "known": each.null_count() < len(each),
                "shown": each.name in self.table.brief,
                "bar": each.name in BARS,
                "filter": each.name in self.filters,
                "values": msgspec.Raw(each.implode().to_frame("v").write_ndjson().rstrip()[len('{"v":') : -1].encode()),
            }
            for each in frame
        ]
        return msgspec.json.encode(
            {
                "name": self.table.name,
                "rows": frame.height,
                "columns": columns,
                "links": self.links,
                "colours": self.colours,
            }
        )


Block = Figures | Facts | Notes | Chart | Grid


@dataclass(frozen=True)
class Page:
    #: Its name in the URL.
    name: str
    title: str
    intro: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    pages: Sequence[Page]
