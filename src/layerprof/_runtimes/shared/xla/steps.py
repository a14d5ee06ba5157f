"""An XSpace's steps: those that it marks, or else the runs of its main program."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ...._model.manifest import Manifest
from . import notes
from .events import Event
from .labels import Program
from .planes import Activity
from .work import Work

#: Steps that are in doubt are used only if they hold this much of the work.
LEAST_SHARE = 0.9


class Window(NamedTuple):
    start_ns: int
    end_ns: int


def find_steps(activity: Activity, work: list[Work], manifest: Manifest) -> list[Window]:
    """In order. `work` is the devices', if they have any."""
    numbered = [Window(event.start_ns, event.end_ns) for event in activity.host if "step_num" in event.stats]
    on_devices = [event for device in activity.devices for event in device.steps]
    if not activity.devices and _lag_behind(_runs_on_cpu(work), numbered):
        marked = []
    elif all(device.has_streams for device in activity.devices):
        marked = numbered or _groups(activity.host, on_devices, work)
    elif on_devices:
        marked = sorted(_extents((_step_key(event), event) for event in on_devices).values())
    else:
        # The host may be many steps ahead of a TPU, and nothing ties the TPU's work to the call that queued it.
        marked = numbered if _holds_most(numbered, work) else []
    if numbered and not marked:
        manifest.notes.append(notes.marked_steps_not_used())
    return marked or _program_runs(activity, work, manifest)


def step_at(steps: list[Window], time_ns: int) -> int | None:
    place = bisect(steps, time_ns, key=lambda step: step.start_ns) - 1
    return place if place >= 0 and time_ns <= steps[place].end_ns else None


def _step_key(mark: Event) -> str:
    return mark.stats.get("group_id", mark.name)


def _extents(keyed: Iterable[tuple[str, Event]]) -> dict[str, Window]:
    found: dict[str, Window] = {}
    for key, event in keyed:
        start, end = found.get(key, (event.start_ns, event.end_ns))
        found[key] = Window(min(start, event.start_ns), max(end, event.end_ns))
    return found


def _groups(host: list[Event], on_devices: list[Event], work: list[Work]) -> list[Window]:
    """TensorFlow gives a step's events one `group_id`. A step begins on the host, before the device's mark of it."""
    marks = on_devices or [event for event in host if "step_name" in event.stats]
    of_marks = _extents((_step_key(mark), mark) for mark in marks)
    on_host = _extents((event.stats["group_id"], event) for event in host if "group_id" in event.stats)
    steps = sorted(on_host.get(key, window) for key, window in of_marks.items())
    used = {step_at(steps, each.issued_ns) for each in work}
    return [step for place, step in enumerate(steps) if place in used]


def _runs_on_cpu(work: list[Work]) -> list[Window]:
    runs = _extents((each.event.stats["run_id"], each.event) for each in work if "run_id" in each.event.stats)
    return sorted(runs.values())


def _lag_behind(runs: list[Window], steps: list[Window]) -> bool:
    """A call of JAX returns before its program has run, so a step holds its work only if the user waits for that."""
    if not runs or not steps:
        return False
    places = [(step_at(steps, run.start_ns), step_at(steps, run.end_ns)) for run in runs]
    return any(first != last for first, last in places) or all(first is None for first, _ in places)


def _holds_most(steps: list[Window], work: list[Work]) -> bool:
    inside = sum(each.own_ns for each in work if step_at(steps, each.issued_ns) is not None)
    return inside >= LEAST_SHARE * sum(each.own_ns for each in work)


def _program_runs(activity: Activity, work: list[Work], manifest: Manifest) -> list[Window]:
    """A step lasts from one run of the program that takes most time to the next, so it has what ran between them."""
    times: Counter[Program] = Counter()
    for each in work:
        if each.label and each.label.program:
            times[each.label.program] += each.own_ns
    if not times:
        return []
    program = times.most_common(1)[0][0]
    own = [each for each in work if each.label and each.label.program == program]
    starts = _run_starts(activity, program, own)
    # A call that only traced the function ran nothing.
    used = {bisect(starts, each.issued_ns) - 1 for each in own}
    starts = [start for place, start in enumerate(starts) if place in used]
    if len(starts) < 2:
        return []
    ends = [*starts[1:], max(starts[-1], *(each.event.end_ns for each in own))]
    steps = list(map(Window, starts, ends))
    if not _holds_most(steps, work):
        return []
    manifest.notes.append(notes.program_runs_taken_as_steps(len(steps), program.name))
    return steps


def _run_starts(activity: Activity, program: Program, work: list[Work]) -> list[int]:
    if any(each.stretches is not None for each in work):
        # A program runs once on each core, and its step begins on whichever is first.
        by_device: dict[str | None, set[int]] = {}
        for each in work:
            by_device.setdefault(each.device, set()).add(each.issued_ns)
        has_runs = any(device.programs for device in activity.devices)
        return sorted(map(min, zip(*map(sorted, by_device.values()), strict=False))) if has_runs else []
    if not activity.devices and (runs := _runs_on_cpu(work)):
        return [run.start_ns for run in runs]
    call = f"PjitFunction({re.sub(r'^p?jit_', '', program.name)})"
    return [event.start_ns for event in activity.host if event.name == call]
