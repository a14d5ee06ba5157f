"""The `findings` table: what stands out, the evidence, and something to try. A healthy model has few or none."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace

import polars as pl

from layerprof_probe.protocol import UNNAMED, Pass, RangeKind
from layerprof_probe.script.results import NO_FORWARD

from .._model.amounts import duration, plural, size
from .._model.columns import COLUMNS
from .._model.kernel_names import GRAPH_LAUNCH, REORDER
from .._model.node_names import LAYOUT_CHANGE
from .._model.recording import Recording
from .._model.schema import LayerKind
from .._model.table import Table
from .._model.trace import named
from . import device, kernels
from .collectives import straggler
from .idle import idle_times
from .ranges import range_times
from .remedies import remedy
from .roofline import layer_roofline
from .summary import figures
from .times import clock_is_too_coarse

FINDING_COLUMNS = ["finding", "layers", "cost_us", "advice", "evidence", "cost_bytes", "stake_pct"]
MOST_NAMED = 20
#: Shares of layer time, in percent, from which each kind of finding is worth a reader's attention.
DOMINANT, BELOW_ROOF, CONVERSIONS, IDLE, WAITING = 25, 3, 5, 30, 10
FAR_BELOW_ROOF_PCT = 10
WORKSPACE_BYTES = 32 * 2**20
TINY_US, TINY_PCT, SWARM = 20, 0.05, 60

_ADVICE = {
    "convolution": "Try a channels-last layout, a lower precision, or fewer channels here.",
    "matmul": "Try a lower precision or int8 weights, a smaller matrix, or computing only the rows that are used.",
    "attention": "Try a shorter sequence, fewer heads, or a lower precision.",
    "pooling": "Try a channels-last layout, in which pooling vectorises.",
    "communication": "Overlap it with computation, or send larger buckets in a lower precision.",
    "movement": "It only moves data, or waits for a copy. Keep the data where it is used, in one layout.",
    "conversion": "Keep the data in one type and on one device, and pin host memory that is copied.",
}
_PREFETCH = "Load the next batch while the model runs."
_OTHERWISE = "Fuse it with its neighbours by compiling or exporting the model, or try a larger batch."


@dataclass(frozen=True)
class Finding:
    finding: str
    layers: list[str]
    evidence: str
    advice: str
    #: The share of the time, or of the memory, that it concerns. Findings are ranked by this.
    stake_pct: float
    cost_us: float | None = None
    cost_bytes: int | None = None


def _of_time(finding: str, layers: pl.DataFrame, evidence: str, advice: str, part: float = 1) -> Finding:
    names = (
        layers.sort("duration_us", descending=True, maintain_order=True)["name"]
        .drop_nulls()
        .unique(maintain_order=True)
    )
    share, cost = (part * float(layers[name].sum()) for name in ("share_pct", "duration_us"))
    return Finding(finding, names.head(MOST_NAMED).to_list(), evidence, advice, share, cost)


def _dominant(recording: Recording, layers: pl.DataFrame) -> Iterator[Finding]:
    # A collective's time may be hidden or be waiting, which other findings tell.
    is_large = pl.col("share_pct") >= max(DOMINANT, 300 / layers.height)
    for layer in layers.filter(is_large, pl.col("category") != "communication").iter_slices(1):
        name, share, category, bound = layer.select("name", "share_pct", "category", "bound").row(0)
        evidence = f"{name} takes {share:.0f}% of layer time{f', and is {bound}-bound' if bound else ''}."
        yield _of_time("dominant layer", layer, evidence, _ADVICE.get(category, _OTHERWISE))


def _below_roof(recording: Recording, layers: pl.DataFrame) -> Iterator[Finding]:
    slow = layers.filter(
        pl.col("pct_of_roof") < FAR_BELOW_ROOF_PCT,
        pl.col("duration_us") > TINY_US,
        pl.col("share_pct") >= BELOW_ROOF / 3,
    )
    for (kind,), group in slow.group_by("type", maintain_order=True):
        share, reached = group.select(
            pl.col("share_pct").sum(), pl.col("pct_of_roof").dot("duration_us") / pl.col("duration_us").sum()
        ).row(0)
        if share >= BELOW_ROOF:
            which = plural(group.height, f"{kind} layer")
            evidence = f"{share:.0f}% of layer time is in {which}, at {reached:.1f}% of the roof."
            yield _of_time(
                "far below its roof", group, evidence, _ADVICE.get(group["category"][0], _OTHERWISE), 1 - reached / 100
            )


def _conversions(recording: Recording, layers: pl.DataFrame) -> Iterator[Finding]:
    advice = "Keep one layout and type through the model: make it and its inputs channels-last, or export it."
    found = layers.filter(
        (pl.col("category") == "conversion")
        | (pl.col("inserted") & (pl.col("category") == "movement"))
        | pl.col("name").str.contains(LAYOUT_CHANGE)
    )
    if (share := found["share_pct"].sum()) >= CONVERSIONS:
        evidence = f"{share:.0f}% of layer time only changes layout, type or device: {plural(found.height, 'layer')}."
        is_copying = recording.manifest.on_accelerator and found.filter(kernel_count=0)["share_pct"].sum() > share / 2
        yield _of_time("conversions", found, evidence, _ADVICE["conversion"] if is_copying else advice)
    if recording.manifest.on_accelerator or not figures(recording)["layer_sum_us"]:
        return
    reorders = kernels.launches(recording).filter(pl.col("name").str.contains(REORDER))
    cost = float(reorders["duration_us"].sum()) / max(1, reorders["step"].n_unique())
    if (share := 100 * cost / figures(recording)["layer_sum_us"]) >= CONVERSIONS:
        names = (
            reorders.group_by("layer_name")
            .agg(pl.col("duration_us").sum())
            .sort(-pl.col("duration_us"), "layer_name")["layer_name"]
        )
        library, where = reorders["name"][0].split()[0], plural(len(names), "layer")
        evidence = f"{library} reorders data in {where} for {duration(cost)}: {share:.0f}% of layer time."
        yield Finding("hidden reorders", names.head(MOST_NAMED).to_list(), evidence, advice, share, cost)


def _workspace(recording: Recording, layers: pl.DataFrame) -> Iterator[Finding]:
    output = pl.coalesce("output_bytes", "buffer_bytes", "allocated_bytes", 0)
    # Blocks that follow one another are not held at once.
    layers = layers.with_columns(pl.col("temp_bytes").clip(upper_bound=pl.col("peak_bytes").fill_null(2**62)))
    found = layers.filter(pl.col("temp_bytes") >= pl.max_horizontal(WORKSPACE_BYTES, 4 * output)).sort(
        "temp_bytes", descending=True, maintain_order=True
    )
    if found.height:
        name, most = found.select("name", "temp_bytes").row(0)
        held = layers.select((pl.col("allocator_in_use_bytes").fill_null(0) + pl.col("temp_bytes")).max()).item()
        whole = max(figures(recording)["peak_memory_bytes"] or held, most)
        evidence = f"{name} takes {size(most)} of temporary memory, several times the size of its output."
        advice = "Cap the library's workspace, split the batch, or replace the layer with one that needs less."
        yield Finding(
            "outsized workspace",
            found["name"].head(MOST_NAMED).to_list(),
            evidence,
            advice,
            100 * most / whole,
            None,
            most,
        )


def _swarm(recording: Recording, layers: pl.DataFrame) -> Iterator[Finding]:
    light = pl.col("category").is_in(["movement", "elementwise", "control", "conversion"])
    tiny = (pl.col("duration_us") < TINY_US) | (light & (pl.col("share_pct") < TINY_PCT))
    # Views are free, and every model has many.
    runs = layers.filter(pl.col("moved_bytes").ne_missing(0), pl.col("kernel_count").ne_missing(0)).with_columns(
        tiny=tiny, run=tiny.rle_id()
    )
    found = runs.filter("tiny", pl.len().over("run") >= SWARM)
    if found.height:
        kinds = (
            found.drop_nulls("type").group_by("type").len().sort(-pl.col("len").cast(pl.Int64), "type").head(3).rows()
        )
        listed = ", ".join(f"{count} {kind}" for kind, count in kinds)
        evidence = (
            f"{found.height:,} tiny layers run one after another ({listed}), each with the framework's cost of a call."
        )
        advice = "Replace the loop that makes them with one batched operation, or compile the model to fuse them."
        yield _of_time("swarm of tiny operators", found, evidence, advice)


def _device(recording: Recording, layers: pl.DataFrame) -> Iterator[Finding]:
    if not device.has_device_clock(recording) or not figures(recording)["traced_us"]:
        return
    found = figures(recording)
    whole = found["latency_us"] or found["traced_us"]
    if 100 * found["framework_us"] / whole >= WAITING:
        yield from _idle(recording, layers)
    if (last := straggler(recording)) and (share := 100 * last.wait_us / whole) >= WAITING:
        evidence = f"The other ranks wait for rank {last.rank} in collectives, for {share:.0f}% of a step."
        advice = f"Open rank {last.rank}'s file alone, and look for more data, a slower loader or a slower device."
        yield Finding("straggler", [], evidence, advice, share, last.wait_us)
    steps = device.device_steps(recording)
    waiting = float(steps["exposed_communication_us"].sum()) / steps.height
    if last:
        waiting -= last.wait_us * (1 - 1 / found["ranks"])
    if (share := 100 * waiting / whole) >= WAITING:
        names = layers.filter(category="communication")["name"].unique(maintain_order=True)
        evidence = f"Collectives run with nothing beside them for {share:.0f}% of a step."
        yield Finding(
            "exposed communication", names.head(5).to_list(), evidence, _ADVICE["communication"], share, waiting
        )


def _idle(recording: Recording, layers: pl.DataFrame) -> Iterator[Finding]:
    """Only time in which the next launch had not begun is the host's fault."""
    found, causes = figures(recording), idle_times(recording)
    whole, step = found["latency_us"] or found["traced_us"], "step" if found["latency_us"] else "traced step"
    # Where there are plain steps, the profiler's own cost is no part of their idle time.
    kept = min(1, found["framework_us"] / (causes["duration_us"].sum() or 1))
    causes = causes.with_columns(pl.col("duration_us") * kept)
    data, host = (causes.filter(cause=cause) for cause in ("data", "host"))
    if (share := 100 * (cost := float(data["duration_us"].sum())) / whole) >= WAITING:
        evidence = f"The device is idle for {share:.0f}% of a {step}, while the host waits for the {data['range'][0]}."
        yield Finding("waiting for data", [], evidence, remedy(recording, "waiting for data", _PREFETCH), share, cost)
    if (share := 100 * (cost := float(host["duration_us"].sum())) / whole) >= IDLE:
        names = layers.sort("host_us", descending=True, nulls_last=True, maintain_order=True)["name"]
        where = f", mostly in {host['range'][0]}" if host["range"][0] and host["duration_us"][0] > cost / 2 else ""
        evidence = (
            f"The device is idle for {share:.0f}% of a {step}, before the host has launched its next work{where}."
        )
        advice = remedy(recording, "host-bound", "Use a larger batch, or CUDA graphs.")
        if recording["spans"].select(named(recording["spans"], GRAPH_LAUNCH).any()).item():
            advice = (
                "Graphs are already in use. Use a larger batch, or shorten or overlap the host's work between them."
            )
        yield Finding("host-bound", names.unique(maintain_order=True).head(5).to_list(), evidence, advice, share, cost)


def _fallbacks(recording: Recording, layers: pl.DataFrame) -> Iterator[Finding]:
    # Runtimes keep the arithmetic of shapes on the CPU on purpose.
    found = layers.filter(
        pl.col("device") == "cpu", pl.col("category") != "control", pl.col("output_bytes").fill_null(4096) > 1024
    )
    whole = figures(recording)["traced_us"]
    if recording.manifest.on_accelerator and found.height and whole:
        evidence = f"{found.height} node(s) ran on the CPU: {', '.join(found['type'].unique(maintain_order=True)[:5])}."
        advice = "Export with operators and types that the GPU provider has, or upgrade the runtime."
        on_host = found.with_columns(duration_us="host_us", share_pct=100 * pl.col("host_us") / whole)
        yield _of_time("fell back to the CPU", on_host, evidence, advice)


def _compilation(recording: Recording, layers: pl.DataFrame) -> Iterator[Finding]:
    compilation = recording.manifest.compilation
    if compilation and compilation.graph_breaks:
        reason = max(compilation.graph_breaks, key=compilation.graph_breaks.__getitem__)
        evidence = f"The graph breaks {sum(compilation.graph_breaks.values())} time(s), most often for: {reason}."
        advice = remedy(recording, "graph breaks", "Move what the compiler cannot trace out of the model.")
        # What is at stake is the work that ran outside the graphs, and the Python between them.
        eager = _of_time("graph breaks", layers.filter(pl.col("kind") != LayerKind.COMPILED), evidence, advice)
        cost = (eager.cost_us or 0) + (figures(recording)["framework_us"] or 0)
        yield replace(eager, cost_us=cost, stake_pct=100 * cost / figures(recording)["latency_us"])
    if compilation and compilation.recompiles:
        evidence = f"{compilation.recompiles} graph(s) were compiled again after the first step, each stalling a step."
        advice = remedy(recording, "recompiles", "Keep shapes and Python values fixed.")
        steps = recording["steps"].filter(pl.col("pass").is_in([Pass.LATENCY, Pass.LAYERS]))["duration_ns"].sort()
        stall = (steps[-1] - steps[len(steps) // 2]) / 1000
        yield Finding("recompiles", [], evidence, advice, 100 * stall * 1000 / steps[-1], stall)


def _outside_models(recording: Recording) -> Iterator[Finding]:
    found = figures(recording)
    whole = found["latency_us"] or found["traced_us"]
    # The host's time costs nothing while a device is busy, so there the idle time tells.
    if not whole or found["busy_us"] is not None:
        return
    is_model_unseen = any(note.text == NO_FORWARD for note in recording.manifest.notes)
    rows = range_times(recording).filter(pl.col("name") != UNNAMED).drop_nulls("self_us")
    for name, kind, cost, location in rows.select("name", "kind", "self_us", "location").rows():
        if (share := 100 * cost / whole) < WAITING:
            return
        if kind == RangeKind.DATA:
            advice = remedy(recording, "waiting for data", _PREFETCH)
            yield Finding("waiting for data", [], f"{share:.0f}% of a step waits for the {name}.", advice, share, cost)
        elif not is_model_unseen:
            evidence = f"{share:.0f}% of a step is in {name}{f' ({location})' if location else ''}, outside any model."
            advice = "Do its work once and keep the result, do it for a whole batch, or move it to the data workers."
            yield Finding("slow code", [], evidence, advice, share, cost)


def _of_whole_step(recording: Recording, of_layers: list[Finding]) -> list[Finding]:
    """Where much of a step is outside models or idle, a share of the layers' time is a smaller share of the step."""
    found = figures(recording)
    whole, outside = found["latency_us"] or found["traced_us"], (found["data_us"] or 0) + (found["code_us"] or 0)
    if found["busy_us"] is not None:
        outside = found["framework_us"]
    if whole and outside > whole * WAITING / 100:
        rescaled = (replace(each, stake_pct=100 * each.cost_us / whole) if each.cost_us else each for each in of_layers)
        of_layers = [each for each in rescaled if each.stake_pct >= BELOW_ROOF]
    return [*_outside_models(recording), *of_layers]


RULES: list[Callable[[Recording, pl.DataFrame], Iterator[Finding]]] = [
    _dominant,
    _below_roof,
    _conversions,
    _workspace,
    _swarm,
    _device,
    _fallbacks,
    _compilation,
]


def findings(recording: Recording) -> Table:
    layers = layer_roofline(recording).filter(~pl.col("kind").is_in([LayerKind.UNATTRIBUTED, LayerKind.TOTAL]))
    has_true_times = not recording.manifest.launch_times and not clock_is_too_coarse(recording)
    rules = RULES if has_true_times else [_workspace]
    found = (
        [each for rule in rules for each in rule(recording, layers)]
        if layers.height
        else list(_device(recording, layers))
    )
    rows = [asdict(each) for each in sorted(_of_whole_step(recording, found), key=lambda each: -each.stake_pct)]
    frame = pl.DataFrame(rows, schema={name: COLUMNS[name].dtype for name in FINDING_COLUMNS})
    lack = "" if rows or has_true_times else "The layers' own times are unknown, so nothing can be said about them."
    return Table("findings", frame, ["finding", "cost_us", "stake_pct", "evidence", "advice"], lack)
