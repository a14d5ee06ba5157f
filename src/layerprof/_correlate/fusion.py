"""Works out which nodes of an original graph each node of its optimised form stands for.

Optimisers rename nodes but mostly keep the tensors between them. So a node is anchored at the original tensors that it
makes, and claims their producers, back as far as the nodes that another has claimed.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from .._model.categories import category

#: A product behind a node this light was not fused into it, but removed as the duplicate of another.
_LIGHT, _HEAVY = ("elementwise", "activation", "movement", "conversion"), ("convolution", "matmul")


@dataclass(frozen=True)
class Original:
    name: str
    type: str
    inputs: Sequence[str]
    outputs: Sequence[str]


@dataclass(frozen=True)
class Anchor:
    """An optimised node, and the original tensors that it makes."""

    type: str
    tensors: Sequence[str]


def computed(nodes: Sequence[Original], constants: Collection[str], constant_types: Collection[str]) -> list[Original]:
    """The nodes that depend on an input. An optimiser folds the others into weights. Nodes are in topological order."""
    fixed = {"", *constants}
    live = []
    for node in nodes:
        if node.type in constant_types or (node.inputs and fixed.issuperset(node.inputs)):
            fixed.update(node.outputs)
        else:
            live.append(node)
    return live


def claim(original: Sequence[Original], anchors: Sequence[Anchor], kept: Mapping[str, int]) -> list[list[Original]]:
    """For each optimised node, in topological order, its originals in theirs.

    `kept` has, for each original that survives under its own name, the optimised node that it is.
    """
    producers = {tensor: place for place, node in enumerate(original) for tensor in node.outputs}
    owners = {place: kept[node.name] for place, node in enumerate(original) if node.name in kept}
    claimed: list[set[int]] = [set() for _ in anchors]
    for place, owner in owners.items():
        claimed[owner].add(place)
    for owner, anchor in enumerate(anchors):
        pending, seen = [*anchor.tensors], set()
        while pending:
            place = producers.get(pending.pop(), -1)
            if place < 0 or (category(anchor.type) in _LIGHT and category(original[place].type) in _HEAVY):
                continue
            if place not in seen and owners.setdefault(place, owner) == owner:
                seen.add(place)
                pending += original[place].inputs
        claimed[owner] |= seen
    return [[original[place] for place in sorted(places)] for places in claimed]
