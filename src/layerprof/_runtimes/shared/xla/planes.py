"""Sorts an XSpace's lines into the host's events, the devices' work, and what only repeats that work."""

import re
from dataclasses import dataclass, field

from layerprof_probe.protocol.notes import Note

from ...._model.manifest import ANY_PRECISION, Manifest, Peaks
from . import notes
from .events import Event, Line, Plane, Space, in_order

_DEVICE = re.compile(r"/device:(\w+):")
_INSTRUCTION_LINES = ("XLA Ops", "Sparse Core Ops")
_PROGRAM_LINES = ("XLA Modules", "Sparse Core Modules")
_ASYNC_LINE = "Async XLA Ops"
#: Other views of the time that a device's work already has.
_REPEATING_LINES = {
    *_INSTRUCTION_LINES, *_PROGRAM_LINES, _ASYNC_LINE, "Steps", "Sparse Core Steps", "TensorFlow Ops", "Framework Ops",
    "TensorFlow Name Scope", "Framework Name Scope", "Source code", "Launch Stats", "XLA TraceMe",
}  # fmt: skip


@dataclass
class Device:
    """Its events are in order."""

    name: str
    #: Whether each piece of work is a kernel that the host launched, as on a GPU, or an instruction, as on a TPU.
    has_streams: bool
    work: list[Line]
    programs: list[Event]
    steps: list[Event]


@dataclass
class Activity:
    host: list[Event] = field(default_factory=list)
    devices: list[Device] = field(default_factory=list)
    #: The lines that were not understood, each named with its plane.
    unread: list[Line] = field(default_factory=list)


def sort_lines(space: Space, manifest: Manifest) -> Activity:
    activity, overlapping = Activity(), 0
    for plane in space.planes:
        lines = [line for line in plane.lines if line.events]
        if "/host:" in plane.name:
            activity.host += [event for line in lines for event in line.events]
            continue
        if device := _device(plane.name, lines):
            activity.devices.append(device)
            _describe_device(plane, manifest)
            overlapping += sum(len(line.events) for line in lines if line.name == _ASYNC_LINE)
            lines = [line for line in lines if not _is_stream(line) and line.name not in _REPEATING_LINES]
        activity.unread += [Line(f"{plane.name} {line.name}".strip(), line.events) for line in lines]
    activity.host = in_order(activity.host)
    manifest.device = manifest.device or "cpu"
    if overlapping:
        manifest.notes.append(notes.asynchronous_operations(overlapping))
    return activity


def unread_warning(lines: list[Line]) -> Note:
    events = [event for line in lines for event in line.events]
    total_us = sum(event.duration_ns for event in events) / 1000
    return notes.timelines_not_read([line.name for line in lines], len(events), total_us)


def _is_stream(line: Line) -> bool:
    return line.name.startswith("Stream")


def _device(name: str, lines: list[Line]) -> Device | None:
    """A GPU may have a line of XLA's instructions too, which is derived from its streams."""
    streams = [line for line in lines if _is_stream(line)]
    work = streams or [line for line in lines if line.name in _INSTRUCTION_LINES]
    if not work or not _DEVICE.search(name):
        return None
    return Device(
        name,
        has_streams=bool(streams),
        work=[Line(line.name, in_order(line.events)) for line in work],
        programs=in_order(event for line in lines if line.name in _PROGRAM_LINES for event in line.events),
        steps=in_order(event for line in lines if line.name == "Steps" for event in line.events),
    )


def _describe_device(plane: Plane, manifest: Manifest) -> None:
    """The first device with any work stands for all."""
    if manifest.device:
        return
    kind = _DEVICE.findall(plane.name)[0].lower()
    if kind == "gpu":
        kind = "rocm" if plane.stats.get("device_vendor") == "AMD" else "cuda"
    manifest.device, manifest.device_name = kind, plane.stats.get("device_type_string")
    teraflops, gigabytes = _peak(plane, "peak_teraflops_per_second"), _peak(plane, "peak_hbm_bw_gigabytes_per_second")
    if teraflops and gigabytes:
        manifest.peaks = Peaks("as stated in the trace", {ANY_PRECISION: teraflops * 1e12}, [(0, gigabytes * 1e9)])


def _peak(plane: Plane, stat: str) -> float | None:
    value = plane.stats.get(stat, "")
    return float(value) if re.fullmatch(r"\d{1,9}(\.\d+)?", value) else None
