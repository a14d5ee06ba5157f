"""Device work in categories that Kineto's own GPUs do not use: Ascend, MTIA, any plug-in, the legacy profiler's."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import msgspec

from ..._decode import chrome
from ..._decode.source import Source
from ..._model.manifest import Manifest
from . import notes

#: The arrows from a host's call to its device work.
_FLOWS = re.compile(r"ac2g|async_(?!task)|cpu_to_")
_DEVICES = {"ascend": "npu", "npu": "npu", "mtia": "mtia", "hpu": "hpu", "cuda": "cuda"}
#: Far above any real correlation id.
_FIRST_ID = 2**60


class _Args(msgspec.Struct):
    name: Any = None


class _Event(chrome.Event):
    id: int | str | None = None
    args: _Args | None = None


def adopt(source: Source, unknown: list[Any], host_pids: Collection[Any], manifest: Manifest) -> list[Any]:
    """The events that are device work, as kernels, with a launch for each arrow to one. The rest are counted."""
    elsewhere = [event for event in unknown if event.pid not in host_pids]
    titles, arrows = _titles_and_arrows(source, host_pids) if elsewhere else ({}, {})
    starts = chrome.starts(elsewhere).tolist()
    is_tied = [
        event.args.correlation >= 0 or (event.pid, event.tid, start) in arrows
        for event, start in zip(elsewhere, starts, strict=True)
    ]
    devices = {event.pid for event, tied in zip(elsewhere, is_tied, strict=True) if tied}
    work = [(start, event) for start, event in zip(starts, elsewhere, strict=True) if event.pid in devices]
    if work:
        words = " ".join({f"{titles.get(event.pid, event.pid)} {event.cat}" for _, event in work}).lower()
        manifest.device = next((device for word, device in _DEVICES.items() if word in words), "accelerator")
    taken = {id(event) for _, event in work}
    if left := Counter(event.cat or "none" for event in unknown if id(event) not in taken):
        commonest = dict(left.most_common(5))
        manifest.notes.append(notes.unknown_categories(list(commonest), list(commonest.values())))
    adopted = []
    for number, (start, event) in enumerate(_outermost(work), _FIRST_ID):
        if arrow := arrows.get((event.pid, event.tid, start)):
            event.args = msgspec.structs.replace(event.args, correlation=number)
            where = {"pid": arrow.pid, "tid": arrow.tid, "ts": arrow.ts}
            adopted.append(msgspec.structs.replace(event, cat="runtime", name="launch", dur=0.0, **where))
        adopted.append(msgspec.structs.replace(event, cat="kernel"))
    return adopted


def _titles_and_arrows(source: Source, host_pids: Collection[Any]) -> tuple[dict[Any, str], dict[Any, _Event]]:
    """The name of each process, and the start of each arrow by the place and time of its end."""
    titles: dict[Any, str] = {}
    begins: dict[Any, _Event] = {}
    ends: list[_Event] = []
    for batch in chrome.Decoder(source, _Event).batches():
        titles |= {each.pid: str(each.args.name) for each in batch if each.name == "process_name" and each.args}
        flows = [each for each in batch if each.ph in ("s", "f") and _FLOWS.match(each.cat)]
        begins |= {(each.cat, each.id): each for each in flows if each.ph == "s" and each.pid in host_pids}
        ends += [each for each in flows if each.ph == "f"]
    timed = zip(ends, chrome.starts(ends).tolist(), strict=True)
    return titles, {
        (end.pid, end.tid, time): begins[end.cat, end.id] for end, time in timed if (end.cat, end.id) in begins
    }


def _outermost(work: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """Some profilers give the device's time for each operator, and again for those inside it."""
    kept, ends = [], dict[Any, float]()
    for start, event in sorted(work, key=lambda pair: (pair[0], -(pair[1].dur or 0))):
        end = start + round(1000 * event.dur) if event.dur and abs(event.dur) < 1e15 else start
        if end > ends.get((event.pid, event.tid), -1):
            ends[event.pid, event.tid] = end
            kept.append((start, event))
    return kept
