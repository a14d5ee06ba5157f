"""Runs an ONNX graph piece by piece, and shows the values that its nodes make."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..base import Arrays, Tap
from . import forms
from .graph import Graph, Node
from .sessions import open_session
from .settings import Settings

_GIVEN = "/layerprof_given"


class TappedRun:
    def __init__(
        self, graph: Graph, tap: Tap, places: dict[str, str], settings: Settings, file: Path, types: dict[str, Any]
    ) -> None:
        self._seen_types = types
        self._graph, self._tap, self._settings, self._file = graph, tap, settings, file
        #: The place of each tensor that is wanted.
        self._places = places
        self._blocked, self._scales = forms.blocked(graph.nodes), forms.scales(graph.nodes)
        self._roundings = {} if tap.is_reference else forms.roundings(graph.nodes)
        self._given = {name: name + _GIVEN for name in self._places} if tap.substitute else {}

    def outputs(self, feeds: list[Arrays]) -> list[Arrays]:
        """`feeds` come to hold whatever a later piece reads."""
        nodes = self._graph.nodes
        # Only tensors can be handed from piece to piece.
        pieces = 1 if any("Sequence" in node.type for node in nodes) else self._tap.pieces
        length = max(1, math.ceil(len(nodes) / pieces))
        for first in range(0, len(nodes), length):
            later = set(self._graph.outputs).union(*(node.reads for node in nodes[first + length :]))
            self._run(nodes[first : first + length], feeds, later)
        return [{name: feed[name] for name in self._graph.outputs if name in feed} for feed in feeds]

    def _run(self, nodes: Sequence[Node], feeds: list[Arrays], later: set[str]) -> None:
        made = [name for node in nodes for name in node.outputs if name]
        seen = [name for name in made if name in self._places]
        scales = [each for name in seen for each in self._scales.get(name, ())]
        scales += [each for name in seen if name in self._roundings for each in self._roundings[name].scale]
        wanted = list(dict.fromkeys([*seen, *(name for name in made if name in later), *scales]))
        session, opened_for = None, None
        for number, feed in enumerate(feeds):
            reads = set(scales).union(*(node.reads for node in nodes))
            given = self._substitutes(reads, number)
            inputs = {name: feed[name] for name in reads if name in feed}
            inputs |= {self._given[name]: array for name, array in given.items()}
            types = {name: array.dtype.name for name, array in inputs.items()}
            if wanted and types != opened_for:
                renamed = [node.reading({name: self._given[name] for name in given}) for node in nodes]
                self._file.write_bytes(self._graph.part(renamed, types, wanted))
                session, opened_for = open_session(self._file, self._settings), types
            values = dict(zip(wanted, session.run(wanted, inputs))) if session else {}
            for name in seen:
                if (array := self._floats(name, values)) is not None:
                    self._tap.see(self._places[name], number, array)
            feeds[number] = {name: array for name, array in {**feed, **values}.items() if name in later}

    def _substitutes(self, reads: set[str], example: int) -> Arrays:
        """In each tensor's own type, which its first, unsubstituted run has shown."""
        found = {}
        for name in sorted(reads & self._given.keys()):
            array = self._tap.substitute(self._places[name], example) if self._tap.substitute else None
            if array is not None and name not in self._scales:
                found[name] = np.ascontiguousarray(array, self._seen_types.get(name, array.dtype))
        return found

    def _floats(self, name: str, values: Arrays) -> Any | None:
        array = values[name]
        if not isinstance(array, np.ndarray):
            return None
        self._seen_types[name] = array.dtype
        if array.dtype.kind != "f":
            is_quantised = name in self._scales and array.itemsize <= 2
            return forms.dequantised(array, *(values[each] for each in self._scales[name])) if is_quantised else None
        if name in self._roundings:
            array = self._roundings[name].apply(array, values)
        return forms.unblocked(array, self._block) if name in self._blocked and array.ndim == 4 else array

    @cached_property
    def _block(self) -> int:
        """It depends on the CPU, so the runtime is asked to put two positions of 64 channels in order."""
        node = Node.of("ReorderOutput", forms.NCHWC, ["x"], ["y"], channels=64)
        file = self._file.with_name("block.onnx")
        file.write_bytes(self._graph.part([node], {"x": "float32"}, ["y"]))
        (ordered,) = open_session(file, self._settings).run(
            None, {"x": np.arange(128, dtype=np.float32).reshape(1, 64, 1, 2)}
        )
        return int(ordered[0, 0, 0, 1])
