"""Runs an ONNX graph with something added to some of its tensors. One session serves whichever they are."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..base import Arrays
from .graph import Graph, Node
from .sessions import open_session
from .settings import Settings

_OWN, _OFFSET = "/layerprof_own", "/layerprof_offset"


def outputs_with_offsets(
    graph: Graph,
    places: Mapping[str, str],
    types: Mapping[str, Any],
    offset: Callable[[str, int], Any],
    feeds: list[Arrays],
    settings: Settings,
    file: Path,
) -> list[Arrays]:
    """`places` has the place of each tensor, and `types` its element type. An Add follows each, fed by a new input."""
    zeros = {name: np.zeros((), types[name]) for name in places if types[name].kind == "f"}
    nodes = []
    for node in graph.nodes:
        changed = [name for name in node.outputs if name in zeros]
        nodes.append(node.making({name: name + _OWN for name in changed}))
        nodes += [Node.of("Add", "", [name + _OWN, name + _OFFSET], [name]) for name in changed]
    inputs = {**feeds[0], **{name + _OFFSET: zero for name, zero in zeros.items()}}
    file.write_bytes(graph.part(nodes, {name: array.dtype.name for name, array in inputs.items()}, graph.outputs))
    session = open_session(file, settings)
    outputs = []
    for number, feed in enumerate(feeds):
        offsets = {}
        for name, zero in zeros.items():
            given = offset(places[name], number)
            offsets[name + _OFFSET] = zero if given is None else np.asarray(given, zero.dtype, order="C")
        outputs.append(dict(zip(graph.outputs, session.run(graph.outputs, {**feed, **offsets}))))
    return outputs
