"""Finds the eager layers behind those of an exported or compiled model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ..._model import node_names
from ..._model.categories import category
from ..._model.schema import LayerKind
from .layer import Layer

Path = tuple[str, ...]
#: Operators outside leaf modules that are paired one by one, where both sides have as many in one parent.
_PAIRED = ("elementwise", "activation")
_SAMPLE = 300


def links(eager: Sequence[Layer], exported: Sequence[Layer]) -> Iterator[tuple[list[int], list[int]]]:
    """Sets of eager and of exported layers that do the same work."""
    calls: dict[tuple[str | None, Path], list[int]] = defaultdict(list)
    for place, layer in enumerate(eager):
        calls[layer.phase, _split(layer.parent if layer.kind == LayerKind.OPERATOR else layer.name)].append(place)
    leaves = {_split(layer.name) for layer in eager if layer.kind != LayerKind.OPERATOR}
    known = {path[:depth] for _, path in calls for depth in range(len(path) + 1)}
    claims = [
        (place, *claim) for place, layer in enumerate(exported) if not layer.is_inserted for claim in _claims(layer)
    ]
    dropped, added = _offset([path for _, path, _ in claims], known)

    nodes: dict[tuple[str | None, Path], list[tuple[int, str]]] = defaultdict(list)
    for place, path, kind in claims:
        nodes[exported[place].phase, _deepest(added + path[dropped:], known)].append((place, kind))
    for key in nodes.keys() & calls.keys():
        if key[1] in leaves:
            yield from _by_call(calls[key], _own_nodes([place for place, _ in nodes[key]], exported))
        else:
            yield from _by_operator([(place, eager[place].category or "") for place in calls[key]], nodes[key])


def _split(name: str | None) -> Path:
    return tuple(name.split(".")) if name else ()


def _claims(layer: Layer) -> Iterator[tuple[Path, str]]:
    """The module and the category of each source."""
    sources = layer.sources or [layer.name or ""]
    if layer.kind == LayerKind.COMPILED:
        yield from ((_split(module), "") for module in layer.modules or ())
        return
    for source, module in zip(sources, layer.modules or [None] * len(sources), strict=False):
        path = node_names.module_path(source) if module is None else module
        if path is not None:
            yield _split(path), category(node_names.stated_type(source))


def _offset(paths: Sequence[Path], known: set[Path]) -> tuple[int, Path]:
    """An export may have wrapped the model, or taken only its body: the levels to drop, and those to put in front."""
    sample = paths[:: max(1, len(paths) // _SAMPLE)]
    choices = [
        (dropped, added)
        for dropped in range(3)
        for added in sorted(sorted(path for path in known if len(path) <= 2), key=len)[:30]
    ]
    return max(
        choices,
        key=lambda choice: sum(len(path) > choice[0] and choice[1] + path[choice[0] :] in known for path in sample),
    )


def _deepest(path: Path, known: set[Path]) -> Path:
    """A module's later calls are written `name_1`. One that a fused path never called belongs to its parent."""
    found: Path = ()
    for part in path:
        step = next((each for each in (part, re.sub(r"_\d+$", "", part)) if (*found, each) in known), None)
        if step is None:
            break
        found = (*found, step)
    return found


def _own_nodes(places: list[int], exported: Sequence[Layer]) -> list[int]:
    """A compiler leaves a product to a library and fuses its view or bias into the next kernel.

    Following those scraps would chain a whole model into one group, so the module goes with the library's call.
    """
    places = list(dict.fromkeys(places))
    if not any(exported[place].category in ("convolution", "matmul") for place in places):
        return places
    shared = (
        place
        for place in places
        if exported[place].kind == LayerKind.COMPILED and len(exported[place].modules or ()) > 1
    )
    scraps = {place for place in shared if exported[place].category not in ("convolution", "matmul")}
    return [place for place in places if place not in scraps]


def _by_call(calls: list[int], nodes: list[int]) -> Iterator[tuple[list[int], list[int]]]:
    """A reused module's calls each get their own share of its nodes, if those divide evenly."""
    each, rest = divmod(len(nodes), len(calls))
    if rest:
        yield calls, nodes
    else:
        yield from (([call], nodes[number * each : (number + 1) * each]) for number, call in enumerate(calls))


def _by_operator(
    operators: list[tuple[int, str]], nodes: list[tuple[int, str]]
) -> Iterator[tuple[list[int], list[int]]]:
    ours, theirs = (Counter(kind for _, kind in side) for side in (operators, nodes))
    paired = [kind for kind in _PAIRED if ours[kind] == theirs[kind]]
    for kind in paired:
        sides = ([place for place, each in side if each == kind] for side in (operators, nodes))
        yield from (([operator], [node]) for operator, node in zip(*sides, strict=True))
    rest = [[place for place, kind in side if kind not in paired] for side in (operators, nodes)]
    if all(rest):
        yield rest[0], rest[1]
