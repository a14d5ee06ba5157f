"""Tells from several looks which holders grow with the steps."""

from __future__ import annotations

import linecache
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..protocol.memory import NODE_BYTES, Doubt, Filling, Growth, Keeper
from .census import Holder
from .look import Look

#: Less than this in a step is a log of numbers.
LEAST_BYTES, LEAST_NODES, LEAST_INSTANCES = 1024, 0.5, 0.001
#: A holder's child is named in its place if it has this much of its growth.
MOST_OF_IT = 0.8
#: The growth of one array, or of a container whose items are replaced, must be this even from one interval to the next.
EVEN = 0.25
MOST_NAMED = 3
#: A cache that is filling grows ever more slowly.
LEVELLING_OFF = 0.4
#: Each interval is twice the last, so a rate that rises steadily doubles from one to the next.
RISING = 1.6
#: No number takes more, so an array with more memory for each of its own is part of a larger one.
SLICE_BYTES = 16


def found(looks: Sequence[Look]) -> list[Growth]:
    """From at least three looks."""
    growth = [*of_graphs(looks), *_of_containers(looks)]
    return growth + [each for each in _of_hooks(looks) if all(each.holder != other.holder for other in growth)]


def _of_hooks(looks: Sequence[Look]) -> Iterator[Growth]:
    """They pile up by mistake, however little each one keeps. Those of many modules are one finding."""
    hooks = [each for each in looks[-1].holders.values() if each.hooks]
    piling = [each for each in hooks if _rate(looks, _series(looks, each.name, "hooks"))]
    rates = {each.name: _leak_rate(looks, each.name) for each in piling}
    if piling and max(rates.values()) < LEAST_BYTES:
        objects = sum(_rate(looks, _series(looks, each.name, "objects")) for each in piling)
        yield _growth(looks, piling[0], Keeper.HOOKS, sum(rates.values()), objects)


def gaining_instances(looks: Sequence[Look]) -> list[str]:
    holders = looks[-1].holders
    rates = {name: _rate(looks, _series(looks, name, "instances")) for name in holders if not holders[name].is_bounded}
    names = [each.name for each in _to_name(holders, rates, LEAST_INSTANCES)]
    return sorted(names, key=lambda name: -rates[name])[:MOST_NAMED]


def of_small_arrays(looks: Sequence[Look]) -> list[Growth]:
    """Containers that gain too little to be a leak by themselves. Their arrays can still pin the gaps of a heap."""
    holders = looks[-1].holders
    growing = _of_containers(looks, least_bytes=1)
    return [each for each in growing if each.holder in holders and _rate(looks, _series(looks, each.holder, "arrays"))]


def filling(looks: Sequence[Look]) -> list[Filling]:
    """What gained items in the last interval, and is not known to leak."""
    holders, steps = looks[-1].holders, looks[-1].step - looks[-2].step
    rates = {}
    for name, holder in holders.items():
        if _has_gained_items(looks, holder) and (_is_limited(looks, holder) or not _leak_rate(looks, name)):
            in_graph_bytes = _graph_bytes(looks[-1], name) - _graph_bytes(looks[-2], name)
            before, after = _series(looks[-2:], name, "bytes")
            rates[name] = (after - before + in_graph_bytes) / steps
    return [Filling(each.name, rates[each.name], _doubt(looks, each)) for each in _to_name(holders, rates)]


def _has_gained_items(looks: Sequence[Look], holder: Holder) -> bool:
    objects = _series(looks, holder.name, "objects")
    if objects != sorted(objects) or objects[-2] == objects[-1] or not holder.keeps_earlier:
        return False
    if _series(looks, holder.name, "bytes")[-2] or (_graph_bytes(looks[-1], holder.name) and objects[-1] > 1):
        return True
    # What two names reach goes to the other when the first is gone, so a new holder must have added to the whole.
    before, after = (sum(each.bytes for each in look.holders.values() if not each.is_in_parent) for look in looks[-2:])
    return 2 * (after - before) > holder.bytes


def _is_limited(looks: Sequence[Look], holder: Holder) -> bool:
    """A deque's limit does not hold back the growth of items that stay in it."""
    if not holder.is_bounded or holder.length is None:
        return holder.is_bounded
    return len(set(_series(looks[-3:], holder.name, "length"))) > 1 or not (holder.arrays and holder.keeps_earlier)


def _graph_bytes(look: Look, name: str) -> float:
    graph = look.graphs.get(name)
    return graph.bytes + NODE_BYTES * graph.nodes if graph else 0


def _doubt(looks: Sequence[Look], holder: Holder) -> Doubt:
    if _is_limited(looks, holder):
        return Doubt.LIMIT
    first, second, _ = _series(looks[-3:], holder.name, "objects")
    return Doubt.SLOWING if first < second else Doubt.LATE


def _latest_rate(looks: Sequence[Look], values: Sequence[float]) -> float:
    """Over the last interval. It is 0 unless the one before it rose too, and no earlier one fell far."""
    first, middle, last = values[-3:]
    has_fallen = any(after < 0.9 * before for before, after in zip(values, values[1:]))
    return 0 if has_fallen or not first < middle < last else (last - middle) / (looks[-1].step - looks[-2].step)


def _rate(looks: Sequence[Look], values: Sequence[float]) -> float:
    """Over the last two intervals, if both rose at like rates."""
    first, middle, last = values[-3:]
    earlier, later = (middle - first) / (looks[-2].step - looks[-3].step), _latest_rate(looks, values)
    return (last - first) / (looks[-1].step - looks[-3].step) if later >= LEVELLING_OFF * earlier > 0 else 0


def _leak_rate(looks: Sequence[Look], name: str) -> float:
    """Items may become smaller as a model learns, as sparse outputs and detections do, while as many are added."""
    sizes, gains_items = _series(looks, name, "bytes"), _rate(looks, _series(looks, name, "objects"))
    return _rate(looks, sizes) or (_latest_rate(looks, sizes) if gains_items else 0)


def _series(looks: Sequence[Look], name: str, figure: str) -> list[float]:
    return [getattr(look.holders[name], figure) if name in look.holders else 0 for look in looks]


def of_graphs(looks: Sequence[Look]) -> Iterator[Growth]:
    """Several variables may lead into one chain."""
    alike: dict[str, list[Growth]] = {}
    for name, latest in looks[-1].graphs.items():
        graphs = [look.graphs.get(name) for look in looks]
        nodes = _rate(looks, [each.nodes if each else 0 for each in graphs])
        if not nodes or not all(each and each.is_lasting for each in graphs[-2:]):
            continue
        steps, holder = looks[-1].step - looks[-3].step, looks[-1].holders[name]
        own_bytes, objects = (max(0, _change(looks, name, figure)) / steps for figure in ("bytes", "objects"))
        saved_bytes = max(0, latest.bytes - graphs[-3].bytes) / steps if graphs[-3] else 0
        # A graph that is kept once in an epoch has few nodes for a step, and may still hold much.
        if nodes < LEAST_NODES and own_bytes + saved_bytes < LEAST_BYTES:
            continue
        growth = _growth(looks, holder, Keeper.GRAPH, own_bytes + saved_bytes, objects + nodes)
        growth = replace(growth, nodes_per_step=nodes, is_on_device=growth.is_on_device or latest.is_on_device)
        growth = replace(growth, grown_bytes=round(growth.whole_bytes_per_step * (looks[-1].step - looks[0].step)))
        alike.setdefault(latest.chain, []).append(growth)
    for same in alike.values():
        # The line that carries a value from step to step tells the holder from those that only follow from it.
        carried = [each for each in same if each.location] or same
        largest = max(same, key=lambda each: each.whole_bytes_per_step)
        yield replace(largest, holder=", ".join(each.holder for each in carried), location=carried[0].location)


def _change(looks: Sequence[Look], name: str, figure: str) -> float:
    values = _series(looks, name, figure)
    return values[-1] - values[-3]


def _of_containers(looks: Sequence[Look], least_bytes: int = LEAST_BYTES) -> Iterator[Growth]:
    latest = looks[-1]
    rates = {name: _leak_rate(looks, name) for name, holder in latest.holders.items() if not _is_limited(looks, holder)}
    for holder in _to_name(latest.holders, rates, least_bytes):
        if (keeper := _keeper(looks, holder)) and not _has_lasting_graph(latest, holder):
            objects = _change(looks, holder.name, "objects") / (latest.step - looks[-3].step)
            yield _with_rising_rate(_growth(looks, holder, keeper, rates[holder.name], objects), looks, holder.name)


def _with_rising_rate(growth: Growth, looks: Sequence[Look], name: str) -> Growth:
    """A mean over intervals is too low for a leak that began late, or that speeds up."""
    looks = looks[-4:]
    if len(looks) < 4 or looks[1].input_size < looks[2].input_size < looks[3].input_size:
        return growth
    sizes, steps = _series(looks, name, "bytes"), [look.step for look in looks]
    first, second, last = ((sizes[at] - sizes[at - 1]) / (steps[at] - steps[at - 1]) for at in (1, 2, 3))
    if last < RISING * second or second < RISING * first:
        return growth
    if first <= 0:
        return replace(growth, bytes_per_step=last)
    rise = 2 * (last - second) / (steps[3] - steps[1])
    return replace(growth, bytes_per_step=last + rise * (steps[3] - steps[2]) / 2, rise_per_step=rise)


def _to_name(holders: Mapping[str, Holder], rates: Mapping[str, float], least: float = LEAST_BYTES) -> Iterator[Holder]:
    """Of those that grow, the innermost that have most of the growth."""
    children: dict[str | None, list[Holder]] = {}
    names = {name for name, rate in rates.items() if rate >= least}
    for holder in (each for each in holders.values() if each.name in names):
        parent = holder.parent.name if holder.parent and holder.is_in_parent else None
        children.setdefault(parent if parent in names else None, []).append(holder)
    waiting = list(children.get(None, ()))
    while waiting:
        holder = waiting.pop()
        growing = children.get(holder.name, [])
        if sum(rates[each.name] for each in growing) >= MOST_OF_IT * rates[holder.name] and len(growing) <= MOST_NAMED:
            waiting += growing
        else:
            yield holder


def _has_lasting_graph(look: Look, holder: Holder) -> bool:
    graph = look.graphs.get((holder.graphs_are_in or holder).name)
    return bool(graph and graph.is_lasting)


def _keeper(looks: Sequence[Look], holder: Holder) -> Keeper | None:
    """None for what is only larger in some steps than in others, as a batch may be."""
    versions = [look.holders.get(holder.name) for look in looks[-3:]]
    firsts = [each.first for each in versions if each and each.first]
    inputs_grow = looks[-3].input_size < looks[-2].input_size < looks[-1].input_size
    objects = _series(looks, holder.name, "objects")
    if _latest_rate(looks, objects):
        # One whose items are replaced, as by hooks that pile up, leaks only if it gains as many in every step.
        is_steady = len(looks) > 3 and not inputs_grow and _rises_evenly(looks[-4:], objects[-4:])
        if not is_steady and not all(each and each.keeps_earlier for each in versions[1:]):
            return None
        return Keeper.HOOKS if _change(looks, holder.name, "hooks") > 0 else Keeper.CONTAINER
    if not holder.arrays:
        # A buffer of text or bytes is one object. Text that differs in each step is seldom longer at every look.
        sizes = _series(looks, holder.name, "bytes")
        return Keeper.CONTAINER if len(sizes) > 3 and sizes == sorted(set(sizes)) else None
    if holder.arrays != 1 or len(firsts) < 3 or inputs_grow or len({each.shape[1:] for each in firsts}) > 1:
        return None
    return Keeper.CONCATENATION if _rises_evenly(looks[-3:], [each.bytes for each in firsts]) else None


def _rises_evenly(looks: Sequence[Look], values: Sequence[float]) -> bool:
    rates = [(values[at] - values[at - 1]) / (looks[at].step - looks[at - 1].step) for at in range(1, len(looks))]
    return all(abs(rates[-1] - each) <= EVEN * rates[-1] for each in rates)


def _growth(looks: Sequence[Look], holder: Holder, keeper: Keeper, rate: float, objects: float) -> Growth:
    name = holder.name
    if holder.hooks and holder.parent:
        name = f"{'the hooks' if keeper is Keeper.HOOKS else 'a variable in a hook'} of {holder.parent.name}"
    made_by = next((maker for own, maker in looks[-1].makers.items() if own.startswith(holder.name)), None)
    is_on_device = 2 * _change(looks, holder.name, "device_bytes") > _change(looks, holder.name, "bytes")
    line = _line_that_adds(holder, looks[-1].files)
    grown_bytes = round(rate * (looks[-1].step - looks[0].step))
    has_slices = bool(holder.first and holder.first.bytes > SLICE_BYTES * math.prod(holder.first.shape or [math.inf]))
    return Growth(name, keeper, rate, objects, 0, made_by, line, grown_bytes, None, is_on_device, None, has_slices)


def _line_that_adds(holder: Holder, files: Sequence[str]) -> str | None:
    """In the user's own files, if only one line looks like it."""
    word = re.escape(holder.word)
    key = re.findall(r'\["(\w+)"\]$', holder.name)
    subscript = rf"""\[(["']{key[0]}["']|\w+)\]""" if key else r"(\[.*\])?"
    adds = r"\.(append|appendleft|extend|add|insert|update|setdefault|put|write)\(|\s*\+=|\[.*\]\s*=[^=]"
    pattern = rf"\b{word}{subscript}({adds})|^[^=(]*\b{word}\b[^=(]*=[^=].*\b{word}\b"
    matcher = re.compile(r"register_\w*hook\(" if holder.hooks else pattern)
    lines = {
        f"{file}:{number}"
        for file in files
        for number, line in enumerate(linecache.getlines(file), 1)
        if holder.word and matcher.search(line.partition("#")[0])
    }
    return lines.pop() if len(lines) == 1 else None
