"""Decodes PyTorch's Kineto traces into columns, keeping only what layerprof uses."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import msgspec
import numpy as np
import polars as pl

from .._model.dtypes import canonical
from .._model.manifest import Manifest
from .._model.schema import Kind
from .._model.signatures import Signature, Signatures
from . import chrome
from .source import Source

# Categories were capitalised, and named differently, before PyTorch 1.13.
KINDS = {
    "cpu_op": "operator", "Operator": "operator", "user_annotation": "annotation", "python_function": "module",
    "cuda_runtime": "launch", "cuda_driver": "launch", "Runtime": "launch", "runtime": "launch",
    "xpu_runtime": "launch", "xpu_driver": "launch", "kernel": "kernel", "Kernel": "kernel",
    "gpu_memcpy": "copy", "Memcpy": "copy", "gpu_memset": "memset", "Memset": "memset",
}  # fmt: skip
_CODES = {category: Kind.categories.to_list().index(kind) for category, kind in KINDS.items()}
MODULE_PREFIX = "nn.Module: "
_ABSENT = msgspec.Raw()
_NONE = -1


class Args(msgspec.Struct, gc=False):
    correlation: int = _NONE
    order: int = msgspec.field(default=_NONE, name="External id")
    sequence: int = msgspec.field(default=_NONE, name="Sequence number")
    forward_thread: int = msgspec.field(default=0, name="Fwd thread id")
    function: int = msgspec.field(default=_NONE, name="Record function id")
    dims: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Dims")
    old_dims: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input dims")
    types: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input type")
    values: msgspec.Raw = msgspec.field(default=_ABSENT, name="Concrete Inputs")
    size: int = msgspec.field(default=0, name="Bytes")
    address: int | None = msgspec.field(default=None, name="Addr")
    device_type: int = msgspec.field(default=0, name="Device Type")


class Event(chrome.Event):
    args: Args = msgspec.field(default_factory=Args)


class Events:
    """The events of one or more files that share a clock.

    `outputs` has the output shapes and types of operators by their record function id, where those were recorded.
    """

    def __init__(
        self, sources: Iterable[Source], manifest: Manifest, outputs: dict[int, Signature] | None = None
    ) -> None:
        self.signatures = Signatures()
        self.header: dict[str, Any] = {}
        self.cut_short = False
        self._outputs = outputs
        self._names: dict[str, int] = defaultdict(count().__next__)
        self._lanes: dict[tuple[Any, Any], int] = defaultdict(count().__next__)
        self._calls: dict[tuple[bytes, bytes, bytes], int] = {}
        self._columns: dict[str, list[Any]] = defaultdict(list)
        self._memory: list[pl.DataFrame] = []
        for source in sources:
            self._read(source, manifest)

    def spans(self) -> pl.DataFrame:
        """`kind`, `name`, `lane`, times, and the ids that tie events together. It can be taken once."""
        frame = pl.DataFrame({name: np.concatenate(self._columns.pop(name)) for name in list(self._columns)})
        if not frame.height:
            return frame
        optional = ("correlation", "sequence", "call")
        return frame.with_columns(
            *(pl.when(pl.col(name) != _NONE).then(name).alias(name) for name in optional),
            kind=pl.Series(Kind.categories, dtype=Kind).gather(frame["kind"]),
            name=pl.Series(list(self._names), dtype=pl.Categorical).gather(frame["name"]),
            lane=self._lane_names().gather(frame["lane"]),
        )

    def memory(self, on_accelerator: bool) -> pl.DataFrame | None:
        if not self._memory:
            return None
        events = pl.concat(self._memory).filter((pl.col("device_type") != 0) == on_accelerator)
        return events.with_columns(lane=self._lane_names().gather(events["lane"]))

    def _lane_names(self) -> pl.Series:
        return pl.Series(
            [f"{pid}/{str(tid).removeprefix('stream ')}" for pid, tid in self._lanes], dtype=pl.Categorical
        )

    def _read(self, source: Source, manifest: Manifest) -> None:
        decoder = chrome.Decoder(source, Event)
        halves: list[Event] = []
        for batch in decoder.batches():
            known = [event for event in batch if event.cat in _CODES or event.ph in "iE"]
            self._add_spans(decoder, [event for event in known if event.ph == "X"])
            others = [event for event in known if event.ph != "X"]
            halves += [event for event in others if event.ph in ("B", "E")]
            self._add_memory([event for event in others if event.name == "[memory]" and event.ts is not None])
        joined, lone = chrome.join_pairs(halves)
        self._add_spans(decoder, joined)
        decoder.skipped += lone
        decoder.report(manifest)
        self.header |= decoder.header
        self.cut_short |= decoder.cut_short

    def _add_spans(self, decoder: chrome.Decoder[Event], events: Sequence[Event]) -> None:
        events = decoder.timed(
            [event for event in events if event.cat != "python_function" or event.name.startswith(MODULE_PREFIX)]
        )
        names, lanes = self._names, self._lanes
        arguments = [event.args for event in events]
        columns = {
            "kind": np.array([_CODES[event.cat] for event in events], np.uint8),
            "name": np.array([names[event.name] for event in events], np.uint32),
            "lane": np.array([lanes[event.pid, event.tid] for event in events], np.uint32),
            "start_ns": chrome.nanoseconds([event.ts for event in events]),
            "duration_ns": chrome.nanoseconds([event.dur for event in events]),
            "correlation": _ids([args.correlation for args in arguments]),
            "order": _ids([args.order for args in arguments]).astype(np.int32),
            "sequence": _ids([args.sequence for args in arguments]),
            "backward": np.array([args.forward_thread > 0 for args in arguments], np.bool_),
            "call": np.array(
                [self._call(args) if args.dims or args.old_dims else _NONE for args in arguments], np.int32
            ),
        }
        for name, values in columns.items():
            self._columns[name].append(values)

    def _add_memory(self, events: Sequence[Event]) -> None:
        events = [event for event in events if abs(event.ts or 0) < chrome.MOST_US and abs(event.args.size) < 2**50]
        if events:
            addresses = [None if event.args.address is None else event.args.address % 2**63 for event in events]
            columns = {
                "lane": pl.Series([self._lanes[event.pid, event.tid] for event in events], dtype=pl.UInt32),
                "start_ns": chrome.nanoseconds([event.ts for event in events]),
                "bytes": pl.Series([event.args.size for event in events], dtype=pl.Int64),
                "address": pl.Series(addresses, dtype=pl.Int64),
                "device_type": _ids([event.args.device_type for event in events]),
            }
            self._memory.append(pl.DataFrame(columns))

    def _call(self, args: Args) -> int:
        key = (bytes(args.dims or args.old_dims), bytes(args.types), bytes(args.values))
        if self._outputs and (made := self._outputs.get(args.function)):
            signature = _signature(*key)
            signature.output_shapes, signature.output_types = made.output_shapes, made.output_types
            return self.signatures.number(signature)
        if key not in self._calls:
            self._calls[key] = self.signatures.number(_signature(*key))
        return self._calls[key]


def _ids(values: list[int]) -> Any:
    try:
        return np.array(values, np.int64)
    except OverflowError:
        return np.array([value % 2**64 for value in values], np.uint64).view(np.int64)


def _signature(dims: bytes, types: bytes, values: bytes) -> Signature:
    """A list of tensors is spread out in its place. Arguments that are not tensors go under `args`, as text."""
    try:
        shapes = msgspec.json.decode(dims, type=list[list[int | list[int]]])
        names = msgspec.json.decode(types or b"[]", type=list[str])
        arguments = msgspec.json.decode(values or b"[]", type=list[str])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Signature()
    input_shapes: list[Any] = []
    input_types: list[str | None] = []
    for position, shape in enumerate(shapes):
        tensors: list[Any] = [each for each in shape if isinstance(each, list)] or [shape]
        input_shapes += tensors
        input_types += [canonical(names[position]) if position < len(names) else None] * len(tensors)
    if any(not 0 <= size < 2**63 for shape in input_shapes for size in shape):
        return Signature()
    return Signature(input_shapes, input_types, attributes={"args": arguments} if arguments else {})
