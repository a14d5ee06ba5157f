"""The data behind a document's tables and charts, in pieces that the browser unpacks only when it needs them."""

import base64
import gzip
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

import msgspec
import polars as pl

from ..._model.columns import COLUMNS
from ..._model.schema import Names, Shapes
from .blocks import Block, Chart, Document, Grid, Link, Page, Ref, Spans, SpanView

#: Columns that get a bar in each cell, besides a table's main figure.
BARS = {"occurrences", "layer_allocated_bytes", "allocated memory (bytes)", "allocated_bytes", "live_at_peak_bytes"}
#: A smaller column is not worth a piece of its own.
LEAST_PIECE_BYTES = 2000


def pack(content: bytes) -> str:
    """Base64 has no character that HTML treats specially, so nothing in the content can end its element."""
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


class Payload:
    def __init__(self, document: Document) -> None:
        #: A column that several tables have is stored once.
        self._numbers: dict[bytes, int] = {}
        self._private = {_in_json(old): _in_json(new) for old, new in document.private.items()}
        placed = [(page, block) for page in document.pages for block in page.blocks]
        self._homes = {block.table.name: page.name for page, block in placed if isinstance(block, Grid)}
        tables = {block.table.name: self._table(block) for _, block in placed if isinstance(block, Grid)}
        places = [place for page, block in placed for place in self._places(page, block)]
        self._put({"tables": tables, "places": places})
        self.contents = len(self._numbers) - 1

    def pieces(self) -> Iterator[str]:
        """In the order of their numbers."""
        for content in self._numbers:
            for private, public in self._private.items():
                content = content.replace(private, public)
            yield pack(content)

    def address(self, ref: Ref) -> str:
        if ref.row is None or ref.table not in self._homes:
            return ref.address
        return "#" + urlencode({"page": self._homes[ref.table], "select": f"{ref.table}:{ref.row}"}, safe=":")

    def chart(self, chart: Chart) -> int:
        return self._put({"traces": chart.traces, "layout": chart.layout, "selects": chart.selects})

    def spans(self, spans: Spans) -> int:
        views = [{"rank": view.rank, "phase": view.phase, "piece": self._view(view)} for view in spans.views]
        return self._put({"views": views, "axis": spans.axis, "zooms": spans.zooms})

    def _put(self, value: object) -> int:
        return self._numbers.setdefault(msgspec.json.encode(value), len(self._numbers))

    def _values(self, values: pl.Series) -> msgspec.Raw | int:
        """The values themselves, or the number of their piece."""
        encoded = _as_json(values)
        return encoded if len(encoded) < LEAST_PIECE_BYTES else self._put(encoded)

    def _table(self, grid: Grid) -> dict[str, Any]:
        return {
            "page": self._homes[grid.table.name],
            "rows": grid.table.frame.height,
            "columns": [self._column(grid, values) for values in grid.table.frame],
            "selects": grid.selects or grid.table.name,
            "sentences": None if grid.sentences is None else self._values(grid.sentences),
            "related": list(filter(None, map(self._link, grid.related))),
            **{
                name: getattr(grid, name)
                for name in ("noun", "label", "figure", "key_figures", "colours", "addresses", "basis", "follows_rank")
            },
        }

    def _column(self, grid: Grid, values: pl.Series) -> dict[str, Any]:
        name, declared = values.name, COLUMNS[values.name]
        is_known = values.null_count() < len(values) or values.is_empty()
        has_choice = name in (*grid.filters, "phase", "rank") and values.drop_nulls().n_unique() > 1
        return {
            "name": name,
            "label": declared.label,
            "unit": declared.unit,
            "meaning": declared.meaning,
            "kind": "number" if declared.numeric else _kind(values),
            "shown": is_known and (name in grid.table.brief or (has_choice and name in ("phase", "rank"))),
            "bar": name in BARS or name == grid.figure,
            "filter": has_choice,
            "values": self._values(values) if is_known else None,
            "link": self._link(grid.links[name]) if name in grid.links else None,
        }

    def _link(self, link: Link) -> dict[str, Any] | None:
        if link.table not in self._homes or not link.rows.count():
            return None
        times = None if link.times is None else {"values": self._values(link.times)}
        words = {name: getattr(link, name) for name in ("table", "title", "measure", "figure")}
        return words | {"values": self._values(link.rows), "times": times}

    def _view(self, view: SpanView) -> int:
        spans = view.spans.with_columns(pl.col("start_us", "duration_us").round(3))
        columns = [
            "track",
            "level",
            "start_us",
            "duration_us",
            "name",
            "label",
            "detail",
            "colour",
            "opens",
            "is_on_device",
        ]
        rows = {table: _as_json(spans[table]) for table in view.tables if table in self._homes}
        return self._put(
            {name: _as_json(spans[name]) for name in columns}
            | {"rows": rows, "caption": view.caption, "length_us": view.length_us}
        )

    def _places(self, page: Page, block: Block) -> Iterator[dict[str, Any]]:
        """Where a table's rows can be seen: all of them, or those listed."""
        place = {"page": page.name, "title": page.title}
        if isinstance(block, Grid):
            yield place | {"table": block.selects or block.table.name}
        elif isinstance(block, Spans) and block.zooms:
            for view in block.views:
                for table in view.tables:
                    rows = self._values(view.spans[table].drop_nulls().unique().sort())
                    yield place | {"table": table, "values": rows, "rank": view.rank, "phase": view.phase}


def _in_json(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def _as_json(values: pl.Series) -> msgspec.Raw:
    return msgspec.Raw(values.implode().to_frame("v").write_ndjson().rstrip()[len('{"v":') : -1].encode())


def _kind(values: pl.Series) -> str:
    if values.dtype == Shapes:
        return "shapes"
    if values.dtype == Names:
        return "list"
    return "flag" if values.dtype == pl.Boolean else "text"
