"""A table as CSV, JSON or Markdown. Users' text stays text in each."""

import re

import msgspec
import polars as pl

from .._model.columns import COLUMNS, FORMULA_GUARD
from .._model.table import Table
from .cells import cell

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])")


def as_csv(table: Table) -> str:
    lists = [
        pl.Series(
            column.name,
            [None if value is None else msgspec.json.encode(value).decode() for value in column.to_list()],
            pl.String,
        )
        for column in table.frame
        if column.dtype == pl.List
    ]
    frame = table.frame.with_columns(lists).with_columns(pl.col(pl.String).str.replace(f"^({FORMULA_GUARD})", "'$1"))
    if table.name == "xsp-types":
        return frame.write_csv(float_precision=2)
    if table.name == "xsp-layers":
        frame = frame.with_columns(pl.col(pl.Float64).cast(pl.String).str.strip_suffix(".0"))
    return frame.write_csv(float_scientific=False)


def as_json(table: Table) -> str:
    return table.frame.write_json() + "\n"


def as_markdown(table: Table) -> str:
    columns = [COLUMNS[column.name] for column in table.frame if column.null_count() < len(column) or not len(column)]
    lines = [[column.name for column in columns], ["---:" if column.numeric else "---" for column in columns]]
    for row in table.frame.select(column.name for column in columns).iter_rows():
        lines.append([escape_markdown(cell(value, column)) for value, column in zip(row, columns, strict=True)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def escape_markdown(text: str) -> str:
    entities = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
    return _MARKUP.sub(lambda found: entities.get(found[0], "\\" + found[0]), text)
