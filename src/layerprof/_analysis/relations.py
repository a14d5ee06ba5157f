"""Which rows of different tables are about one another. Each result has an entry for each row of its first table."""

import re

import polars as pl

from .._model.recording import Recording, derived
from .._model.schema import LayerKind, SpanKind
from . import kernels
from .findings import findings
from .layers import MOST_LISTED, all_layers
from .modules import name_tree
from .operators import operators
from .ranges import ranges


def rows_named(names: pl.Series, table_names: pl.Series) -> pl.Series:
    """For each name, the first row of a table that has it."""
    rows = table_names.cast(pl.String).to_frame("name").with_row_index("row").unique("name", keep="first")
    return names.cast(pl.String).to_frame("name").join(rows, on="name", how="left", maintain_order="left")["row"]


def listed(pairs: pl.DataFrame, own: str, other: str, height: int, most: int = MOST_LISTED) -> pl.Series:
    """For each of `height` rows, the `other` rows that it is paired with, longest first by the pairs' `time`."""
    totals = pairs.drop_nulls([own, other]).group_by(own, other).agg(pl.col("time").sum())
    lists = totals.sort(-pl.col("time"), other).group_by(pl.col(own).cast(pl.Int64)).agg(pl.col(other).head(most))
    every = pl.int_range(height, eager=True).to_frame(own)
    return every.join(lists, on=own, how="left", maintain_order="left")[other]


def _layer_rows(recording: Recording) -> pl.DataFrame:
    return all_layers(recording).select("layer", "phase", layers=pl.int_range(pl.len()))


@derived
def launch_pairs(recording: Recording) -> pl.DataFrame:
    """For each launch, its rows in `layers`, `kernels` (by name) and `operators`, with its `span`, `phase` and `time`."""
    names = kernels.by_name(recording).frame.select("name", "kind", kernels=pl.int_range(pl.len()))
    launches = kernels.launches(recording).select("span", "name", "kind", "layer", "operator", time="duration_us")
    return (
        launches.join(names, on=["name", "kind"], how="left", maintain_order="left")
        .join(_layer_rows(recording), on="layer", how="left", maintain_order="left")
        .with_columns(operators=rows_named(launches["operator"], operator_names(recording)))
    )


@derived
def operator_names(recording: Recording) -> pl.Series:
    return operators(recording).frame["name"]


@derived
def operator_pairs(recording: Recording) -> pl.DataFrame:
    """The rows in `operators` and in `layers` that ran together, with their `phase` and `time`."""
    calls = recording["spans"].select("kind", "name", "layer", "duration_ns").filter(kind=SpanKind.OPERATOR)
    pairs = calls.group_by("name", "layer").agg(time=pl.col("duration_ns").sum()).join(_layer_rows(recording), on="layer")
    return pairs.with_columns(operators=rows_named(pairs["name"], operator_names(recording)))


@derived
def module_pairs(recording: Recording) -> pl.DataFrame:
    """For each layer, its `own` row in `modules`, and that of the `module` which it is or is part of."""
    layers, tree = all_layers(recording), name_tree(recording)
    own = rows_named(layers["name"], tree["name"])
    around = rows_named(tree["parent"], tree["name"]).gather(own)
    is_module = pl.col("kind").is_in([LayerKind.MODULE, LayerKind.GRADIENT])
    return layers.select(
        layers=pl.int_range(pl.len()),
        time="duration_us",
        own=own,
        module=pl.when(is_module).then(own).otherwise(around),
        around=pl.when(is_module).then(around),
    )


@derived
def finding_pairs(recording: Recording) -> pl.DataFrame:
    """Each of the `findings` with one of its `layers` or `ranges`. A higher `time` keeps them in their order."""
    layers = all_layers(recording).with_row_index("row").sort("duration_us", descending=True, nulls_last=True)
    own_code = ranges(recording).frame["name"].to_list()
    pairs: list[tuple[int, int | None, int | None]] = []
    for number, (names, evidence) in enumerate(findings(recording).frame.select("layers", "evidence").rows()):
        for name in names or ():
            pairs.append((number, _meant(layers.filter(name=name), evidence), None))
        named = [name for name in own_code if not names and name and mention(name, evidence)]
        if named:
            pairs.append((number, None, own_code.index(max(named, key=len))))
    frame = pl.DataFrame(pairs, schema=dict.fromkeys(("findings", "layers", "ranges"), pl.Int64), orient="row")
    return frame.with_columns(time=-pl.int_range(pl.len()))


def _meant(namesakes: pl.DataFrame, evidence: str) -> int | None:
    """Of the layers with one name, the slowest in the phase that the evidence speaks of, or else in any."""
    rows = namesakes.select("row", "phase").rows()
    in_phase = [row for row, phase in rows if phase and mention(phase, evidence)]
    return next(iter(in_phase or [row for row, _ in rows]), None)


def mention(name: str, text: str) -> re.Match[str] | None:
    """Where the text has the whole name. A name such as `3` cannot be told from a figure, nor `step` from "a step"."""
    if name.isdigit():
        return None
    return re.search(rf"(?<![\w./])(?<!\ba ){re.escape(name)}(?![\w/]|\.\w)", text)
