"""Groups the layers of two profiles so that each group does the same work on both sides."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from ..._model.categories import PRODUCTS, is_batch_norm, is_dropout
from ..._model.node_names import NUMBERED
from ..._model.schema import LayerKind
from ..measures.sequences import common
from . import module_paths
from .layer import Layer

#: How a group was matched, surest first. It is labelled with the least sure way that it needed.
WAYS = ("name", "sources", "order")
_HEAVY = (*PRODUCTS, "pooling")


@dataclass
class Group:
    #: Rows of each side's layers.
    sides: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))
    matched_by: str | None = None


class _Groups:
    """Disjoint sets over the layers of both sides, B's numbered after A's."""

    def __init__(self, a: Sequence[Layer], b: Sequence[Layer]) -> None:
        self.layers, self.ranges = [*a, *b], (range(len(a)), range(len(a), len(a) + len(b)))
        self._above = list(range(len(self.layers)))
        self.ways: dict[int, str] = {}

    def root(self, member: int) -> int:
        while self._above[member] != member:
            self._above[member] = self._above[self._above[member]]
            member = self._above[member]
        return member

    def join(self, members: Iterable[int], way: str) -> None:
        first, *rest = members
        for member in (first, *rest):
            self._above[self.root(member)] = self.root(first)
            self.ways.setdefault(member, way)

    def free(self, member: int) -> bool:
        return member not in self.ways and not self.layers[member].is_inserted


def align(a: Sequence[Layer], b: Sequence[Layer], same_form: bool) -> list[Group]:
    """`same_form` says that both come from one runtime, so that a layer which one side lacks is really gone."""
    groups = _Groups(a, b)
    _by_names(groups)
    eager = [
        any(layer.kind in (LayerKind.MODULE, LayerKind.OPERATOR) for layer in side)
        and not any(layer.sources for layer in side)
        for side in (a, b)
    ]
    if eager[0] != eager[1]:
        one, other = reversed(groups.ranges) if eager[1] else groups.ranges
        for calls, nodes in module_paths.links(*([groups.layers[member] for member in side] for side in (one, other))):
            groups.join([one[place] for place in calls] + [other[place] for place in nodes], "sources")
    _by_order(groups, heavy_only=True)
    _by_order(groups, heavy_only=False)
    _join_pieces(groups)
    _fold(groups, same_form and eager[0] == eager[1])

    found: dict[int, Group] = defaultdict(Group)
    for side, members in enumerate(groups.ranges):
        for place, member in enumerate(members):
            group = found[groups.root(member)]
            group.sides[side].append(place)
            if way := groups.ways.get(member):
                group.matched_by = max(way, group.matched_by or way, key=WAYS.index)
            elif groups.layers[member].is_inserted or groups.layers[member].category == "conversion":
                group.matched_by = "inserted"
    return list(found.values())


def _by_names(groups: _Groups) -> None:
    """By a layer's own name, and by those of its sources: two fusions of the same nodes meet in those."""
    holders: list[dict[tuple[str | None, bool, str], list[int]]] = [defaultdict(list), defaultdict(list)]
    for side, members in zip(holders, groups.ranges, strict=True):
        for member in members:
            layer = groups.layers[member]
            for name in dict.fromkeys([layer.name or ""] if layer.is_inserted else layer.originals):
                side[layer.phase, layer.kind == LayerKind.GRADIENT, name].append(member)
    numbered = [{key for key in side if NUMBERED.fullmatch(key[2])} for side in holders]
    coincidence = len(numbered[0] & numbered[1]) < min(map(len, numbered)) / 2
    for key, ours in holders[0].items():
        theirs = holders[1].get(key, [])
        if not theirs or (coincidence and key in numbered[0]):
            continue
        one, other = groups.layers[ours[0]], groups.layers[theirs[0]]
        # Operators are named only by their type, and a container's layers by their place.
        if (len(ours) != len(theirs) and one.kind == LayerKind.OPERATOR) or (
            one.category != other.category and not re.search("[a-zA-Z]", one.name or "")
        ):
            continue
        # A runtime may split one node into pieces, each of which has it as a source.
        whole, pieces = sorted((ours, theirs), key=len)
        is_split = len(whole) == 1 and all(groups.layers[each].sources for each in pieces)
        # A compiler's kernels hold scraps of their neighbours, which would chain eager layers into one group.
        compiled = (one.kind, other.kind).count(LayerKind.COMPILED)
        if len(ours) != len(theirs) and (compiled == 2 or (is_split and not compiled)):
            groups.join(ours + theirs, "sources")
        for pair in zip(ours, theirs, strict=False):
            same = groups.layers[pair[0]].name == groups.layers[pair[1]].name
            groups.join(pair, "name" if same else "sources")


def _by_order(groups: _Groups, heavy_only: bool) -> None:
    """What is left is lined up by category and shape, between the groups that are already made."""
    shaped = all(any(groups.layers[member].output_shapes for member in side) for side in groups.ranges)

    def key(member: int) -> Hashable:
        layer = groups.layers[member]
        if member in groups.ways:
            return groups.root(member)
        # Without the batch, the order of the axes and the axes of size 1, which all differ between runtimes.
        shape = (
            tuple(sorted(size for size in layer.output_shapes[0][1:] if size != 1))
            if shaped and layer.output_shapes
            else None
        )
        return layer.phase, layer.category, layer.type if layer.category == "other" else None, shape

    def is_wanted(member: int) -> bool:
        layer = groups.layers[member]
        return (
            groups.free(member)
            and layer.kind != LayerKind.UNATTRIBUTED
            and (layer.category in _HEAVY or not heavy_only)
        )

    sides = [[member for member in side if member in groups.ways or is_wanted(member)] for side in groups.ranges]
    if all(any(map(is_wanted, side)) for side in sides):
        for one, other in common(*([key(member) for member in side] for side in sides)):
            if sides[0][one] not in groups.ways:
                groups.join([sides[0][one], sides[1][other]], "order")


def _join_pieces(groups: _Groups) -> None:
    """The nodes that one call of a function became, which are named after it, stay together."""
    for members in groups.ranges:
        pieces = defaultdict(list)
        for member in members:
            layer = groups.layers[member]
            if layer.kind == LayerKind.NODE and layer.sources and f"{layer.name}/".startswith(layer.sources[-1] + "/"):
                pieces[layer.sources[-1], layer.phase, layer.occurrence].append(member)
        for own in pieces.values():
            if ways := [groups.ways[member] for member in own if member in groups.ways]:
                groups.join(own, ways[0])


def _fold(groups: _Groups, same_form: bool) -> None:
    """A layer that an optimiser folded away joins the group before it, which absorbed it."""
    for members, is_later in zip(groups.ranges, (False, True), strict=True):
        before = None
        for member in members:
            layer = groups.layers[member]
            if groups.free(member) and before is not None:
                follows_product = groups.layers[before].category in ("convolution", "matmul")
                is_norm = is_batch_norm(layer.type or "") and follows_product
                vanishes = layer.category == "movement" or is_dropout(layer.type or "")
                # Within one form, a norm that only the later side has was added.
                if (is_norm and not (same_form and is_later)) or (
                    vanishes and not same_form and layer.kind in (LayerKind.MODULE, LayerKind.OPERATOR)
                ):
                    groups.join([before, member], "sources")
            if not layer.is_inserted:
                before = member if member in groups.ways else None
