"""Findings about how a model's work is cut into calls, and what it does besides its arithmetic."""

import polars as pl

from layerprof_probe.protocol.messages import Pass

from ..._model.kernel_names import GRAPH_LAUNCH, REORDER
from ..._model.node_names import LAYOUT_CHANGE
from ..._model.schema import LayerKind
from ..._model.topics import FindingKind
from ..._model.trace import named, on_device
from ..tables import kernels
from ..tables.ranges import framework_outside_ranges
from ..text import advice, evidence
from .diagnosis import LEAST_PCT, Diagnosis, by_time, calls, slowest, total_us

#: A layer is tiny under this time, or if it is light and under this share of the layers' time, in percent.
TINY_US = 20
TINY_PCT = 0.05
#: So many tiny layers in a row are a swarm.
SWARM = 60
#: Shares of a step, in percent.
FRAMEWORK_PCT = 25
UNFUSED_PCT = 35
SWARM_PCT = 3
#: Fewer light layers than this leave little to fuse.
FEWEST_UNFUSED = 6
#: A framework's cost for one layer is far below this, so more is the user's own code.
MOST_CALL_US = 150


def compilation(diagnosis: Diagnosis) -> None:
    """These are told whatever they cost, since they are faults that the compiler itself reports."""
    # A script's backward pass always breaks its graph, and its recompiles are a row of its loop.
    compiled = None if diagnosis.manifest.is_script else diagnosis.manifest.compilation
    if compiled and compiled.graph_breaks:
        reason = max(compiled.graph_breaks, key=compiled.graph_breaks.__getitem__)
        seen = evidence.graph_is_broken(sum(compiled.graph_breaks.values()), reason)
        eager = diagnosis.layers.filter(pl.col("kind") != LayerKind.COMPILED)
        cost_us = diagnosis.time_us(eager) + diagnosis.take_framework_time()
        diagnosis.claim(FindingKind.GRAPH_BREAKS, seen, cost_us, eager, least_pct=0)
    if compiled and compiled.recompiles:
        steps = diagnosis.recording["steps"].filter(pl.col("pass").is_in([Pass.LATENCY, Pass.LAYERS]))
        times = steps["duration_ns"].sort()
        stall_us = (times[-1] - times[len(times) // 2]) / 1000
        seen = evidence.graphs_compiled_again(compiled.recompiles, stall_us)
        diagnosis.claim(FindingKind.RECOMPILES, seen, stall_us / len(times), least_pct=0)


def fallbacks(diagnosis: Diagnosis) -> None:
    # Runtimes keep the arithmetic of shapes on the CPU on purpose.
    suspects = diagnosis.layers.filter(
        pl.col("device") == "cpu", pl.col("category") != "control", pl.col("output_bytes").fill_null(4096) > 1024
    )
    if diagnosis.manifest.on_accelerator and suspects.height:
        suspects = suspects.with_columns(duration_us="host_us")
        seen = evidence.nodes_on_cpu(suspects.height, by_time(suspects, "type")[:5])
        diagnosis.claim(FindingKind.CPU_FALLBACK, seen, total_us(suspects), suspects)


def conversions(diagnosis: Diagnosis) -> None:
    suspects = diagnosis.layers.filter(
        (pl.col("category") == "conversion")
        | (pl.col("inserted") & (pl.col("category") == "movement"))
        | pl.col("name").str.contains(LAYOUT_CHANGE)
    )
    work = diagnosis.recording["spans"].select("kind", "layer", "name", "duration_ns")
    work = work.filter(on_device, pl.col("layer").is_in(suspects["layer"].implode()))
    crossing_ns = work.filter(named(work, "(?i)HtoD|DtoH"))["duration_ns"].sum()
    mostly_crosses = 2 * crossing_ns > work["duration_ns"].sum()
    types = by_time(suspects, "type")[:3]
    pct = diagnosis.pct_of(suspects)
    seen = evidence.time_in_conversions(pct, diagnosis.basis, suspects.height, types, mostly_crosses)
    diagnosis.claim(FindingKind.CONVERSIONS, seen, diagnosis.time_us(suspects), suspects)
    if not diagnosis.manifest.on_accelerator:
        _hidden_reorders(diagnosis)


def _hidden_reorders(diagnosis: Diagnosis) -> None:
    reorders = kernels.launches(diagnosis.recording).filter(pl.col("name").str.contains(REORDER))
    reorders = reorders.filter(pl.col("layer_name").is_in(diagnosis.layers["name"].implode()))
    if not reorders.height:
        return
    parts = reorders.group_by(name="layer_name").agg(pl.col("duration_us").sum() / reorders["step"].n_unique())
    pct = diagnosis.pct_of(parts)
    if pct < LEAST_PCT:
        return
    library = reorders["name"][0].split()[0]
    seen = evidence.time_in_reorders(pct, diagnosis.basis, library, parts.height)
    remedy = diagnosis.advice(FindingKind.HIDDEN_REORDERS, diagnosis.layers.join(parts, on="name", how="semi"))
    diagnosis.take_from(parts)
    reordering = slowest(parts.with_columns(phase=None))
    diagnosis.add(FindingKind.HIDDEN_REORDERS, seen, remedy, reordering, pct, diagnosis.time_us(parts))


def unfused_operators(diagnosis: Diagnosis) -> None:
    """Each such layer reads and writes all of its data for very little arithmetic."""
    light = diagnosis.layers.filter(
        pl.col("category").is_in(["elementwise", "activation", "normalization"]), ~pl.col("inferred")
    )
    copies = diagnosis.layers.filter(pl.col("category") == "movement", pl.col("duration_us") > 0, ~pl.col("inferred"))
    suspects = pl.concat([light, copies]) if diagnosis.time_us(copies) < diagnosis.time_us(light) else light
    if diagnosis.situation.is_compiled or calls(light) < FEWEST_UNFUSED:
        return
    seen = evidence.time_in_light_layers(
        diagnosis.pct_of(suspects), diagnosis.basis, suspects.height, by_time(suspects, "type")[:3]
    )
    diagnosis.claim(FindingKind.UNFUSED_OPERATORS, seen, diagnosis.time_us(suspects), suspects, UNFUSED_PCT)


def overhead(diagnosis: Diagnosis) -> None:
    """The time between layers is the framework's only as far as its calls can explain it."""
    call_count = calls(diagnosis.all_layers)
    if diagnosis.pct(diagnosis.framework_us) >= FRAMEWORK_PCT and diagnosis.framework_us > MOST_CALL_US * call_count:
        _own_code(diagnosis)
    _swarm(diagnosis)
    pct = diagnosis.pct(diagnosis.framework_us)
    if pct < FRAMEWORK_PCT:
        return
    between_us = diagnosis.take_framework_time()
    call_us, is_traced = between_us / max(1, call_count), not diagnosis.manifest.is_live
    seen = evidence.time_between_layers(pct, diagnosis.basis, call_us, call_count, is_traced)
    small = diagnosis.layers.filter(pl.col("duration_us") < TINY_US * pl.col("runs").fill_null(1))
    diagnosis.claim(FindingKind.FRAMEWORK_OVERHEAD, seen, between_us + diagnosis.time_us(small), small)


def _own_code(diagnosis: Diagnosis) -> None:
    cost_us = diagnosis.take_framework_time()
    if diagnosis.manifest.is_live:
        module = framework_outside_ranges(diagnosis.recording).sort("self_us")["module"][-1]
        seen = evidence.time_in_module_code(diagnosis.pct(cost_us), diagnosis.basis, module)
        diagnosis.claim(FindingKind.SLOW_CODE, seen, cost_us)
    else:
        seen = evidence.time_between_operators(diagnosis.pct(cost_us), diagnosis.basis)
        diagnosis.claim(FindingKind.SLOW_CODE, seen, cost_us, advice=advice.to_mark_ranges(diagnosis.recording))


def _replays_before(diagnosis: Diagnosis) -> pl.Expr:
    """How many graphs were launched before each layer. Layers with a replay between them are not in a row."""
    spans = diagnosis.recording["spans"]
    if not diagnosis.situation.uses_graphs:
        return pl.lit(0).alias("replays")
    launches = spans.filter(named(spans, GRAPH_LAUNCH))["start_ns"].sort()
    firsts = diagnosis.recording["timings"].drop_nulls("start_ns").unique("layer", keep="first")
    before = launches.search_sorted(firsts["start_ns"])
    return pl.col("layer").replace_strict(firsts["layer"], before, default=None).alias("replays")


def _swarm(diagnosis: Diagnosis) -> None:
    light = pl.col("category").is_in(["movement", "elementwise", "control", "conversion"])
    tiny = (pl.col("duration_us") < TINY_US) | (light & (pl.col("share_pct") < TINY_PCT))
    # Views are free, and every model has many, so they neither make a swarm nor end one.
    works = pl.col("moved_bytes").ne_missing(0) & pl.col("kernel_count").ne_missing(0)
    marked = diagnosis.layers.with_columns(tiny=tiny | ~works).with_columns(
        run=pl.struct("tiny", _replays_before(diagnosis)).rle_id()
    )
    is_swarm = pl.col("tiny") & (works.sum().over("run") >= SWARM)
    # A loop's results are joined by the layer after it, which goes if the loop does.
    swarm = marked.filter(is_swarm | (is_swarm.shift(fill_value=False) & (pl.col("category") == "movement")))
    suspects = swarm.filter("tiny", works)
    if not suspects.height:
        return
    pct = diagnosis.pct(diagnosis.time_us(swarm) + diagnosis.framework_us * swarm.height / diagnosis.layers.height)
    lacks_calls = diagnosis.summary.framework_us is None
    if not lacks_calls and pct < SWARM_PCT:
        return
    commonest = suspects.drop_nulls("type").group_by("type").len().sort("len", "type", descending=[True, False]).head(3)
    seen = evidence.time_in_tiny_layers(
        pct, diagnosis.basis, suspects.height, commonest["type"].to_list(), commonest["len"].to_list(), lacks_calls
    )
    diagnosis.claim(FindingKind.TINY_OPERATORS, seen, diagnosis.time_us(swarm), swarm, least_pct=0)
