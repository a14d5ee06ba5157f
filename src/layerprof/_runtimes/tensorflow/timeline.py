"""TensorFlow 1's timeline: step statistics as a Chrome trace, without shapes or memory."""

import re

from ..._decode import chrome
from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.trace import Trace
from .nodes import Record, is_on_host, trace


def recognises(source: Source) -> bool:
    return chrome.is_trace(source) and re.search(rb'"cat":\s*"Op"|"/[^"]* Compute"', source.head) is not None


def read(source: Source, manifest: Manifest) -> Trace:
    decoder = chrome.Decoder(source, chrome.AnyEvent)
    events = [event for batch in decoder.batches() for event in batch]
    devices = {
        event.pid: str((event.args or {}).get("name")).removesuffix(" Compute")
        for event in events
        if event.name == "process_name"
    }
    nodes = decoder.timed([event for event in events if event.ph == "X" and event.cat == "Op"])
    decoder.report(manifest)
    records = [
        Record(
            devices.get(event.pid, ""),
            str((event.args or {}).get("name", event.name)),
            event.name,
            start,
            duration,
            event.tid or 0,
        )
        for event, (start, duration) in zip(nodes, chrome.times(nodes).iter_rows(), strict=True)
    ]
    return trace(manifest, _steps(sorted(records, key=lambda record: record.start_ns)))


def _steps(records: list[Record]) -> list[list[Record]]:
    """People join the timelines of several steps. Each step runs _SOURCE once on each device."""
    steps: list[list[Record]] = [[]]
    begun: set[str] = set()
    for record in records:
        if record.name == "_SOURCE":
            if record.device in begun:
                steps.append([])
                begun.clear()
            begun.add(record.device)
        steps[-1].append(record)
    # A function that is called within a step has a _SOURCE too, but not the step's nodes.
    nodes = [{record.name for record in step if is_on_host(record)} for step in steps]
    return steps if all(names == nodes[0] for names in nodes) else [records]
