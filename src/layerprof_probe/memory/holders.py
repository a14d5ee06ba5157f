"""Who held the memory when an allocation failed, and where that was."""

from __future__ import annotations

import traceback
from collections.abc import Iterable
from dataclasses import replace

from ..loading.frames import is_library, is_ours, location
from ..protocol.errors import asked_bytes, out_of_memory
from ..protocol.memory import Held, HolderKind, Memory, Place, RanOut
from . import roots
from .census import Census, Holder

#: A variable is listed from this size. A child is listed in its place if it has this much of it.
LISTED_BYTES, MOST_LISTED, MOST_OF_IT = 2**20, 12, 0.8


def variables(holders: Iterable[Holder], is_on_device: bool) -> list[Held]:
    """Of holders whose totals have been added up."""
    listed = list(holders)
    own = {holder: holder.device_bytes if is_on_device else holder.host_bytes for holder in listed}
    named = {holder: holder for holder in listed if not holder.is_in_parent}
    tops = dict(named)
    for holder in listed:
        top = tops.get(holder.parent) if holder.parent and holder.is_in_parent else None
        if top and named[top] is holder.parent and own[holder] >= MOST_OF_IT * own[top]:
            named[top], tops[holder] = holder, top
    largest = sorted(named, key=lambda top: -own[top])
    rows = [Held(HolderKind.VARIABLE, named[top].name, own[top]) for top in largest[:MOST_LISTED]]
    rows = [row for row in rows if row.bytes >= LISTED_BYTES]
    rest = sum(own[top] for top in largest) - sum(row.bytes for row in rows)
    return [*rows, Held(HolderKind.VARIABLE, "smaller variables", rest)] if rest else rows


def at_failure(error: BaseException, own_roots: Iterable[tuple[str, object]] = ()) -> Memory | None:
    """None for an error that is about something else. Temporary values have gone by now, and are not counted."""
    first = _allocation_error(error)
    if first is None:
        return None
    frames = [frame for frame, _ in traceback.walk_tb(first.__traceback__)]
    frames = [*roots.stack(frames[0].f_back), *frames] if frames else []
    inspectors, found = roots.inspectors(), [*own_roots, *roots.roots(frames)]
    is_on_device = type(first).__name__ == "OutOfMemoryError" or "MPS backend" in str(first)
    place = Place(location=_users_line(first))
    census, held = Census(inspectors), []
    for inspector in inspectors:
        held += inspector.lasting(found, census.counted, is_on_device)
        place = replace(inspector.place(frames, has_failed=True), location=place.location)
    lasting = set(census.counted)
    census.take(found)
    graphs = [array for holder in census.holders.values() for array in holder.with_graph]
    for inspector in inspectors:
        held += inspector.activations(graphs, frames, lasting, is_on_device)
    # A variable is listed only with what no graph has saved.
    census = Census(inspectors)
    census.counted = lasting
    census.take(found)
    census.total()
    held += variables(census.holders.values(), is_on_device)
    has_graph = any(each.kind is HolderKind.ACTIVATIONS for each in held)
    keeps_graph = has_graph and any(each.is_evaluating(frames) for each in inspectors)
    return Memory(held, ran_out=RanOut(place, asked_bytes(first), is_on_device, keeps_graph))


def _allocation_error(error: BaseException) -> BaseException | None:
    """The script may have raised another because of it."""
    each: BaseException | None = error
    for _ in range(10):
        if each is None or isinstance(each, (KeyboardInterrupt, GeneratorExit)):
            break
        if isinstance(each, (MemoryError, RuntimeError, OSError)) and out_of_memory(each):
            return each
        each = each.__cause__ or each.__context__
    return None


def _users_line(error: BaseException) -> str | None:
    """A frame may have gone on to a handler since, so the traceback has the line."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not is_library(frame.f_code) and not is_ours(frame.f_code):
            return location(frame.f_code, line)
    return None
