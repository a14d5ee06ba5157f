"""Findings about how a model's work is cut into calls, and what it does besides its arithmetic."""

from collections.abc import Iterator

import polars as pl

from layerprof_probe.protocol.amounts import duration, plural
from layerprof_probe.protocol.messages import Pass

from ..._model.kernel_names import REORDER
from ..._model.node_names import LAYOUT_CHANGE
from ..._model.schema import LayerKind
from ..._model.situation import Advice
from ..._model.topics import Missing
from ..._runtimes import runtime
from ..tables import kernels
from ..tables.ranges import framework_outside_ranges
from ..text.remedies import how_to_capture
from .case import LEAST_PCT, Case, Finding, by_time, names
from .whole_step import SPEED_UP

TINY_US, TINY_PCT, SWARM = 20, 0.05, 60
#: Shares of a step, in percent.
FRAMEWORK_PCT, ATTENTION_PCT, UNFUSED_PCT, SWARM_PCT = 25, 15, 35, 3
#: Fewer light layers than this leave little to fuse.
FEWEST_UNFUSED = 6
#: A framework's cost for one layer is far below this, so more is the user's own code.
MOST_CALL_US = 150
#: The most layers between a softmax and the products on either side of it.
ATTENTION_REACH = 12


def compilation(case: Case) -> Iterator[Finding]:
    """These are told whatever they cost, since they are faults that the compiler itself reports."""
    compiled = case.manifest.compilation
    if compiled and compiled.graph_breaks:
        reason = max(compiled.graph_breaks, key=compiled.graph_breaks.__getitem__)
        evidence = f"The graph breaks {sum(compiled.graph_breaks.values())} time(s), most often for: {reason}."
        eager = case.layers.filter(pl.col("kind") != LayerKind.COMPILED)
        cost, case.framework_us = case.time_us(eager) + case.framework_us, 0
        advice = "Move what the compiler cannot trace out of the model."
        yield from case.claim("graph breaks", evidence, advice, cost, eager, least_pct=0)
    if compiled and compiled.recompiles:
        steps = case.recording["steps"].filter(pl.col("pass").is_in([Pass.LATENCY, Pass.LAYERS]))["duration_ns"].sort()
        stall = duration((steps[-1] - steps[len(steps) // 2]) / 1000)
        evidence = f"{compiled.recompiles} graph(s) were compiled again after the first step, and took up to {stall}."
        cost = (steps[-1] - steps[len(steps) // 2]) / 1000 / len(steps)
        yield from case.claim("recompiles", evidence, "Keep shapes and Python values fixed.", cost, least_pct=0)


def fallbacks(case: Case) -> Iterator[Finding]:
    # Runtimes keep the arithmetic of shapes on the CPU on purpose.
    found = case.layers.filter(
        pl.col("device") == "cpu", pl.col("category") != "control", pl.col("output_bytes").fill_null(4096) > 1024
    )
    if case.manifest.on_accelerator and found.height:
        found = found.with_columns(duration_us="host_us")
        evidence = f"{found.height} node(s) ran on the CPU: {', '.join(by_time(found, 'type')[:5])}."
        advice = "Export with operators and types that the GPU provider has, or upgrade the runtime."
        yield from case.claim("fell back to the CPU", evidence, advice, float(found["duration_us"].sum()), found)


def unfused_attention(case: Case) -> Iterator[Finding]:
    """A softmax between two products of activations, as layers of their own or within one."""
    layers, products = case.layers, runtime(case.manifest.runtime).attention_products
    if not products:
        return
    has_softmax = case.running("(?i)softmax")
    # A classifier's softmax follows a product too, but of a matrix by weights.
    is_batched = pl.col("output_shapes").list.first().list.len().fill_null(3) >= 3
    has_product = case.running(products) & (pl.col("parameter_bytes").fill_null(0) < 64) & is_batched
    is_product, place = has_product & ~has_softmax, pl.int_range(pl.len())
    marked = layers.with_columns(
        place=place,
        is_whole=has_softmax & case.running(products),
        first=pl.when(is_product).then(place).forward_fill(),
        last=pl.when(is_product).then(place).backward_fill(),
    )
    is_near = (pl.col("place") - pl.col("first") <= ATTENTION_REACH) & (
        pl.col("last") - pl.col("place") <= ATTENTION_REACH
    )
    cores = marked.filter(has_softmax, ~pl.col("is_whole"), is_near)
    places = [each for first, last in cores.select("first", "last").rows() for each in range(first, last + 1)]
    found = marked.filter(pl.col("is_whole") | pl.col("place").is_in(places))
    blocks = (
        cores.filter(pl.col("phase") != "backward").height
        + found.filter("is_whole", pl.col("phase") != "backward").height
    )
    cost = case.time_us(found)
    evidence = (
        f"{case.share(cost)} is attention that runs as separate products and a softmax, in {plural(blocks, 'place')}."
    )
    advice = "Use the runtime's fused attention, which never stores the whole matrix of scores."
    yield from case.claim("unfused attention", evidence, advice, cost, found, ATTENTION_PCT)


def conversions(case: Case) -> Iterator[Finding]:
    found = case.layers.filter(
        (pl.col("category") == "conversion")
        | (pl.col("inserted") & (pl.col("category") == "movement"))
        | pl.col("name").str.contains(LAYOUT_CHANGE)
    )
    cost, types = case.time_us(found), ", ".join(by_time(found, "type")[:3])
    evidence = f"{case.share(cost)} only changes layout, type or device, in {plural(found.height, 'layer')} ({types})."
    yield from case.claim("conversions", evidence, "Keep the data in one type and layout, on one device.", cost, found)
    if case.manifest.on_accelerator:
        return
    yield from _hidden_reorders(case)


def _hidden_reorders(case: Case) -> Iterator[Finding]:
    reorders = kernels.launches(case.recording).filter(pl.col("name").str.contains(REORDER))
    reorders = reorders.filter(pl.col("layer_name").is_in(case.layers["name"].implode()))
    if not reorders.height:
        return
    parts = reorders.group_by(name="layer_name").agg(pl.col("duration_us").sum() / reorders["step"].n_unique())
    cost, library = case.time_us(parts), reorders["name"][0].split()[0]
    evidence = f"{case.share(cost)} is {library} reordering data, within {plural(parts.height, 'layer')}."
    within = case.layers.join(parts, on="name", how="semi")
    advice = case.advice("hidden reorders", Advice("Keep one layout through the model."), within)
    if case.pct(cost) >= LEAST_PCT:
        case.take_from(parts)
        yield Finding("hidden reorders", names(parts), evidence, case.spelt_out(advice), case.pct(cost), cost)


def unfused_operators(case: Case) -> Iterator[Finding]:
    """Each such layer reads and writes all of its data for very little arithmetic."""
    light = case.layers.filter(
        pl.col("category").is_in(["elementwise", "activation", "normalization"]), ~pl.col("inferred")
    )
    copies = case.layers.filter(pl.col("category") == "movement", pl.col("duration_us") > 0, ~pl.col("inferred"))
    found = pl.concat([light, copies]) if case.time_us(copies) < case.time_us(light) else light
    if case.situation.is_compiled or light["runs"].fill_null(1).sum() < FEWEST_UNFUSED:
        return
    cost, types = case.time_us(found), ", ".join(by_time(found, "type")[:3])
    evidence = f"{case.share(cost)} is in {plural(found.height, 'light layer')} ({types}), each a pass over its data."
    advice = "Have them fused, by the runtime's compiler or by exporting the model."
    yield from case.claim("unfused operators", evidence, advice, cost, found, UNFUSED_PCT)


def overhead(case: Case) -> Iterator[Finding]:
    """The time between layers is the framework's only as far as its calls can explain it."""
    calls = float(case.all_layers["runs"].fill_null(1).sum())
    if case.pct(case.framework_us) >= FRAMEWORK_PCT and case.framework_us > MOST_CALL_US * calls:
        yield from _own_code(case)
    yield from _swarm(case)
    cost = case.framework_us
    evidence = f"{case.share(cost)} is between layers: {duration(cost / max(1, calls))} for each of {calls:,.0f} calls."
    if not case.manifest.is_live:
        evidence += " The profiler's own cost is part of that."
    advice = "Make fewer and larger calls: use a larger batch, or compile the model."
    small = case.layers.filter(pl.col("duration_us") < TINY_US * pl.col("runs").fill_null(1))
    if case.pct(cost) >= FRAMEWORK_PCT:
        case.framework_us = 0
        yield from case.claim("framework overhead", evidence, advice, cost + case.time_us(small), small)


def _own_code(case: Case) -> Iterator[Finding]:
    cost, case.framework_us = case.framework_us, 0
    module = framework_outside_ranges(case.recording).sort("self_us")["module"][-1]
    if case.manifest.is_live:
        evidence = f"{case.share(cost)} is in no layer, mostly in the own code of {module or 'the model'}."
        yield from case.claim("slow code", evidence, SPEED_UP, cost)
    else:
        evidence = f"{case.share(cost)} is between operators, and this trace cannot tell in what."
        advice = how_to_capture(
            case.recording, Missing.RANGES, "Mark the parts of the loop as ranges, and record it again."
        )
        yield from case.claim("slow code", evidence, advice, cost)


def _swarm(case: Case) -> Iterator[Finding]:
    light = pl.col("category").is_in(["movement", "elementwise", "control", "conversion"])
    tiny = (pl.col("duration_us") < TINY_US) | (light & (pl.col("share_pct") < TINY_PCT))
    # Views are free, and every model has many, so they neither make a swarm nor end one.
    works = pl.col("moved_bytes").ne_missing(0) & pl.col("kernel_count").ne_missing(0)
    marked = case.layers.with_columns(tiny=tiny | ~works).with_columns(run=pl.col("tiny").rle_id())
    is_swarm = pl.col("tiny") & (works.sum().over("run") >= SWARM)
    # A loop's results are joined by the layer after it, which goes if the loop does.
    swarm = marked.filter(is_swarm | (is_swarm.shift(fill_value=False) & (pl.col("category") == "movement")))
    found = swarm.filter("tiny", works)
    if not found.height:
        return
    kinds = found.drop_nulls("type").group_by("type").len().sort(-pl.col("len").cast(pl.Int64), "type").head(3).rows()
    listed = ", ".join(f"{count} {kind}" for kind, count in kinds)
    with_calls = case.time_us(swarm) + case.framework_us * swarm.height / case.layers.height
    evidence = f"{case.share(with_calls)} is in {found.height:,} tiny layers that run one after another ({listed})."
    advice = "Replace the loop that makes them with one batched operation, or compile the model to fuse them."
    lacks_calls = case.figures.framework_us is None
    if lacks_calls:
        evidence += " The cost of calling them comes on top, and is not in this source."
    if lacks_calls or case.pct(with_calls) >= SWARM_PCT:
        yield from case.claim("swarm of tiny operators", evidence, advice, case.time_us(swarm), swarm, least_pct=0)
