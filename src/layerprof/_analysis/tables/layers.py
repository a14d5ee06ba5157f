"""The `layers` and `types` tables."""

from collections.abc import Callable

import polars as pl

from layerprof_probe.protocol.messages import PHASES

from ..._model import kernel_names
from ..._model.categories import PRODUCTS, QUANTISED, category
from ..._model.columns import COLUMNS, known_sum
from ..._model.errors import MissingData
from ..._model.recording import Recording, derived
from ..._model.schema import SCHEMAS, LayerKind, SpanKind, conform, is_recomputed, numbered
from ..._model.table import Table
from ..._runtimes import runtime
from ..measures.exported import with_modules
from ..measures.shaped_calls import input_ranges
from ..measures.times import clock_is_too_coarse, layer_times, memory_steps
from ..measures.work import layer_costs
from . import counters

LAYER_COLUMNS = [
    "index",
    "name",
    "type",
    "category",
    "phase",
    "sources",
    "input_shapes",
    "output_shapes",
    "duration_us",
    "low_us",
    "high_us",
    "share_pct",
    "host_us",
    "device_us",
    "output_bytes",
    "allocated_bytes",
    "peak_bytes",
    "in_use_bytes",
    "temp_bytes",
    "persistent_bytes",
    "allocator",
    "flops",
    "dtype",
    "parameter_bytes",
    "raw_us",
    "estimated",
    "ran_pct",
    "inserted",
    "runtime_name",
    "busy_us",
    "kernel_count",
    "product_flops",
    "counted_flops",
    "dram_read_bytes",
    "dram_write_bytes",
    "dram_bytes",
    "occupancy_pct",
    "retained_bytes",
    "recomputed",
    "module",
    "inferred",
    "location",
    "input_range",
]
TYPE_COLUMNS = [
    "type",
    "category",
    "occurrences",
    "duration_us",
    "share_pct",
    "output_bytes",
    "allocated_bytes",
    "flops",
]
MOST_LISTED = 20
#: Of the operators inside a module, the first of these categories says what the module is.
_CATEGORY_PRIORITY = [
    "attention",
    "recurrent",
    "convolution",
    "matmul",
    "normalization",
    "embedding",
    "pooling",
    "activation",
    "reduction",
    "elementwise",
    "conversion",
    "movement",
]


#: Where a loop's length varies, the number in an average step.
OCCURRENCES = known_sum(pl.col("count") * pl.col("ran")).round().clip(pl.col("count").max().clip(0, 1)).cast(pl.Int64)


def share(column: str) -> pl.Expr:
    """Null where there is no time to take a share of."""
    return (100 * pl.col(column) / pl.col(column).sum()).fill_nan(None)


def per_value(column: pl.Series, compute: Callable[[str], str | None]) -> pl.Series:
    """Apply a function once for each distinct string."""
    return column.replace_strict(
        {each: compute(each) for each in column.unique().drop_nulls()}, default=None, return_dtype=pl.String
    )


@derived
def all_layers(recording: Recording) -> pl.DataFrame:
    """Everything known about each layer that ran in a counted step, in order."""
    layers = (
        with_modules(recording["layers"])
        .with_columns(category=_categories(recording))
        .join(layer_times(recording), on="layer")
        .join(_memory(recording), on="layer", how="left")
        .join(layer_costs(recording), on="layer", how="left")
        .join(counters.by_layer(recording), on="layer", how="left")
        .with_columns(
            flops=pl.coalesce("flops", pl.when(pl.col("tensor_instructions").fill_null(0) == 0).then("counted_flops"))
        )
        .sort("layer")
    )
    layers = layers.with_columns(precision=pl.coalesce("precision", _precision_by_names(recording, layers)))
    layers = numbered(layers, "index").with_columns(
        count=pl.when(pl.col("kind") == LayerKind.TOTAL).then("count").otherwise(1),
        index=pl.coalesce("number", "index"),
        inferred=(pl.col("kind") == LayerKind.UNATTRIBUTED) & pl.col("parent").is_not_null(),
        share_pct=pl.lit(None, pl.Float64) if clock_is_too_coarse(recording) else share("duration_us"),
        recomputed=pl.when((pl.col("phase") == "backward").any()).then(is_recomputed()),
    )
    may_vary = layers.filter((pl.col("runs") > 1) | recording.manifest.steps_differ)["layer"]
    ranges = input_ranges(recording, may_vary)
    layers = layers.with_columns(
        input_range=pl.col("layer").replace_strict(ranges, default=None, return_dtype=pl.String)
    )
    absent = {name: pl.lit(None, COLUMNS[name].dtype) for name in LAYER_COLUMNS if name not in layers.columns}
    return layers.with_columns(**absent)


def _precision_by_names(recording: Recording, layers: pl.DataFrame) -> pl.Expr:
    """For matmuls and convolutions with no shapes: what their type says, or most of their kernels' time."""
    is_unknown = pl.col("precision").is_null() & pl.col("category").is_in(PRODUCTS)
    wanted = pl.col("layer").is_in(layers.filter(is_unknown)["layer"].implode())
    kernels = recording["spans"].select("kind", "layer", "name", "duration_ns").filter(wanted, kind=SpanKind.KERNEL)
    times = kernels.group_by("layer", "name").agg(pl.col("duration_ns").sum())
    times = times.with_columns(found=per_value(times["name"].cast(pl.String), kernel_names.precision))
    times = times.group_by("layer", "found").agg(pl.col("duration_ns").sum())
    most = times.sort("duration_ns", "found").unique("layer", keep="last")
    of_kernel = pl.col("layer").replace_strict(most["layer"], most["found"], default=None, return_dtype=pl.String)
    if recording["totals"].height:
        of_kernel = pl.lit(per_value(layers["type"], kernel_names.precision))
    in_integers = pl.col("type").str.contains(QUANTISED) & pl.col("dtype").is_in(["int8", "uint8"])
    return pl.when(is_unknown).then(pl.when(in_integers).then("dtype").otherwise(of_kernel))


def precision(recording: Recording) -> str | None:
    """The element type that most of the arithmetic is done in, else that most layers return."""
    # Integer kernels take signed and unsigned bytes in any mixture, and all of it is called int8.
    layers = all_layers(recording).with_columns(pl.col("precision").replace("uint8", "int8"))
    by_work = layers.filter(pl.col("flops") > 0).group_by(name="precision").agg(weight=pl.col("flops").sum())
    products = layers.filter(pl.col("category").is_in(PRODUCTS))
    by_time = products.group_by(name="precision").agg(weight=pl.col("duration_us").sum())
    by_count = layers.filter(pl.col("dtype") != "bool").group_by(name="dtype").agg(weight=pl.len())
    sources = [by_work, by_time, by_count]
    if layers.filter(pl.col("flops") > 0)["share_pct"].sum() < 10:
        # What little is known may be the sampling of tokens, in another type than the model's.
        sources = [by_time] if by_work.height and recording.manifest.on_accelerator else [by_time, by_work, by_count]
    ranked = (each.drop_nulls().sort("weight", "name")["name"] for each in sources)
    return next((names[-1] for names in ranked if len(names)), None)


def precision_label(recording: Recording) -> str | None:
    """A quantised layer that has no integer kernel computes in float, and its model is quantised all the same."""
    arithmetic, layers = precision(recording), all_layers(recording)
    quantised_bytes = layers.filter(is_quantised())["parameter_bytes"].sum()
    if arithmetic and "float" in arithmetic and quantised_bytes > layers["parameter_bytes"].sum() / 2:
        return f"{arithmetic} with quantised weights"
    return arithmetic


def single_layers(recording: Recording) -> pl.DataFrame:
    """As `all_layers`, for tables that a source with only totals by type cannot give."""
    if (recording["layers"]["kind"] == LayerKind.TOTAL).any():
        raise MissingData(
            "This source has only totals by type. See --table types, or give a trace or a table of layers."
        )
    return all_layers(recording)


def by_phase(rows: pl.DataFrame) -> pl.DataFrame:
    """In the order of a step. A trace that is cut by time may begin in any phase."""
    place = pl.col("phase").replace_strict(PHASES, range(len(PHASES)), default=len(PHASES))
    return rows.sort(place, maintain_order=True)


def phase_names(recording: Recording) -> list[str]:
    return by_phase(all_layers(recording).select("phase").drop_nulls().unique(maintain_order=True))["phase"].to_list()


def has_phases(recording: Recording) -> bool:
    return all_layers(recording)["phase"].drop_nulls().n_unique() > 1


def layers(recording: Recording) -> Table:
    phase = ["phase"] if all_layers(recording)["phase"].n_unique() > 1 else []
    brief = ["name", "duration_us", "share_pct", *phase, "location", "type", "index", "input_range", "output_shapes"]
    brief += ["allocated_bytes", "flops"]
    return Table.of("layers", single_layers(recording), LAYER_COLUMNS, brief)


def types(recording: Recording) -> Table:
    frame = (
        all_layers(recording)
        .group_by("type")
        .agg(
            *(COLUMNS[name].combined() for name in TYPE_COLUMNS[3:]),
            category=pl.col("category").sort_by("duration_us").last(),
            occurrences=OCCURRENCES,
        )
        .sort(-pl.col("duration_us"), "type")
    )
    brief = ["type", "duration_us", "share_pct", "occurrences", "allocated_bytes", "category", "flops"]
    return Table.of("types", frame, TYPE_COLUMNS, brief)


def contents(recording: Recording) -> pl.DataFrame:
    """For each row of `layers`, the names of the operators inside it and of the kernels that it launched."""
    spans = recording["spans"].filter(
        pl.col("kind") != SpanKind.LAUNCH, pl.col("kind") != SpanKind.MODULE, pl.col("kind") != SpanKind.ANNOTATION
    )
    names = spans.group_by("layer", "name", work=pl.col("kind") != SpanKind.OPERATOR).agg(pl.col("duration_ns").sum())
    names = names.with_columns(pl.col("name").cast(pl.String)).sort(-pl.col("duration_ns"), "name")
    found = all_layers(recording).select("layer")
    for column, work in (("operators", False), ("kernels", True)):
        listed = names.filter(work=work).group_by("layer").agg(pl.col("name").head(MOST_LISTED).alias(column))
        found = found.join(listed, on="layer", how="left", maintain_order="left")
    return found.drop("layer")


def _categories(recording: Recording) -> pl.Series:
    """By type. A module whose class says nothing, or may mislead, goes by its operators."""
    own = per_value(recording["layers"]["type"], runtime(recording.manifest.runtime).category)
    layers = recording["layers"].select("layer", "kind", own=own)
    # Where the source gives no type, the sources' names may tell.
    sources = (
        recording["layers"]
        .filter(pl.col("type").is_null())
        .select("layer", name="sources")
        .explode("name")
        .drop_nulls()
    )
    inside = sources.with_columns(pl.col("name").str.replace_all(r"^.*/|_\d+$|^.*\..*$", ""))
    if (layers["kind"].is_in([LayerKind.MODULE, LayerKind.GRADIENT])).any():
        operators = (
            recording["spans"].select("kind", "layer", "name").filter(kind=SpanKind.OPERATOR).drop("kind").unique()
        )
        inside = pl.concat([inside, operators.with_columns(pl.col("name").cast(pl.String))])
    found = per_value(inside["name"].cast(pl.String), category).cast(pl.Enum(_CATEGORY_PRIORITY), strict=False)
    best = inside.with_columns(found=found).sort("found", nulls_last=True).unique("layer", keep="first")
    doubtful = pl.col("own").is_null() | (
        pl.col("kind").is_in([LayerKind.MODULE, LayerKind.GRADIENT]) & pl.col("own").is_in(["other", "convolution"])
    )
    layers = layers.join(best, on="layer", how="left", maintain_order="left")
    layers = layers.with_columns(
        category=pl.coalesce(pl.when(doubtful).then(pl.col("found").cast(pl.String)), "own", pl.lit("other")),
        is_guess=doubtful | (pl.col("own") == "other"),
    )
    if not recording.manifest.on_accelerator:
        return layers["category"]
    if recording["totals"].height and not recording["totals"].filter(kind=SpanKind.OPERATOR).height:
        return per_value(recording["layers"]["type"], lambda name: category(kernel_names.family(name) or ""))
    layers = layers.join(_by_kernels(recording), on="layer", how="left", maintain_order="left")
    says_little = pl.col("category").is_in(["other", "movement", "conversion"])
    says_more = pl.col("by_kernels").is_in(_CATEGORY_PRIORITY[:4]) & ~pl.col("category").is_in(_CATEGORY_PRIORITY[:4])
    gives_way = pl.col("is_guess") & (says_little | says_more) & (pl.col("kind") != LayerKind.UNATTRIBUTED)
    return layers.select(pl.coalesce(pl.when(gives_way).then("by_kernels"), "category")).to_series()


def _by_kernels(recording: Recording) -> pl.DataFrame:
    """The category of the kernels that have most of a layer's time. A custom operator's name seldom tells."""
    kernels = recording["spans"].select("kind", "layer", "name", "duration_ns").filter(kind=SpanKind.KERNEL)
    times = kernels.group_by("layer", "name").agg(pl.col("duration_ns").sum())
    found = per_value(times["name"].cast(pl.String), lambda name: category(kernel_names.family(name) or ""))
    times = times.with_columns(by_kernels=found).group_by("layer", "by_kernels").agg(pl.col("duration_ns").sum())
    is_most = 2 * pl.col("duration_ns") > pl.col("duration_ns").sum().over("layer")
    # Any work may be done by an element-wise kernel or a copy.
    return times.filter(is_most, pl.col("by_kernels").is_in(_CATEGORY_PRIORITY[:8])).select("layer", "by_kernels")


def _memory(recording: Recording) -> pl.DataFrame:
    """The middle sample of each figure, which is then one that was really measured."""
    figures = [name for name in SCHEMAS["memory"] if name.endswith("_bytes")]
    samples = recording["memory"].join(memory_steps(recording), on="step", how="semi")
    middle = samples.group_by("layer").agg(
        pl.col(figures).quantile(0.5, "lower"), pl.col("allocator").drop_nulls().first()
    )

    def both_sides(what: str) -> pl.Expr:
        sides = [pl.col(f"host_{what}_bytes"), pl.col(f"device_{what}_bytes")]
        return pl.when(pl.coalesce(sides).is_not_null()).then(pl.sum_horizontal(sides))

    middle = conform(middle, SCHEMAS["memory"]).drop("step")
    return middle.with_columns(temp_bytes=both_sides("temp"), persistent_bytes=both_sides("persistent"))


def is_quantised() -> pl.Expr:
    return pl.col("precision").is_in(["int8", "uint8", "int4", "uint4"]) | pl.col("type").str.contains(QUANTISED)
