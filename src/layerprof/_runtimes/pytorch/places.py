"""Where the result of each layer can be tapped: at a module's output or, for an operator, at the next module's edge."""

from collections import Counter
from itertools import zip_longest
from typing import NamedTuple

import polars as pl

from layerprof_probe.runtimes.pytorch import place

from ..._model.recording import Recording
from ..._model.schema import LayerKind
from ..base.runtime import Place


class _Layer(NamedTuple):
    kind: str
    #: The module that it is, or that it ran in.
    path: str
    occurrence: int


def places(recording: Recording, layers: pl.DataFrame, is_reference: bool) -> list[list[Place]]:
    ordered = _with_paths(recording, layers)
    # How many times each module has returned so far.
    returns: Counter[str] = Counter()
    by_layer = []
    for layer, next_layer in zip_longest(ordered, ordered[1:]):
        still_running = _ancestors(next_layer.path) if next_layer else []
        finished_modules = [path for path in _ancestors(layer.path) if path not in still_running]
        tap_points = []
        if layer.kind == LayerKind.MODULE:
            tap_points.append(Place(place("output", layer.path, layer.occurrence)))
        elif layer.kind == LayerKind.OPERATOR:
            if layer.path in finished_modules:
                tap_points.append(Place(place("output", layer.path, returns[layer.path]), is_result=False))
            if next_layer and next_layer.kind == LayerKind.MODULE:
                tap_points.append(Place(place("input", next_layer.path, next_layer.occurrence), is_result=False))
        returns.update(finished_modules)
        by_layer.append(tap_points)
    return by_layer


def _with_paths(recording: Recording, layers: pl.DataFrame) -> list[_Layer]:
    modules = set(recording["modules"]["name"])
    ordered = []
    for kind, name, parent, occurrence in layers.select("kind", "name", "parent", "occurrence").rows():
        if kind != LayerKind.MODULE:
            path = parent or ""
        elif name in modules:
            path = name
        else:
            # A model that is one module has its type for a name.
            path = ""
        ordered.append(_Layer(kind, path, occurrence))
    return ordered


def _ancestors(path: str) -> list[str]:
    """With the module itself, and the model."""
    parts = path.split(".") if path else []
    return [".".join(parts[:depth]) for depth in range(len(parts) + 1)]
