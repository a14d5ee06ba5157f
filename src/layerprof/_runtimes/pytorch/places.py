"""Where the result of each layer can be tapped: at a module's output or, for an operator, at the next module's edge."""

from collections import Counter

import polars as pl

from layerprof_probe.runtimes.pytorch import place

from ..._model.recording import Recording
from ..._model.schema import LayerKind
from ..base.runtime import Place


def places(recording: Recording, layers: pl.DataFrame, is_reference: bool) -> list[list[Place]]:
    known = set(recording["modules"]["name"])
    rows = layers.select("kind", "name", "parent", "occurrence").rows()
    # A model that is one module has its type for a name.
    paths = [(name if name in known else "") if kind == LayerKind.MODULE else parent for kind, name, parent, _ in rows]
    returns: Counter[str] = Counter()
    found = []
    for number, (kind, _, _, occurrence) in enumerate(rows):
        path, following = paths[number] or "", rows[number + 1] if number + 1 < len(rows) else None
        own = [Place(place("output", path, occurrence))] if kind == LayerKind.MODULE else []
        left = [
            each for each in _ancestors(path) if following is None or each not in _ancestors(paths[number + 1] or "")
        ]
        if kind == LayerKind.OPERATOR:
            own += [Place(place("output", path, returns[path]), is_result=False)] * (path in left)
            if following and following[0] == LayerKind.MODULE:
                own.append(Place(place("input", paths[number + 1], following[3]), is_result=False))
        returns.update(left)
        found.append(own)
    return found


def _ancestors(path: str) -> list[str]:
    """With the module itself, and the model."""
    parts = path.split(".") if path else []
    return [".".join(parts[:depth]) for depth in range(len(parts) + 1)]
