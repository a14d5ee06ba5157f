"""Reads a snapshot of PyTorch's allocator: who held the peak, by source line, and what grew."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import msgspec

from layerprof_probe.protocol.memory import Growth, Held, HolderKind, Keeper, Levels, Memory, Place, RanOut

from ..._decode import plain_pickle
from ..._decode.source import Source
from ..._model.locations import IN_LIBRARY
from ..._model.manifest import Manifest
from ..._model.trace import Trace
from . import notes

#: Blocks, events and frames that are gone through. A pickle can name one list many times at no cost.
MOST_ITEMS = 30_000_000
MOST_POINTS, MOST_HOLDERS = 600, 40
#: A line has grown if its lowest level rose in each of so many stretches, and by this share of the peak in all.
STRETCHES, LEAST_GROWTH = 5, 0.005
_PYTHON = re.compile(r"\.py$|^<ipython")
_BEFORE = "allocated before the recording"
_NO_FRAME = "no Python frame, as in the backward pass"


class _Block(msgspec.Struct):
    size: int
    state: str
    address: int | None = None
    frames: Any = ()
    #: Before PyTorch 2.1.
    history: Any = ()


class _Segment(msgspec.Struct):
    total_size: int
    blocks: Any
    address: int = 0
    device: int = 0


class _Event(msgspec.Struct):
    action: str
    size: int = 0
    addr: int | None = None
    frames: Any = ()


@dataclass(frozen=True)
class _Line:
    kind: HolderKind
    name: str
    location: str | None = None


def recognises(source: Source) -> bool:
    return re.match(rb"\x80[\x02-\x05]", source.magic) is not None


def read(source: Source, manifest: Manifest) -> Trace:
    content = plain_pickle.load(source)
    content = {"segments": content} if isinstance(content, list) else content
    try:
        if not isinstance(content, dict) or not (content.get("segments") or content.get("device_traces")):
            raise source.broken("is a pickle, but no memory snapshot with any allocations.")
        manifest.runtime, manifest.device = "pytorch", "cuda"
        manifest.memory = _Snapshot(source, manifest).memory(content)
    except (msgspec.ValidationError, TypeError, AttributeError, KeyError, IndexError, OverflowError) as error:
        raise source.broken(f"is a pickle, but no memory snapshot, or a damaged one ({error}).") from None
    return Trace(manifest)


class _Snapshot:
    def __init__(self, source: Source, manifest: Manifest) -> None:
        self._source, self._manifest = source, manifest
        self._items_left = min(MOST_ITEMS, 1000 + 2 * sum(map(len, source.again().unpacked())))
        self._lines: dict[int, _Line] = {}

    def memory(self, content: dict[str, Any]) -> Memory:
        segments = [msgspec.convert(each, _Segment) for each in self._counted(content.get("segments") or [])]
        traces = self._counted(content.get("device_traces") or [])
        sizes = Counter({device: len(events) for device, events in enumerate(traces) if events})
        for segment in segments:
            sizes[segment.device] += segment.total_size
        device = sizes.most_common(1)[0][0]
        if len(sizes) > 1:
            self._manifest.notes.append(notes.snapshot_has_other_devices(device, len(sizes)))
        events = [msgspec.convert(each, _Event) for each in self._counted(traces[device] if traces[device:] else [])]
        if not events:
            self._manifest.notes.append(notes.snapshot_has_no_history())
        return self._replayed([each for each in segments if each.device == device], events)

    def _counted(self, items: Any) -> list[Any]:
        self._items_left -= len(items)
        if self._items_left < 0 or not isinstance(items, list | tuple):
            raise self._source.broken(f"is no memory snapshot, or has over {MOST_ITEMS:,} entries, which is the limit.")
        return list(items)

    def _replayed(self, segments: list[_Segment], events: list[_Event]) -> Memory:
        """The trace may have lost its start, so the start is rebuilt backwards from the blocks at the end."""
        at_end, largest_free = self._blocks(segments)
        reserved = sum(each.total_size for each in segments)
        allocated = sum(size for size, _ in at_end.values())
        changes = [_ALLOCATED.get(each.action, 0) * each.size for each in events]
        levels = list(itertools.accumulate(changes, initial=allocated - sum(changes)))
        growths = [_RESERVED.get(each.action, 0) * each.size for each in events]
        reserves = list(itertools.accumulate(growths, initial=reserved - sum(growths)))
        failed = next((place for place, each in reversed(list(enumerate(events))) if each.action == "oom"), None)
        moment = levels.index(max(levels)) if failed is None else failed
        lines = self._lines_of(events)
        for address in {each.addr for each in events if each.action == "alloc"} & at_end.keys():
            size, line = at_end[address or 0]
            at_end[address or 0] = size, self._line(()) if line.name == _BEFORE else line
        held = self._held_at(moment, events, lines, at_end, levels[moment])
        ran_out = None
        if failed is not None:
            place = Place(location=self._line(events[failed].frames).location)
            ran_out = RanOut(place, events[failed].size, is_on_device=True)
        stride = -(-len(levels) // MOST_POINTS)
        starts = list(range(0, len(levels), stride))
        thinned = ([max(each[start : start + stride]) for start in starts] for each in (levels, reserves))
        shown = Levels(allocated, reserved, max(levels), largest_free, starts, *thinned)
        return Memory(held, _growth(events, lines, max(levels)), ran_out=ran_out, levels=shown)

    def _blocks(self, segments: list[_Segment]) -> tuple[dict[int, tuple[int, _Line]], int]:
        """Those in use, by address, and the size of the largest that is not."""
        in_use, largest_free = {}, 0
        for segment in segments:
            address = segment.address
            for block in (msgspec.convert(each, _Block) for each in self._counted(segment.blocks)):
                if block.state == "inactive":
                    largest_free = max(largest_free, block.size)
                else:
                    frames = block.frames or (block.history[0].get("frames") if block.history else ())
                    in_use[block.address or address] = (block.size, self._line(frames, _BEFORE))
                address += block.size
        return in_use, largest_free

    def _lines_of(self, events: list[_Event]) -> list[_Line | None]:
        """For each allocation or free, the line that allocated its block. None for an event of another kind."""
        made: dict[int | None, _Line] = {}
        lines: list[_Line | None] = []
        for event in events:
            if event.action == "alloc":
                made[event.addr] = self._line(event.frames)
                lines.append(made[event.addr])
            elif event.action == "free_completed":
                lines.append(made.pop(event.addr, _Line(HolderKind.OTHER, _BEFORE)))
            else:
                lines.append(None)
        return lines

    def _held_at(
        self,
        moment: int,
        events: list[_Event],
        lines: list[_Line | None],
        at_end: dict[int, tuple[int, _Line]],
        level: int,
    ) -> list[Held]:
        live: dict[int | None, tuple[int, _Line]] = dict(at_end.items())
        for event, line in reversed(list(zip(events[moment:], lines[moment:], strict=True))):
            if event.action == "alloc":
                live.pop(event.addr, None)
            elif line:
                live[event.addr] = (event.size, line)
        sizes = Counter[_Line]()
        for size, line in live.values():
            sizes[line] += size
        held = [Held(line.kind, line.name, size, line.location) for line, size in sizes.most_common(MOST_HOLDERS)]
        rest = level - sum(each.bytes for each in held)
        return [*held, Held(HolderKind.OTHER, "other lines, and the rounding of blocks", rest)] if rest > 0 else held

    def _line(self, frames: Any, without_frames: str = _NO_FRAME) -> _Line:
        if not frames:
            return _Line(HolderKind.OTHER, without_frames)
        if id(frames) not in self._lines:
            python = [each for each in self._counted(frames) if _PYTHON.search(str(each["filename"]))]
            self._lines[id(frames)] = _named_line(python)
        return self._lines[id(frames)]


_ALLOCATED = {"alloc": 1, "free_completed": -1}
_RESERVED = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}


def _named_line(frames: list[dict[str, Any]]) -> _Line:
    """The innermost that is not PyTorch's own. The frames around it tell what it is for."""
    if not frames:
        return _Line(HolderKind.OTHER, _NO_FRAME)
    files = [str(each["filename"]).replace("\\", "/") for each in frames]
    names = {str(each["name"]) for each in frames}
    place = next((place for place, file in enumerate(files) if "/torch/" not in file), 0)
    in_library = IN_LIBRARY.fullmatch(files[place])
    file = in_library[1] if in_library else "/".join(PurePosixPath(files[place]).parts[-2:]).lstrip("/")
    if re.match(r"(/home|/Users|\w:/Users)/[^/]+/[^/]+$", files[place]):
        file = PurePosixPath(file).name
    location = f"{file[-200:]}:{int(frames[place]['line'])}"
    if any("/torch/optim/" in each for each in files):
        kind = HolderKind.OPTIMIZER
    elif "_call_impl" in names:
        kind = HolderKind.ACTIVATIONS
    else:
        kind = HolderKind.WEIGHTS if "_apply" in names else HolderKind.OTHER
    return _Line(kind, f"{str(frames[place]['name'])[:100]} ({location})", location)


def _growth(events: list[_Event], lines: list[_Line | None], peak_bytes: int) -> list[Growth]:
    """What is freed in each step falls to the same level each time, and what is kept does not."""
    levels, lowest = Counter[_Line](), [dict[_Line, int]() for _ in range(STRETCHES)]
    for stretch, own in enumerate(lowest):
        own.update(levels)
        for place in range(stretch * len(events) // STRETCHES, (stretch + 1) * len(events) // STRETCHES):
            if line := lines[place]:
                own.setdefault(line, levels[line])
                levels[line] += _ALLOCATED[events[place].action] * events[place].size
                own[line] = min(own[line], levels[line])
    found = []
    for line in levels:
        floors = [own.get(line, 0) for own in lowest]
        has_risen = all(before < after for before, after in itertools.pairwise(floors)) and levels[line] > floors[-1]
        if has_risen and levels[line] > LEAST_GROWTH * peak_bytes:
            found.append(Growth(line.name, Keeper.LINE, None, location=line.location, grown_bytes=levels[line]))
    return sorted(found, key=lambda each: -(each.grown_bytes or 0))
