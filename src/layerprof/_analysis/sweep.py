"""Many profiles together: the `sweep` table, and how a series of batch sizes scales."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from layerprof_probe.options import DECLARED
from layerprof_probe.protocol import Pass

from .._model.columns import COLUMNS
from .._model.manifest import Manifest
from .._model.recording import Recording
from .._model.table import Table
from .layers import all_layers
from .statistics import TRIM, trimmed

SWEEP_COLUMNS = [
    "model",
    "runtime",
    "host",
    "batch_size",
    "latency_us",
    "throughput_per_s",
    "peak_memory_bytes",
    "status",
    "optimal",
    "highest_throughput",
    "best_in_budget",
    "device",
    "threads",
    "settings",
    "series",
    "source",
    "error",
]
SCALING_COLUMNS = ["model", "name", "type", "growth", "excess_us", "smallest_us", "largest_us", "series"]
#: XSP's rule: the optimal batch size is the smallest at which doubling raises throughput by no more than this.
LEAST_GAIN = 1.05
_SHOWN_SETTINGS = [name for name, declared in DECLARED.items() if declared.labels_series]


def _facts(source: str, manifest: Manifest) -> dict[str, Any]:
    facts = {name: getattr(manifest, name) for name in ("model", "runtime", "host", "batch_size", "device", "threads")}
    given = {name: manifest.settings[name] for name in _SHOWN_SETTINGS if name in manifest.settings}
    settings = ", ".join(
        " ".join(value) if isinstance(value, list) else f"{name}={value}" for name, value in given.items()
    )
    cell = manifest.cell
    series = (
        cell.series if cell else repr([value for name, value in facts.items() if name != "batch_size"] + [settings])
    )
    return facts | {
        "settings": settings or None,
        "key": series,
        "content": cell and cell.content,
        "source": source,
        "status": cell.status if cell else "ok",
        "error": cell and cell.reason,
    }


def sweep(recordings: Mapping[str, Recording], budget_us: float | None = None) -> Table:
    """This reads only each profile's manifest and steps, and works on them all at once."""
    rows = [_facts(source, recording.manifest) for source, recording in recordings.items()]
    frame = pl.DataFrame(rows, schema={name: COLUMNS[name].dtype if name in COLUMNS else pl.String for name in rows[0]})
    listed = [recording["steps"] for recording in recordings.values()]
    owner = frame.select(pl.col("source").repeat_by(pl.Series([steps.height for steps in listed])).explode())
    steps = pl.concat(listed, rechunk=True).hstack(owner).filter(~pl.col("warmup"), "complete")
    plain = steps.filter(pl.col("pass") == Pass.LATENCY)
    differs = pl.col("source").is_in([source for source, each in recordings.items() if each.manifest.steps_differ])
    parts = ((plain.filter(~differs), TRIM), (plain.filter(differs), 0))
    latency = pl.concat(trimmed(part, ["source"], "duration_ns", trim) for part, trim in parts)
    frame = (
        frame.join(latency.select("source", latency_us=pl.col("mean") / 1000), on="source", how="left")
        .join(steps.group_by("source").agg(peak_memory_bytes=pl.col("peak_bytes").max()), on="source", how="left")
        .with_columns(throughput_per_s=pl.col("batch_size") * 1e6 / pl.col("latency_us"))
        .sort("model", "batch_size", "host", "threads", "settings", "source", nulls_last=True)
    )
    version = pl.when(pl.col("content").n_unique().over("key") > 1).then("version " + pl.col("content").str.head(6))
    frame = frame.with_row_index("row").with_columns(
        series=pl.col("row").min().over("key", "content").rank("dense"),
        settings=pl.concat_str(version, "settings", separator=", ", ignore_nulls=True).replace("", None),
    )
    frame = frame.join(
        _choices(frame.drop_nulls("throughput_per_s"), budget_us), on="source", how="left", maintain_order="left"
    )
    frame = frame.with_columns(pl.col("optimal", "highest_throughput").fill_null(False))
    varying = [name for name in ("threads", "settings", "host", "device") if frame[name].drop_nulls().n_unique() > 1]
    early = ["status"] if (frame["status"] != "ok").any() else []
    if budget_us:
        early.append("best_in_budget")
    brief = ["model", "batch_size", "latency_us", *early, "optimal", *varying, "throughput_per_s", "status"]
    return Table.of("sweep", frame, SWEEP_COLUMNS, [*dict.fromkeys(brief), "peak_memory_bytes"])


def _choices(measured: pl.DataFrame, budget_us: float | None) -> pl.DataFrame:
    """Where the next batch size is not twice this one, its gain is scaled to that of a doubling."""
    place, rate, batch = pl.int_range(pl.len()), pl.col("throughput_per_s"), pl.col("batch_size")
    gain = (rate.shift(-1) / rate) ** (1 / (batch.shift(-1) / batch).log(2))
    enough = ((gain <= LEAST_GAIN + 1e-12) & (batch.shift(-1) > batch)).fill_null(True)
    affordable = pl.when(pl.col("latency_us") <= (budget_us or 0)).then(rate)
    return measured.select(
        "source",
        optimal=(place == enough.arg_max()).over("series"),
        highest_throughput=(place == rate.arg_max()).over("series"),
        best_in_budget=(place == affordable.arg_max()).over("series").fill_null(False)
        if budget_us
        else pl.lit(None, pl.Boolean),
    )


def scaling(table: Table, recordings: Mapping[str, Recording]) -> Table:
    """Each layer from a series' smallest batch to its largest: by how much it lags behind the model as a whole."""
    key, parts = ["phase", "kind", "name", "type", "occurrence"], []
    for series in table.frame.filter(status="ok").drop_nulls("batch_size").partition_by("series"):
        if series["batch_size"].n_unique() < 2:
            continue
        small, large = (all_layers(recordings[series["source"][end]]) for end in (0, -1))
        both = small.select(*key, smallest_us="duration_us").join(
            large.select(*key, largest_us="duration_us"), on=key, nulls_equal=True
        )
        whole = pl.col("largest_us").sum() / pl.col("smallest_us").sum()
        parts.append(
            both.with_columns(
                model=pl.lit(series["model"][0]),
                series=series["series"][0],
                growth=pl.when(pl.col("smallest_us") > 0).then(pl.col("largest_us") / pl.col("smallest_us")),
                excess_us=pl.col("largest_us") - whole * pl.col("smallest_us"),
            )
            .sort(-pl.col("excess_us"), "name")
            .head(20)
        )
    frame = pl.concat(parts).sort("series", maintain_order=True) if parts else pl.DataFrame()
    return Table.of("scaling", frame, SCALING_COLUMNS, SCALING_COLUMNS)


def labelled(measured: pl.DataFrame) -> pl.DataFrame:
    """Each series by its model, and by whatever else tells it from that model's others."""
    facts = {"host": "{}", "device": "{}", "threads": "{} threads", "settings": "{}"}
    measured = measured.with_columns(pl.col(*facts).first().over("series"))
    parts = (
        pl.when(pl.col(name).n_unique().over("model") > 1).then(pl.format(words, name)) for name, words in facts.items()
    )
    return measured.with_columns(label=pl.concat_str("model", *parts, separator=", ", ignore_nulls=True))
