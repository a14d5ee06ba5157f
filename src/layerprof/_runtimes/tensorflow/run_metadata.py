"""TensorFlow's RunMetadata, or the StepStats inside it: one step, with each node's shapes and memory."""

import re
from typing import Any

from ..._decode.protobuf import messages, parse, text
from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.trace import Trace
from ..shared.xla.tensorflow_nodes import DTYPES
from .nodes import Record, trace

_TF = messages(
    {
        "RunMetadata": "step_stats=1:StepStats",
        "StepStats": "dev_stats=1:Device*",
        "Device": "device=1:string node_stats=2:Node*",
        "Node": "node_name=1:string all_start_micros=2:int64 all_end_rel_micros=5:int64 memory=6:Memory* "
        "output=7:Output* timeline_label=8:string thread_id=10:uint32 memory_stats=12:MemoryStats "
        "all_start_nanos=13:int64 all_end_rel_nanos=16:int64",
        "Memory": "allocator_name=1:string total_bytes=2:int64 peak_bytes=3:int64 live_bytes=4:int64 "
        "allocator_bytes_in_use=5:int64 allocation_records=6:Allocation*",
        "Allocation": "alloc_micros=1:int64 alloc_bytes=2:int64",
        "MemoryStats": "temp_memory_size=1:int64 persistent_memory_size=3:int64",
        "Output": "slot=1:int32 tensor_description=3:Tensor",
        "Tensor": "dtype=1:int32 shape=2:Shape allocation_description=4:Buffer",
        "Shape": "dim=2:Dimension*",
        "Dimension": "size=1:int64",
        "Buffer": "requested_bytes=1:int64 allocated_bytes=2:int64 allocator_name=3:string",
    }
)
_LABEL = re.compile(r" = ([^\s(]+)\((.*)\)")
_MOST_NS = 4 * 10**18


def recognises(source: Source) -> bool:
    return re.match(rb"(?s)(\n.{1,5}){2,3}/(job:|device:|host:|[cg]pu:)", source.magic) is not None


def read(source: Source, manifest: Manifest) -> Trace:
    return trace(manifest, [records(source)])


def records(source: Source) -> list[Record]:
    content = source.content
    whole = parse(_TF.RunMetadata, content)
    for stats in (whole and whole.step_stats, parse(_TF.StepStats, content)):
        if stats is not None and any(text(device.device).startswith("/") for device in stats.dev_stats):
            found = [_record(text(device.device), node) for device in stats.dev_stats for node in device.node_stats]
            if all(0 <= each.start_ns < _MOST_NS and 0 <= each.duration_ns < _MOST_NS for each in found):
                return sorted(found, key=lambda record: record.start_ns)
    raise source.broken("is TensorFlow RunMetadata that is cut short or damaged. Save it again.")


def _record(device: str, node: Any) -> Record:
    name, label = text(node.node_name), _LABEL.search(text(node.timeline_label))
    start, duration = node.all_start_nanos, node.all_end_rel_nanos
    if not start:
        start, duration = node.all_start_micros * 1000, node.all_end_rel_micros * 1000
    if "/stream:" in device or "/memcpy" in device:
        # NODE:TYPE, which some versions follow with #id=...# and @@KERNEL.
        name, _, kernel = name.partition("@@")
        name, _, kind = name.partition("#")[0].partition(":")
        copy = re.search(r"(?i)mem(cpy|set)\w*", text(node.timeline_label) + " " + name)
        # TensorFlow 2 names the kernel only in the label, where TensorFlow 1 repeats the node.
        kernel = kernel or ("" if label else text(node.timeline_label))
        return Record(device, name, copy[0] if copy else kernel or kind or name, start, duration)
    outputs = {
        each.slot: (
            [axis.size for axis in each.tensor_description.shape.dim],
            DTYPES.get(each.tensor_description.dtype),
        )
        for each in node.output
    }
    on_gpu = "gpu" in device.lower()
    own = [
        each
        for each in node.memory
        if ("gpu" in (word := text(each.allocator_name).lower()) and "host" not in word) == on_gpu
    ]
    return Record(
        device,
        name,
        label[1] if label else "unknown",
        start,
        duration,
        node.thread_id,
        label[2].split(", ") if label and label[2] else [],
        outputs,
        _memory(node, own, "device" if on_gpu else "host"),
        [(each.alloc_micros % 2**52 * 1000, each.alloc_bytes) for memory in own for each in memory.allocation_records],
    )


def _memory(node: Any, own: list[Any], side: str) -> dict[str, Any]:
    """A node that works in place has no entry for any allocator. `own` are the entries of the node's device."""
    buffer = node.output[0].tensor_description.allocation_description if node.output else _TF.Buffer()
    # As in XSP's tables, this is 0 with the plain CPU allocator, which does not track it. `in_use_bytes` is replayed.
    held = node.memory[0].allocator_bytes_in_use if node.memory else 0
    return {
        "allocator": text(buffer.allocator_name) or None,
        "buffer_bytes": buffer.allocated_bytes or buffer.requested_bytes,
        "allocator_peak_bytes": node.memory[0].peak_bytes if node.memory else 0,
        "allocator_in_use_bytes": held,
        "allocated_bytes": sum(each.live_bytes for each in own),
        "peak_bytes": sum(each.peak_bytes for each in own),
        **{f"{each}_{what}_bytes": 0 for each in ("host", "device") for what in ("temp", "persistent")},
        f"{side}_temp_bytes": node.memory_stats.temp_memory_size,
        f"{side}_persistent_bytes": node.memory_stats.persistent_memory_size,
    }
