"""Writes small XSpaces and HloProtos, byte by byte, and the trace.json that a profiler makes from an XSpace."""

import json
import struct
from typing import NamedTuple

F32 = 11


def number(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)


def message(*fields):
    """Each field is its number and its value."""
    parts = []
    for place, value in fields:
        if isinstance(value, int):
            parts.append(number(place << 3) + number(value))
        elif isinstance(value, float):
            parts.append(number(place << 3 | 1) + struct.pack("<d", value))
        else:
            content = value.encode() if isinstance(value, str) else value
            parts.append(number(place << 3 | 2) + number(len(content)) + content)
    return b"".join(parts)


class Event(NamedTuple):
    name: str
    start_us: float
    duration_us: float
    stats: dict
    display: str


def event(name, start_us, duration_us, display="", **stats):
    return Event(name, start_us, duration_us, stats, display)


def _plane(name, lines, plane_stats=(), programs=()):
    words, kinds = {}, {}

    def stat(key, value):
        place = {float: 2, int: 4, str: 5, bytes: 6}[type(value)]
        return message((1, words.setdefault(key, len(words) + 1)), (place, value))

    def written(each):
        kind = kinds.setdefault(message((2, each.name), (4, each.display)), len(kinds) + 1)
        times = (2, round(each.start_us * 1e6)), (3, round(each.duration_us * 1e6))
        return message((1, kind), *times, *((4, stat(*pair)) for pair in each.stats.items()))

    fields = [(2, name), *((6, stat(*pair)) for pair in dict(plane_stats).items())]
    for place, (title, events) in enumerate(lines.items()):
        fields.append((3, message((1, place), (2, title), *((4, written(each)) for each in events))))
    for title, proto in dict(programs).items():
        kinds[message((2, title), (5, stat("Hlo Proto", proto)))] = len(kinds) + 1
    fields += [(4, message((1, key), (2, kind))) for kind, key in kinds.items()]
    fields += [(5, message((1, key), (2, message((2, word))))) for word, key in words.items()]
    return message(*fields)


def xspace(planes, programs=(), stats=(), warnings=()):
    """`planes` has each plane's events by line. Every plane has the `stats`."""
    written = [_plane(name, lines, stats) for name, lines in planes.items()]
    written.append(_plane("/host:metadata", {}, programs=programs))
    return message(*((1, plane) for plane in written), *((3, text) for text in warnings))


def trace_json(planes):
    events = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}} for pid, name in enumerate(planes)
    ]
    for pid, lines in enumerate(planes.values()):
        for tid, (title, listed) in enumerate(lines.items()):
            events.append({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": title}})
            for each in listed:
                args = {key: str(value) for key, value in each.stats.items()}
                if each.display:
                    args["long_name"] = each.name
                times = {"ts": each.start_us, "dur": each.duration_us}
                events.append(
                    {"ph": "X", "name": each.display or each.name, "pid": pid, "tid": tid, "args": args} | times
                )
    return json.dumps({"traceEvents": events}).encode()


def instruction(name, opcode, op_name="", shape=(), id=0, operands=(), calls=None):
    return message(
        (1, name),
        (2, opcode),
        (3, message((2, F32), *((3, size) for size in shape))),
        (7, message((2, op_name))),
        (35, id),
        *((36, operand) for operand in operands),
        *([] if calls is None else [(38, calls)]),
    )


def hlo_proto(*computations):
    """A computation is a list of instructions, and its id is its place."""
    written = [message(*((2, each) for each in listed), (5, place)) for place, listed in enumerate(computations)]
    return message((1, message(*((3, each) for each in written))))
