"""What each TensorFlow node allocated. An allocation names its node, and has the shape of the tensor that it is for."""

from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from ...._model.signatures import Tensor
from .events import Event
from .hlo import MOST_TENSORS, parse_shape
from .tensorflow_nodes import DTYPES
from .work import Work


@dataclass
class Block:
    allocation: Event
    size: int
    freed_ns: int | None = None

    @property
    def allocator(self) -> str:
        return self.allocation.stats.get("allocator_name", "")

    @property
    def side(self) -> str:
        word = self.allocator.lower()
        return "device" if "gpu" in word and "host" not in word else "host"

    @property
    def region(self) -> str | None:
        return self.allocation.stats.get("region_type")

    def changes(self) -> list[tuple[int, int]]:
        """When it added to the memory in use and took from it, as nanoseconds and bytes."""
        made = (self.allocation.start_ns, self.size)
        return [made] if self.freed_ns is None else [made, (self.freed_ns, -self.size)]


def blocks_by_execution(host: list[Event], executions: list[Work]) -> dict[int, list[Block]]:
    """By place in `executions`. A free names no node, so it is matched by its address."""
    places = defaultdict(list)
    for place, work in enumerate(executions):
        if work.label:
            places[work.event.lane, work.label.name].append(place)
    found = defaultdict(list)
    live: dict[tuple[str | None, str | None], Block] = {}
    for event in host:
        address = (event.stats.get("allocator_name"), event.stats.get("addr"))
        if event.name == "MemoryDeallocation" and address in live:
            live.pop(address).freed_ns = event.start_ns
        elif event.name == "MemoryAllocation" and (size := event.amount("allocation_bytes")) and size < 2**48:
            live[address] = Block(event, size)
            candidates = places.get((event.lane, event.stats.get("tf_op", "")), [])
            begun = bisect(candidates, event.start_ns, key=lambda place: executions[place].event.start_ns)
            if begun and event.start_ns <= executions[candidates[begun - 1]].event.end_ns:
                found[candidates[begun - 1]].append(live[address])
    return dict(found)


def outputs(blocks: list[Block]) -> list[Tensor] | None:
    """Unknown for a node that allocated none, as one does that works in place."""
    tensors = []
    for block in blocks:
        if block.region == "output":
            written = block.allocation.stats.get("shape", "")
            if not written.startswith("[") or (shape := parse_shape(written[1:-1])) is None:
                return None
            tensors.append((shape, DTYPES.get(block.allocation.amount("data_type") or 0)))
    return tensors if 0 < len(tensors) <= MOST_TENSORS else None


def figures(blocks: list[Block], end_ns: int, side: str, recorded_sides: set[str]) -> dict[str, Any]:
    """An execution's row of memory. `side` is where the model ran."""

    def is_temporary(block: Block) -> bool:
        # A GPU's workspace is freed only once its kernels have run.
        return block.region == "temp" or (block.freed_ns is not None and block.freed_ns <= end_ns)

    own = [block for block in blocks if block.side == side]
    changes = sorted((change for block in own for change in block.changes() if change[0] <= end_ns), key=lambda c: c[0])
    peak = max(accumulate(size for _, size in changes), default=0)
    output = next((block for block in blocks if block.region == "output"), None)
    row = {
        "allocator": (output or own[0]).allocator if output or own else None,
        "buffer_bytes": output.size if output else None,
        "allocated_bytes": sum(block.size for block in own if not is_temporary(block)),
        "peak_bytes": peak,
        "allocator_peak_bytes": peak,
        "allocator_in_use_bytes": own[-1].allocation.amount("bytes_allocated") if own else None,
    }
    for each in recorded_sides:
        there = [block for block in blocks if block.side == each]
        row[f"{each}_temp_bytes"] = sum(block.size for block in there if is_temporary(block))
        row[f"{each}_persistent_bytes"] = sum(block.size for block in there if block.region == "persist")
    return row
