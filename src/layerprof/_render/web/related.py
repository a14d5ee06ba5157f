"""The lists of related rows in a panel, each with the figure that it is about."""

import polars as pl

from ..._analysis.tables import relations
from .blocks import Link

#: By table: the figure of a row's own, and what that measures.
_OWN = {
    "layers": ("layer_duration (us)", "its whole time, per step"),
    "modules": ("duration_us", "per step, with children"),
    "folded": ("duration_us", "all repeats, per step"),
    "ranges": ("duration_us", "per step, with all inside it"),
}


def of_rows(title: str, table: str, rows: pl.Series) -> Link:
    figure, measure = _OWN.get(table, ("", ""))
    return Link(table, rows, title, measure, figure=figure)


def of_pairs(title: str, pairs: pl.DataFrame, own: str, other: str, height: int) -> Link:
    return of_rows(title, other, relations.listed(pairs, own, other, height))


def with_times(title: str, pairs: pl.DataFrame, own: str, other: str, height: int, measure: str) -> Link:
    """Each with the time that it has in common with the panel's row."""
    rows, times = relations.listed_with_times(pairs, own, other, height)
    return Link(other, rows, title, measure, times)
