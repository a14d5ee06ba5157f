"""One look at all of a script's holders, with what their graphs have gained since the look before."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import FrameType

from .. import machine
from ..runtimes.base import GraphPart, Inspector
from . import roots
from .census import Census, Holder

#: Python frees a chain of nodes that it has touched by recursion, which overflows the stack from about 40,000.
NODES_IN_A_LOOK, NODES_IN_ALL = 6000, 24_000
MOST_GRAPH_HOLDERS, KEPT_KEYS = 8, 8
#: A dictionary with more entries that have graphs is one holder.
MOST_ENTRIES = 3


@dataclass(frozen=True)
class Graph:
    """All that a holder's graphs keep."""

    nodes: float
    bytes: float
    is_on_device: bool
    #: The numbers of its arrays' own nodes, and that from which this look walked.
    oldest: int
    newest: int
    since: int
    #: Whether it still has those of the look before.
    is_lasting: bool
    #: The first holder that has much the same nodes, which may be itself.
    chain: str


@dataclass
class Look:
    step: int
    #: Of the models' inputs in that step.
    input_size: int
    holders: dict[str, Holder]
    counted: set[int]
    clock: int
    graphs: dict[str, Graph] = field(default_factory=dict)
    makers: dict[str, str] = field(default_factory=dict)
    #: Nodes of lasting graphs that this look and those before it have touched.
    touched: int = 0
    cost_ns: int = 0
    #: What the host's allocator, and the device's, had given out.
    counters: tuple[int | None, int | None] = (None, None)
    resident_bytes: int | None = field(default_factory=machine.resident_bytes)
    #: The user's own.
    files: list[str] = field(default_factory=lambda: [file for _, file in roots.users_modules()])


def take(
    frames: Sequence[FrameType], step: int, input_size: int, earlier: Sequence[Look], inspectors: Sequence[Inspector]
) -> Look:
    began, census = time.perf_counter_ns(), Census(inspectors)
    found = [*roots.roots(frames), *(root for each in inspectors for root in each.global_holders())]
    # Weights, gradients and optimizer state are no variable's.
    for inspector in inspectors:
        inspector.lasting(found, census.counted, on_device=False)
    census.take(found)
    clock = inspectors[0].graph_clock() if inspectors else 0
    look = Look(step, input_size, census.holders, census.counted, clock)
    look.touched, look.makers = (earlier[-1].touched, dict(earlier[-1].makers)) if earlier else (0, {})
    for inspector in inspectors[:1]:
        for holder in census.holders.values():
            if maker := next(filter(None, map(inspector.maker, holder.keys)), None):
                look.makers[holder.name] = maker
        _add_graphs(look, earlier, inspector)
    for holder in census.holders.values():
        before = earlier[-1].holders.get(holder.name) if earlier else None
        if before and before.some_keys and not holder.is_sampled:
            holder.keeps_earlier = set(before.some_keys) <= set(holder.keys)
        holder.some_keys = holder.keys[:: max(1, len(holder.keys) // KEPT_KEYS)]
        holder.keys, holder.with_graph = [], []
    census.total()
    look.cost_ns = time.perf_counter_ns() - began
    return look


def _add_graphs(look: Look, earlier: Sequence[Look], inspector: Inspector) -> None:
    """Each node is walked in one look only, and a holder that still has its earlier ones keeps their figures."""
    _join_entries(look.holders.values())
    holders = [each for each in look.holders.values() if each.with_graph and not each.is_bounded]
    known = earlier[-1].graphs if earlier else {}
    holders.sort(key=lambda each: (-len(each.with_graph), -(known[each.name].nodes if each.name in known else 0)))
    # The loop's own variables are replaced in each step, and then only the graph has what they had.
    passing = {key for each in look.holders.values() if each.parent is None and each.objects == 1 for key in each.keys}
    before = earlier[-1].clock if earlier else 0
    steps = look.step - (earlier[-1].step if earlier else 0)
    step_began, touched = look.clock - (look.clock - before) * 5 // (4 * steps), 0
    chains: dict[str, set[int]] = {}
    for holder in holders[:MOST_GRAPH_HOLDERS]:
        since = known[holder.name].newest + 1 if holder.name in known else before
        part = inspector.graph_since(holder.with_graph, since, step_began, NODES_IN_A_LOOK)
        saved = [each for each in part.saved if each.key not in look.counted or each.key in passing]
        nodes, size = part.nodes / part.share, sum(each.bytes for each in saved) / part.share
        is_lasting = holder.name in known and _keeps_earlier(part, known[holder.name])
        if is_lasting:
            nodes, size = nodes + known[holder.name].nodes, size + known[holder.name].bytes
            touched = max(touched, len(part.touched))
        is_on_device = any(each.is_on_device for each in saved)
        chain = next((name for name, other in chains.items() if _are_alike(part.touched, other)), holder.name)
        if is_lasting:
            chains.setdefault(chain, part.touched)
        look.graphs[holder.name] = Graph(nodes, size, is_on_device, part.oldest, part.newest, since, is_lasting, chain)
        largest_first = sorted(saved, key=lambda each: -each.bytes)
        if maker := next(filter(None, (inspector.maker(each.key) for each in largest_first)), None):
            look.makers[holder.name] = maker
    look.touched += touched


def _are_alike(nodes: set[int], others: set[int]) -> bool:
    return 2 * len(nodes & others) > min(len(nodes), len(others))


def _join_entries(holders: Iterable[Holder]) -> None:
    """As for a running total of each class or metric."""
    within: dict[Holder, dict[Holder, list[Holder]]] = defaultdict(lambda: defaultdict(list))
    for holder in holders:
        entry = holder
        while holder.with_graph and entry.parent and entry.is_in_parent:
            if entry.name.endswith('"]'):
                within[entry.parent][entry].append(holder)
                break
            entry = entry.parent
    for dictionary, entries in within.items():
        for holder in itertools.chain(*entries.values()) if len(entries) > MOST_ENTRIES else ():
            dictionary.with_graph += holder.with_graph
            holder.with_graph, holder.graphs_are_in = [], dictionary


def _keeps_earlier(part: GraphPart, known: Graph) -> bool:
    """As a list does whose first item stays, or a chain that leads into the nodes of the look before."""
    if part.oldest <= known.newest:
        return part.oldest == known.oldest
    return part.reaches_back_to is not None and part.reaches_back_to >= known.since
