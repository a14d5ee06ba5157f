"""Tells tf.data's nodes from the model's. Both run on the same threads, and their names do not say which they are."""

from collections import defaultdict
from dataclasses import replace

from .events import Event, running_at
from .labels import Label
from .work import Work

PREFIX = "tf.data/"


def in_pipeline(host: list[Event], executions: list[Work]) -> list[bool]:
    """A function of the pipeline has an id, which the executor repeats wherever it runs the function's nodes."""
    functions = {event.stats.get("id") for event in host if event.name.startswith("InstantiatedCapturedFunction::")}
    functions.discard(None)
    turns = defaultdict(list)
    for event in host:
        if event.name == "ExecutorState::Process" and event.stats.get("id") in functions:
            turns[event.lane].append(event)
    return [running_at(turns.get(work.event.lane, []), work.event.start_ns) is not None for work in executions]


def renamed(label: Label) -> Label:
    return replace(label, name=PREFIX + label.name) if label.is_layer else label
