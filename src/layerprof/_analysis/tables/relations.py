"""Which rows of different tables are about one another. A frame of pairs has a column of rows for each table."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from layerprof_probe.protocol.messages import UNNAMED
from layerprof_probe.protocol.notes import Note

from ..._model.errors import MissingData
from ..._model.recording import Recording, derived
from ..._model.schema import LayerKind, SpanKind
from ..findings import diagnose
from ..measures import device
from . import collectives, idle, kernels
from .folded import folds
from .layers import all_layers, has_phases
from .modules import name_tree
from .operators import operators
from .ranges import ranges
from .xsp import xsp_types

PHASES = ("forward", "backward", "optimizer", "prefill", "decode")


def rows_named(names: pl.Series, table_names: pl.Series) -> pl.Series:
    """For each name, the first row of a table that has it."""
    rows = table_names.cast(pl.String).to_frame("name").with_row_index("row").unique("name", keep="first")
    return names.cast(pl.String).to_frame("name").join(rows, on="name", how="left", maintain_order="left")["row"]


def listed(pairs: pl.DataFrame, own: str, other: str, height: int) -> pl.Series:
    """For each of `height` rows, the `other` rows that it is paired with, longest first by the pairs' `time`."""
    return listed_with_times(pairs, own, other, height)[0]


def listed_with_times(pairs: pl.DataFrame, own: str, other: str, height: int) -> tuple[pl.Series, pl.Series]:
    totals = pairs.drop_nulls([own, other]).group_by(own, other).agg(pl.col("time").sum().cast(pl.Float64).round(3))
    lists = _for_each(totals.sort(-pl.col("time"), other).group_by(own).agg(other, "time"), own, height)
    return lists[other], lists["time"]


def as_lists(rows: pl.Series) -> pl.Series:
    """A list of one for each row that is known."""
    return rows.to_frame("row").select(pl.when(pl.col("row").is_not_null()).then(pl.concat_list("row"))).to_series()


def time_by_phase(recording: Recording, pairs: pl.DataFrame, own: str, height: int) -> list[pl.Series]:
    """A column such as `forward_us` for each phase, where there are several."""
    phases = [each for each in PHASES if each in pairs["phase"]] if has_phases(recording) else []
    sums = (pl.col("time").filter(pl.col("phase") == each).sum().alias(f"{each}_us") for each in phases)
    return _for_each(pairs.drop_nulls(own).group_by(own).agg(sums), own, height).drop(own).get_columns()


def phases_of(recording: Recording, pairs: pl.DataFrame, own: str, height: int) -> list[pl.Series]:
    """The column `phases`, where there are several."""
    lists = listed(pairs, own, "phase", height).cast(pl.List(pl.String)).alias("phases")
    return [lists] if has_phases(recording) else []


def step_phases(recording: Recording) -> pl.Series:
    """For each row of `device-time`, the phase of a server's step."""
    return recording["steps"]["phase"].gather(device.device_steps(recording)["step"]).cast(pl.String)


def _for_each(frame: pl.DataFrame, own: str, height: int) -> pl.DataFrame:
    every = pl.int_range(height, eager=True).to_frame(own)
    return every.join(frame.with_columns(pl.col(own).cast(pl.Int64)), on=own, how="left", maintain_order="left")


def _layer_rows(recording: Recording) -> pl.DataFrame:
    return all_layers(recording).select("layer", "phase", layers=pl.int_range(pl.len()))


@derived
def launch_pairs(recording: Recording) -> pl.DataFrame:
    """For each launch, its rows in `layers`, `kernels` (by name) and `operators`, with its `span` and `phase`."""
    names = kernels.by_name(recording).frame.select("name", "kind", kernels=pl.int_range(pl.len()))
    launches = kernels.launches(recording)
    return (
        launches.select("span", "name", "short_name", "kind", "layer", "phase", time="duration_us")
        .join(names, on=["name", "kind"], how="left", maintain_order="left")
        .join(_layer_rows(recording).drop("phase"), on="layer", how="left", maintain_order="left")
        .with_columns(operators=rows_named(launches["operator"], _operator_names(recording)))
    )


@derived
def _operator_names(recording: Recording) -> pl.Series:
    return operators(recording).frame["name"]


@derived
def operator_pairs(recording: Recording) -> pl.DataFrame:
    """The rows in `operators` and in `layers` that ran together, with their `phase`."""
    calls = recording["spans"].select("kind", "name", "layer", "duration_ns").filter(kind=SpanKind.OPERATOR)
    pairs = calls.group_by("name", "layer").agg(time=pl.col("duration_ns").sum() / 1000)
    pairs = pairs.join(_layer_rows(recording), on="layer")
    return pairs.with_columns(operators=rows_named(pairs["name"], _operator_names(recording)))


@derived
def type_names(recording: Recording) -> pl.Series:
    """In XSP's order, which is that of the report's table."""
    return xsp_types(recording).frame["type"]


@derived
def type_pairs(recording: Recording) -> pl.DataFrame:
    """For each of the `layers`, its row in `types`, with its `phase`."""
    types = type_names(recording).to_frame().with_row_index("types")
    layers = all_layers(recording).select("type", "phase", time="duration_us", layers=pl.int_range(pl.len()))
    return layers.join(types, on="type", how="left", nulls_equal=True, maintain_order="left")


def fold_pairs(recording: Recording) -> pl.DataFrame:
    """The `layers` that are repeated, each with its row in `folded`."""
    repeated = folds(recording).with_row_index("folded").filter(pl.col("blocks") > 1)
    return repeated.select("folded", layers="members", time="duration_us").explode("layers")


@derived
def module_pairs(recording: Recording) -> pl.DataFrame:
    """For each of the `layers`, its `own` row in `modules`, and that of the `module` around it."""
    layers, tree = all_layers(recording), name_tree(recording)
    own = rows_named(layers["name"], tree["name"])
    around = rows_named(tree["parent"], tree["name"]).gather(own)
    return layers.select(
        "phase",
        layers=pl.int_range(pl.len()),
        time="duration_us",
        own=own,
        module=pl.when(pl.col("kind") != LayerKind.UNATTRIBUTED).then(
            pl.coalesce(rows_named(layers["module"], tree["name"]), around)
        ),
    )


@derived
def finding_pairs(recording: Recording) -> pl.DataFrame:
    """Each of the `findings` with one of its `layers` or `ranges`. A falling `time` keeps them in their order.

    Of the layers that share a name and a phase, one `is_first`.
    """
    layers = all_layers(recording).select("layer", "name", "phase", "duration_us").with_row_index("row")
    layers = layers.sort("duration_us", descending=True, nulls_last=True, maintain_order=True)
    pairs: list[tuple[int, int | None, int | None, bool]] = []
    range_names = ranges(recording).frame["name"]
    for number, finding in enumerate(diagnose(recording)):
        for name, phase, members in finding.layers:
            namesakes = layers.filter(name=name, phase=phase) if phase else layers.filter(name=name)
            own = namesakes.filter(pl.col("layer").is_in(members)) if members else namesakes.head(1)
            pairs += [(number, row, None, place == 0) for place, row in enumerate(own["row"])]
        pairs += [(number, None, row, True) for _, row in first_rows(finding.ranges, range_names)]
    schema = {"findings": pl.Int64, "layers": pl.Int64, "ranges": pl.Int64, "is_first": pl.Boolean}
    frame = pl.DataFrame(pairs, schema=schema, orient="row")
    return frame.with_columns(time=-pl.int_range(pl.len()))


@derived
def collective_pairs(recording: Recording) -> pl.DataFrame:
    """For each call of a collective, its `span`, and its rows in `collectives` and `layers`."""
    rows = collectives.collectives(recording).frame.select(
        "name", pl.col("rank").cast(pl.Int32), collectives=pl.int_range(pl.len())
    )
    calls = collectives.each_call(recording).select("name", "rank", span="own_span", time=pl.col("duration_ns") / 1000)
    calls = calls.with_columns(recording["spans"]["layer"].gather(calls["span"]))
    return calls.join(rows, on=["name", "rank"]).join(_layer_rows(recording), on="layer", how="left")


def step_pairs(recording: Recording, most: int) -> pl.DataFrame:
    """For each row of `device-time`, its slowest `layers`."""
    steps = device.device_steps(recording).select("step", row=pl.int_range(pl.len()))
    times = recording["timings"].join(steps, on="step").select("row", "layer", time=pl.col("device_ns") / 1000)
    times = times.filter(pl.col("time").rank("ordinal", descending=True).over("row") <= most, pl.col("time") > 0)
    return times.join(_layer_rows(recording), on="layer")


@derived
def idle_pairs(recording: Recording) -> pl.DataFrame:
    """For each idle stretch, its row in `idle.by_rank`, and the row in `layers` whose work ended it."""
    rows = idle.by_rank(recording).frame.select(pl.col("rank").cast(pl.Int32), *idle.CAUSE, idle=pl.int_range(pl.len()))
    stretches = idle.stretches(recording).join(rows, on=["rank", *idle.CAUSE], nulls_equal=True)
    layers = _layer_rows(recording).drop("phase")
    return stretches.join(layers, on="layer", how="left").with_columns(time=pl.col("ns") / 1000)


def subjects_of(note: Note) -> list[str]:
    return [name for names in note.subjects.values() for name in names]


def rows_of_subjects(recording: Recording, subjects: Sequence[str]) -> list[tuple[str, str, int]]:
    """Each subject that is a range, a layer or a module, with the first of those tables that has it, and its row."""
    if not subjects:
        return []
    tables = {"ranges": ranges(recording).frame["name"], "layers": all_layers(recording)["name"]}
    with suppress(MissingData):
        tables["modules"] = name_tree(recording)["name"]
    places: dict[str, tuple[str, str, int]] = {}
    for table, names in tables.items():
        for name, row in first_rows(subjects, names):
            places.setdefault(name, (name, table, row))
    return list(places.values())


def first_rows(names: Sequence[str], table_names: pl.Series) -> list[tuple[str, int]]:
    """Each of the names that a table has, with its first row there."""
    wanted = [name for name in dict.fromkeys(names) if name not in ("", UNNAMED)]
    rows = rows_named(pl.Series(wanted, dtype=pl.String), table_names)
    return [(name, row) for name, row in zip(wanted, rows, strict=True) if row is not None]
