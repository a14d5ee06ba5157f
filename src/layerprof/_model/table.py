"""A finished table, as renderers receive it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from .columns import COLUMNS
from .errors import InputError, MissingData, unknown
from .schema import Names, Shapes, conform


@dataclass(frozen=True)
class Table:
    name: str
    frame: pl.DataFrame
    #: The columns that matter most, first to last, for where there is no room for all.
    brief: Sequence[str] = ()
    #: For a table with no rows because the source has none to give: how to capture them.
    lack: str = ""
    #: For each cell that ends in a command to paste, its words and that command, for renderers that draw them apart.
    commands: Mapping[str, tuple[str, str]] = field(default_factory=dict)

    @staticmethod
    def of(name: str, frame: pl.DataFrame, columns: Sequence[str], brief: Sequence[str], lack: str = "") -> "Table":
        frame = conform(frame, {column: COLUMNS[column].dtype for column in columns})
        times = (_whole_nanoseconds(pl.col(column)) for column in columns if COLUMNS[column].unit == "µs")
        return Table(name, frame.with_columns(times), brief, "" if frame.height else lack)

    @staticmethod
    def joined(name: str, tables: Mapping[str, "Table"]) -> "Table":
        """One table of several profiles, given by the `source` that their rows get."""
        frames = (each.frame.select(pl.lit(source).alias("source"), pl.all()) for source, each in tables.items())
        commands = {cell: parts for each in tables.values() for cell, parts in each.commands.items()}
        return Table(name, pl.concat(frames), ["source", *next(iter(tables.values())).brief], commands=commands)

    def required(self) -> "Table":
        if self.lack:
            raise MissingData(self.lack)
        return self

    def search(self, text: str) -> "Table":
        """The rows that have the text in any of their words, in any letter case."""
        words = [
            pl.col(name).list.join("\n") if dtype == Names else pl.col(name)
            for name, dtype in self.frame.schema.items()
            if dtype in (pl.String, Names)
        ]
        if not words:
            raise InputError(f"The {self.name} table has only numbers, so there is no text to search. Use --sort.")
        found = (word.str.to_lowercase().str.contains(text.lower(), literal=True) for word in words)
        return replace(self, frame=self.frame.filter(pl.any_horizontal(found)))

    def sort(self, request: str) -> "Table":
        """By COLUMN, or COLUMN:asc or COLUMN:desc. Figures go largest first unless told, and the rest in order."""
        name, _, direction = request.rpartition(":") if request.endswith((":asc", ":desc")) else (request, "", "")
        if name not in self.frame.columns:
            raise unknown(f"column in {self.name} named", name, self.frame.columns)
        column = COLUMNS[name]
        descending = direction == "desc" if direction else column.numeric and column.unit != "id"
        key = pl.col(name)
        if column.dtype == Shapes:
            key = key.list.eval(pl.element().list.eval(pl.element().cum_prod()).list.last()).list.sum()
        frame = self.frame.sort(key, descending=descending, nulls_last=True, maintain_order=True)
        return replace(self, frame=frame, brief=list(dict.fromkeys([*self.brief[:1], name, *self.brief])))

    def top(self, count: int) -> "Table":
        return replace(self, frame=self.frame.head(count))


def _whole_nanoseconds(microseconds: pl.Expr) -> pl.Expr:
    """Division leaves 5,568 ns as 5.5680000000000005 µs. This removes that error, and rounds nothing else."""
    exact = microseconds.round(3)
    return pl.when((microseconds - exact).abs() <= 1e-13 * microseconds.abs()).then(exact).otherwise(microseconds)
