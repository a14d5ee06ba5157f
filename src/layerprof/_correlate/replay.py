"""Gives the kernels of a graph's replay the operators, shapes and modules of its capture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from .._model import kernel_names
from .._model.categories import category
from .._model.kernel_names import BEGIN_CAPTURE, END_CAPTURE, GRAPH_LAUNCH, KERNEL_LAUNCH, WORK_LAUNCH
from .._model.schema import SpanKind, numbered
from .._model.trace import EVENTS, Trace, named, on_device
from . import nesting, notes

#: Far above any real correlation id.
_FIRST_ID = 2**61
_LIGHT_CATEGORIES = ("normalization", "activation", "elementwise", "movement", "conversion", "embedding", "pooling")
#: Where launches do not name their kernels, a match is refused if this share of the products fall in light operators.
MOST_MISPLACED = 0.1


class Mismatch(Exception):
    """Says why no captured graph fits."""


@dataclass(frozen=True)
class Graph:
    #: Its launches and the events around them, with a nanosecond for each start and end. A launch has its `node`.
    events: pl.DataFrame
    #: For each launch in order: `is_kernel`, the `operator` around it, and the `kernel` if it names one.
    nodes: pl.DataFrame


def has_capture(trace: Trace) -> bool:
    return _has(trace, BEGIN_CAPTURE)


def has_replay(trace: Trace) -> bool:
    return _has(trace, GRAPH_LAUNCH)


def _has(trace: Trace, pattern: str) -> bool:
    events = trace.events
    return "correlation" in events and events.select((named(events, pattern) & ~on_device).any()).item()


def add_capture(trace: Trace, capture: Trace) -> None:
    """The capture's events are copied into each launch of their graph. They may be the same trace."""
    graphs = _graphs(capture, trace)
    events = numbered(trace.events, "row")
    launches = numbered(events.filter(~on_device & named(events, GRAPH_LAUNCH)).sort("start_ns"), "replay")
    ids = ["correlation", *(["process"] if "process" in events else [])]
    work = events.filter(on_device).join(launches.select(*ids, "replay"), on=ids).sort("replay", "start_ns")
    replays = work.select("replay", "row", "kind", "lane", pl.col("name").cast(pl.String)).partition_by("replay")
    places = _places_in_steps(launches, trace.steps)
    fits: dict[tuple[str, ...], dict[int, list[int]]] = {}
    copies, links, unsure = [], [], 0
    next_id = max(_FIRST_ID, events.select(pl.col("correlation").max()).item() + 1)
    for kernels in replays:
        replay, names = kernels["replay"][0], tuple(kernels["name"])
        if names not in fits:
            orders = {number: _order(graph, kernels) for number, graph in enumerate(graphs)}
            fits[names] = {number: order for number, order in orders.items() if order}
        if not (fitting := fits[names]):
            continue
        is_in_turn = len(graphs) == max(places) + 1 and places[replay] in fitting
        number = places[replay] if is_in_turn else min(fitting)
        is_sure = is_in_turn or all(graphs[each].events.equals(graphs[number].events) for each in fitting)
        unsure += not is_sure
        first_id = next_id + replay * 2**24
        graph = _without_spare_launch(graphs[number], kernels.height)
        copies.append(_copy(graph, launches[replay], first_id, with_shapes=is_sure))
        links.append(kernels.select("row", correlation=first_id + pl.Series(fitting[number], dtype=pl.Int64)))
    if not copies:
        raise Mismatch(_why_not(graphs, replays))
    linked = events.update(pl.concat(links), on="row").drop("row")
    trace.events = pl.concat([linked, *copies], how="diagonal_relaxed")
    _report(trace, graphs, len(copies), len(replays), unsure)


def _without_spare_launch(graph: Graph, count: int) -> Graph:
    """A capture's last launch may be no part of its graph, and would look like one whose kernel was lost."""
    return Graph(graph.events.filter(pl.col("node").fill_null(0) < count), graph.nodes.head(count))


def _graphs(capture: Trace, trace: Trace) -> list[Graph]:
    """Their `call` and `subject` are numbered as in `trace`, which is given the capture's."""
    host = capture.events.filter(~on_device)
    spans = nesting.link(host.with_columns(id="correlation"))
    if capture is not trace:
        calls = pl.Series([trace.signatures.number(each) for each in capture.signatures.distinct], dtype=pl.Int32)
        spans = spans.with_columns(call=calls.gather(spans["call"])) if "call" in spans else spans
        if "subject" in spans:
            spans = spans.with_columns(pl.col("subject") + trace.subjects.height)
            trace.subjects = pl.concat([trace.subjects, capture.subjects], how="diagonal")
    parent = nesting.indexes(spans["parent"])
    is_launch = nesting.mask(spans, (pl.col("kind") == SpanKind.LAUNCH) & named(spans, WORK_LAUNCH))
    is_launch &= nesting.enclosing(parent, is_launch) < 0
    operator = nesting.nearest(parent, nesting.mask(spans, pl.col("kind") == SpanKind.OPERATOR))
    spans = spans.with_columns(
        is_launch=is_launch,
        is_kernel=named(spans, KERNEL_LAUNCH),
        operator=spans["name"].gather(nesting.nullable(operator)).cast(pl.String),
        kernel=pl.col("id").replace_strict(dict(capture.captured.rows()), default=None, return_dtype=pl.String),
    )
    kept = spans.filter(is_launch | nesting.holding(parent, is_launch))
    begins, ends = (spans.filter(named(spans, name))["start_ns"].sort() for name in (BEGIN_CAPTURE, END_CAPTURE))
    windows = (kept.filter(pl.col("start_ns").is_between(begin, end)) for begin, end in zip(begins, ends, strict=False))
    return [_graph(each.sort("start_ns", "span")) for each in windows if each["is_launch"].any()]


def _graph(spans: pl.DataFrame) -> Graph:
    starts, ends = np.zeros((2, spans.height), np.int64)
    clock, open_ = 0, list[tuple[int, int]]()
    for place, (span, parent) in enumerate([*spans.select("span", "parent").rows(), (None, None)]):
        while open_ and open_[-1][0] != parent:
            ends[open_.pop()[1]] = clock = clock + 1
        if span is not None:
            starts[place] = clock = clock + 1
            open_.append((span, place))
    own = [name for name in spans.columns if name in EVENTS.keys() - {"lane", "process", "sequence"}]
    node = pl.when("is_launch").then(pl.col("is_launch").cum_sum().cast(pl.Int64) - 1)
    events = spans.select(*own, node=node).with_columns(start_ns=starts, duration_ns=ends - starts)
    return Graph(events, spans.filter("is_launch").select("is_kernel", "operator", "kernel"))


def _places_in_steps(launches: pl.DataFrame, steps: pl.DataFrame) -> list[int]:
    marks = steps["start_ns"].sort() if steps.height else pl.Series([], dtype=pl.Int64)
    step = marks.search_sorted(launches["start_ns"], side="right")
    return launches.with_columns(step=step).select(pl.int_range(pl.len()).over("step")).to_series().to_list()


def _order(graph: Graph, kernels: pl.DataFrame) -> list[int] | None:
    """The graph's node for each kernel, or None if it does not fit. A capture may have one more launch at its end."""
    if graph.nodes.height - kernels.height not in (0, 1):
        return None
    nodes = numbered(graph.nodes.head(kernels.height), "node")
    is_kernel = kernels["kind"] == SpanKind.KERNEL
    if nodes["kernel"].count() == is_kernel.sum() > 0:
        # On several streams kernels may start out of order, but those of one name are taken to keep theirs.
        turn = pl.int_range(pl.len()).over("kernel").alias("turn")
        ran = kernels.select(kernel=pl.when(is_kernel).then("name")).with_columns(turn)
        found = ran.join(
            nodes.with_columns(turn), on=["kernel", "turn"], how="left", nulls_equal=True, maintain_order="left"
        )
        return None if found["node"].has_nulls() else found["node"].to_list()
    if kernels["lane"].n_unique() > 1 or (nodes["is_kernel"] & ~is_kernel).any():
        return None
    return list(range(kernels.height)) if _is_plausible(nodes["operator"], kernels["name"]) else None


def _is_plausible(operators: pl.Series, kernels: pl.Series) -> bool:
    """A generated kernel has its operator's name, and matmuls do not come from light operators."""
    pairs = [(operator or "", kernel) for operator, kernel in zip(operators, kernels, strict=True)]
    if any(kernel_names.is_generated(operator) and not kernel_names.is_generated(kernel) for operator, kernel in pairs):
        return False
    families = {kernel: kernel_names.family(kernel) for kernel in kernels.unique()}
    of_matmuls = [operator for operator, kernel in pairs if families[kernel] in ("matmul", "attention")]
    return sum(category(each) in _LIGHT_CATEGORIES for each in of_matmuls) <= MOST_MISPLACED * len(of_matmuls)


def _copy(graph: Graph, launch: pl.DataFrame, first_id: int, with_shapes: bool) -> pl.DataFrame:
    where = {name: pl.lit(launch[name][0], launch[name].dtype) for name in ("lane", "process") if name in launch}
    events = graph.events if with_shapes else graph.events.drop("call", strict=False)
    return events.with_columns(
        pl.col("start_ns") + launch["start_ns"][0], correlation=pl.col("node") + first_id, is_replayed=True, **where
    ).drop("node")


def _why_not(graphs: Sequence[Graph], replays: Sequence[pl.DataFrame]) -> str:
    def sizes(counts: set[int]) -> str:
        return " or ".join(f"{count:,}" for count in sorted(counts)[:4]) or "no"

    captured, replayed = {each.nodes.height for each in graphs}, {each.height for each in replays}
    if not any({count, count + 1} & captured for count in replayed):
        return f"its graphs have {sizes(captured)} launches, and the replays have {sizes(replayed)} kernels"
    if any(each["lane"].n_unique() > 1 for each in replays) and not any(
        each.nodes["kernel"].count() for each in graphs
    ):
        return "the replay runs on several streams, and the launches do not name their kernels"
    return "its graph has as many launches as the replay has kernels, but they are other kernels"


def _report(trace: Trace, graphs: Sequence[Graph], matched: int, replays: int, unsure: int) -> None:
    is_named = all(each.nodes["kernel"].count() for each in graphs)
    trace.manifest.notes.append(notes.replays_matched(matched, by_name=is_named))
    if matched < replays:
        trace.manifest.notes.append(notes.replays_fit_no_graph(replays - matched, replays))
    if unsure:
        trace.manifest.notes.append(notes.replays_fit_several_graphs(unsure))
