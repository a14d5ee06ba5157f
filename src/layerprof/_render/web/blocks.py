"""What a page is made of. A new page is one function that returns a `Page` of these."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import polars as pl

from ..._model.table import Table

#: How much of a wide screen a block needs.
Width = Literal["whole", "half", "third"]


class Ref(NamedTuple):
    """A name that selects a row of a table. With no row, or where the report lacks that table, it is plain text."""

    text: str
    table: str = ""
    row: int | None = None
    #: Where it leads, if not to a row.
    address: str = ""


Text = str | Sequence[str | Ref]


def linked(text: str, subjects: Iterable[Ref]) -> Text:
    """The text, with each of its subjects drawn as a link."""
    parts: list[str | Ref] = [text]
    for subject in sorted(subjects, key=lambda each: -len(each.text)):
        for place, part in reversed(list(enumerate(parts))):
            if isinstance(part, str) and (start := _start_of(subject.text, part)) is not None:
                parts[place : place + 1] = [part[:start], subject, part[start + len(subject.text) :]]
                break
    return parts


def _start_of(name: str, text: str) -> int | None:
    """Where the whole name last stands, since a share comes before its subject, as in "9% of a step is in step"."""
    if not name.strip("0123456789."):
        # A name such as `3` is told from a figure only by the word before it.
        found = re.search(rf"(?<=layer ){re.escape(name)}(?![\w]|\.\d)", text)
        return found.start() if found else None
    whole_name = rf"(?<![\w./-]){re.escape(name)}(?![\w/]|[.-]\w)"
    return max((each.start() for each in re.finditer(whole_name, text)), default=None)


class Key(NamedTuple):
    """An entry of a legend."""

    label: str
    colour: str
    #: Plotly's name for the dashes of a line, or "hatched" for doubtful bars.
    dash: str = ""


@dataclass(frozen=True)
class Lead:
    """The conclusion, which opens a page."""

    sentences: Sequence[Text]
    advice: Text = ""
    is_warning: bool = False
    kind = "lead"


@dataclass(frozen=True)
class Figures:
    """Headline figures, large. Each has a label, a value and a line of detail."""

    items: Sequence[tuple[str, Text, Text]]
    kind = "figures"


@dataclass(frozen=True)
class Facts:
    title: str
    items: Sequence[tuple[str, Text]]
    #: Something to paste.
    code: str = ""
    kind = "facts"


@dataclass(frozen=True)
class Notes:
    #: Each with whether it is a warning.
    notes: Sequence[tuple[Text, bool]]
    title: str = ""
    kind = "notes"


@dataclass(frozen=True)
class Card:
    """A finding."""

    title: Ref
    stake: str
    evidence: Text
    advice: str
    command: str
    layers: Sequence[Ref]


@dataclass(frozen=True)
class Cards:
    title: str
    cards: Sequence[Card]
    caption: Text = ""
    kind = "cards"


class Segment(NamedTuple):
    """A stretch of a bar. Its start and width are in percent of the room that the bar has."""

    start: float
    width: float
    colour: str
    hint: str = ""
    label: str = ""
    is_doubtful: bool = False


class Measure(NamedTuple):
    value: str
    segments: Sequence[Segment] = ()


@dataclass(frozen=True)
class Bar:
    name: Ref
    #: One for each heading of the block, or just one.
    measures: Sequence[Measure]
    tags: Sequence[str] = ()
    style: Literal["", "strong", "faint"] = ""


@dataclass(frozen=True)
class Bars:
    """Named bars. They are plain HTML, so their names wrap and are links, and they need no library."""

    title: str
    bars: Sequence[Bar]
    legend: Sequence[Key] = ()
    caption: Text = ""
    width: Width = "half"
    layout: Literal["ranking", "stacks", "columns"] = "ranking"
    headings: Sequence[str] = ()
    kind = "bars"


@dataclass(frozen=True)
class Chart:
    """Plotly's traces and layout. A mark's `customdata` is a row of the table that it `selects`."""

    title: str
    traces: list[dict[str, Any]]
    layout: dict[str, Any]
    selects: str = ""
    caption: str = ""
    width: Width = "whole"
    #: The first traces, in their order.
    legend: Sequence[Key] = ()
    #: Whether a link to one of its rows shows the chart, and not the page's table.
    leads: bool = False
    kind = "chart"


@dataclass(frozen=True)
class SpanView:
    """Spans on tracks, in the order of `track`, `level` and `start_us`.

    Each also has a `name`, `label`, `detail`, `colour`, `duration_us` and `is_on_device`.
    It has its row in each of the `tables`, as a column of that name, and `opens` says which a click selects.
    """

    spans: pl.DataFrame
    tables: Sequence[str]
    caption: str = ""
    rank: int | None = None
    phase: str | None = None
    #: The least length of the axis, so that views can share one.
    length_us: float = 0


@dataclass(frozen=True)
class Spans:
    """A timeline or a flame graph. The reader chooses among its views by rank and phase."""

    title: str
    views: Sequence[SpanView]
    axis: str
    legend: Sequence[Key]
    #: Whether a link to one of its rows zooms in on that.
    zooms: bool = False
    kind = "spans"


class Link(NamedTuple):
    """For each row of a grid, a row of another table; or a list of them, under a `title`."""

    table: str
    rows: pl.Series
    title: str = ""
    #: What the figure beside each listed row measures. That is its place in `times`, or else its column `figure`.
    measure: str = ""
    times: pl.Series | None = None
    figure: str = ""


@dataclass(frozen=True)
class Grid:
    """A table to search, sort and download. Its brief columns show at first, and a row's panel shows all."""

    table: Table
    #: What a row is, as in "Layer".
    noun: str
    #: The column that names a row, and the figure that stays beside it on a narrow screen.
    label: str
    figure: str
    title: str = ""
    caption: str = ""
    #: Columns with a list to choose one value from, besides the phase and the rank.
    filters: Sequence[str] = ()
    colours: Mapping[str, str] = field(default_factory=dict)
    #: The table with the same rows, whose panel a row opens.
    selects: str = ""
    #: For a column whose cells name rows of another table.
    links: Mapping[str, Link] = field(default_factory=dict)
    #: For each row, the page of a site that its name leads to.
    addresses: Sequence[str] | None = None
    #: For a row's panel: a sentence, the figures to show first, and lists of related rows.
    sentences: pl.Series | None = None
    key_figures: Sequence[str] = ()
    related: Sequence[Link] = ()
    #: To show in place of the rows.
    cards: Sequence[Card] = ()
    #: What its figures are over, such as one step.
    basis: str = ""
    #: Whether the rank that is chosen on other pages chooses its rows too.
    follows_rank: bool = True
    kind = "grid"


Block = Lead | Figures | Facts | Notes | Cards | Bars | Chart | Spans | Grid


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
    #: Text that must not show anywhere, with what to show in its place.
    private: Mapping[str, str] = field(default_factory=dict)
