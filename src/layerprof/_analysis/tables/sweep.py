"""Many profiles together: the `sweep` table, and how a series of batch sizes scales."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import polars as pl

from layerprof_probe.protocol.amounts import duration, plural
from layerprof_probe.protocol.messages import Pass
from layerprof_probe.protocol.options import DECLARED

from ..._model.columns import COLUMNS
from ..._model.manifest import Manifest
from ..._model.recording import Recording
from ..._model.table import Table
from ..measures.statistics import TRIM, estimate
from ..measures.times import IS_COUNTED, low_end
from .layers import all_layers, types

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
    "latency_low_us",
    "latency_high_us",
]
SCALING_COLUMNS = [
    "series_name",
    "name",
    "phase",
    "type",
    "growth",
    "excess_us",
    "smallest_us",
    "largest_us",
    "index",
    "source",
]
#: XSP's rule: the optimal batch size is the smallest at which doubling raises throughput by no more than this.
LEAST_GAIN = 1.05
_FACTS = ["runtime", "host", "device", "threads"]
_SHOWN_SETTINGS = [name for name, declared in DECLARED.items() if declared.labels_series]


class Setting(NamedTuple):
    """Something that can set a series apart: an option, or the version of a model's files."""

    name: str
    value: object
    text: str


def _given(manifest: Manifest) -> list[Setting]:
    given = {name: manifest.shown_settings[name] for name in _SHOWN_SETTINGS if name in manifest.settings}
    return [
        Setting(name, value, " ".join(value) if isinstance(value, list) else f"{name}={value}")
        for name, value in given.items()
    ]


def _written(settings: Iterable[Setting]) -> str:
    return ", ".join(each.text for each in settings)


def settings_of(manifest: Manifest) -> str:
    """The inputs and options that can set a series apart."""
    return _written(_given(manifest))


def _settings_by_source(recordings: Mapping[str, Recording]) -> dict[str, list[Setting]]:
    """The version comes first, in a series whose model's files were changed."""
    contents = defaultdict(set)
    for recording in recordings.values():
        if cell := recording.manifest.cell:
            contents[cell.series].add(cell.content)
    settings = {}
    for source, recording in recordings.items():
        cell, settings[source] = recording.manifest.cell, _given(recording.manifest)
        if cell and cell.content and len(contents[cell.series]) > 1:
            settings[source].insert(0, Setting("version", cell.content, f"version {cell.content[:6]}"))
    return settings


def _facts(source: str, manifest: Manifest) -> dict[str, Any]:
    facts = {name: getattr(manifest, name) for name in ("model", "runtime", "host", "batch_size", "device", "threads")}
    settings, cell = settings_of(manifest), manifest.cell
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
    steps = pl.concat(listed, rechunk=True).hstack(owner).filter(IS_COUNTED)
    plain = steps.filter(pl.col("pass") == Pass.LATENCY)
    differs = pl.col("source").is_in([source for source, each in recordings.items() if each.manifest.steps_differ])
    parts = ((plain.filter(~differs), TRIM), (plain.filter(differs), 0))
    latency = pl.concat(estimate(part, ["source"], "duration_ns", trim) for part, trim in parts)
    mean, margin = pl.col("mean") / 1000, pl.col("margin") / 1000
    latency = latency.select(
        "source", latency_us=mean, latency_low_us=low_end(mean, margin), latency_high_us=mean + margin
    )
    frame = (
        frame.join(latency, on="source", how="left")
        .join(steps.group_by("source").agg(peak_memory_bytes=pl.col("peak_bytes").max()), on="source", how="left")
        .with_columns(throughput_per_s=pl.col("batch_size") * 1e6 / pl.col("latency_us"))
        .sort("model", "batch_size", "host", "threads", "settings", "source", nulls_last=True)
    )
    settings = _settings_by_source(recordings)
    frame = frame.with_row_index("row").with_columns(
        series=pl.col("row").min().over("key", "content").rank("dense"),
        has_choice=pl.col("batch_size").drop_nulls().n_unique().over("key") > 1,
        settings=pl.Series([_written(settings[source]) or None for source in frame["source"]], dtype=pl.String),
    )
    frame = frame.join(_choices(points(frame), budget_us), on="source", how="left", maintain_order="left")
    frame = frame.with_columns(pl.col("optimal", "highest_throughput").fill_null(False))
    varying = _varying(frame, settings)
    early = ["status"] if (frame["status"] != "ok").any() else []
    if budget_us:
        early.append("best_in_budget")
    brief = ["batch_size", "latency_us", *early, "optimal", *varying, "throughput_per_s"]
    # One model's name tells no row from another, and would take the room of what does.
    brief = ["model", *brief, "status"] if frame["model"].n_unique() > 1 or not varying else brief
    return Table.of("sweep", frame, SWEEP_COLUMNS, [*dict.fromkeys(brief), "peak_memory_bytes"])


def _varying(frame: pl.DataFrame, settings: Mapping[str, list[Setting]]) -> list[str]:
    """The columns that tell the series apart. A runtime that was asked for is among the settings too."""
    others = [_written(each for each in settings[source] if each.name != "runtime") for source in frame["source"]]
    frame = frame.with_columns(settings=pl.Series([text or None for text in others], dtype=pl.String))
    names = ("runtime", "threads", "settings", "host", "device")
    return [name for name in names if frame[name].drop_nulls().n_unique() > 1]


def _choices(measured: pl.DataFrame, budget_us: float | None) -> pl.DataFrame:
    """Where the next batch size is not twice this one, its gain is scaled to that of a doubling.

    A batch is passed over if any larger one clearly gains more than that, since one noisy cell would end the search.
    Where only one batch size was tried, there is no evidence of an optimum.
    """
    place, rate, batch = pl.int_range(pl.len()), pl.col("throughput_per_s"), pl.col("batch_size")
    gain = (rate.shift(-1) / rate) ** (1 / (batch.shift(-1) / batch).log(2))
    # Each batch's rate, less the gain that would be too little, at the two ends of its interval.
    least, most = (batch / pl.col(end) / LEAST_GAIN ** batch.log(2) for end in ("latency_high_us", "latency_low_us"))
    is_outdone = (least.fill_null(0).cum_max(reverse=True).shift(-1) > most * (1 + 1e-9)).fill_null(False)
    enough = (gain <= LEAST_GAIN + 1e-12).fill_null(True) & ~is_outdone
    affordable = pl.when(pl.col("latency_us") <= (budget_us or 0)).then(rate)
    return measured.select(
        "source",
        optimal=(place == enough.arg_max()).over("series") & pl.col("has_choice"),
        highest_throughput=(place == rate.arg_max()).over("series"),
        best_in_budget=(place == affordable.arg_max()).over("series").fill_null(False)
        if budget_us
        else pl.lit(None, pl.Boolean),
    )


def scaling(table: Table, recordings: Mapping[str, Recording]) -> Table:
    """Each layer from a series' smallest batch to its largest: by how much it lags behind the model as a whole.

    Its `index` and `source` are those of the largest.
    """
    key, parts = ["phase", "kind", "name", "type", "occurrence"], []
    for series in points(table.frame.with_columns(series_name=series_names(table.frame, recordings))).partition_by(
        "series"
    ):
        if series.height < 2:
            continue
        small, large = (all_layers(recordings[series["source"][end]]) for end in (0, -1))
        both = small.select(*key, smallest_us="duration_us").join(
            large.select(*key, "index", largest_us="duration_us"), on=key, nulls_equal=True
        )
        whole = pl.col("largest_us").sum() / pl.col("smallest_us").sum()
        parts.append(
            both.with_columns(
                series_name=pl.lit(series["series_name"][0]),
                source=pl.lit(series["source"][-1]),
                growth=pl.when(pl.col("smallest_us") > 0).then(pl.col("largest_us") / pl.col("smallest_us")),
                excess_us=pl.col("largest_us") - whole * pl.col("smallest_us"),
            )
            .filter(pl.col("excess_us") > 0)
            .sort(-pl.col("excess_us"), "name")
            .head(20)
        )
    frame = pl.concat(parts) if parts else pl.DataFrame()
    brief = ["series_name", "name", "type", "growth", "excess_us", "smallest_us", "largest_us"]
    return Table.of("scaling", frame, SCALING_COLUMNS, brief if len(parts) > 1 else brief[1:])


def type_shares(series: pl.DataFrame, recordings: Mapping[str, Recording]) -> pl.DataFrame:
    """Each `type`'s `share_pct` at each `batch_size` of one series' `points`."""
    return pl.concat(
        types(recordings[source]).frame.select("type", "share_pct", batch_size=pl.lit(batch))
        for source, batch in series.select("source", "batch_size").rows()
    )


def points(frame: pl.DataFrame) -> pl.DataFrame:
    """The measured rows, with one for each batch size of a series: of several runs, that with the middle latency."""
    measured = frame.drop_nulls("throughput_per_s").sort("series", "batch_size", "latency_us", "source")
    return measured.filter((pl.int_range(pl.len()) == (pl.len() - 1) // 2).over("series", "batch_size"))


def series_names(frame: pl.DataFrame, recordings: Mapping[str, Recording]) -> pl.Series:
    """For each row of the table, its series by what tells it from the others."""
    facts = frame.group_by("series", maintain_order=True).agg(pl.col("model", "source", *_FACTS).drop_nulls().first())
    settings = _settings_by_source(recordings)
    known: list[dict[str, Any]] = [row | {"settings": settings[row["source"]]} for row in facts.to_dicts()]
    has_several_models = frame["model"].n_unique() > 1
    names = {}
    for row in known:
        own = _differences(row, [each for each in known if each["model"] == row["model"]])
        names[row["series"]] = ", ".join([row["model"], *own] if has_several_models or not own else own)
    repeated = Counter(names.values())
    names = {series: name if repeated[name] == 1 else f"{name} (series {series})" for series, name in names.items()}
    return frame["series"].replace_strict(names, return_dtype=pl.String)


def _differences(series: Mapping[str, Any], namesakes: list[dict[str, Any]]) -> list[str]:
    """A fact that a failed cell never learnt is no difference, but a setting that was left out is one."""
    differing = [name for name in _FACTS if series[name] and len({each[name] for each in namesakes} - {None}) > 1]
    words = [plural(series[name], "thread") if name == "threads" else series[name] for name in differing]
    for setting in series["settings"]:
        is_shared = all(setting in each["settings"] for each in namesakes)
        is_named_already = setting.name == "runtime" and setting.value in words
        if setting.text and not is_shared and not is_named_already:
            words.append(setting.text)
    return words or (["defaults"] if len(namesakes) > 1 else [])


def profile_names(frame: pl.DataFrame, recordings: Mapping[str, Recording]) -> pl.Series:
    """For each row of the table, a name to list it by. A sweep's files are named by a hash."""
    batch = pl.format("batch {}", "batch_size")
    is_cell = pl.col("source").is_in([source for source, each in recordings.items() if each.manifest.cell])
    series = pl.when(pl.col("series").n_unique() > 1).then(series_names(frame, recordings))
    described = pl.concat_str(series, batch, separator=", ", ignore_nulls=True)
    is_telling = is_cell & (described != "") & described.is_unique()
    return frame.select(profile=pl.when(is_telling).then(described).otherwise("source")).to_series()


def verdict(series: pl.DataFrame, cells: pl.DataFrame, budget_us: float | None = None) -> str:
    """What the `points` of one series say about its batch size. `cells` has its failed rows too."""
    too_large = cells.filter(pl.col("batch_size") > series["batch_size"][-1], status="out-of-memory")["batch_size"]
    sentences = [_of_optimum(series.to_dicts(), too_large.is_empty())]
    if len(too_large):
        sentences.append(
            f"Batch {series['batch_size'][-1]} is the largest that fits: {min(too_large)} ran out of memory."
        )
    if budget_us:
        within = [f"the best is {_stated(row)}" for row in series.filter("best_in_budget").to_dicts()]
        sentences.append(f"Within {duration(budget_us)}, {within[0] if within else 'no batch fits'}.")
    return " ".join(sentences)


def _stated(row: Mapping[str, Any]) -> str:
    batch, low, high = row["batch_size"], row["latency_low_us"], row["latency_high_us"]
    interval = f" (95% interval {batch * 1e6 / high:,.1f} to {batch * 1e6 / low:,.1f})" if low and high > low else ""
    return (
        f"batch {batch}, at {row['throughput_per_s']:,.1f} a second{interval} and {duration(row['latency_us'])} a step"
    )


def _of_optimum(rows: list[dict[str, Any]], has_room: bool) -> str:
    place = next(place for place, row in enumerate(rows) if row["optimal"])
    best, stated = rows[place], _stated(rows[place])
    if best is rows[-1]:
        return f"Throughput still rises at the largest batch measured: {stated}." + " Try larger ones." * has_room
    following = rows[place + 1]
    gain = following["throughput_per_s"] / best["throughput_per_s"] - 1
    sentence = f"The optimum is {stated}. Batch {following['batch_size']} changes throughput by {gain:+.1%}"
    highest = max(rows, key=lambda row: row["throughput_per_s"])
    most = highest["throughput_per_s"] / best["throughput_per_s"]
    if most > LEAST_GAIN and highest is not following:
        return f"{sentence}, but batch {highest['batch_size']} by {most - 1:+.1%}."
    return f"{sentence}."
